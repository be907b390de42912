"""Normalisations and dropout. Statistics are taken in float32 at least, and in two passes."""

from __future__ import annotations

import uop
from uop import Tensor
from uop.errors import ShapeError, UnsupportedError
from uop_onnx.registry import Call, operator
from uop_onnx.scalars import scalar
from uop_onnx.values import dtype_of
from uop_tensor.nn.functional import normalization
from uop_tensor.nn.functional.arguments import require_probability
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.shapes import parse_axis

EPSILON = 1e-5


def _from_axis(x: Tensor, axis: int) -> tuple[int, ...]:
    return tuple(range(parse_axis(axis, x._dims, "a normalisation"), x.ndim))


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """`x`, at least as precise as the node asks."""
    return wide(x.astype(uop.result_type(x.dtype, dtype_of(stash_type)), copy=False))


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
    call: Call,
) -> tuple[Tensor, ...]:
    axes, values = _from_axis(x, axis), _stashed(x, stash_type)
    y = normalization.layer_norm(values, x.shape[axes[0] :], eps=epsilon) * scale
    y = rounded(y if bias is None else y + bias, x)
    if call.outputs < 2:
        return (y,)
    deviation = uop.sqrt(values.var(axes, keepdims=True) + epsilon)
    stash = dtype_of(stash_type)
    return y, values.mean(axes, keepdims=True).astype(stash), (1 / deviation).astype(stash)


@operator("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> Tensor:
    shape = x.shape[_from_axis(x, axis)[0] :]
    return rounded(
        normalization.rms_norm(_stashed(x, stash_type), shape, eps=epsilon) * scale, scale
    )


@operator("BatchNormalization", since=7, untrained=["mean", "variance"])
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = EPSILON,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    call: Call,
) -> tuple[Tensor, ...]:
    if call.version < 14 and call.outputs > 1:
        raise UnsupportedError("its training outputs need the operator set 14 or later")
    if not spatial:  # Each element of a sample has statistics of its own.
        mean, variance, scale, bias = (given.reshape(-1) for given in (mean, variance, scale, bias))
        samples = x.reshape(x.shape[0], scale.size)
        y = normalization.batch_norm(samples, mean, variance, scale, bias, eps=epsilon)
        return (y.reshape(x.shape),)
    batch = x[:, None] if x.ndim == 1 else x
    running = mean, variance
    if training_mode:
        axes = (0, *range(2, batch.ndim))
        mean, variance = wide(batch).mean(axes), wide(batch).var(axes)
    y = normalization.batch_norm(batch, mean, variance, scale, bias, eps=epsilon)
    y = y[:, 0] if x.ndim == 1 else y
    if not training_mode:
        return (y,)
    pairs = zip(running, (mean, variance), strict=True)
    return y, *(rounded(wide(old) * momentum + new * (1 - momentum), old) for old, new in pairs)


@operator("InstanceNormalization", since=6)
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = EPSILON
) -> Tensor:
    return normalization.group_norm(x, scale.size, scale, bias, epsilon)


@operator("GroupNormalization")
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: int = 1,
    call: Call,
) -> Tensor:
    if call.version < 21 and x.ndim > 1 and scale.size == num_groups:  # One for each group.
        scale, bias = (uop.repeat(given, x.shape[1] // num_groups) for given in (scale, bias))
    y = normalization.group_norm(_stashed(x, stash_type), num_groups, scale, bias, epsilon)
    return rounded(y, x)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    length = uop.linalg.vector_norm(wide(x), axis=axis, keepdims=True, ord=p)
    return rounded(wide(x) / uop.where(length == 0, 1, length), x)


@operator("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    if x.ndim < 2 or size < 1:
        raise ShapeError(f"there are no {size} neighbouring channels in the shape {x.shape}")
    before, after = (min(n, x.shape[1]) for n in ((size - 1) // 2, size // 2))
    widths = [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)]
    squares = uop.pad(uop.square(wide(x)), widths)
    total = sum(squares[:, start : start + x.shape[1]] for start in range(before + after + 1))
    return rounded(wide(x) / (bias + alpha / size * total) ** beta, x)


@operator("Dropout", since=7)
def inference_dropout(x: Tensor, *, ratio: float = 0.5, call: Call) -> tuple[Tensor, Tensor]:
    return x, uop.ones_like(x, uop.bool if call.version >= 10 else x.dtype)


@operator("Dropout", since=12, known=["ratio", "training_mode"], random=True)
def dropout(
    x: Tensor,
    ratio: float | None = None,
    training_mode: bool | None = None,
    *,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Draws come from `uop.random`, and follow its seed rather than the node's."""
    ratio = 0.5 if ratio is None else scalar(ratio)
    if not scalar(training_mode) or ratio == 0:
        return x, uop.ones_like(x, uop.bool)
    require_probability(ratio, "the ratio")
    is_kept = uop.random.uniform(x.shape, device=x.device) >= ratio
    scale = 1 / (1 - ratio) if ratio < 1 else 0
    return rounded(uop.where(is_kept, wide(x) * scale, 0), x), is_kept
