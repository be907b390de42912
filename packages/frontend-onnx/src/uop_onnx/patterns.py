"""Rewrites what exporters write for attention and GELU into the forms that `uop.nn` has.

Each rewrite changes only rounding, and only of a value that nothing else reads. None is made under
`math="strict"`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

import uop
from uop import Tensor
from uop_onnx.graph import Graph, Node
from uop_onnx.ops import activations
from uop_onnx.registry import Call, Rule
from uop_onnx.values import Value
from uop_tensor.nn.functional.precision import rounded, wide


def _weighted_mean(
    scores: Tensor, values: Tensor, *, axis: int, zeroes_nan: bool, call: Call
) -> Tensor:
    """`softmax(scores) @ values`, with one division for each result and not for each score."""
    if axis not in (-1, scores.ndim - 1) or min(scores.ndim, values.ndim) < 2 or not scores.size:
        weights = activations.softmax(scores, axis=axis, call=call)
        return (uop.where(uop.isnan(weights), 0, weights) if zeroes_nan else weights) @ values
    peak = wide(scores).max(-1, keepdims=True).detach()
    shifted = wide(scores) - peak
    if zeroes_nan:  # A softmax is NaN in just the lines whose peak is not finite.
        powers = uop.where(uop.isfinite(peak), uop.exp(shifted), 0)
        total = uop.where(uop.isfinite(peak), powers.sum(-1, keepdims=True), 1)
    else:
        powers = uop.exp(shifted)
        total = powers.sum(-1, keepdims=True)
    return rounded(powers @ wide(values) / total, scores, values)


def _scaled(x: Tensor, *, factor: float) -> Tensor:
    return x * factor


_WEIGHTED_MEAN, _SCALED = Rule(_weighted_mean), Rule(_scaled)


class _Matcher:
    def __init__(self, graph: Graph, constants: Mapping[int, Value]) -> None:
        self._constants = constants
        self._readers = Counter(graph.uses())
        self._makers = {slot: node for node in graph.nodes for slot in node.outputs}

    def private(self, slot: int, op: str, readers: int = 1) -> Node | None:
        """The `op` node that makes a value, if the pattern holds all of that value's readers."""
        node = self._makers.get(slot)
        return node if node and node.op == op and self._readers[slot] == readers else None

    def number(self, slot: int) -> float | None:
        value = self._constants.get(slot)
        is_number = isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind == "f"
        return float(np.asarray(value)) if is_number else None

    def divide_last(self, product: Node) -> None:
        weights, values = product.inputs
        softmax = self.private(weights, "Softmax")
        if guard := self.private(weights, "Where"):
            condition, fill, otherwise = guard.inputs
            test = self.private(condition, "IsNaN")
            if test and test.inputs == [otherwise] and self._is_zero(fill):
                softmax = self.private(otherwise, "Softmax", readers=2)
        if softmax is None:
            return
        axis = softmax.attributes.get("axis", -1 if softmax.version >= 13 else 1)
        product.version = softmax.version
        product.rule, product.inputs = _WEIGHTED_MEAN, [softmax.inputs[0], values]
        product.attributes = {"axis": axis, "zeroes_nan": guard is not None}

    def _is_zero(self, slot: int) -> bool:
        value = self._constants.get(slot)
        return isinstance(value, np.ndarray) and value.shape in ((), (1,)) and value.item() == 0

    def multiply_instead(self, smooth: Node) -> None:
        """A division that only `Erf` or `Softmax` sees, perhaps with a mask added."""
        masking = self.private(smooth.inputs[0], "Add")
        for slot in (masking or smooth).inputs:
            division = self.private(slot, "Div")
            divisor = self.number(division.inputs[1]) if division else None
            if division and divisor is not None and 2**-64 < abs(divisor) < 2**64:
                division.op, division.rule = "Div by a constant", _SCALED
                division.inputs, division.attributes = division.inputs[:1], {"factor": 1 / divisor}


def rewrite(graph: Graph, constants: Mapping[int, Value]) -> None:
    """It leaves dead nodes behind."""
    if uop.current_options().math == "strict":
        return
    matcher = _Matcher(graph, constants)
    for node in graph.nodes:
        if node.op in ("Erf", "Softmax"):
            matcher.multiply_instead(node)
        elif node.op == "MatMul":
            matcher.divide_last(node)
