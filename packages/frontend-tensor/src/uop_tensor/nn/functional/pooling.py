"""Pooling, with PyTorch's arguments. As there, the first of equal maxima takes the gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from uop.errors import ShapeError
from uop_tensor.gradients.custom import custom_vjp
from uop_tensor.graphs import pooling
from uop_tensor.graphs.pooling import Adaptive, Cuts
from uop_tensor.graphs.windows import Slide
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.nn.functional.sliding import Sizes, batched, counted, fixed, per_axis
from uop_tensor.tensor import Tensor, as_tensor, compute

OutputSize = int | Sequence[int | None]


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of `(batch, channels, length)`, and perhaps its place."""
    slides = _slides(input, 1, "max_pool1d", kernel_size, stride, padding, dilation, ceil_mode)
    return maxima(input, slides, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of `(batch, channels, height, width)`, and perhaps its place."""
    slides = _slides(input, 2, "max_pool2d", kernel_size, stride, padding, dilation, ceil_mode)
    return maxima(input, slides, return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of `(batch, channels, length)`."""
    slides = _slides(input, 1, "avg_pool1d", kernel_size, stride, padding, 1, ceil_mode)
    return _means(input, slides, count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of `(batch, channels, height, width)`."""
    if divisor_override == 0:
        raise ValueError("avg_pool2d cannot take a divisor_override of 0")
    slides = _slides(input, 2, "avg_pool2d", kernel_size, stride, padding, 1, ceil_mode)
    return _means(input, slides, count_include_pad, divisor_override)


def adaptive_max_pool1d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Any:
    """`max_pool1d`, with the windows that give `output_size`."""
    return maxima(input, _cuts(input, 1, "adaptive_max_pool1d", output_size), return_indices)


def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """`max_pool2d`, with the windows that give `output_size`. `None` keeps a size."""
    return maxima(input, _cuts(input, 2, "adaptive_max_pool2d", output_size), return_indices)


def adaptive_avg_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """`avg_pool1d`, with the windows that give `output_size`."""
    return _means(input, _cuts(input, 1, "adaptive_avg_pool1d", output_size))


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`avg_pool2d`, with the windows that give `output_size`. `None` keeps a size."""
    return _means(input, _cuts(input, 2, "adaptive_avg_pool2d", output_size))


def _sizes(input: Tensor, rank: int, name: str) -> list[int]:
    return [int(size) for size in batched(as_tensor(input), rank, name).shape[2:]]


def _slides(
    input: Tensor,
    rank: int,
    name: str,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> list[Slide]:
    taps = per_axis(kernel_size, rank, f"{name}'s kernel_size", 1)
    strides = taps if stride in (None, (), []) else per_axis(stride, rank, f"{name}'s stride", 1)
    dilations = per_axis(dilation, rank, f"{name}'s dilation", 1)
    paddings = per_axis(padding, rank, f"{name}'s padding", 0)
    if any(2 * before > size for before, size in zip(paddings, taps, strict=True)):
        raise ValueError(f"{name}'s padding of {padding} is over half its kernel_size of {taps}")
    parts = zip(_sizes(input, rank, name), taps, strides, dilations, paddings, strict=True)
    return [counted(Slide(*part), part[-1], name, ceil_mode) for part in parts]


def _cuts(input: Tensor, rank: int, name: str, output_size: OutputSize) -> Cuts:
    sizes = _sizes(input, rank, name)
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        output_size = [
            old if new is None else new for old, new in zip(sizes, output_size, strict=True)
        ]
    wanted = per_axis(output_size, rank, f"{name}'s output_size", 1)  # type: ignore[arg-type]
    if 0 in sizes:
        raise ShapeError(f"{name} has nothing to pool in an input of sizes {tuple(sizes)}")
    cuts = [Adaptive(size, windows) for size, windows in zip(sizes, wanted, strict=True)]
    if any(size % windows for size, windows in cuts):
        return cuts
    return [Slide(size, size // count, size // count, 1, 0, count) for size, count in cuts]


def regions_of(input: Tensor, cuts: Cuts, outside: float) -> Tensor:
    x = fixed(wide(input if input.ndim == len(cuts) + 2 else input[None]), 2)
    return compute(partial(pooling.regions, cuts=cuts, outside=outside), x)


def _like(pooled: Tensor, input: Tensor) -> Tensor:
    return pooled if pooled.ndim == input.ndim else pooled[0]


def _means(
    input: Tensor, cuts: Cuts, with_padding: bool = False, divisor: int | None = None
) -> Tensor:
    input = as_tensor(input)
    margins = [cut.before if with_padding and isinstance(cut, Slide) else 0 for cut in cuts]
    mean = partial(pooling.mean, cuts=cuts, margins=margins, divisor=divisor)
    return _like(rounded(compute(mean, regions_of(input, cuts, 0.0)), input), input)


@partial(custom_vjp, nondiff_argnums=(0,))
def _largest(cuts: Cuts, regions: Tensor) -> Tensor:
    return compute(pooling.largest, regions)


def _largest_backward(cuts: Cuts, regions: Tensor, cotangent: Tensor) -> tuple[Tensor]:
    return (compute(partial(pooling.to_first_largest, cuts=cuts), regions, cotangent),)


_largest.defvjp(lambda cuts, regions: (_largest(cuts, regions), regions), _largest_backward)


def maxima(input: Tensor, cuts: Cuts, return_indices: bool) -> Tensor | tuple[Tensor, Tensor]:
    input = as_tensor(input)
    regions = regions_of(input, cuts, -math.inf)
    pooled = _like(rounded(_largest(cuts, regions), input), input)
    if not return_indices:
        return pooled
    return pooled, _like(compute(partial(pooling.largest_positions, cuts=cuts), regions), input)
