"""Convolution and its two transposes, each a contraction over windows that are never stored.

An input is `(batch, channels, *sizes)`, a weight `(out_channels, channels / groups, *taps)`, and an
output `(batch, out_channels, *windows)`. Each function makes one of the three from the other two,
so their derivatives are each other. Inside, channels come last, where they fill vector lanes,
unless the filters are too few for that.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from uop.ir import Dim, Ops, UOp, tensors
from uop.ir.sizes import typical_size
from uop_tensor.graphs.arithmetic import binary
from uop_tensor.graphs.windows import Slide, padded, placed, slid

FEW_FILTERS = 8
"""A group with no more than these leaves most lanes empty, if its channels come last."""


class Geometry(NamedTuple):
    slides: tuple[Slide, ...]
    groups: int


class _Named(NamedTuple):
    """A tensor with a name for each axis."""

    node: UOp
    axes: tuple[Hashable, ...]

    def laid_out(self, sizes: Mapping[Hashable, Dim]) -> UOp:
        order = [self.axes.index(axis) for axis in sizes if axis in self.axes]
        shape = [size if axis in self.axes else 1 for axis, size in sizes.items()]
        moved = tensors.reshape(tensors.permute(self.node, order), shape)
        return tensors.expand(moved, list(sizes.values()))


def _contract(a: _Named, b: _Named, kept: Sequence[Hashable], summed: Sequence[Hashable]) -> UOp:
    known = {axis: size for x in (a, b) for axis, size in zip(x.axes, x.node.shape, strict=True)}
    sizes = {axis: known[axis] for axis in (*kept, *summed)}
    product = binary(Ops.MUL, a.laid_out(sizes), b.laid_out(sizes))
    return tensors.reduce(product, Ops.ADD, range(len(kept), len(sizes)))


def _each(name: str, slides: Sequence[Slide]) -> list[Hashable]:
    return [(name, axis) for axis in range(len(slides))]


def _interleaved(*lists: Sequence[Hashable]) -> list[Hashable]:
    return [item for items in zip(*lists, strict=True) for item in items]


def _channels_last(x: UOp) -> UOp:
    return tensors.permute(x, (0, *range(2, len(x.shape)), 1))


def _channels_second(x: UOp) -> UOp:
    last = len(x.shape) - 1
    return tensors.permute(x, (0, last, *range(1, last)))


def _grouped(x: UOp, axis: int, groups: int) -> UOp:
    return tensors.reshape(
        x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    )


def _stored(x: UOp) -> UOp:
    return UOp(Ops.CONTIGUOUS, x.dtype, (x,))


def _patches(x: UOp, slides: Sequence[Slide], groups: int, channel: str) -> _Named:
    """The windows of a channels-last `x`. Where they overlap, it is padded once, in memory.

    With a group for each channel, they are a stencil, which is as fast in any order of axes.
    """
    x = padded(x, 1, slides)
    if any(slide.span > slide.stride for slide in slides) and not x.shape[-1] == groups > 1:
        x = _stored(x)
    x = slid(_grouped(x, len(x.shape) - 1, groups), 1, slides)
    pairs = _interleaved(_each("window", slides), _each("tap", slides))
    return _Named(x, ("batch", *pairs, "group", channel))


def _planar_patches(x: UOp, slides: Sequence[Slide], groups: int) -> _Named:
    """The windows of an `x` that is stored one channel after another."""
    x = slid(_grouped(_stored(padded(x, 2, slides)), 1, groups), 3, slides)
    pairs = _interleaved(_each("window", slides), _each("tap", slides))
    return _Named(x, ("batch", "group", "in", *pairs))


def _suits_planes(weight: UOp, geometry: Geometry) -> bool:
    """Whether a line of windows fills lanes far better than a group's filters do."""
    filters, last = weight.shape[0] // geometry.groups, geometry.slides[-1]
    if not isinstance(filters, int) or filters == weight.shape[1] == 1:  # A stencil.
        return False
    is_long = typical_size(last.windows) >= 3 * max(filters, FEW_FILTERS // 2)
    return filters <= FEW_FILTERS and is_long and last.taps > last.stride == 1


def _filters(weight: UOp, geometry: Geometry) -> UOp:
    """`(group, out, in, *taps)`. Where each group has one filter, groups are neighbours."""
    if weight.shape[0] == geometry.groups > 1:
        last = len(weight.shape) - 1
        stored = _stored(tensors.permute(weight, (*range(1, last + 1), 0)))
        weight = tensors.permute(stored, (last, *range(last)))
    return _grouped(weight, 0, geometry.groups)


def output(x: UOp, weight: UOp, geometry: Geometry) -> UOp:
    slides, groups = geometry
    taps, windows = _each("tap", slides), _each("window", slides)
    filters = _Named(_filters(weight, geometry), ("group", "out", "in", *taps))
    if _suits_planes(weight, geometry):
        patches, kept = _planar_patches(x, slides, groups), ["batch", "group", "out", *windows]
        result = _contract(patches, filters, kept, ["in", *taps])
        return tensors.reshape(result, (x.shape[0], weight.shape[0], *result.shape[3:]))
    patches = _patches(_channels_last(x), slides, groups, "in")
    result = _contract(patches, filters, ["batch", *windows, "group", "out"], [*taps, "in"])
    return _channels_second(tensors.reshape(result, (*result.shape[:-2], weight.shape[0])))


def weight_from(x: UOp, y: UOp, geometry: Geometry) -> UOp:
    """The gradient of the weight, where `y` is that of the output."""
    slides, groups = geometry
    taps, windows = _each("tap", slides), _each("window", slides)
    patches = _patches(_channels_last(x), slides, groups, "in")
    outputs = _grouped(_channels_last(y), len(slides) + 1, groups)
    named = _Named(outputs, ("batch", *windows, "group", "out"))
    result = _contract(patches, named, [*taps, "in", "group", "out"], ["batch", *windows])
    result = tensors.reshape(result, (*result.shape[:-2], y.shape[1]))
    return tensors.permute(result, (len(slides) + 1, len(slides), *range(len(slides))))


class _Phases(NamedTuple):
    """Neighbouring remainders of a position by the stride, which equally many taps reach."""

    first: int
    width: int
    taps: int


def _phases_of(slide: Slide) -> list[_Phases]:
    fewest, more = divmod(slide.taps, slide.stride)
    groups = _Phases(0, more, fewest + 1), _Phases(more, slide.stride - more, fewest)
    return [phases for phases in groups if phases.width and phases.taps]


def input_from(weight: UOp, y: UOp, geometry: Geometry) -> UOp:
    """The gradient of the input, where `y` is that of the output: a transposed convolution.

    The elements at one remainder by the stride are a convolution with the taps at that remainder.
    """
    y, slides = _without_dilated_strides(_channels_last(y), geometry.slides)
    filters = _filters(weight, geometry)
    parts = [
        _input_phases(y, filters, slides, phases)
        for phases in itertools.product(*map(_phases_of, slides))
    ]
    lengths = [_steps(slide)[1] * slide.stride for slide in slides]
    channels = weight.shape[1] * geometry.groups
    whole = tensors.reshape(sum(parts[1:], parts[0]), (y.shape[0], *lengths, channels))
    offsets = [_steps(slide)[0] * slide.stride - slide.before for slide in slides]
    return _channels_second(placed(whole, 1, offsets, [slide.size for slide in slides]))


def _steps(slide: Slide) -> tuple[int, int]:
    """The first whole stride of the padded axis that the input touches, and how many it does."""
    first = slide.before // slide.stride
    return first, math.ceil((slide.before + slide.size) / slide.stride) - first


def _without_dilated_strides(y: UOp, slides: Sequence[Slide]) -> tuple[UOp, list[Slide]]:
    """Where taps are dilated too, zeros between the outputs take the place of the stride."""
    plain = list(slides)
    for axis, slide in enumerate(slides, 1):
        if slide.stride > 1 and slide.dilation > 1:
            before, after, count = y.shape[:axis], y.shape[axis + 1 :], slide.windows
            y = tensors.reshape(y, (*before, count, 1, *after))
            y = placed(y, axis + 1, [0], [slide.stride])
            y = tensors.reshape(y, (*before, count * slide.stride, *after))
            plain[axis - 1] = slide._replace(stride=1, windows=count * slide.stride)
    return y, plain


def _input_phases(y: UOp, filters: UOp, slides: Sequence[Slide], phases: Sequence[_Phases]) -> UOp:
    """`(batch, step, remainder, …, group, in)`, with zeros at the other remainders."""
    backward = []
    for axis, (slide, group) in enumerate(zip(slides, phases, strict=True)):
        taps = Slide(slide.taps, group.width, slide.stride, 1, -group.first, group.taps)
        place = 3 + 2 * axis
        filters = tensors.flip(slid(padded(filters, place, [taps]), place, [taps]), [place])
        first, steps = _steps(slide)
        before = (group.taps - 1) * slide.dilation - first
        backward.append(Slide(slide.windows, group.taps, 1, slide.dilation, before, steps))
    taps_named, remainders = _each("tap", slides), _each("remainder", slides)
    named = _Named(filters, ("group", "out", "in", *_interleaved(taps_named, remainders)))
    groups = filters.shape[0]
    assert isinstance(groups, int)
    kept = ["batch", *_interleaved(_each("window", slides), remainders), "group", "in"]
    part = _contract(_patches(y, backward, groups, "out"), named, kept, [*taps_named, "out"])
    for axis, (slide, group) in enumerate(zip(slides, phases, strict=True)):
        part = placed(part, 2 + 2 * axis, [group.first], [slide.stride])
    return part
