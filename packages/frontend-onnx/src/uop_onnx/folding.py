"""Does once, at load, what no call could change, and lays out weights as the kernels want them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import uop
from uop import Tensor
from uop.errors import UopError
from uop_onnx import fixed, patterns
from uop_onnx.evaluation import Evaluator
from uop_onnx.graph import ABSENT, Graph, Node
from uop_onnx.registry import Rule
from uop_onnx.values import HOST_ELEMENTS, Narrow, Value, shape_of


def fold_constants(graph: Graph, constants: dict[int, Value], device: str) -> dict[int, Value]:
    """Remove the nodes that depend only on `constants`, and return those that are still read."""
    evaluator = Evaluator(constants, device)
    values = evaluator.values
    graphs = [graph]
    for current in graphs:
        kept = []
        for node in current.nodes:
            if (outputs := _folded(node, evaluator)) is None:
                kept.append(node)
                graphs += node.subgraphs
            else:
                values.update(zip(node.outputs, outputs, strict=False))
        current.nodes = kept
    for current in reversed(graphs):
        patterns.rewrite(current, values)
        _remove_dead_nodes(current)
    used = {slot: values[slot] for slot in graph.uses() if slot in values and slot != ABSENT}
    constants.clear()  # So that a weight's first copy goes as soon as its second is made.
    values.clear()
    products = (node for node in graph.all_nodes() if node.op in ("Conv", "Gemm", "MatMul"))
    readers = {node.inputs[1]: node for node in products}
    for slot, value in used.items():
        if isinstance(value, Tensor):
            order = _memory_order(value, readers.get(slot))
            stored = uop.permute_dims(value, order).copy().realize()
            back = [order.index(n) for n in range(value.ndim)]
            used[slot] = fixed.declare(uop.permute_dims(stored, back))
        elif isinstance(value, Narrow):
            fixed.declare(value.values).realize()
    return used


def _memory_order(weight: Tensor, reader: Node | None) -> list[int]:
    """The order of a weight's axes in which the kernel that reads it is fastest."""
    axes = list(range(weight.ndim))
    if reader is None or weight.ndim < 2:
        return axes
    if reader.op == "Conv":  # Taps, inputs, outputs: panels are then packed without gathers.
        return [*axes[2:], 1, 0]
    is_outputs_last = weight.ndim == 2 and not reader.attributes.get("transB")
    return [1, 0] if is_outputs_last else axes  # Outputs, inputs, as `F.linear` has them.


def _folded(node: Node, evaluator: Evaluator) -> Sequence[Value] | None:
    is_random = node.rule.random if isinstance(node.rule, Rule) else True
    if is_random or node.subgraphs or not all(slot in evaluator.values for slot in node.inputs):
        return None
    try:
        outputs = evaluator.evaluate(node)[: len(node.outputs)]
    except UopError:
        return None  # It may be in a branch that is never taken. If not, the call raises it.
    if any(isinstance(output, list) for output in outputs):
        return None
    # What is larger than its inputs, as a broadcast is, costs less to compute than to load.
    given = sum(_elements(evaluator.values[slot]) for slot in node.inputs)
    return outputs if all(_elements(x) <= max(given, HOST_ELEMENTS) for x in outputs) else None


def _elements(value: Value) -> int:
    return 0 if value is None else math.prod(shape_of(value))


def _remove_dead_nodes(graph: Graph) -> None:
    live = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            live.update(node.inputs, *(subgraph.uses() for subgraph in node.subgraphs))
    graph.nodes = kept[::-1]
