"""Rounding to the element types that uop has no dtype for: floats of 4 to 8 bits, int4 and int2.

A tensor of such a type is held in a wider dtype, and holds only values that the type has.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from onnx import TensorProto

import uop
from uop import Tensor, dtypes
from uop_onnx.values import dtype_of


class _Float(NamedTuple):
    mantissa_bits: int
    least_exponent: int
    """Of a normal number."""
    largest: float
    overflow: float | None
    """What a larger number becomes without saturation. `None` if the type always saturates."""
    has_negative_zero: bool = True


_FLOATS: dict[int, _Float] = {
    TensorProto.FLOAT8E4M3FN: _Float(3, -6, 448.0, math.nan),
    TensorProto.FLOAT8E4M3FNUZ: _Float(3, -7, 240.0, math.nan, has_negative_zero=False),
    TensorProto.FLOAT8E5M2: _Float(2, -14, 57344.0, math.inf),
    TensorProto.FLOAT8E5M2FNUZ: _Float(2, -15, 57344.0, math.nan, has_negative_zero=False),
    TensorProto.FLOAT6E2M3: _Float(3, 0, 7.5, None),
    TensorProto.FLOAT6E3M2: _Float(2, -2, 28.0, None),
    TensorProto.FLOAT4E2M1: _Float(1, 0, 6.0, None),
}
INTEGERS: dict[int, range] = {
    TensorProto.INT4: range(-8, 8),
    TensorProto.UINT4: range(16),
    TensorProto.INT2: range(-2, 2),
    TensorProto.UINT2: range(4),
}
RoundMode = Literal["up", "down", "nearest"]


def cast(
    x: Tensor, to: int, saturate: bool = True, round_mode: RoundMode = "up", version: int = 24
) -> Tensor:
    """What this version of `Cast` makes of `x` in a narrow type."""
    if to in INTEGERS:
        values = INTEGERS[to]
        return ((x.astype(dtypes.int64) - values[0]) % len(values) + values[0]).astype(dtype_of(to))
    # Through float32, a float64 would be rounded twice.
    x = x if x.dtype is dtypes.float64 else x.astype(dtypes.float32)
    if to == TensorProto.FLOAT8E8M0:
        return _power_of_two(abs(x), saturate, round_mode).astype(dtypes.float32)
    kind = _FLOATS[to]
    y = _nearest(x, kind, saturate)
    if version < 24 and not kind.has_negative_zero:
        y = uop.where(uop.isinf(x), math.nan, y)
    return y.astype(dtypes.float32)


def _leading_power(x: Tensor) -> Tensor:
    """The largest power of two within a normal `|x|`: its exponent's bits alone."""
    is_double = x.dtype is dtypes.float64
    bits = uop.bitcast(x.detach(), dtypes.int64 if is_double else dtypes.int32)
    return uop.bitcast(bits & (0x7FF << 52 if is_double else 0xFF << 23), x.dtype)


def _nearest(x: Tensor, kind: _Float, saturate: bool) -> Tensor:
    x = uop.clip(x, -2 * kind.largest, 2 * kind.largest)
    step = uop.maximum(_leading_power(x), 2.0**kind.least_exponent) * 2.0**-kind.mantissa_bits
    y = uop.round(x / step) * step
    beyond = kind.largest if saturate or kind.overflow is None else kind.overflow
    y = uop.where(y > kind.largest, beyond, uop.where(y < -kind.largest, -beyond, y))
    if kind.overflow is None:
        return uop.where(uop.isnan(y), -0.0, y)  # These types have no NaN.
    return y if kind.has_negative_zero else uop.where(y == 0, 0.0, y)


def _power_of_two(x: Tensor, saturate: bool, round_mode: RoundMode) -> Tensor:
    least, largest = 2.0**-127, 2.0**127
    within = uop.clip(x, least, largest)
    below = uop.maximum(_leading_power(within), least)
    if round_mode == "down":
        y = below
    else:
        rises = within > below if round_mode == "up" else within >= below * 1.5
        y = uop.where(rises, below * 2, below)
    return uop.where(uop.isnan(x) if saturate else within != x, math.nan, y)
