"""Activations and their gradients, each kept whole, in the form that costs uop the least."""

from __future__ import annotations

import math
from collections.abc import Sequence

from uop.ir import Ops, UOp, formulas, tensors
from uop_tensor.graphs.arithmetic import unary
from uop_torch.rules.operands import axes_of, spread, together, total, wide
from uop_torch.rules.pointwise import pointwise
from uop_torch.rules.table import Call, rule

_CUBIC = 0.044715
_TANH_SCALE = 2 * math.sqrt(2 / math.pi)


def _sigmoid(x: UOp) -> UOp:
    return 1.0 / (1.0 + formulas.exp(-x))


def _elu(x: UOp, alpha: UOp, scale: UOp, rate: UOp) -> UOp:
    return (x > 0).where(x * scale, formulas.expm1(x * rate) * (alpha * scale))


pointwise("relu", lambda x: x.maximum(0))
pointwise("leaky_relu", lambda x, slope: (x > 0).where(x, x * slope))
pointwise("elu", _elu)
pointwise("sigmoid", _sigmoid)
pointwise("silu", lambda x: x / (1.0 + formulas.exp(-x)))
pointwise("threshold_backward", lambda grad, x, limit: (x <= limit).where(0, grad))
pointwise("sigmoid_backward", lambda grad, y: grad * (1.0 - y) * y)
pointwise("tanh_backward", lambda grad, y: grad * (1.0 - y * y))


def _tanh_argument(x: UOp) -> UOp:
    """`(1 + tanh(u)) / 2` is the sigmoid of `2 u`, which is cheaper and does not cancel."""
    return x * (_TANH_SCALE + _TANH_SCALE * _CUBIC * (x * x))


def _twice_normal_cdf(x: UOp) -> UOp:
    return 1.0 + unary(Ops.ERF, x * math.sqrt(0.5))


@rule("gelu")
def gelu(call: Call, x: UOp, approximate: str) -> UOp:
    x = wide(x)
    if approximate == "tanh":
        return x / (1.0 + formulas.exp(-_tanh_argument(x)))
    return 0.5 * x * _twice_normal_cdf(x)


@rule("gelu_backward")
def gelu_backward(call: Call, grad: UOp, x: UOp, approximate: str) -> UOp:
    grad, x = together(call.wide, grad, x)
    if approximate == "tanh":
        gate, slope = _sigmoid(_tanh_argument(x)), _TANH_SCALE + 3 * _TANH_SCALE * _CUBIC * (x * x)
        return grad * (gate + x * gate * (1.0 - gate) * slope)
    density = formulas.exp(x * x * -0.5) * (1 / math.sqrt(math.tau))
    return grad * (0.5 * _twice_normal_cdf(x) + x * density)


def _below_peak(x: UOp, axes: Sequence[int]) -> UOp:
    return x - spread(tensors.reduce(x, Ops.MAX, axes), axes, x)


@rule("_softmax")
def softmax(call: Call, x: UOp, dim: int, half_to_float: bool) -> UOp:
    axes = axes_of(x, dim)
    powers = formulas.exp(_below_peak(wide(x), axes))
    return powers / spread(total(powers, axes), axes, x)


def safe_powers(x: UOp, axes: Sequence[int]) -> tuple[UOp, UOp, UOp]:
    """A softmax's peaks, powers and their sums. A line that is all `-inf` has 0, zeros and 1."""
    peak = tensors.reduce(x, Ops.MAX, axes)
    is_blind = peak.eq(-math.inf)
    peak = is_blind.where(0, peak)
    powers = formulas.exp(x - spread(peak, axes, x))
    return peak, powers, is_blind.where(1, total(powers, axes))


@rule("_safe_softmax")
def safe_softmax(call: Call, x: UOp, dim: int, dtype: object) -> UOp:
    axes = axes_of(x, dim)
    _, powers, sums = safe_powers(wide(x.cast(call.dtype)), axes)
    return powers / spread(sums, axes, x)


@rule("_log_softmax")
def log_softmax(call: Call, x: UOp, dim: int, half_to_float: bool) -> UOp:
    axes = axes_of(x, dim)
    shifted = _below_peak(wide(x), axes)
    return shifted - spread(formulas.log(total(formulas.exp(shifted), axes)), axes, x)


@rule("_softmax_backward_data")
def softmax_backward(call: Call, grad: UOp, y: UOp, dim: int, dtype: object) -> UOp:
    (grad, y), axes = together(call.wide, grad, y), axes_of(y, dim)
    return y * (grad - spread(total(grad * y, axes), axes, y))


@rule("_log_softmax_backward_data")
def log_softmax_backward(call: Call, grad: UOp, y: UOp, dim: int, dtype: object) -> UOp:
    (grad, y), axes = together(call.wide, grad, y), axes_of(y, dim)
    return grad - formulas.exp(y) * spread(total(grad, axes), axes, y)
