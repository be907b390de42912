"""A view: the movements that lead from a storage's shape to a tensor's.

A view names no version, so it shows whatever the storage holds when it is read. Its `Layout` is the
offset and strides that NumPy would give it, which decide whether a reshape can be a view too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from uop.errors import AxisError, ShapeError
from uop.ir import Dim, Ops, UOp, tensors
from uop.ir.node import as_node
from uop_tensor.shapes import (
    Axes,
    Shape,
    along,
    count,
    number,
    numbers,
    parse_axes,
    shown,
)

MAX_STEPS = 16
"""A longer view is replaced by its layout, so that `x = x[1:]` in a loop stays cheap."""


class Step(NamedTuple):
    """One movement. `GATHER` takes the elements at an offset and strides in row-major order."""

    op: Ops
    shape: Shape
    axes: tuple[int, ...] = ()
    """The order of a `PERMUTE`, the axes of a `FLIP`, or the steps of a `SHRINK` or `GATHER`."""
    offsets: Shape = ()


View = tuple[Step, ...]


class Layout(NamedTuple):
    """Counted in elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def reach(self) -> tuple[int, int]:
        """The lowest and the highest position, from the offset."""
        ends = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)


def apply(x: UOp, view: View) -> UOp:
    for op, shape, axes, offsets in view:
        if op is Ops.RESHAPE:
            x = tensors.reshape(x, shape)
        elif op is Ops.SHRINK:
            x = tensors.shrink(x, offsets, shape, axes)
        elif op is Ops.PERMUTE:
            x = tensors.permute(x, axes)
        elif op is Ops.EXPAND:
            x = tensors.expand(x, shape)
        elif op is Ops.FLIP:
            x = tensors.flip(x, axes)
        else:
            positions = as_node(offsets[0])
            for axis, stride in enumerate(axes):
                positions = positions + along(tensors.iota(shape[axis]) * stride, axis, shape)
            x = tensors.gather(x, positions)
    return x


def is_broadcast(view: View) -> bool:
    return any(step.op is Ops.EXPAND for step in view)


def permuted(shape: Shape, axes: Axes, name: str) -> Step:
    order = parse_axes(axes, shape, name)
    if len(order) != len(shape):
        raise AxisError(f"{name} needs each axis of the shape {shown(shape)} once, but got {axes}")
    return Step(Ops.PERMUTE, tuple([shape[axis] for axis in order]), order)


def squeezed(shape: Shape, axis: Axes) -> Step:
    axes = parse_axes(axis, shape, "squeeze")
    ones = [position for position in axes if number(shape[position]) == 1]
    if axis is not None and len(ones) < len(axes):
        raise ShapeError(f"squeeze removes axes of size 1, not axis {axis} of {shown(shape)}")
    return Step(Ops.RESHAPE, tuple([size for i, size in enumerate(shape) if i not in ones]))


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def layout_of(base: Shape, view: View) -> Layout:
    offset, shape = 0, numbers(base)
    strides = row_major(shape)
    for step in view:
        new = numbers(step.shape)
        if step.op is Ops.RESHAPE:
            found = _reshaped_strides(shape, strides, new)
            assert found is not None
            strides = found
        elif step.op is Ops.SHRINK:
            offset += sum(number(i) * s for i, s in zip(step.offsets, strides, strict=True))
            strides = tuple([s * by for s, by in zip(strides, step.axes, strict=True)])
        elif step.op is Ops.PERMUTE:
            strides = tuple([strides[axis] for axis in step.axes])
        elif step.op is Ops.EXPAND:
            strides = tuple(
                [s if a == b else 0 for s, a, b in zip(strides, shape, new, strict=True)]
            )
        elif step.op is Ops.FLIP:
            offset += sum((shape[axis] - 1) * strides[axis] for axis in step.axes)
            strides = tuple([-s if axis in step.axes else s for axis, s in enumerate(strides)])
        else:
            offset, strides = number(step.offsets[0]), step.axes
        shape = new
    return Layout(offset, shape, strides)


def can_reshape(base: Shape, view: View, shape: Shape) -> bool:
    """Whether NumPy would reshape this view without a copy."""
    if all(step.op is Ops.RESHAPE for step in view) or _long_axes(view[-1].shape) == _long_axes(
        shape
    ):
        return True
    layout = layout_of(base, view)
    return _reshaped_strides(layout.shape, layout.strides, numbers(shape)) is not None


def is_contiguous(base: Shape, view: View) -> bool:
    if all(step.op is Ops.RESHAPE for step in view):
        return True
    _, shape, strides = layout_of(base, view)
    return _reshaped_strides(shape, strides, [math.prod(shape)]) == (1,)


def _long_axes(shape: Shape) -> list[Dim]:
    return [size for size in shape if size != 1]


def _reshaped_strides(
    shape: Sequence[int], strides: Sequence[int], new: Sequence[int]
) -> tuple[int, ...] | None:
    """Neighbouring axes merge into evenly spaced runs, and no new axis may straddle two runs."""
    if 0 in shape:
        return row_major(new)
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size != 1:
            outer = runs.pop()[0] if runs and runs[-1][1] == size * stride else 1
            runs.append((outer * size, stride))
    found: list[int] = []
    left, stride = 1, 1
    for size in reversed(new):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size != 0:
            return None
        found.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(found))


def with_layout(base: Shape, layout: Layout) -> View:
    """A view with the given layout. It is plain movement if it shows all of the storage once."""
    offset, shape, strides = layout
    if 0 in shape:
        return (
            Step(Ops.RESHAPE, (count(base),)),
            Step(Ops.SHRINK, (0,), (1,), (0,)),
            Step(Ops.RESHAPE, shape),
        )
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    stored = tuple([shape[axis] for axis in order])
    is_dense = count(base) == math.prod(shape) and all(
        shape[axis] == 1 or abs(strides[axis]) == dense
        for axis, dense in zip(order, row_major(stored), strict=True)
    )
    if not is_dense:
        return (Step(Ops.GATHER, shape, strides, (offset,)),)
    return (
        Step(Ops.RESHAPE, stored),
        Step(Ops.PERMUTE, shape, tuple([order.index(axis) for axis in range(len(shape))])),
        Step(Ops.FLIP, shape, tuple([axis for axis, s in enumerate(strides) if s < 0])),
    )


def shortened(base: Shape, view: View) -> View:
    """The same view in a few steps. Its sizes must be plain numbers."""
    short = with_layout(base, layout_of(base, view))
    return (*short, Step(Ops.EXPAND, view[-1].shape)) if is_broadcast(view) else short
