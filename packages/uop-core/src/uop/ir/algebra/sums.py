"""Quotients and remainders that add up to their dividend, as when a position is ravelled again.

Each rule trades a division for the terms of its own operands, so rewriting ends.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from uop import dtypes
from uop.ir.algebra.division import is_tangled, quotient, remainder
from uop.ir.algebra.facts import Facts
from uop.ir.algebra.polynomial import MAX_STEPS, RING, Monomial, Polynomial, without
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.ir.pattern import PatternMatcher, UPat

rules = PatternMatcher()

_DIVISIONS = (Ops.FLOORDIV, Ops.MOD)
_MOD = Ops.MOD


class Division(NamedTuple):
    """A part of a sum: `weight * atom`, where the atom divides `x` by a positive `d`."""

    atom: UOp
    weight: Polynomial
    x: Polynomial
    d: Polynomial


def _divides(monomial: Monomial) -> bool:
    return any(atom.op in _DIVISIONS for atom in monomial)


def _divisions(total: Polynomial, facts: Facts) -> Iterator[Division]:
    for atom in dict.fromkeys(a for m, _ in total.ordered() for a in m if a.op in _DIVISIONS):
        x, d = map(Polynomial.exactly, atom.src)
        if facts.is_positive(d):
            weight = {rest: k for m, k in total if (rest := without(m, (atom,))) is not None}
            yield Division(atom, Polynomial(weight), x, d)


def _if_cancelled(
    total: Polynomial, part: Division, scale: Polynomial, other: Polynomial
) -> Polynomial | None:
    """The sum with `scale * (x - other)` for the part, if the divisions of `other` then vanish."""
    result = total - part.weight * Polynomial.atom(part.atom) + scale * (part.x - other)
    own = {atom for operand in (part.x, part.d) for monomial, _ in operand for atom in monomial}
    new = {a for m, _ in other for a in m if a.op in _DIVISIONS and a not in own}
    remains = any(atom in new for monomial, _ in result for atom in monomial)
    return result if new and not remains else None


def _join_remainder(total: Polynomial, part: Division, facts: Facts) -> Polynomial | None:
    """`x % d * k + x // d * (d * k)  ->  x * k`, seen from the remainder."""
    whole = quotient(part.x, part.d, facts, part.atom.dtype) * part.d
    return _if_cancelled(total, part, part.weight, whole)


def _join_quotient(total: Polynomial, part: Division, facts: Facts) -> Polynomial | None:
    """The same, seen from the quotient, whose dividend may have kept more than the remainder's."""
    scale, inexact = divmod(part.weight, part.d)
    if inexact:
        return None
    return _if_cancelled(total, part, scale, remainder(part.x, part.d, facts, part.atom.dtype))


def _join_digits(
    total: Polynomial, low: Division, high: Division, facts: Facts
) -> Polynomial | None:
    """`x % d * k + (x // d + w) % b * (d * k)  ->  (x + w * d) % (d * b) * k`."""
    if high is low or high.weight - low.weight * low.d:
        return None
    dtype = low.atom.dtype
    whole = quotient(low.x, low.d, facts, dtype)
    w = high.x - whole
    shared = [monomial for monomial, _ in whole if _divides(monomial)]
    x, d = low.x + w * low.d, low.d * high.d
    if not shared or any(monomial in w.terms for monomial in shared):
        return None
    if not facts.fits_as_divisor(d) or (w and not x.is_safe):
        return None
    parts = low.weight * Polynomial.atom(low.atom) + high.weight * Polynomial.atom(high.atom)
    return total - parts + low.weight * remainder(x, d, facts, dtype)


def _joined(u: UOp, total: Polynomial) -> Iterator[Polynomial | None]:
    parts = list(_divisions(total, Facts(u)))
    facts = Facts(u, divisors=[part.d for part in parts if not part.d.is_safe])
    remainders = [part for part in parts if part.atom.op is Ops.MOD]
    if remainders:
        yield from (_join_remainder(total, part, facts) for part in remainders)
        quotients = (part for part in parts if part.atom.op is Ops.FLOORDIV)
        yield from (_join_quotient(total, part, facts) for part in quotients)
        yield from (_join_digits(total, a, b, facts) for a in remainders for b in remainders)


def _may_have_a_remainder(u: UOp) -> bool:
    """Few sums have one, and this takes a fraction of the time that reading them would."""
    unread = [u]
    for node in unread:
        if node.op is _MOD:
            return True
        if node.op in RING and len(unread) < 4 * MAX_STEPS:
            unread += node.src
    return False


@rules.add(UPat(Ops.ADD, dtypes.index, name="u"))
def join_divisions(u: UOp) -> UOp | None:
    """The first of the identities above that applies to any terms of a sum."""
    if not _may_have_a_remainder(u):
        return None
    total = Polynomial.of(u)
    if sum(_divides(monomial) for monomial in total.terms) < 2 or is_tangled(u):
        return None
    for result in _joined(u, total):
        if result is not None and result.is_representable:
            return result.node(u.dtype)
    return None
