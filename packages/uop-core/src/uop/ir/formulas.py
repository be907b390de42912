"""Float functions that the IR has no op for, from those that it has. Every frontend shares them.

Each avoids the cancellation of its textbook form, to stay within a few units in the last place, and
has C's special cases. Signs and ranges are handled by choices between smooth pieces, never by `abs`
or on the bits, so differentiating a formula gives the function's derivative, at the seams too.
Those in `UNARY` and `BINARY` take float32 and float64.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from uop import dtypes
from uop.ir.node import UOp
from uop.ir.ops import Ops

_TAN_OF_EIGHTH = math.sqrt(2) - 1
_LOG10_OF_2 = (1233 / 4096, 4.605038981195214e-6)
"""A head whose product with any exponent is exact, and the rest."""


def sqrt(x: UOp) -> UOp:
    return x.apply(Ops.SQRT, x)


def exp(x: UOp) -> UOp:
    return x.apply(Ops.EXP, x)


def log(x: UOp) -> UOp:
    return x.apply(Ops.LOG, x)


def polynomial(coefficients: Sequence[float], x: UOp) -> UOp:
    """The constant term comes first."""
    total = UOp.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _by_width(x: UOp, single: int, double: int) -> int:
    return double if x.dtype.bits == 64 else single


# Signs and neighbours, for every float type.


def sign_bit(x: UOp) -> UOp:
    return x.bitcast(dtypes.signed(x.dtype.bits)) < 0


def copy_sign(x: UOp, sign: UOp) -> UOp:
    return sign_bit(x).ne(sign_bit(sign)).where(-x, x)


def _magnitude(x: UOp) -> UOp:
    """`abs`, but with a slope at 0."""
    return sign_bit(x).where(-x, x)


def next_after(start: UOp, goal: UOp) -> UOp:
    """Floats of one sign are ordered as their bits are. No gradient passes."""
    signed = start.eq(0.0).where(copy_sign(start, goal), start)
    bits = signed.bitcast(dtypes.signed(start.dtype.bits))
    moved = (signed < goal).ne(sign_bit(signed)).where(bits + 1, bits - 1).bitcast(start.dtype)
    return (start.ne(start) | goal.ne(goal)).where(math.nan, start.eq(goal).where(goal, moved))


# Powers and divisions.


def repeated_product(
    x: UOp, exponent: int, multiply: Callable[[UOp, UOp], UOp] = operator.mul
) -> UOp:
    """`x ** exponent` by squaring. For an exponent of 0 it is a constant, with no shape."""
    result = x if exponent else UOp.const(1, x.dtype)
    for bit in f"{exponent:b}"[1:]:
        result = multiply(result, result)
        result = multiply(result, x) if bit == "1" else result
    return result


def short_power(x: UOp, exponent: float) -> UOp | None:
    """The powers that take at most three roundings, and so stay within the error of `POW`."""
    if exponent not in (0, 1, 2, 3, 4, -1, 0.5, -0.5):
        return None
    base = x.cast(dtypes.float32) if x.dtype.is_half else x
    if abs(exponent) == 0.5:
        # Unlike sqrt, pow gives 0.0 for -0.0, and infinity for -infinity.
        result = base.eq(-math.inf).where(math.inf, sqrt(base + 0.0))
    else:
        result = repeated_product(base, int(abs(exponent)))
    return (1.0 / result if exponent < 0 else result).cast(x.dtype)


def power(x: UOp, y: UOp) -> UOp:
    short = short_power(x, y.value) if y.op is Ops.CONST else None
    return x**y if short is None else short


def _rounds_up(rest: UOp, y: UOp) -> UOp:
    """Whether truncation, which left `rest`, gave a quotient above the floor."""
    return rest.ne(0.0) & (rest < 0.0).ne(y < 0.0)


def _floored_remainder(x: UOp, y: UOp) -> UOp:
    rest = x.apply(Ops.REM, x, y)
    rest = _rounds_up(rest, y).where(rest + y, rest)
    return (y < 0.0).where(-(0.0 - rest), rest + 0.0)  # A zero takes the sign of y.


def _floored_quotient(x: UOp, y: UOp) -> UOp:
    rest = x.apply(Ops.REM, x, y)
    near = (x - rest) / y
    near = _rounds_up(rest, y).where(near - 1.0, near)
    whole = x.apply(Ops.FLOOR, near)
    whole = (near - whole > 0.5).where(whole + 1.0, whole)
    return y.eq(0.0).where(x / y, copy_sign(whole, x / y))


def _truncated_quotient(x: UOp, y: UOp) -> UOp:
    rest = x.apply(Ops.REM, x, y)
    return rest.ne(rest).where(x / y, copy_sign(x.apply(Ops.ROUND, (x - rest) / y), x / y))


DIVISIONS: dict[Ops, Callable[[UOp, UOp], UOp]] = {
    Ops.MOD: _floored_remainder,
    Ops.FLOORDIV: _floored_quotient,
    Ops.TRUNCDIV: _truncated_quotient,
}
"""They start from the exact remainder, since the rounded `x / y` may lie across an integer."""


def hypot(x: UOp, y: UOp) -> UOp:
    """Scaled by a power of two where the squares would leave the dtype's range."""
    limit = 2.0 ** _by_width(x, 50, 500)
    factor = UOp.const(2.0 ** _by_width(x, 90, 600), x.dtype)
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


