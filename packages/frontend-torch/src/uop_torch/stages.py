"""Cuts an ATen graph into stages, which PyTorch and uop run in turns.

Each op goes to the first stage that can run it, so a graph has as few cuts as its missing ops
allow. PyTorch's ops keep their order, and writes to inputs come after everything else.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from uop_torch.rules import RULES
from uop_torch.sharing import obstacle_in

aten = torch.ops.aten

NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)
_BOOKKEEPING = frozenset(
    {
        *(aten._local_scalar_dense, aten._assert_async, aten._assert_tensor_metadata),
        *(aten.sym_stride, aten.sym_storage_offset, aten.sym_is_contiguous),
        *(aten.nonzero, aten.copy_, aten._unsafe_view),
    }
)
"""What reads a number, or a tensor's description. `nonzero` is uop's, but must run by itself."""
_BY_ADDRESS = (aten.as_strided.default, aten.as_strided_scatter.default)
_LARGE = 1009
"""Stands for a size that depends on data."""


class Stage(NamedTuple):
    nodes: list[Node]
    is_lowered: bool


def is_view(node: Node) -> bool:
    """Whether the node's tensors are its first argument's memory."""
    if node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def is_arithmetic(node: Node) -> bool:
    """Whether the node works on Python's numbers alone, as a computation of sizes does."""
    value = node.meta.get("val")
    if value is None and node.target not in (
        aten._assert_scalar.default,
        aten.sym_constrain_range_for_size.default,
    ):
        return False
    given = [source.meta.get("val") for source in node.all_input_nodes]
    return all(isinstance(x, NUMBERS) for x in (*given, 0 if value is None else value))


def typical(size: Any) -> int:
    """A traced size or stride as a number, with no guard."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, _LARGE)))


def _has_gaps(node: Node) -> bool:
    x = node.meta.get("val")
    if not isinstance(x, torch.Tensor) or x.layout is not torch.strided:
        return False
    return typical(x.untyped_storage().nbytes()) > typical(x.numel()) * x.element_size()


def _shows_gaps(node: Node) -> bool:
    """Whether `as_strided` sees memory between a result's elements, which uop would pack."""
    if not any(node.graph.find_nodes(op="call_function", target=op) for op in _BY_ADDRESS):
        return False
    pending = [node] if not is_view(node) and not _is_write(node) and _has_gaps(node) else []
    while pending:
        source = pending.pop()
        users = [x for x in source.users if x.all_input_nodes[0] is source]
        if any(user.target in _BY_ADDRESS for user in users):
            return True
        pending += [user for user in users if is_view(user) or _has_gaps(user)]
    return False


def _obstacle(node: Node) -> str | None:
    return obstacle_in([x.meta.get("val") for x in (node, *node.all_input_nodes)])


def is_lowered(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_lowered(node.all_input_nodes[0])
    rule = RULES.get(node.target)
    if rule is None:
        return is_arithmetic(node)
    return _obstacle(node) is None and rule.accepts(node) and not _shows_gaps(node)


def what_is_missing(node: Node) -> str | None:
    """For a node that is not lowered: its op, unless PyTorch computes nothing for it."""
    if node.target is operator.getitem or is_view(node):
        return None
    obstacle = _obstacle(node)
    if getattr(node.target, "overloadpacket", None) in _BOOKKEEPING and obstacle is None:
        return None
    name = str(node.target)
    if obstacle is not None:
        return f"{name} on {obstacle}"
    return f"{name} with these arguments" if node.target in RULES else name


def _is_write(node: Node) -> bool:
    schema: Any = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable


def stages_of(graph: Graph) -> list[Stage]:
    calls = [node for node in graph.nodes if node.op == "call_function"]
    lowered = {node: is_lowered(node) for node in calls}
    writes = dict.fromkeys(filter(_is_write, calls))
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
