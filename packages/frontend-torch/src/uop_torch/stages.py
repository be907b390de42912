"""Cuts an ATen graph into stages, which PyTorch and uop run in turns.

Each op goes to the first stage that can run it, so a graph has as few cuts as its missing ops
allow. PyTorch's ops keep their order, and writes to inputs come after everything else.
"""

from __future__ import annotations

import operator
from typing import NamedTuple

from torch.fx import Graph, Node

from uop_torch.support import is_lowered, is_write


class Stage(NamedTuple):
    nodes: list[Node]
    is_lowered: bool


def stages_of(graph: Graph) -> list[Stage]:
    calls = [node for node in graph.nodes if node.op == "call_function"]
    lowered = {node: is_lowered(node) for node in calls}
    writes = dict.fromkeys(filter(is_write, calls))
    for node in calls:
        if any(source in writes for source in node.all_input_nodes):
            writes[node] = None
    # PyTorch has the even stages, and uop the odd ones.
    numbers: dict[Node, int] = {}
    last_of_pytorch = 0
    for node in calls:
        if node in writes:
            continue
        first = max([numbers.get(source, 0) for source in node.all_input_nodes], default=0)
        if lowered[node]:
            numbers[node] = first | 1
        elif node.target is operator.getitem:
            numbers[node] = first
        else:
            numbers[node] = last_of_pytorch = max(first + first % 2, last_of_pytorch)
    last = max(numbers.values(), default=0) | 1
    numbers.update(dict.fromkeys(writes, last if all(map(lowered.get, writes)) else last + 1))
    stages: dict[int, list[Node]] = {}
    for node, number in numbers.items():
        stages.setdefault(number, []).append(node)
    return [Stage(nodes, number % 2 == 1) for number, nodes in sorted(stages.items())]
