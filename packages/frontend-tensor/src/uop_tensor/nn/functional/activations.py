"""Activations, written so that neither a value nor its automatic gradient overflows.

A kink is a `where` and not a `maximum`, which would share the gradient at a tie: so the gradient
there is PyTorch's. Each condition is false for NaN on the side that keeps it.
"""

from __future__ import annotations

import math
from typing import Literal

from uop.errors import ShapeError
from uop_tensor import elementwise
from uop_tensor.elementwise import erf, exp, expm1, log, log1p, where
from uop_tensor.nn.functional.arguments import delivered
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.shapes import parse_axis
from uop_tensor.tensor import Tensor, as_tensor


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    x = as_tensor(input)
    return delivered(where(x <= 0, 0, x), x, inplace)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`input`, held between two limits."""
    if min_val > max_val:
        raise ValueError(f"hardtanh needs min_val <= max_val, not {min_val} and {max_val}")
    x = as_tensor(input)
    return delivered(where(x <= min_val, min_val, where(x >= max_val, max_val, x)), x, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, held between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input`, times `negative_slope` where it is negative."""
    x = wide(input := as_tensor(input))
    return delivered(rounded(where(x > 0, x, x * negative_slope), input), input, inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with one learnt slope, or one for each channel (axis 1)."""
    x = wide(input := as_tensor(input))
    channels = x.shape[1] if x.ndim > 1 else 1
    if weight.ndim > 1 or weight.size not in (1, channels):
        raise ShapeError(
            f"prelu needs 1 or {channels} slopes for an input of shape {x.shape}, "
            f"not a weight of shape {weight.shape}"
        )
    slope = weight.reshape((-1, *(1,) * (x.ndim - 2)) if weight.size > 1 else ())
    return rounded(where(x > 0, x, x * slope), input)


def _exponential_unit(
    input: Tensor, inplace: bool, *, right: float, depth: float, rate: float
) -> Tensor:
    x = wide(input := as_tensor(input))
    result = where(x > 0, x * right, expm1(x * rate) * depth)
    return delivered(rounded(result, input), input, inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and else `alpha * (exp(input) - 1)`."""
    return _exponential_unit(input, inplace, right=1, depth=alpha, rate=1)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and else `alpha * (exp(input / alpha) - 1)`."""
    if alpha == 0:
        raise ValueError("celu divides by alpha, which cannot be 0")
    return _exponential_unit(input, inplace, right=1, depth=alpha, rate=1 / alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    scale, alpha = 1.0507009873554805, 1.6732632423543772
    return _exponential_unit(input, inplace, right=scale, depth=scale * alpha, rate=1)


def _decay(x: Tensor) -> Tensor:
    """`exp(-|x|)`, which never overflows. `abs` would give no gradient at 0."""
    return exp(where(x < 0, x, -x))


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    x = wide(input := as_tensor(input))
    small = _decay(x)
    return rounded(where(x < 0, small, 1) / (1 + small), input)


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`."""
    x = wide(input := as_tensor(input))
    return rounded(where(x < 0, x, 0) - log1p(_decay(x)), input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return elementwise.tanh(input)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` once `beta * input > threshold`."""
    x = wide(input := as_tensor(input))
    return rounded(where(x * beta > threshold, x, -logsigmoid(x * -beta) / beta), input)


def softsign(input: Tensor) -> Tensor:
    """`input / (1 + |input|)`."""
    x = wide(input := as_tensor(input))
    return rounded(x / (1 + abs(x)), input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    x = wide(input := as_tensor(input))
    return delivered(rounded(x / (1 + exp(-x)), input), input, inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    x = wide(input := as_tensor(input))
    return delivered(rounded(x * tanh(-logsigmoid(-x)), input), input, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    x = wide(input := as_tensor(input))
    return delivered(rounded((hardtanh(x, -3, 3) + 3) / 6, input), input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    x = wide(input := as_tensor(input))
    return delivered(rounded(x * hardsigmoid(x), input), input, inplace)


def gelu(input: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`input` times the normal distribution's cumulative probability of it."""
    x = wide(input := as_tensor(input))
    if approximate == "none":
        return rounded(0.5 * x * (1 + erf(x * math.sqrt(0.5))), input)
    if approximate != "tanh":
        raise ValueError(f'gelu takes approximate="none" or "tanh", not {approximate!r}')
    # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which is cheaper and does not cancel.
    scale = -2 * math.sqrt(2 / math.pi)
    return rounded(x / (1 + exp(x * (scale + scale * 0.044715 * (x * x)))), input)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of an axis, times the sigmoid of its second half."""
    x = wide(input := as_tensor(input))
    line = parse_axis(dim, x._dims, "glu")
    if x.shape[line] % 2:
        raise ShapeError(f"glu cannot halve axis {dim} of the shape {x.shape}")
    before, half = (slice(None),) * line, x.shape[line] // 2
    return rounded(x[*before, :half] * sigmoid(x[*before, half:]), input)


def below_peak(x: Tensor, line: int) -> Tensor:
    """Logits whose largest power is 1. The shift cancels, so it passes no gradient."""
    return x if x.shape[line] == 0 else x - x.max(line, keepdims=True).detach()


def softmax(
    input: Tensor, dim: int = -1, dtype: object = None, *, axis: int | None = None
) -> Tensor:
    """`exp(input)`, scaled to a sum of 1. `axis` is the Array API's name for `dim`."""
    input = as_tensor(input) if dtype is None else as_tensor(input).astype(dtype)
    line = parse_axis(dim if axis is None else axis, input._dims, "softmax")
    powers = exp(below_peak(wide(input), line))
    return rounded(powers / powers.sum(line, keepdims=True), input)


def log_softmax(
    input: Tensor, dim: int = -1, dtype: object = None, *, axis: int | None = None
) -> Tensor:
    """`log(softmax(input))`. `axis` is the Array API's name for `dim`."""
    input = as_tensor(input) if dtype is None else as_tensor(input).astype(dtype)
    line = parse_axis(dim if axis is None else axis, input._dims, "log_softmax")
    shifted = below_peak(wide(input), line)
    return rounded(shifted - log(exp(shifted).sum(line, keepdims=True)), input)
