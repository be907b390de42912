"""Comparisons, minima and maxima of integers. Floats are left alone: their bounds allow NaN."""

from __future__ import annotations

from uop import dtypes
from uop.ir.algebra.division import cancel_factor, inner_divisions
from uop.ir.algebra.facts import Facts
from uop.ir.algebra.order import rank
from uop.ir.algebra.polynomial import Polynomial, fits
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.pattern import PatternMatcher, UPat

rules = PatternMatcher()

_INTEGERS = (*dtypes.INTEGERS, dtypes.index)
_EXTREMA = (Ops.MIN, Ops.MAX)
_x = UPat.var("x", _INTEGERS)
_indices = (UPat.var("a", dtypes.index), UPat.var("b"))


def decide(u: UOp, facts: Facts) -> UOp | None:
    """A comparison of indices as a constant, if the facts settle it."""
    a, b = map(Polynomial.exactly, u.src)
    if u.op is Ops.LT or u.op is Ops.LE:
        a = a + 1 if u.op is Ops.LT else a
        if facts.is_at_most(a, b):
            return UOp.const(True, u.dtype)
        return UOp.const(False, u.dtype) if facts.is_less(b, a) else None
    if facts.is_less(a, b) or facts.is_less(b, a):
        return UOp.const(u.op is Ops.NE, u.dtype)
    is_equal = facts.is_at_most(a, b) and facts.is_at_most(b, a)
    return UOp.const(u.op is Ops.EQ, u.dtype) if is_equal else None


def choose(u: UOp, facts: Facts) -> UOp | None:
    """The operand that a `MIN` or a `MAX` of indices gives, if the facts settle it."""
    a, b = map(Polynomial.exactly, u.src)
    if facts.is_at_most(a, b):
        return u.src[u.op is Ops.MAX]
    return u.src[u.op is Ops.MIN] if facts.is_at_most(b, a) else None


@rules.add(UPat(Group.COMPARISON, src=(UPat.var("x", (*_INTEGERS, dtypes.bool_)),) * 2, name="u"))
def compare_with_itself(u: UOp) -> UOp:
    """`x <= x  ->  true`."""
    return UOp.const(u.op in (Ops.LE, Ops.EQ), u.dtype)


@rules.add(UPat(Group.COMPARISON, src=_indices, name="u"))
def decide_by_difference(u: UOp) -> UOp | None:
    """`n < n + 1  ->  true`, and `r < n  ->  true` for a range of size `n`."""
    return decide(u, Facts(u))


@rules.add(UPat((Ops.LT, Ops.LE), src=_indices, name="u"))
def isolate_constant(u: UOp, a: UOp, b: UOp) -> UOp | None:
    """`0 <= x - 2  ->  1 < x`: a limit is strict, and its other side has no constant."""
    if (a.op is Ops.CONST) == (b.op is Ops.CONST):
        return None
    left, right = map(Polynomial.exactly, u.src)
    negative = _reduce_negative(left - right - (u.op is Ops.LE), Facts(u))
    limit, terms = negative.constant, negative - negative.constant
    if not terms or not fits(limit, -limit) or not (-terms).is_representable:
        return None
    is_upper = terms.ordered()[0][1] > 0
    new, old = terms if is_upper else -terms, right if a.op is Ops.CONST else left
    dividends = (Polynomial.exactly(x.src[0]) for x, _ in inner_divisions(old, Ops.FLOORDIV))
    if not new.fits_beside(old) and not any(map(new.fits_beside, dividends)):
        return None
    return new.node(a.dtype) < -limit if is_upper else new.node(a.dtype) > limit


def _reduce_negative(p: Polynomial, facts: Facts) -> Polynomial:
    """A simpler polynomial that is negative just where `p` is."""
    terms = p - p.constant
    for inner, sign in inner_divisions(terms, Ops.FLOORDIV):
        d = inner.src[1]
        if len(terms) == 1 and abs(sign) == 1 and d.op is Ops.CONST and d.arg > 0:
            # x // d < c  ->  x < c * d, and c < x // d  ->  c * d + d - 1 < x.
            offset: int = (p.constant + (sign < 0)) * d.arg - (sign < 0)
            return Polynomial.exactly(inner.src[0]) * sign + offset
    # i * g + j < 0  ->  i < 0, where 0 <= j < g. A divisor with every factor lets any g be found.
    largest = max((abs(k) for _, k in terms), default=1)
    factored = cancel_factor(p, Polynomial.number(2 * largest), facts) if largest > 1 else None
    return factored.high if factored else p


@rules.add(UPat(_EXTREMA, _INTEGERS, name="u"))
def choose_by_bounds(u: UOp) -> UOp | None:
    """`min(a, b)  ->  a` where `a <= b`, as in `min(16, 64 - 16 * r)` for `r < 4`."""
    if u.dtype.scalar is dtypes.index:
        return choose(u, Facts(u))
    a, b = u.src
    if a.bounds.high <= b.bounds.low:
        return u.src[u.op is Ops.MAX]
    return u.src[u.op is Ops.MIN] if b.bounds.high <= a.bounds.low else None


@rules.add(UPat(_EXTREMA, dtypes.index, name="u"))
def order_extremum(u: UOp) -> UOp:
    """`min(4, x)  ->  min(x, 4)`, so that equal clamps are one node."""
    return u.replace(src=sorted(u.src, key=lambda x: (x.op is Ops.CONST, rank(x))))


@rules.add(UPat(Ops.ABS, src=(_x,)))
def absolute_of_natural(x: UOp) -> UOp | None:
    """`abs(x)  ->  x` where `x >= 0`."""
    return x if x.bounds.low >= 0 else None
