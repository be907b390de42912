"""Sequences, which are Python lists, and optionals, which are a value or `None`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

import uop
from uop import Tensor
from uop.errors import ModelError
from uop_onnx.ops.shapes import axis_of, pieces
from uop_onnx.registry import Call, operator
from uop_onnx.scalars import scalar
from uop_onnx.values import Array, Value, as_tensor

if TYPE_CHECKING:
    from uop_onnx.evaluation import Body


def _position(given: int | list[int], sequence: list[Value], beyond: int = 0) -> int:
    position: int = scalar(given)
    if not -len(sequence) <= position < len(sequence) + beyond:
        raise ModelError(f"position {position} is out of range for a sequence of {len(sequence)}")
    return position + len(sequence) if position < 0 else position


@operator("SequenceEmpty")
def empty(*, dtype: int | None = None) -> list[Value]:
    return []


@operator("SequenceConstruct", raw=True)
def construct(*items: Value) -> list[Value]:
    return list(items)


@operator("SequenceLength", raw=True)
def length(sequence: list[Value]) -> Array:
    return np.array(len(sequence), np.int64)


@operator("SequenceAt", known=["position"], raw=True)
def at(sequence: list[Value], position: int) -> Value:
    return sequence[_position(position, sequence)]


@operator("SequenceInsert", known=["position"], raw=True)
def insert(sequence: list[Value], item: Value, position: int | None = None) -> list[Value]:
    cut = len(sequence) if position is None else _position(position, sequence, beyond=1)
    return [*sequence[:cut], item, *sequence[cut:]]


@operator("SequenceErase", known=["position"], raw=True)
def erase(sequence: list[Value], position: int | None = None) -> list[Value]:
    cut = _position(-1 if position is None else position, sequence)
    return [*sequence[:cut], *sequence[cut + 1 :]]


@operator("SequenceMap", raw=True)
def map_(first: list[Value], *others: Value, body: Body) -> tuple[list[Value], ...]:
    lines = [other if isinstance(other, list) else [other] * len(first) for other in others]
    rows = [body(*items) for items in zip(first, *lines, strict=True)]
    return tuple([row[n] for row in rows] for n in range(len(body.graph.outputs)))


@operator("SplitToSequence", known=["split"])
def split_to_sequence(
    x: Tensor, split: int | list[int] | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if split is None and not keepdims:
        return list(uop.unstack(x, axis=axis))
    if not isinstance(split, list):
        total, most = x.shape[axis_of(x, axis)], 1 if split is None else split
        split = [min(most, total - start) for start in range(0, total, most)]
    return pieces(x, split, axis)


@operator("ConcatFromSequence", raw=True)
def concat(sequence: list[Value], *, axis: int, new_axis: int = 0, call: Call) -> Tensor:
    parts = [as_tensor(item, call.device) for item in sequence]
    return uop.stack(parts, axis=axis) if new_axis else uop.concat(parts, axis=axis)


@operator("Optional", raw=True)
def optional(value: Value = None, *, type: Any = None) -> Value:
    return value


@operator("OptionalHasElement", raw=True)
def has_element(value: Value = None) -> Array:
    return np.array(value is not None)


@operator("OptionalGetElement", raw=True)
def get_element(value: Value) -> Value:
    if value is None:
        raise ModelError("the optional is empty")
    return value
