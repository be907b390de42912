"""`erfc`, `gamma` and `lgamma` on float32 and float64, from series with known coefficients."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from uop.ir import Ops, UOp
from uop.ir.formulas import exp, log, log1p, polynomial

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)


def erfc(x: UOp) -> UOp:
    """The trapezoid rule on `erfc(x) = x exp(-x²) / π ∫ exp(-t²) / (t² + x²) dt`.

    With a term for the integrand's poles, a step of `h` leaves an error of `exp(-π² / h²)`.
    """
    step, count = (0.5, 12) if x.dtype.bits == 64 else (0.6875, 6)
    size = abs(x).maximum(0.5).minimum(30.0)
    square = size * size
    total = UOp.const(0.0, x.dtype)
    for n in range(count, -1, -1):
        weight = math.exp(-((n * step) ** 2)) * (2 if n else 1) * step / math.pi
        total = total + weight / (square + (n * step) ** 2)
    # `exp` would magnify the rounding of the square, but the square of a short head is exact.
    head = x.apply(Ops.FLOOR, size * 64.0) / 64.0
    tail = size * total * exp((head - size) * (head + size)) * exp(-(head * head))
    decay = exp(size * (-math.tau / step))
    tail = (size < math.pi / step).where(tail - (decay + decay) / (1.0 - decay), tail)
    return (abs(x) <= 0.5).where(1.0 - x.apply(Ops.ERF, x), (x < 0.0).where(2.0 - tail, tail))


@cache
def _zeta_tail(power: int) -> float:
    """`ζ(power) - 1`. Euler and Maclaurin's formula gives the terms from the thousandth on."""
    rest = 1000 / (power - 1) + 1 / 2 + power / 12_000 - math.perm(power + 2, 3) / 720e9
    return math.fsum([*(n**-power for n in range(2, 1000)), rest * 1000**-power])


def _log_gamma_near_two(t: UOp) -> UOp:
    """Taylor's series of `lgamma(2 + t)`, for a `t` of at most a half."""
    powers = range(2, 28 if t.dtype.bits == 64 else 13)
    return t * polynomial([1 - np.euler_gamma, *((-1) ** k * _zeta_tail(k) / k for k in powers)], t)


class _Reduced:
    """An argument as `size = whole + t`. Below -1/2 it is reflected, and `size` is its negative."""

    def __init__(self, x: UOp) -> None:
        self.is_reflected = x < -0.5
        self.size = self.is_reflected.where(-x, x)
        self.whole = x.apply(Ops.ROUND, self.size)
        self.t = self.size - self.whole
        self.last = 23 if x.dtype.bits == 64 else 11
        """Factorials are exact up to here, and Stirling's series takes over."""
        self.is_large = self.whole > float(self.last)

    def rising(self) -> UOp:
        """`gamma(size) / gamma(2 + t)`, where `size` is not large and `whole` is at least 2."""
        product = UOp.const(1.0, self.t.dtype)
        for k in range(2, self.last):
            product = product * (self.whole > float(k)).where(self.t + float(k), 1.0)
        return product

    def reflection(self) -> UOp:
        """`gamma(size) * gamma(-size)`."""
        sine = self.t.apply(Ops.SIN, self.t * math.pi)
        half = self.whole * 0.5
        is_even = half.apply(Ops.FLOOR, half).eq(half)
        return math.pi / (self.size * is_even.where(-sine, sine))


def _stirling_rest(size: UOp) -> UOp:
    inverse = 1.0 / size
    return inverse * polynomial(_STIRLING, inverse * inverse)


def gamma(x: UOp) -> UOp:
    parts = _Reduced(x)
    size, whole = parts.size, parts.whole
    below = (whole < 1.0).where(size * (size + 1.0), (whole < 2.0).where(size, 1.0))
    small = exp(_log_gamma_near_two(parts.t)) * parts.rising() / below
    # Two factors, since a reflected result is still above 0 where their product overflows.
    large = size.maximum(1.0).minimum(200.0 if x.dtype.bits == 64 else 45.0)
    root = large ** (large * 0.5 - 0.25)
    rest = root * exp(-large) * (exp(_stirling_rest(large)) * math.sqrt(math.tau))
    first, second = parts.is_large.where(rest, small), parts.is_large.where(root, 1.0)
    reflected = parts.t.eq(0.0).where(math.nan, parts.reflection() / first / second)
    return parts.is_reflected.where(reflected, first * second)


def lgamma(x: UOp) -> UOp:
    parts = _Reduced(x)
    size, whole = parts.size, parts.whole
    steps = (whole < 2.0).where(-log1p(parts.t), log(parts.rising()))
    small = _log_gamma_near_two(parts.t) + steps - log((whole < 1.0).where(abs(size), 1.0))
    large = (size - 0.5) * (log(size) - 1.0) + (
        _stirling_rest(size) + math.log(math.tau / math.e) / 2
    )
    direct = parts.is_large.where(large, small)
    reflected = parts.t.eq(0.0).where(math.inf, log(abs(parts.reflection())) - direct)
    return abs(x).eq(math.inf).where(math.inf, parts.is_reflected.where(reflected, direct))


UNARY: dict[str, Callable[..., UOp]] = {f.__name__: f for f in (erfc, gamma, lgamma)}
