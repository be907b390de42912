"""Pooling over one, two or three axes, and its gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop_tensor.graphs import pooling
from uop_tensor.graphs.pooling import Adaptive, Cuts
from uop_tensor.graphs.windows import Slide
from uop_tensor.nn.functional.sliding import counted
from uop_tensor.shapes import coordinates
from uop_torch.rules.convolution import per_axis
from uop_torch.rules.operands import permuted, sizes, transposed, wide
from uop_torch.rules.table import Call, rule

Sizes = Sequence[int]


def _slides(
    rank: int, x: UOp, taps: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> list[Slide]:
    lists = [per_axis(given, rank) for given in (taps, stride or taps, dilation, padding)]
    parts = zip(sizes(x)[-rank:], *lists, strict=True)
    return [counted(Slide(*part), part[-1], "pooling", ceil_mode) for part in parts]


def _cuts(x: UOp, output_size: Sizes) -> Cuts:
    cuts = list(map(Adaptive, sizes(x)[-len(output_size) :], output_size))
    if any(size % windows for size, windows in cuts):
        return cuts
    return [Slide(size, size // count, size // count, 1, 0, count) for size, count in cuts]


def _batched(x: UOp, rank: int) -> UOp:
    return tensors.reshape(x, (1, *x.shape)[-rank - 2 :])


def _like(pooled: UOp, x: UOp) -> UOp:
    return tensors.reshape(pooled, pooled.shape[-len(x.shape) :])


def _maxima(x: UOp, cuts: Cuts) -> list[UOp]:
    regions = pooling.regions(_batched(wide(x), len(cuts)), cuts, x.dtype.min)
    return [_like(pooling.largest(regions), x), _like(pooling.largest_positions(regions, cuts), x)]


def _max_pool(rank: int, call: Call, x: UOp, *window: Any) -> list[UOp]:
    return _maxima(x, _slides(rank, x, *window))


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: UOp, output_size: Sizes) -> list[UOp]:
    return _maxima(x, _cuts(x, output_size))


def _max_pool_backward(rank: int, call: Call, grad: UOp, x: UOp, *rest: Any) -> UOp:
    """Each gradient is added where its maximum was, with channels last, as convolutions read."""
    order = [0, *range(2, rank + 2), 1]
    grad, places = (permuted(_batched(y, rank), order) for y in (wide(grad), rest[-1]))
    batch, channels, *lengths = sizes(_batched(x, rank))
    plane = math.prod(lengths)
    places = places.cast(dtypes.index).minimum(plane - 1).maximum(0)
    positions = (coordinates(grad.shape, 0) * plane + places) * channels
    positions = positions + coordinates(grad.shape, rank + 1)
    zeros = tensors.full(0, grad.dtype, (batch, *lengths, channels))
    result = tensors.scatter(zeros, positions, grad, Ops.ADD)
    return _like(permuted(result, [0, rank + 1, *range(1, rank + 1)]), x)


def _means(x: UOp, cuts: Cuts, margins: Sizes, divisor: int | None) -> UOp:
    values = pooling.regions(_batched(x, len(cuts)), cuts, 0.0)
    if x.dtype.is_float:
        return _like(pooling.mean(wide(values), cuts, margins, divisor), x)
    return _like(pooling.mean(values.cast(dtypes.float64), cuts, margins, divisor), x)


def _avg_pool(
    rank: int, call: Call, x: UOp, taps: Sizes, stride: Sizes, padding: Sizes, *rest: Any
) -> UOp:
    ceil_mode, counts_padding, divisor = rest
    slides = _slides(rank, x, taps, stride, padding, [1], ceil_mode)
    return _means(x, slides, [slide.before * counts_padding for slide in slides], divisor)


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(call: Call, x: UOp, output_size: Sizes) -> UOp:
    return _means(x, _cuts(x, output_size), [0] * len(output_size), None)


def _avg_pool_backward(rank: int, call: Call, grad: UOp, x: UOp, *window: Any) -> UOp:
    return transposed(lambda y: _avg_pool(rank, call, y, *window), x, grad)


def _adaptive_avg_pool_backward(rank: int, call: Call, grad: UOp, x: UOp) -> UOp:
    return transposed(lambda y: adaptive_avg_pool(call, y, sizes(grad)[-rank:]), x, grad)


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices_backward adaptive_max_pool{_rank}d_backward")(
        partial(_max_pool_backward, _rank)
    )
    rule(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    rule(f"avg_pool{_rank}d_backward")(partial(_avg_pool_backward, _rank))
    rule(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_avg_pool_backward, _rank))
