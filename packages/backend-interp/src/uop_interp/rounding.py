"""Conversions and multiply-add that round exactly once.

An intermediate result is rounded to odd: to the neighbour whose last bit is set. That keeps the
fact that it was inexact, so rounding it again to a narrower type gives what one rounding would.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from uop import dtypes
from uop.dtypes import DType

Value = Any
"""A NumPy array or scalar."""


def widen(x: Value) -> Value:
    return x.astype(np.float64)


def cast(x: Value, source: DType, target: DType) -> Value:
    if target.is_integer and source.is_float:
        return _saturate(widen(x), target)
    if target is dtypes.bfloat16:
        wide = _integer_to_odd(x) if source.is_integer and source.bits == 64 else widen(x)
        single = wide.astype(np.float32)
        return _to_odd(single, wide - single).astype(target.numpy)
    return (widen(x) if source is dtypes.bfloat16 else x).astype(target.numpy)


def narrow(x: Value, target: DType) -> Value:
    return cast(x, dtypes.float64, target)


def multiply_add(a: Value, b: Value, c: Value, dtype: DType) -> Value:
    if dtype is not dtypes.float64:  # The product is exact in float64.
        return narrow(_to_odd(*_exact_sum(widen(a) * widen(b), widen(c))), dtype)
    # Boldo and Melquiond's emulation, which holds while no part overflows or underflows.
    product, product_error = _exact_product(a, b)
    total, total_error = _exact_sum(c, product)
    result = total + _to_odd(*_exact_sum(total_error, product_error))
    is_safe = _is_moderate(a) & _is_moderate(b) & (abs(c) < 2.0**900)
    if is_safe.all():
        return result
    a, b, c = np.broadcast_arrays(a, b, c)
    is_rounded = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(is_safe, result, np.where(is_rounded, c, product + c))
    hard = ~is_safe & is_rounded & np.isfinite(c)
    result[hard] = list(map(_rational_multiply_add, a[hard], b[hard], c[hard]))
    return result[()]


def _saturate(x: Value, target: DType) -> Value:
    too_large = x >= float(target.max + 1)
    inside = np.where(too_large | np.isnan(x), 0, np.maximum(x, float(target.min)))
    return np.where(too_large, target.numpy.type(target.max), inside.astype(target.numpy))[()]


def _to_odd(nearest: Value, error: Value) -> Value:
    """Round `nearest + error` to odd. An error that is NaN means that there is none."""
    moves = (nearest.view(f"u{nearest.itemsize}") & 1 == 0) & (abs(error) > 0)
    towards = np.copysign(np.inf, error).astype(nearest.dtype)
    return np.where(moves, np.nextafter(nearest, towards), nearest)[()]


def _integer_to_odd(x: Value) -> Value:
    """A 64-bit integer as a float64, with the bits that may not fit folded into one."""
    odd = (x >> 11 | (x & 0x7FF != 0)) << 11
    return widen(np.where(abs(widen(x)) < 2.0**53, x, odd))


def _exact_sum(a: Value, b: Value) -> tuple[Value, Value]:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Value) -> tuple[Value, Value]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _is_moderate(x: Value) -> Value:
    return (abs(x) > 2.0**-400) & (abs(x) < 2.0**400)


def _rational_multiply_add(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
