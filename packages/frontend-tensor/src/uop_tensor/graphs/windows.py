"""Sliding windows over the trailing axes of a batch, for convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from uop.ir import Dim, UOp, Window, tensors


class Slide(NamedTuple):
    """How windows move along one axis."""

    size: int
    """Of the axis, without padding."""
    taps: int
    stride: int
    dilation: int
    before: int = 0
    """The padding in front. If negative, the first windows start within the axis."""
    windows: int = 0

    @property
    def span(self) -> int:
        """From the first tap of a window to its last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """From the first tap of the first window to the last of the last."""
        return (self.windows - 1) * self.stride + self.span


def placed(x: UOp, first: int, offsets: Sequence[int], sizes: Sequence[int]) -> UOp:
    """`x` moved by `offsets` along the axes from `first`, and cut or padded to `sizes` there."""
    cut: list[Dim] = [0] * len(x.shape)
    at, kept, shape = list(cut), list(x.shape), list(x.shape)
    for axis, (offset, size) in enumerate(zip(offsets, sizes, strict=True), first):
        length = x.shape[axis]
        assert isinstance(length, int)
        start, end = min(max(-offset, 0), length), min(size - offset, length)
        cut[axis], at[axis] = start, min(max(offset, 0), size)
        kept[axis], shape[axis] = max(end - start, 0), size
    return tensors.pad(tensors.shrink(x, cut, kept), at, shape)


def padded(x: UOp, first: int, slides: Sequence[Slide]) -> UOp:
    """Just what the windows cover of the axes from `first`, with zeros where `x` has nothing."""
    return placed(x, first, [s.before for s in slides], [s.reach for s in slides])


def slid(x: UOp, first: int, slides: Sequence[Slide]) -> UOp:
    """The windows of a padded `x`. Each axis from `first` becomes its windows and their taps."""
    for axis, slide in reversed(list(enumerate(slides, first))):
        window = Window(axis, slide.stride, slide.dilation)
        x = tensors.windows(x, window, slide.windows, slide.taps)
    return x