# Exponentials and logarithms.


def expm1(x: UOp) -> UOp:
    series = [1 / math.factorial(n + 1) for n in range(_by_width(x, 10, 17))]
    return (abs(x) < 0.7).where(x * polynomial(series, x), exp(x) - 1.0)


def log1p(x: UOp) -> UOp:
    """The logarithm of the rounded sum, corrected by what the rounding lost."""
    total = x + 1.0
    lost = ((total > 0.0) & (total < 4.0)).where((x - (total - 1.0)) / total, 0.0)
    return lost - (0.0 - log(total))  # A sum would lose the sign of -0.0.


def log10(x: UOp) -> UOp:
    """The binary exponent is taken out first, so that a power of ten gives a whole number."""
    integer = dtypes.signed(x.dtype.bits)
    digits, bias = _by_width(x, 23, 52), _by_width(x, 127, 1023)
    is_small, margin = x < 1.0, UOp.const(64.0, x.dtype)
    normal = x * is_small.where(UOp.const(2.0**64, x.dtype), 2.0**-64)
    biased = abs(normal * math.sqrt(2)).bitcast(integer) >> digits
    shift = (biased.minimum(2 * bias - 1) - bias).cast(x.dtype)
    significand = normal * x.apply(Ops.EXP2, -shift)
    exponent = shift + is_small.where(-margin, margin)
    head, rest = _LOG10_OF_2
    return exponent * head + (exponent * rest + log(significand) * math.log10(math.e))


def logaddexp(x: UOp, y: UOp) -> UOp:
    high, low = (x < y).where(y, x), (x < y).where(x, y)
    are_one_infinity = x.eq(y) & abs(x).eq(math.inf)
    return are_one_infinity.where((x + y) * 0.5, high + log1p(exp(low - high)))


# Hyperbolic functions.


def _hyperbolic(size: UOp, *, is_odd: bool) -> UOp:
    """`sinh` or `cosh` from 0 up. A large one is a square, which overflows later than `exp`."""
    series = [1 / math.factorial(2 * n + is_odd) for n in range(_by_width(size, 6, 10))]
    small = polynomial(series, size * size)
    is_large = size > 20.0
    grown = exp(is_large.where(size * 0.5, size))
    half = grown * 0.5
    rest = is_large.where(half * grown, half + (-0.5 if is_odd else 0.5) / grown)
    return (size < 1.0).where(size * small if is_odd else small, rest)


