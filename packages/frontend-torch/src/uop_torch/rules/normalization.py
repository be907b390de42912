"""Layer and batch normalisation, and their gradients.

A variance is taken in two passes, so that a large mean cancels nothing. The two sums of a gradient
do not wait for each other, so they share one pass.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from uop.ir import UOp, formulas, tensors
from uop_torch.rules.convolution import all_but_channels
from uop_torch.rules.operands import sizes, spread, total, wanted, wide
from uop_torch.rules.table import Call, rule


class _Moments(NamedTuple):
    mean: UOp
    variance: UOp


def _count(x: UOp, axes: Sequence[int]) -> int:
    return math.prod(sizes(x)[axis] for axis in axes)


def _moments(x: UOp, axes: Sequence[int]) -> _Moments:
    mean = total(x, axes) / _count(x, axes)
    centred = x - spread(mean, axes, x)
    return _Moments(mean, total(centred * centred, axes) / _count(x, axes))


def _inverse_deviation(variance: UOp, eps: float) -> UOp:
    return 1.0 / formulas.sqrt(variance + eps)


def _last_axes(x: UOp, shape: Sequence[int]) -> range:
    return range(len(x.shape) - len(shape), len(x.shape))


@rule("native_layer_norm")
def layer_norm(
    call: Call, x: UOp, shape: Sequence[int], weight: UOp | None, bias: UOp | None, eps: float
) -> list[UOp]:
    x, axes = wide(x), _last_axes(x, shape)
    mean, variance = _moments(x, axes)
    inverse = _inverse_deviation(variance, eps)
    y = (x - spread(mean, axes, x)) * spread(inverse, axes, x)
    y = y if weight is None else y * tensors.expand(weight.cast(x.dtype), x.shape)
    y = y if bias is None else y + tensors.expand(bias.cast(x.dtype), x.shape)
    kept = (*mean.shape, *(1,) * len(axes))
    return [y, tensors.reshape(mean, kept), tensors.reshape(inverse, kept)]


@rule("native_layer_norm_backward")
def layer_norm_backward(
    call: Call, grad: UOp, x: UOp, shape: Sequence[int], mean: UOp, inverse: UOp, *rest: Any
) -> list[UOp | None]:
    weight, _, mask = rest
    grad, x, axes = wide(grad), wide(x), _last_axes(x, shape)
    inverse = spread(inverse.cast(x.dtype), axes, x)
    normal = (x - spread(mean.cast(x.dtype), axes, x)) * inverse
    pulled = grad if weight is None else grad * tensors.expand(weight.cast(x.dtype), x.shape)
    shift, slope = (total(y, axes) / _count(x, axes) for y in (pulled, pulled * normal))
    of_x = (pulled - spread(shift, axes, x) - normal * spread(slope, axes, x)) * inverse
    outer = range(axes.start)
    return wanted([of_x, total(grad * normal, outer), total(grad, outer)], mask)


def _scaled(x: UOp, mean: UOp, inverse: UOp, weight: UOp | None, bias: UOp | None) -> UOp:
    axes = all_but_channels(x)
    scale = inverse if weight is None else inverse * weight.cast(x.dtype)
    y = (x - spread(mean, axes, x)) * spread(scale, axes, x)
    return y if bias is None else y + spread(bias.cast(x.dtype), axes, x)


@rule("_native_batch_norm_legit_functional")
def batch_norm(
    call: Call,
    x: UOp,
    weight: UOp | None,
    bias: UOp | None,
    running_mean: UOp,
    running_variance: UOp,
    training: bool,
    momentum: float,
    eps: float,
) -> list[UOp]:
    """The output, the batch's statistics, and the new running ones."""
    x, axes = wide(x), all_but_channels(x)
    old = _Moments(running_mean.cast(x.dtype), running_variance.cast(x.dtype))
    mean, variance = _moments(x, axes) if training else old
    inverse = _inverse_deviation(variance, eps)
    y = _scaled(x, mean, inverse, weight, bias)
    if not training:
        return [y, *[tensors.full(0, x.dtype, (0,))] * 2, *old]
    unbiased = variance * _count(x, axes) / (_count(x, axes) - 1)
    new = [a * (1 - momentum) + b * momentum for a, b in zip(old, (mean, unbiased), strict=True)]
    return [y, mean, inverse, *new]


@rule("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    call: Call, x: UOp, weight: UOp | None, bias: UOp | None, mean: UOp, variance: UOp, *rest: Any
) -> list[UOp]:
    return batch_norm(call, x, weight, bias, mean, variance, False, *rest)[:3]


@rule("_native_batch_norm_legit.no_stats")
def stateless_batch_norm(
    call: Call, x: UOp, weight: UOp | None, bias: UOp | None, *rest: Any
) -> list[UOp]:
    unused = tensors.full(0, x.dtype, x.shape[1:2])
    return batch_norm(call, x, weight, bias, unused, unused, *rest)[:3]


@rule("native_batch_norm_backward")
def batch_norm_backward(
    call: Call, grad: UOp, x: UOp, weight: UOp | None, *rest: Any
) -> list[UOp | None]:
    running_mean, running_variance, mean, inverse, training, eps, mask = rest
    grad, x, axes = wide(grad), wide(x), all_but_channels(x)
    if training:
        mean, inverse = mean.cast(x.dtype), inverse.cast(x.dtype)
    else:
        mean = running_mean.cast(x.dtype)
        inverse = _inverse_deviation(running_variance.cast(x.dtype), eps)
    centred = x - spread(mean, axes, x)
    of_bias, of_weight = total(grad, axes), total(grad * centred, axes) * inverse
    if training:
        shift, slope = of_bias / _count(x, axes), of_weight * inverse / _count(x, axes)
        grad = grad - spread(shift, axes, x) - centred * spread(slope, axes, x)
    scale = inverse if weight is None else inverse * weight.cast(x.dtype)
    return wanted([grad * spread(scale, axes, x), of_weight, of_bias], mask)
