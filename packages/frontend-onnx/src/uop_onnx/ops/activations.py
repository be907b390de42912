"""Activations. Those that are left to their definitions lose nothing by it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import uop
import uop.nn.functional as F
from uop import Tensor
from uop_onnx.ops.shapes import axis_of, flatten
from uop_onnx.registry import Call, operator
from uop_tensor.nn.functional.activations import below_peak
from uop_tensor.nn.functional.precision import rounded, wide


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return F.relu(x)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return uop.where(x < 0, x * slope, x)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return rounded(gamma * F.elu(wide(x), alpha), x)


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return F.sigmoid(x)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return rounded(F.hardtanh(wide(x) * alpha + beta, 0, 1), x)


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return F.softplus(x, threshold=math.inf)


@operator("Mish")
def mish(x: Tensor) -> Tensor:
    return F.mish(x)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return F.gelu(x, approximate)


def _on_lines(
    function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int | None, version: int
) -> Tensor:
    if version >= 13:
        return function(x, -1 if axis is None else axis)
    # Until then, a line was all the axes from `axis` on.
    first = axis_of(x, 1 if axis is None else axis)
    if first == x.ndim - 1:
        return function(x, -1)
    return function(flatten(x, axis=first), -1).reshape(x.shape)


@operator("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, call: Call) -> Tensor:
    return _on_lines(F.softmax, x, axis, call.version)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The peak's own 1 is kept out of the sum, so that a result near 0 keeps its digits."""
    shifted = below_peak(wide(x), axis_of(x, axis))
    powers, is_peak = uop.exp(shifted), shifted == 0
    rest = uop.where(is_peak, powers - 1, powers).sum(axis, keepdims=True)
    ties = is_peak.astype(shifted.dtype).sum(axis, keepdims=True) - 1
    return rounded(shifted - uop.log1p(rest + ties), x)


@operator("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, call: Call) -> Tensor:
    return _on_lines(_log_softmax, x, axis, call.version)


def _first_peak(x: Tensor, axis: int) -> Tensor:
    lines = uop.moveaxis(x, axis, -1)
    is_peak = lines.argmax(axis=-1, keepdims=True) == uop.arange(lines.shape[-1], device=x.device)
    return uop.moveaxis(is_peak.astype(x.dtype), -1, axis)


@operator("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, call: Call) -> Tensor:
    return _on_lines(_first_peak, x, axis, call.version)
