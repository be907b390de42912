"""Padding and concatenation. Parts are selected, never added, which would lose the sign of -0.0."""

from __future__ import annotations

import math
from collections.abc import Sequence

from uop.dtypes import DType
from uop.errors import ShapeError
from uop.ir import Dim, Ops, UOp, tensors
from uop_tensor.graphs.promotion import Operand, common_dtype, convert
from uop_tensor.shapes import (
    common_size,
    coordinates,
    number,
    parse_axis,
    replaced,
    shown,
    to_dim,
)


def _sum(*sizes: Dim) -> Dim:
    return to_dim(sum(map(number, sizes)), low=0)


def pad(x: UOp, value: Operand, widths: Sequence[tuple[int, int]]) -> UOp:
    fill = convert(value, x.dtype)
    if fill.shape:
        raise ShapeError(f"pad fills with one number, not a tensor of shape {shown(fill.shape)}")
    offsets = [to_dim(before, low=0) for before, _ in widths]
    shape = tuple(
        _sum(size, before + after) if before + after != 0 else size
        for size, (before, after) in zip(x.shape, widths, strict=True)
    )
    padded = tensors.pad(x, offsets, shape)
    if fill.op is Ops.CONST and fill.arg == 0 and math.copysign(1, fill.arg) > 0:
        return padded
    for axis, (offset, size) in enumerate(zip(offsets, x.shape, strict=True)):
        if size != shape[axis]:
            at = coordinates(shape, axis)
            padded = ((at >= offset) & (at < _sum(offset, size))).where(padded, fill)
    return padded


def concat(parts: Sequence[UOp], axis: int | None, name: str = "concat") -> UOp:
    if axis is None:
        parts, axis = [tensors.flatten(part) for part in parts], 0
    first = parts[0].shape
    axis = parse_axis(axis, first, name)
    for part in parts:
        if len(part.shape) != len(first) or any(
            position != axis and common_size(size, first[position]) is None
            for position, size in enumerate(part.shape)
        ):
            raise ShapeError(
                f"{name} cannot join {shown(first)} and {shown(part.shape)} along axis {axis}: "
                "their other axes differ"
            )
    dtype = common_dtype(parts)
    parts = [
        tensors.reshape(part.cast(dtype), replaced(first, axis, part.shape[axis])) for part in parts
    ]
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    while len(parts) > 1:  # In pairs, so that the graph is shallow however many parts there are.
        pairs = [_join(a, b, axis) for a, b in zip(parts[::2], parts[1::2], strict=False)]
        parts = pairs + parts[2 * len(pairs) :]
    return parts[0]


def _join(a: UOp, b: UOp, axis: int) -> UOp:
    seam, origin = a.shape[axis], (0,) * len(a.shape)
    shape = replaced(a.shape, axis, _sum(seam, b.shape[axis]))
    return (coordinates(shape, axis) < seam).where(
        tensors.pad(a, origin, shape), tensors.pad(b, replaced(origin, axis, seam), shape)
    )


def assemble(dtype: DType | None, *items: Operand) -> UOp:
    """The items of a list as one tensor, in their common dtype unless another is given."""
    common = dtype or common_dtype(items)
    return stack([convert(item, common) for item in items], 0)


def stack(parts: Sequence[UOp], axis: int) -> UOp:
    first = parts[0].shape
    axis = parse_axis(axis, first, "stack", extra=1)
    for part in parts:
        if shown(part.shape) != shown(first):
            raise ShapeError(
                f"stack needs equal shapes, not {shown(first)} and {shown(part.shape)}"
            )
    slices = [tensors.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    return concat(slices, axis, "stack")
