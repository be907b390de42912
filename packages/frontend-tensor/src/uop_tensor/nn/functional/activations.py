"""Activations."""

from __future__ import annotations

import math
from typing import Literal

from uop_tensor.elementwise import erf, exp, where
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.shapes import parse_axis
from uop_tensor.tensor import Tensor, as_tensor


def sigmoid(input: Tensor) -> Tensor:
    x = wide(input := as_tensor(input))
    small = exp(where(x < 0, x, -x))  # Never overflows. abs would give no gradient at 0.
    return rounded(where(x < 0, small, 1) / (1 + small), input)


def softmax(
    input: Tensor, dim: int = -1, dtype: object = None, *, axis: int | None = None
) -> Tensor:
    """`axis` is the Array API's name for `dim`."""
    input = as_tensor(input) if dtype is None else as_tensor(input).astype(dtype)
    x = wide(input)
    line = parse_axis(dim if axis is None else axis, x._dims, "softmax")
    # The largest power is 1, so that none overflows.
    powers = x if x.shape[line] == 0 else exp(x - x.max(line, keepdims=True).detach())
    return rounded(powers / powers.sum(line, keepdims=True), input)


def gelu(input: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    x = wide(input := as_tensor(input))
    if approximate == "none":
        return rounded(0.5 * x * (1 + erf(x * math.sqrt(0.5))), input)
    if approximate != "tanh":
        raise ValueError(f'gelu takes approximate="none" or "tanh", not {approximate!r}')
    # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which is cheaper and does not cancel.
    scale = -2 * math.sqrt(2 / math.pi)
    return rounded(x / (1 + exp(x * (scale + scale * 0.044715 * (x * x)))), input)
