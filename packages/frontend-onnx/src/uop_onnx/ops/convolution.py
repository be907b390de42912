"""Convolutions in any number of axes, on the graphs of `uop.nn.functional`."""

from __future__ import annotations

import math
from functools import partial

import uop
from uop import Tensor
from uop.errors import ShapeError
from uop_onnx import sampling
from uop_onnx.registry import operator
from uop_onnx.windows import PLACED, Ints, Placement, per_axis
from uop_tensor.graphs.convolution import Geometry
from uop_tensor.graphs.windows import Slide
from uop_tensor.nn.functional.convolution import convolved
from uop_tensor.nn.functional.precision import rounded, wide


def _require_weight(x: Tensor, w: Tensor, channels: int, group: int, kernel_shape: Ints) -> None:
    fits = w.ndim == x.ndim > 2 and group > 0 and w.size > 0 and w.shape[0] % group == 0
    if not fits or x.shape[1] != channels:
        raise ShapeError(
            f"a weight of shape {w.shape} in {group} groups does not fit an input of {x.shape}"
        )
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the weight's shape is {w.shape}")


def geometry_of(
    x: Tensor, w: Tensor, placement: Placement, group: int, kernel_shape: Ints
) -> Geometry:
    _require_weight(x, w, math.prod(w.shape[1:2]) * group, group, kernel_shape)
    return Geometry(tuple(placement.slides(x.shape[2:], w.shape[2:])), group)


@operator("Conv", groups=PLACED)
def conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    placement: Placement,
    group: int = 1,
    kernel_shape: Ints = None,
) -> Tensor:
    return convolved(x, w, b, geometry_of(x, w, placement, group, kernel_shape), "Conv")


@operator("ConvTranspose", groups=PLACED)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    placement: Placement,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
) -> Tensor:
    _require_weight(x, w, math.prod(w.shape[:1]), group, kernel_shape)
    rank = x.ndim - 2
    given = [s._replace(windows=s.size) for s in placement.unpadded(x.shape[2:], w.shape[2:])]
    extras = per_axis(output_padding, rank, "output_padding", 0)
    slides = []
    for axis, (slide, extra) in enumerate(zip(given, extras, strict=True)):
        whole = slide.reach + extra
        if output_shape or placement.auto_pad.startswith("SAME"):
            wanted = per_axis((output_shape or [])[-rank:], rank, "output_shape", 1)
            size = wanted[axis] if output_shape else slide.windows * slide.stride
            before = placement.in_front(max(whole - size, 0))
        else:
            before, after = placement.padding(given)[axis]
            size = whole - before - after
        if min(size, slide.windows) < 1:
            raise ShapeError(f"the pads {placement.pads} leave nothing of an input of {x.shape}")
        slides.append(slide._replace(size=size, before=before))
    return convolved(x, w, b, Geometry(tuple(slides), group), "ConvTranspose", transposed=True)


@operator("Col2Im", known=["image_shape", "block_shape"])
def columns_to_image(
    x: Tensor,
    image_shape: list[int],
    block_shape: list[int],
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Each pixel gathers the taps that fall on it, an axis at a time, so nothing is scattered."""
    slides = Placement(strides, dilations, pads).slides(image_shape, block_shape)
    taps, windows = [s.taps for s in slides], [s.windows for s in slides]
    if x.ndim != 3 or x.shape[1] % math.prod(taps) or x.shape[2] != math.prod(windows):
        raise ShapeError(
            f"{math.prod(windows)} blocks of {block_shape} need an input of "
            f"(batch, channels * {math.prod(taps)}, {math.prod(windows)}), not {x.shape}"
        )
    y = x.reshape(x.shape[0], x.shape[1] // math.prod(taps), *taps, *windows)
    for done, slide in enumerate(slides):
        y = _overlaid(uop.moveaxis(y, (2, 2 + len(slides) - done), (-2, -1)), slide)
    return y


def _overlaid(x: Tensor, slide: Slide) -> Tensor:
    """The sum of `(..., taps, windows)` at each element of the axis that the windows cover."""
    count = partial(uop.arange, device=x.device)
    tap = count(slide.taps)
    start = count(slide.size)[:, None] + slide.before - tap * slide.dilation
    window = start // slide.stride
    is_hit = (start % slide.stride == 0) & (window >= 0) & (window < slide.windows)
    found = uop.where(is_hit, x[..., tap, uop.clip(window, 0, slide.windows - 1)], 0)
    return found.sum(-1).astype(x.dtype)


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    slides = geometry_of(x, w, Placement(strides, dilations, pads), group, kernel_shape).slides
    (batch, channels), rank = x.shape[:2], len(slides)
    taps, windows = math.prod(w.shape[2:]), [slide.windows for slide in slides]
    expected = (batch, offset_group * taps * rank, *windows)
    if offset.shape != expected or channels % offset_group:
        raise ShapeError(f"offset needs the shape {expected}, not {offset.shape}")
    # Each group of channels with offsets of its own is sampled as an image of its own.
    images = batch * offset_group
    moves = wide(offset).reshape(images, *w.shape[2:], rank, *windows)
    axes = []
    for axis, slide in enumerate(slides):
        trailing = (1,) * (rank - 1 - axis)
        tap = uop.arange(slide.taps, device=x.device).reshape(-1, *trailing, *(1,) * rank)
        window = uop.arange(slide.windows, device=x.device).reshape(-1, *trailing)
        at = window * slide.stride + tap * slide.dilation - slide.before
        at = at + uop.moveaxis(moves, 1 + rank, 0)[axis]
        axes.append(sampling.zeroed(sampling.taps_around(at, "linear"), slide.size))
    patches = sampling.sampled(
        wide(x).reshape(images, channels // offset_group, *x.shape[2:]), axes
    )
    if mask is not None:
        patches = patches * mask.reshape(*patches.shape[:-1], 1)
    depth = channels // group * taps
    columns = uop.moveaxis(patches, -1, 1).reshape(batch, group, depth, math.prod(windows))
    y = (wide(w).reshape(group, -1, depth) @ columns).reshape(batch, w.shape[0], *windows)
    return rounded(y if b is None else y + b.reshape(-1, *(1,) * rank), x)
