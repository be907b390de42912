"""Arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np

import uop
from uop import Tensor
from uop_onnx.registry import Call, operator
from uop_onnx.values import Value, as_tensor, read

_EXACT_IN_ANY_FLOAT = 256
"""The integers up to this are, even in bfloat16."""
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": uop.abs,
    "Acos": uop.acos,
    "Acosh": uop.acosh,
    "Asin": uop.asin,
    "Asinh": uop.asinh,
    "Atan": uop.atan,
    "Atanh": uop.atanh,
    "BitwiseNot": uop.bitwise_invert,
    "Ceil": uop.ceil,
    "Cos": uop.cos,
    "Cosh": uop.cosh,
    "Erf": lambda x: uop.erf(x).astype(x.dtype, copy=False),
    "Exp": uop.exp,
    "Expm1": uop.expm1,
    "Floor": uop.floor,
    "IsNaN": uop.isnan,
    "Log": uop.log,
    "Log1p": uop.log1p,
    "Neg": uop.negative,
    "Not": uop.logical_not,
    "Reciprocal": uop.reciprocal,
    "Round": uop.round,
    "Sign": uop.sign,
    "Sin": uop.sin,
    "Sinh": uop.sinh,
    "Sqrt": uop.sqrt,
    "Tan": uop.tan,
    "Tanh": uop.tanh,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": uop.add,
    "And": uop.logical_and,
    "BitwiseAnd": uop.bitwise_and,
    "BitwiseOr": uop.bitwise_or,
    "BitwiseXor": uop.bitwise_xor,
    "Equal": uop.equal,
    "Greater": uop.greater,
    "GreaterOrEqual": uop.greater_equal,
    "Less": uop.less,
    "LessOrEqual": uop.less_equal,
    "Mul": uop.multiply,
    "Or": uop.logical_or,
    "Sub": uop.subtract,
    "Xor": uop.logical_xor,
}

for _name, _function in (_UNARY | _BINARY).items():
    operator(_name)(_function)


@operator("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.dtype.is_float else uop.trunc_divide(a, b)


@operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return uop.fmod(a, b) if fmod else a % b


@operator("Pow", raw=True)
def power(base: Value, exponent: Value, *, call: Call) -> Tensor:
    x = as_tensor(base, call.device)
    is_number = isinstance(exponent, np.ndarray) and exponent.size == 1 and exponent.ndim <= x.ndim
    if is_number and abs(number := read(exponent).item()) <= _EXACT_IN_ANY_FLOAT:
        # A Python number lets small powers, as in a normalisation or a GELU, be products.
        if x.dtype.is_float:
            return x ** float(number)
        if isinstance(number, int) and number >= 0:
            return x**number
    y = as_tensor(exponent, call.device)
    if y.dtype.is_float:
        result = (x if x.dtype.is_float else x.astype(uop.float64)) ** y
    elif x.dtype.is_float:  # A large exponent would lose its parity as a float.
        wide = x.astype(uop.result_type(x.dtype, uop.float32), copy=False)
        size = abs(wide) ** y
        result = uop.where(y % 2 == 1, uop.copysign(size, wide), size)
    else:  # A fraction is truncated, which leaves only the powers of 1 and -1.
        whole = x.astype(uop.int64) ** uop.where(y < 0, y % 2, y).astype(uop.int64)
        result = uop.where((y < 0) & (abs(x) != 1), 0, whole)
    return result.astype(x.dtype, copy=False)


@operator("Max")
def maximum(*xs: Tensor) -> Tensor:
    return functools.reduce(uop.maximum, xs)


@operator("Min")
def minimum(*xs: Tensor) -> Tensor:
    return functools.reduce(uop.minimum, xs)


@operator("Sum")
def total(*xs: Tensor) -> Tensor:
    return functools.reduce(uop.add, xs)


@operator("Mean")
def mean(*xs: Tensor) -> Tensor:
    return total(*xs) / len(xs)


@operator("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return uop.where(condition, a, b)


@operator("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    """Models also give a limit with the shape (1,), which adds no axis."""
    y = x if min is None else uop.where(x < min, min, x)
    y = y if max is None else uop.where(y > max, max, y)
    return y if y.ndim == x.ndim else y.reshape(x.shape)


@operator("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << count if direction == "LEFT" else x >> count


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return uop.isinf(x) & uop.where(x < 0, bool(detect_negative), bool(detect_positive))
