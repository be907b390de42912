"""The regions that pooling reduces, over the trailing axes of `(batch, channels, *sizes)`.

Regions have the shape `(batch, channels, windows, taps, windows, taps, …)`. A tap that lies outside
its region is masked.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop_tensor.graphs.arithmetic import binary
from uop_tensor.graphs.windows import Slide, padded, slid
from uop_tensor.shapes import along, coordinates


class Adaptive(NamedTuple):
    """An axis cut into `windows` regions that are as even as can be, and may overlap by one."""

    size: int
    windows: int

    @property
    def taps(self) -> int:
        return max(self.end(i) - i * self.size // self.windows for i in range(self.windows))

    def end(self, window: int) -> int:
        return -(-(window + 1) * self.size // self.windows)


Cuts = Sequence[Slide | Adaptive]
"""One for each axis, all of one kind."""


def tap_axes(regions: UOp) -> tuple[int, ...]:
    return tuple(range(3, len(regions.shape), 2))


def _shape(cuts: Cuts) -> tuple[int, ...]:
    return tuple(size for cut in cuts for size in (cut.windows, cut.taps))


def _coordinates(cuts: Cuts, margins: Sequence[int]) -> tuple[list[UOp], UOp | None]:
    """Each tap's index along each axis, and whether it is within `margins` of its region."""
    shape, indices, tests = _shape(cuts), [], []
    for axis, (cut, margin) in enumerate(zip(cuts, margins, strict=True)):
        window, tap = coordinates(shape, 2 * axis), coordinates(shape, 2 * axis + 1)
        if isinstance(cut, Adaptive):
            index = window * cut.size // cut.windows + tap
            tests.append(index * cut.windows < (window + 1) * cut.size)
        else:
            index = window * cut.stride + tap * cut.dilation - cut.before
            if cut.before > margin or cut.reach - cut.before > cut.size + margin:
                tests.append((index >= -margin) & (index < cut.size + margin))
        indices.append(index)
    return indices, functools.reduce(UOp.__and__, tests) if tests else None


def _places(cuts: Cuts) -> tuple[UOp, UOp | None]:
    """Each tap's row-major position within a channel, and whether it counts."""
    indices, inside = _coordinates(cuts, [0] * len(cuts))
    position = indices[0]
    for index, cut in zip(indices[1:], cuts[1:], strict=True):
        position = position * cut.size + index
    return position, inside


def regions(x: UOp, cuts: Cuts, outside: float) -> UOp:
    shape = (*x.shape[:2], *_shape(cuts))
    position, inside = _places(cuts)
    if slides := [cut for cut in cuts if isinstance(cut, Slide)]:
        framed = padded(x, 2, slides)
        if outside != 0 and inside is not None:
            is_inside = padded(tensors.full(True, dtypes.bool_, x.shape), 2, slides)
            framed = is_inside.where(framed, outside)
        return slid(framed, 2, slides)
    plane = math.prod(cut.size for cut in cuts)
    channel = coordinates(shape, 0) * shape[1] + coordinates(shape, 1)
    places = channel * plane + tensors.expand(position.minimum(plane - 1), shape)
    values = tensors.gather(x, places)
    return values if inside is None else tensors.expand(inside, shape).where(values, outside)


def mean(values: UOp, cuts: Cuts, margins: Sequence[int], divisor: int | None) -> UOp:
    """Of each region. Padding within `margins` of the input counts toward its size."""
    total = tensors.reduce(values, Ops.ADD, tap_axes(values))
    _, inside = _coordinates(cuts, margins)
    if divisor is not None or inside is None:
        return total / float(divisor or math.prod(cut.taps for cut in cuts))
    counts = tensors.reduce(inside.cast(total.dtype), Ops.ADD, range(1, len(inside.shape), 2))
    return binary(Ops.DIV, total, counts)


def largest(values: UOp) -> UOp:
    return tensors.reduce(values, Ops.MAX, tap_axes(values))


def _spread(pooled: UOp, like: UOp) -> UOp:
    kept = [1 if axis in tap_axes(like) else size for axis, size in enumerate(like.shape)]
    return tensors.expand(tensors.reshape(pooled, kept), like.shape)


def _first_largest(values: UOp, labels: UOp, inside: UOp | None) -> UOp:
    """The label of each region's first largest tap or, as in PyTorch, of its last NaN."""
    is_largest = values.eq(_spread(largest(values), values))
    if inside is not None:
        is_largest = is_largest & tensors.expand(inside, values.shape)
    labels = tensors.expand(labels, values.shape)
    # A complement is negative, and is least for the last label.
    candidates = values.ne(values).where(~labels, is_largest.where(labels, labels.dtype.max))
    least = tensors.reduce(candidates, Ops.MIN, tap_axes(values))
    return least.maximum(~least)


def largest_positions(values: UOp, cuts: Cuts) -> UOp:
    position, inside = _places(cuts)
    return _first_largest(values, position.cast(dtypes.int64), inside)


def to_first_largest(values: UOp, pooled: UOp, cuts: Cuts) -> UOp:
    """Regions of zeros, with each element of `pooled` at the first largest tap of its own."""
    shape = _shape(cuts)
    number = UOp.const(0)
    for axis in range(1, len(shape), 2):
        number = number * shape[axis] + along(tensors.iota(shape[axis]), axis, shape)
    labels = number.cast(dtypes.int32)
    first = _spread(_first_largest(values, labels, _places(cuts)[1]), values)
    return tensors.expand(labels, values.shape).eq(first).where(_spread(pooled, values), 0.0)
