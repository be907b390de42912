"""Losses that compare an input with a target element by element."""

from __future__ import annotations

import warnings
from typing import Literal

from uop.errors import ShapeError
from uop.ir import Fault
from uop.runtime.origins import user_origin
from uop_tensor.elementwise import exp, log, log1p, maximum, where
from uop_tensor.graphs.arithmetic import checked
from uop_tensor.nn.functional.activations import logsigmoid
from uop_tensor.nn.functional.arguments import require_choice
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.tensor import Tensor, as_tensor, compute

Reduction = Literal["none", "mean", "sum"]

_NO_PROBABILITY = Fault(
    "ValueError",
    "binary_cross_entropy takes values from 0 to 1. For logits, use "
    "binary_cross_entropy_with_logits",
)


def reduced(losses: Tensor, reduction: str) -> Tensor:
    require_choice(reduction, ("none", "mean", "sum"), "reduction")
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def _pair(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    input = as_tensor(input)
    return input, as_tensor(target, input.device)


def _difference(name: str, input: Tensor, target: Tensor) -> Tensor:
    difference = wide(input) - wide(target)
    if input.shape != target.shape:
        file, line, _ = user_origin()
        message = (
            f"{name} broadcasts an input of shape {input.shape} and a target of shape "
            f"{target.shape} to {difference.shape}. Give them one shape, unless that is meant."
        )
        warnings.warn_explicit(message, UserWarning, file, line)
    return difference


def mse_loss(input: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The squared difference."""
    pair = _pair(input, target)
    error = _difference("mse_loss", *pair)
    return rounded(reduced(error * error, reduction), *pair)


def l1_loss(input: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The absolute difference."""
    pair = _pair(input, target)
    return rounded(reduced(abs(_difference("l1_loss", *pair)), reduction), *pair)


def _huber(error: Tensor, delta: float) -> Tensor:
    return where(abs(error) < delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta))


def huber_loss(
    input: Tensor, target: Tensor, reduction: Reduction = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line from there."""
    if not delta > 0:
        raise ValueError(f"huber_loss needs delta > 0, not {delta}")
    pair = _pair(input, target)
    return rounded(reduced(_huber(_difference("huber_loss", *pair), delta), reduction), *pair)


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: Reduction = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute difference, rounded off within `beta` of zero."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss needs beta >= 0, not {beta}")
    pair = _pair(input, target)
    error = _difference("smooth_l1_loss", *pair)
    return rounded(reduced(_huber(error, beta) / beta if beta else abs(error), reduction), *pair)


def _same_shape(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    if input.shape != target.shape:
        raise ShapeError(f"{name} needs a target of shape {input.shape}, not {target.shape}")
    return wide(input), wide(target)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: Reduction = "mean"
) -> Tensor:
    """The loss of probabilities. A logarithm is at least -100, so the loss is finite."""
    input, target = _pair(input, target)
    x, y = _same_shape("binary_cross_entropy", input, target)
    ok = (x >= 0) & (x <= 1) & (y >= 0) & (y <= 1)
    x = compute(lambda value, flags: checked(value, flags, _NO_PROBABILITY), x, ok)
    # At 0 and 1 the logarithms are cut off. A wrong certainty still needs a push, as in PyTorch.
    is_certain = (x == 0) | (x == 1)
    certain = where(x == 0, y, 1 - y) * 100 + (x - x.detach()) * ((x - y).detach() * 1e12)
    unsure = (y - 1) * maximum(log1p(-x), -100) - y * maximum(log(x), -100)
    losses = where(is_certain, certain, unsure)
    return rounded(reduced(losses if weight is None else losses * weight, reduction), input)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, with no overflow."""
    input, target = _pair(input, target)
    x, y = _same_shape("binary_cross_entropy_with_logits", input, target)
    positive = y if pos_weight is None else y * pos_weight
    losses = (y - 1) * logsigmoid(-x) - positive * logsigmoid(x)
    return rounded(reduced(losses if weight is None else losses * weight, reduction), input)


def kl_div(
    input: Tensor,
    target: Tensor,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`. `"batchmean"` gives the mean divergence of a batch."""
    require_choice(reduction, ("none", "mean", "sum", "batchmean"), "reduction")
    pair = _pair(input, target)
    x, y = map(wide, pair)
    losses = exp(y) * (y - x) if log_target else where(y == 0, 0, y * (log(y) - x))
    if reduction == "batchmean":
        return rounded(losses.sum() / (x.shape[0] if x.ndim else 1), *pair)
    return rounded(reduced(losses, reduction), *pair)
