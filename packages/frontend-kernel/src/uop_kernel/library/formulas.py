"""Functions that the IR has no op for, from those that it has, on float32 and float64.

Each avoids the cancellation of its textbook form, to stay within a few units in the last place.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from uop.ir import Ops, UOp
from uop_kernel.translate.scalars import copy_sign, sign_bit

_TAN_OF_EIGHTH = math.sqrt(2) - 1


def sqrt(x: UOp) -> UOp:
    return x.apply(Ops.SQRT, x)


def exp(x: UOp) -> UOp:
    return x.apply(Ops.EXP, x)


def log(x: UOp) -> UOp:
    return x.apply(Ops.LOG, x)


def _magnitude(x: UOp) -> UOp:
    """`abs`, but with a slope at 0, for odd functions that put the sign back."""
    return sign_bit(x).where(-x, x)


def log1p(x: UOp) -> UOp:
    """The logarithm of the rounded sum, corrected by what the rounding lost."""
    total = x + 1.0
    lost = (x - (total - 1.0)) / total
    is_plain = total.eq(math.inf) | total.eq(0.0)
    return x.eq(0.0).where(x, is_plain.where(log(total), log(total) + lost))


def expm1(x: UOp) -> UOp:
    half = x.apply(Ops.TANH, x * 0.5)
    return (abs(x) < 0.75).where((half + half) / (1.0 - half), exp(x) - 1.0)


def _half_exp(size: UOp) -> UOp:
    """`exp(size) / 2`, which is finite a little beyond where `exp` is."""
    root = exp(size * 0.5)
    return root * 0.5 * root


def sinh(x: UOp) -> UOp:
    grown = expm1(_magnitude(x))
    small = (grown + grown / (grown + 1.0)) * 0.5
    return copy_sign((_magnitude(x) < 20.0).where(small, _half_exp(_magnitude(x))), x)


def cosh(x: UOp) -> UOp:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def asinh(x: UOp) -> UOp:
    size = _magnitude(x)
    small = log1p(size + size * size / (1.0 + sqrt(size * size + 1.0)))
    return copy_sign((size < 2.0**28).where(small, log(size) + math.log(2)), x)


def acosh(x: UOp) -> UOp:
    rest = x - 1.0
    return (x < 2.0**28).where(log1p(rest + sqrt(rest) * sqrt(x + 1.0)), log(x) + math.log(2))


def atanh(x: UOp) -> UOp:
    size = _magnitude(x)
    return copy_sign(log1p((size + size) / (1.0 - size)) * 0.5, x)


def atan2(y: UOp, x: UOp) -> UOp:
    """The angle is brought within an eighth of a half turn, where the series converges fast."""
    run, rise = _magnitude(x), _magnitude(y)
    is_steep = rise > run
    low, high = is_steep.where(run, rise), is_steep.where(rise, run)
    ratio = (low.eq(math.inf) & high.eq(math.inf)).where(1.0, low / high)
    ratio = (low.eq(0.0) & high.eq(0.0)).where(0.0, ratio)
    is_far = ratio > _TAN_OF_EIGHTH
    t = is_far.where((ratio - 1.0) / (ratio + 1.0), ratio)
    terms = 21 if x.dtype.bits == 64 else 9
    series = UOp.const((-1) ** terms / (2 * terms + 1), x.dtype)
    for n in reversed(range(1, terms)):
        series = series * (t * t) + (-1) ** n / (2 * n + 1)
    angle = t + t * (t * t * series)
    angle = is_far.where(angle + math.pi / 4, angle)
    angle = is_steep.where(math.pi / 2 - angle, angle)
    return copy_sign(sign_bit(x).where(math.pi - angle, angle), y)


def hypot(x: UOp, y: UOp) -> UOp:
    """Scaled by a power of two where the squares would leave the dtype's range."""
    limit = 2.0 ** (500 if x.dtype.bits == 64 else 50)
    factor = UOp.const(2.0 ** (600 if x.dtype.bits == 64 else 90), x.dtype)
    high = abs(x).maximum(abs(y))
    scale = (high > limit).where(1.0 / factor, (high < 1 / limit).where(factor, 1.0))
    a, b = x * scale, y * scale
    is_infinite = abs(x).eq(math.inf) | abs(y).eq(math.inf)
    return is_infinite.where(math.inf, sqrt(a * a + b * b) / scale)


def cbrt(x: UOp) -> UOp:
    """A step of Newton's method repairs the rounding of a third."""
    size = abs(x)
    root = size ** (1 / 3)
    better = root - (root - size / (root * root)) / 3.0
    return ((size > 0.0) & (size < math.inf)).where(copy_sign(better, x), x)


def _cosine_from(sine: UOp) -> UOp:
    return sqrt((1.0 - sine) * (1.0 + sine))


UNARY: dict[str, Callable[..., UOp]] = {
    **{f.__name__: f for f in (log1p, expm1, sinh, cosh, asinh, acosh, atanh, cbrt)},
    "log10": lambda x: x.apply(Ops.LOG2, x) / math.log2(10),
    "tan": lambda x: x.apply(Ops.SIN, x) / x.apply(Ops.COS, x),
    "atan": lambda x: atan2(x, UOp.const(1.0, x.dtype)),
    "asin": lambda x: atan2(x, _cosine_from(x)),
    "acos": lambda x: atan2(_cosine_from(x), x),
}
BINARY: dict[str, Callable[..., UOp]] = {"atan2": atan2, "hypot": hypot}
