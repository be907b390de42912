"""Flooring division and modulo of indices, by a constant or a symbolic divisor.

Every identity here needs a positive divisor, since dividing by 0 gives 0. A quotient and its
remainder are reduced by the same steps, so that `sums` can put them together again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir.algebra.facts import Facts
from uop.ir.algebra.polynomial import (
    MAX_STEPS,
    ONE,
    RING,
    ZERO,
    Monomial,
    Polynomial,
    fits,
    without,
)
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.ir.pattern import PatternMatcher, UPat

rules = PatternMatcher()

MAX_REDUCTIONS = 16
MAX_NESTING = 6
"""Deeper divisions are left alone, since each level can double the work of a rule."""
_ARITHMETIC = RING | {Ops.FLOORDIV, Ops.MOD}
_MODERATE = 1 << 40
"""A dividend is raised to make it natural only by less than this, far from any overflow."""


class Digits(NamedTuple):
    """`x = high * base + low`."""

    high: Polynomial
    low: Polynomial


def split_at(x: Polynomial, base: Polynomial, facts: Facts) -> Digits | None:
    """`(i * n + j) // n = i` and `(i * n + j) % n = j`, where `0 <= j < n`."""
    high, low = divmod(x, base)
    if base.is_constant:
        size = base.constant
        # Once the multiples are gone, the rest must stay between two multiples of the base.
        least, most = low.span()
        first, last = least // size, most // size
        carries = range(first, last + 1) if last - first < 4 else range(-1, 2)
        if first == last:
            return Digits(high + first, low - first * size)
        if facts.is_plain(low):
            return None
    else:
        carries = range(-1, 2)
    for carry in carries:
        if facts.is_below(rest := low - base * carry, base):
            return Digits(high + carry, rest)
    return None


def _common_factor(a: tuple[Monomial, int], b: tuple[Monomial, int]) -> tuple[Monomial, int]:
    shared: Monomial = ()
    for atom in a[0]:
        if without(b[0], (*shared, atom)) is not None:
            shared += (atom,)
    return shared, math.gcd(a[1], b[1])


def _factors(x: Polynomial, d: Polynomial, facts: Facts) -> Iterator[Polynomial]:
    """Factors of the divisor that the larger terms of the dividend have too."""
    if len(d) == 1:
        (factor,) = d
        for term in sorted(x.ordered(), key=lambda term: (-len(term[0]), -abs(term[1]))):
            common = _common_factor(factor, term)
            if common == ((), 1):
                break
            if common != factor:
                yield Polynomial(dict([common]))
            factor = common
    if not d.is_constant:
        yield from facts.sizes


class Factored(NamedTuple):
    """`x / d` as `(high * factor + low) / (divisor * factor)`, where `0 <= low < factor`."""

    high: Polynomial
    low: Polynomial
    divisor: Polynomial
    factor: Polynomial


def cancel_factor(x: Polynomial, d: Polynomial, facts: Facts) -> Factored | None:
    """`(i * g + j) // (c * g) = i // c`, with the remainder `i % c * g + j`, where `0 <= j < g`."""
    for factor in _factors(x, d, facts):
        divisor, inexact = divmod(d, factor)
        if not inexact and (digits := split_at(x, factor, facts)):
            return Factored(digits.high, digits.low, divisor, factor)
    return None


def take_multiples(x: Polynomial, d: Polynomial) -> Digits:
    """`(i * d + j) // d = i + j // d` and `(i * d + j) % d = j % d`, for any `j`."""
    high, low = divmod(x, d)
    if not low.fits_beside(x):
        return Digits(ZERO, x)
    if not d.is_constant:
        return Digits(high, low) if len(low) < len(x) else Digits(ZERO, x)
    # The least constant that keeps the dividend natural, for which division is cheapest.
    size, (least, most) = d.constant, low.span()
    carry = low.constant // size
    if least > -_MODERATE and fits(most + _MODERATE + size):
        carry = min(carry, least // size)
    rest = low - carry * size
    return Digits(high + carry, rest) if rest.fits_beside(x) else Digits(high, low)


def inner_divisions(x: Polynomial, op: Ops) -> Iterator[tuple[UOp, int]]:
    """The terms that are a division by themselves, and their coefficients."""
    return ((m[0], k) for m, k in x.ordered() if len(m) == 1 and m[0].op is op)


def _merge_quotients(
    x: Polynomial, d: Polynomial, facts: Facts
) -> tuple[Polynomial, Polynomial] | None:
    """`(y // a + w) // d = (y + w * a) // (a * d)`."""
    for inner, coefficient in inner_divisions(x, Ops.FLOORDIV):
        y, a = map(Polynomial.exactly, inner.src)
        w = x - Polynomial.atom(inner)
        if coefficient == 1 and facts.is_positive(a):
            dividend, divisor = y + w * a, a * d
            if (not w or dividend.is_safe) and facts.fits_as_divisor(divisor):
                return dividend, divisor
    return None


def _drop_inner_modulo(x: Polynomial, d: Polynomial, facts: Facts) -> Polynomial | None:
    """`(y % m * k + w) % d = (y * k + w) % d`, where `d` divides `m * k`."""
    for inner, k in inner_divisions(x, Ops.MOD):
        y, m = map(Polynomial.exactly, inner.src)
        if not divmod(m * k, d)[1] and facts.is_positive(m):
            dividend = x + (y - Polynomial.atom(inner)) * k
            if (len(x) == 1 and k == 1) or dividend.is_safe:
                return dividend
    return None


def _period_of_quotient(
    x: Polynomial, d: Polynomial, facts: Facts
) -> tuple[Polynomial, Polynomial] | None:
    """`y` and `a` of `y % (a * d) // d = y // d % a`."""
    for inner, coefficient in inner_divisions(x, Ops.MOD):
        if len(x) == 1 and coefficient == 1:
            y, m = map(Polynomial.exactly, inner.src)
            period, inexact = divmod(m, d)
            if not inexact and facts.is_positive(m):
                return y, period
    return None


def _irreducible(op: Ops, x: Polynomial, d: Polynomial, dtype: DType) -> Polynomial:
    return Polynomial.atom(UOp(op, dtype, (x.node(dtype), d.node(dtype))))


def quotient(x: Polynomial, d: Polynomial, facts: Facts, dtype: DType) -> Polynomial:
    """`x // d` in canonical form, for a positive `d`."""
    return facts.recall((Ops.FLOORDIV, dtype), (x, d), lambda: _quotient(x, d, facts, dtype))


def remainder(x: Polynomial, d: Polynomial, facts: Facts, dtype: DType) -> Polynomial:
    """`x % d` in canonical form, for a positive `d`."""
    return facts.recall((Ops.MOD, dtype), (x, d), lambda: _remainder(x, d, facts, dtype))


def _quotient(x: Polynomial, d: Polynomial, facts: Facts, dtype: DType) -> Polynomial:
    whole = ZERO
    for _ in range(MAX_REDUCTIONS):
        if digits := split_at(x, d, facts):
            return whole + digits.high
        multiples, x = take_multiples(x, d)
        whole += multiples
        if factored := cancel_factor(x, d, facts):
            x, d = factored.high, factored.divisor
        elif merged := _merge_quotients(x, d, facts):
            x, d = merged
        elif periodic := _period_of_quotient(x, d, facts):
            # A canonical remainder does not wrap a remainder of this kind, so this nests no deeper.
            y, period = periodic
            return whole + remainder(quotient(y, d, facts, dtype), period, facts, dtype)
        else:
            break
    return whole + _irreducible(Ops.FLOORDIV, x, d, dtype)


def _remainder(x: Polynomial, d: Polynomial, facts: Facts, dtype: DType) -> Polynomial:
    scale, offset = ONE, ZERO
    for _ in range(MAX_REDUCTIONS):
        if digits := split_at(x, d, facts):
            return digits.low * scale + offset
        x = take_multiples(x, d).low
        if factored := cancel_factor(x, d, facts):
            x, d = factored.high, factored.divisor
            scale, offset = scale * factored.factor, offset + factored.low * scale
        elif (dividend := _drop_inner_modulo(x, d, facts)) is not None:
            x = dividend
        else:
            break
    return _irreducible(Ops.MOD, x, d, dtype) * scale + offset


def is_tangled(u: UOp) -> bool:
    """Whether divisions nest too deeply, as far as a bounded walk through its arithmetic shows."""
    deepest = {u: 0}
    pending = [u]
    for _ in range(MAX_STEPS):
        if not pending:
            break
        node = pending.pop()
        depth = deepest[node] + (node.op is Ops.FLOORDIV or node.op is Ops.MOD)
        if depth > MAX_NESTING:
            return True
        for source in node.src:
            if source.op in _ARITHMETIC and deepest.get(source, -1) < depth:
                deepest[source] = depth
                pending.append(source)
    return False


def divide(u: UOp, facts: Facts) -> UOp | None:
    """A `FLOORDIV` or a `MOD` of indices, reduced with the given facts."""
    x, d = map(Polynomial.exactly, u.src)
    if is_tangled(u) or not facts.is_positive(d):
        return None
    reduced = (quotient if u.op is Ops.FLOORDIV else remainder)(x, d, facts, u.dtype)
    return reduced.node(u.dtype) if reduced.is_representable else None


@rules.add(UPat((Ops.FLOORDIV, Ops.MOD), dtypes.index, name="u"))
def reduce_division(u: UOp) -> UOp | None:
    """Each identity above, for as long as one applies."""
    return divide(u, Facts(u))
