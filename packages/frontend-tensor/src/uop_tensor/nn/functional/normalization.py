"""Normalisation over a batch, a layer, a group or an instance, and to a unit length.

A variance is taken in two passes, so that a large mean cancels nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uop.errors import ShapeError
from uop_tensor.elementwise import sqrt, where
from uop_tensor.gradients.transforms import no_grad
from uop_tensor.linalg import vector_norm
from uop_tensor.manipulation import broadcast_arrays
from uop_tensor.nn.functional.arguments import require_shapes
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.nn.state import settle
from uop_tensor.shapes import Axes, integers
from uop_tensor.tensor import Tensor, as_tensor


class _Moments(NamedTuple):
    """`x - mean` is `centred - drift`.

    `centred` holds the mean constant, and `drift` is a zero that carries the mean's gradient.
    Derivatives of every order are unchanged, but the backward pass needs only two sums, neither of
    which waits for the other, where the plain formula needs a second pass over the data.
    """

    mean: Tensor
    variance: Tensor
    centred: Tensor
    drift: Tensor


def _moments(x: Tensor, axes: Sequence[int]) -> _Moments:
    mean = x.mean(axes, keepdims=True)
    centred, drift = x - mean.detach(), mean - mean.detach()
    variance = (centred * centred).mean(axes, keepdims=True) - drift * drift
    return _Moments(mean, variance, centred, drift)


def _scaled(found: _Moments, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """For a weight and a bias that are far smaller than the data, so all else folds into them."""
    scale = (1 if weight is None else weight) / sqrt(found.variance + eps)
    shift = found.drift * scale
    return found.centred * scale + (-shift if bias is None else bias - shift)


def _last_axes(name: str, x: Tensor, given: int | Sequence[int], **others: Tensor | None) -> range:
    shape = integers(given, f"a size given to {name}")
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"{name} needs an input that ends in {shape}, not one of {x.shape}")
    require_shapes(name, shape, **others)
    return range(-len(shape), 0)


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes a mean of 0 and a variance of 1, then scale and shift each element."""
    x = wide(input := as_tensor(input))
    found = _moments(x, _last_axes("layer_norm", x, normalized_shape, weight=weight, bias=bias))
    y = (found.centred - found.drift) * (1 / sqrt(found.variance + eps))
    y = y if weight is None else y * weight
    return rounded(y if bias is None else y + bias, input)


def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Give the last axes a mean square of 1. `eps` defaults to that of float32 or float64."""
    x = wide(input := as_tensor(input))
    axes = _last_axes("rms_norm", x, normalized_shape, weight=weight)
    eps = float(np.finfo(x.dtype.numpy).eps) if eps is None else eps
    y = x * (1 / sqrt((x * x).mean(axes, keepdims=True) + eps))
    return rounded(y if weight is None else y * weight, input)


def _channels(name: str, x: Tensor, **others: Tensor | None) -> int:
    if x.ndim < 2:
        raise ShapeError(f"{name} needs an input (batch, channels, ...), not one of {x.shape}")
    require_shapes(f"for an input of shape {x.shape}, {name}", x.shape[1:2], **others)
    return x.shape[1]


def _laid(values: Tensor | None, shape: Sequence[int]) -> Tensor | None:
    return None if values is None else wide(values).reshape(shape)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each sample's groups of channels, then scale and shift each channel."""
    x = wide(input := as_tensor(input))
    channels = _channels("group_norm", x, weight=weight, bias=bias)
    if num_groups < 1 or channels % num_groups:
        raise ShapeError(f"group_norm cannot cut {channels} channels into {num_groups} groups")
    groups = (num_groups, channels // num_groups)
    x = x.reshape(x.shape[0], *groups, *x.shape[2:])
    laid = (*groups, *(1,) * (x.ndim - 3))
    y = _scaled(_moments(x, range(2, x.ndim)), _laid(weight, laid), _laid(bias, laid), eps)
    return rounded(y.reshape(input.shape), input)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel. In training, by the batch's statistics, which the running follow."""
    running = (running_mean, running_var)
    return _channel_norm(input, *running, weight, bias, training, momentum, eps, over_batch=True)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each sample."""
    return _channel_norm(
        input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps, False
    )


def _channel_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    measures: bool,
    momentum: float | Tensor,
    eps: float,
    over_batch: bool,
) -> Tensor:
    name, input = "batch_norm" if over_batch else "instance_norm", as_tensor(input)
    channels = _channels(
        name, input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    laid = (channels, *(1,) * (input.ndim - 2))
    weight, bias = _laid(weight, laid), _laid(bias, laid)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not measures):
        raise ValueError(f"{name} needs both running_mean and running_var, or in training neither")
    if not measures:
        assert running_mean is not None and running_var is not None
        scale = (1 if weight is None else weight) / sqrt(wide(running_var).reshape(laid) + eps)
        y = (wide(input) - running_mean.reshape(laid)) * scale
        return rounded(y if bias is None else y + bias, input)

    axes = [*([0] if over_batch else []), *range(2, input.ndim)]
    count = math.prod(input.shape[axis] for axis in axes)
    if count == 1:
        raise ShapeError(
            f"{name} cannot take a variance of the one value that each channel has in the shape "
            f"{input.shape}. Drop a last batch of one sample, or call eval()."
        )
    if running_mean is not None and running_var is not None and input.size:
        with no_grad():
            found = _moments(wide(input), axes)
            _follow(running_mean, found.mean, momentum)
            _follow(running_var, found.variance * (count / (count - 1)), momentum)
        settle(input, running_mean, running_var)
    return rounded(_scaled(_moments(wide(input), axes), weight, bias, eps), input)


def _follow(running: Tensor, measured: Tensor, momentum: float | Tensor) -> None:
    measured = measured.reshape(measured.shape[:2]).mean(0)
    running[...] = wide(running) * (1 - momentum) + measured * momentum


def _unit(x: Tensor, p: float, dim: Axes, eps: float) -> Tensor:
    if p <= 0:
        raise ValueError(f"a norm needs p > 0, not {p}")
    length = vector_norm(x, axis=dim, keepdims=True, ord=p)
    return x / where(length < eps, eps, length)


def normalize(input: Tensor, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is larger."""
    return rounded(_unit(wide(input := as_tensor(input)), p, dim, eps), input)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`."""
    a, b = broadcast_arrays(x1, x2)
    return rounded((_unit(wide(a), 2, dim, eps) * _unit(wide(b), 2, dim, eps)).sum(dim), a, b)
