"""Pooling in any number of axes, on the graphs of `uop.nn.functional`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import uop
from uop import Tensor
from uop.errors import ShapeError
from uop_onnx.registry import Call, operator
from uop_onnx.windows import PLACED, Ints, Placement
from uop_tensor.graphs import pooling
from uop_tensor.graphs.windows import Slide
from uop_tensor.nn.functional.pooling import maxima, regions_of
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.tensor import compute


@operator("MaxPool", groups=PLACED)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    placement: Placement,
    ceil_mode: int = 0,
    storage_order: int = 0,
    call: Call,
) -> tuple[Tensor, ...]:
    slides = placement.slides(x.shape[2:], kernel_shape, ceil_mode)
    found: Any = maxima(x, slides, return_indices=call.outputs > 1)
    if call.outputs < 2:
        return (found.astype(x.dtype, copy=False),)
    y, places = found
    if storage_order:
        places = _column_major(places, slides)
    planes = uop.arange(math.prod(x.shape[:2]), device=x.device) * math.prod(s.size for s in slides)
    return y.astype(x.dtype, copy=False), planes.reshape(*x.shape[:2], *[1] * len(slides)) + places


def _column_major(places: Tensor, slides: Sequence[Slide]) -> Tensor:
    result = uop.zeros_like(places)
    for slide in reversed(slides):
        result, places = result * slide.size + places % slide.size, places // slide.size
    return result


@operator("AveragePool", groups=PLACED)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    placement: Placement,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    counted = slides = placement.slides(x.shape[2:], kernel_shape, ceil_mode)
    if count_include_pad:
        # What `ceil_mode` adds beyond the padding never counts.
        counted = [
            slide._replace(size=slide.size + sum(padding), before=0)
            for slide, padding in zip(slides, placement.padding(slides), strict=True)
        ]
    mean = partial(pooling.mean, cuts=counted, margins=[0] * len(slides), divisor=None)
    return rounded(compute(mean, regions_of(x, slides, 0.0)), x)


def _norm(x: Tensor, p: int, axes: Sequence[int], keepdims: bool) -> Tensor:
    if p < 1:
        raise ShapeError(f"a norm needs a p of at least 1, not {p}")
    return uop.linalg.vector_norm(x, axis=tuple(axes), keepdims=keepdims, ord=p)


@operator("LpPool", since=2, groups=PLACED)
def lp_pool(
    x: Tensor, *, kernel_shape: list[int], placement: Placement, ceil_mode: int = 0, p: int = 2
) -> Tensor:
    regions = regions_of(x, placement.slides(x.shape[2:], kernel_shape, ceil_mode), 0.0)
    return rounded(_norm(regions, p, range(3, regions.ndim, 2), keepdims=False), x)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return rounded(wide(x).mean(tuple(range(2, x.ndim)), keepdims=True), x)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return rounded(_norm(wide(x), p, range(2, x.ndim), keepdims=True), x)


@operator("MaxUnpool", known=["output_shape"])
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Ints = None,
    *,
    kernel_shape: list[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    if indices.shape != x.shape:
        raise ShapeError(f"the indices need the input's shape {x.shape}, not {indices.shape}")
    if output_shape is None:
        placement = Placement(strides, pads=pads)
        slides = placement.unpadded(x.shape[2:], kernel_shape)
        pairs = zip(slides, placement.padding(slides), strict=True)
        sizes = [s._replace(windows=s.size).reach - sum(padding) for s, padding in pairs]
        output_shape = [*x.shape[:2], *sizes]
    y = uop.zeros(math.prod(output_shape), x.dtype, device=x.device)
    y[indices] = x
    return y.reshape(output_shape)