def sinh(x: UOp) -> UOp:
    return copy_sign(_hyperbolic(_magnitude(x), is_odd=True), x)


def cosh(x: UOp) -> UOp:
    return _hyperbolic(_magnitude(x), is_odd=False)


def _log_near_double(x: UOp, excess: UOp) -> UOp:
    """`log1p(excess)`, where `excess` tends to `2 * x` and may overflow before `x` does."""
    is_large = x > 2.0**28
    logarithm = log1p(is_large.where(x, excess))
    return is_large.where(logarithm + (math.log(2) - 1.0 / x), logarithm)


def asinh(x: UOp) -> UOp:
    size = _magnitude(x)
    square = size * size
    return copy_sign(_log_near_double(size, size + square / (1.0 + sqrt(square + 1.0))), x)


def acosh(x: UOp) -> UOp:
    rest = x - 1.0
    # One root of the product would be cheaper, but its slope at 1 would be NaN.
    return _log_near_double(x, rest + sqrt(rest) * sqrt(x + 1.0))


def atanh(x: UOp) -> UOp:
    size = _magnitude(x)
    ratio = (size + size) / (1.0 - size)
    # At the pole, the logarithm's slope of 0 would meet the ratio's infinite one.
    return copy_sign(size.eq(1.0).where(ratio, log1p(ratio) * 0.5), x)


# Angles.


def tan(x: UOp) -> UOp:
    return x.apply(Ops.SIN, x) / x.apply(Ops.COS, x)


def atan2(y: UOp, x: UOp) -> UOp:
    """The angle is brought within an eighth of a half turn, where the series converges fast."""
    run, rise = _magnitude(x), _magnitude(y)
    is_steep = rise > run
    low, high = is_steep.where(run, rise), is_steep.where(rise, run)
    ratio = (low.eq(math.inf) & high.eq(math.inf)).where(1.0, low / high)
    ratio = (low.eq(0.0) & high.eq(0.0)).where(0.0, ratio)
    is_far = ratio > _TAN_OF_EIGHTH
    t = is_far.where((ratio - 1.0) / (ratio + 1.0), ratio)
    series = [(-1) ** n / (2 * n + 1) for n in range(1, _by_width(x, 10, 22))]
    angle = t + t * (t * t * polynomial(series, t * t))
    angle = is_far.where(angle + math.pi / 4, angle)
    angle = is_steep.where(math.pi / 2 - angle, angle)
    return copy_sign(sign_bit(x).where(math.pi - angle, angle), y)


def atan(x: UOp) -> UOp:
    return atan2(x, UOp.const(1.0, x.dtype))


def _small_arcsine(x: UOp) -> tuple[UOp, UOp]:
    """Whether `|x| > 1/2`. If so, half of `acos(|x|)`, and if not, `asin(x)`."""
    is_far = abs(x) > 0.5
    square = is_far.where((1.0 - abs(x)) * 0.5, x * x)
    series = [math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in range(_by_width(x, 12, 26))]
    return is_far, is_far.where(sqrt(square), x) * polynomial(series, square)


def asin(x: UOp) -> UOp:
    is_far, angle = _small_arcsine(x)
    return is_far.where(copy_sign(math.pi / 2 - (angle + angle), x), angle)


def acos(x: UOp) -> UOp:
    is_far, angle = _small_arcsine(x)
    far = (x < 0.0).where(math.pi - (angle + angle), angle + angle)
    return is_far.where(far, math.pi / 2 - angle)


UNARY: dict[str, Callable[..., UOp]] = {
    function.__name__: function
    for function in (
        *(expm1, log1p, log10, cbrt, tan, asin, acos, atan),
        *(sinh, cosh, asinh, acosh, atanh),
    )
}
BINARY: dict[str, Callable[..., UOp]] = {f.__name__: f for f in (atan2, hypot, logaddexp)}
