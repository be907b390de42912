"""Conditions, the selections that they make, and the gates on reads."""

from __future__ import annotations

import functools

from uop import dtypes
from uop.ir.algebra.constants import is_zero
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.ir.pattern import PatternMatcher, UPat

rules = PatternMatcher()

MAX_CLAUSES = 32
_OPPOSITE = {Ops.LT: Ops.LE, Ops.LE: Ops.LT, Ops.EQ: Ops.NE, Ops.NE: Ops.EQ}
_READS = (Ops.INDEX, Ops.LOAD)
_p, _q = UPat.var("p", dtypes.bool_), UPat.var("q", dtypes.bool_)
_x, _y, _c = UPat.var("x"), UPat.var("y"), UPat.const("c")


def clauses_of(root: UOp, op: Ops = Ops.AND) -> list[UOp]:
    """The operands of a chain of `op`, in order. The start of a very long chain stays in one."""
    clauses: list[UOp] = []
    stack = [root]
    while stack:
        node = stack.pop()
        if node.op is op and len(clauses) + len(stack) < MAX_CLAUSES:
            stack.extend(node.src)
        else:
            clauses.append(node)
    return clauses[::-1]


def _join(op: Ops, clauses: list[UOp]) -> UOp:
    return functools.reduce(lambda a, b: a.apply(op, a, b), clauses)


@rules.add(UPat(Ops.NOT, src=(UPat(_OPPOSITE, name="test"),)))
def negate_comparison(test: UOp) -> UOp | None:
    """`~(a < b)  ->  b <= a`, but not on floats, where both are false with NaN."""
    if test.op in (Ops.EQ, Ops.NE):
        return test.replace(op=_OPPOSITE[test.op])
    a, b = test.src
    return None if a.dtype.is_float else test.replace(op=_OPPOSITE[test.op], src=(b, a))


@rules.add(UPat((Ops.EQ, Ops.NE, Ops.XOR), src=(_p, _c), name="u"))
def compare_with_truth(u: UOp, p: UOp, c: UOp) -> UOp:
    """`p == true  ->  p`, and `p != true  ->  ~p`."""
    return p if c.arg == (u.op is Ops.EQ) else ~p


@rules.add(UPat((Ops.AND, Ops.OR), dtypes.bool_, name="u"))
def drop_repeated_clauses(u: UOp) -> UOp | None:
    """`p & q & p  ->  p & q` and `p & q & ~p  ->  false`, and the same for `|`."""
    clauses = clauses_of(u, u.op)
    distinct = dict.fromkeys(clauses)
    if any(clause.op is Ops.NOT and clause.src[0] in distinct for clause in distinct):
        return UOp.const(u.op is Ops.OR, u.dtype)
    return _join(u.op, list(distinct)) if len(distinct) < len(clauses) else None


@rules.add(_p | (_p & _q), _p & (_p | _q))
def absorb_clause(p: UOp) -> UOp:
    """`p | (p & q)`, `p & (p | q)`  ->  `p`."""
    return p


def _are_opposite(p: UOp, q: UOp) -> bool:
    return any(
        (a.op is Ops.NOT and a.src[0] is b) or (a.op in _OPPOSITE and negate_comparison(a) is b)
        for a, b in ((p, q), (q, p))
    )


@rules.add(UPat((Ops.AND, Ops.OR), src=(_p, _q), name="u"))
def join_opposites(u: UOp, p: UOp, q: UOp) -> UOp | None:
    """`(a < b) | (b <= a)  ->  true`, on integers."""
    return UOp.const(u.op is Ops.OR, u.dtype) if _are_opposite(p, q) else None


@rules.add((_p | (_x & _q)).named("u"), (_p & (_x | _q)).named("u"))
def drop_opposite_clause(u: UOp, p: UOp, x: UOp, q: UOp) -> UOp | None:
    """`p | (~p & q)  ->  p | q`, and `p & (~p | q)  ->  p & q`."""
    return u.replace(src=(p, q)) if _are_opposite(p, x) else None


@rules.add((_p & _x) | (_p & _y), (_p | _x) & (_p | _y))
def cover_both_cases(p: UOp, x: UOp, y: UOp) -> UOp | None:
    """`(p & q) | (p & ~q)  ->  p`."""
    return p if _are_opposite(x, y) else None


@rules.add(UPat(Ops.AND, dtypes.bool_, name="u"))
def keep_tightest_limits(u: UOp) -> UOp | None:
    """`(x < 5) & (x < 7)  ->  x < 5`, and `(x < 2) & (3 < x)  ->  false`, on integers."""
    clauses = clauses_of(u)
    limits = [x.src for x in clauses if x.op is Ops.LT and x.src[0].dtype.is_integer]
    above: dict[UOp, int] = {}
    below: dict[UOp, int] = {}
    for a, b in limits:
        if a.op is Ops.CONST:
            above[b] = max(a.arg, above.get(b, a.arg))
        elif b.op is Ops.CONST:
            below[a] = min(b.arg, below.get(a, b.arg))
    if any(x in below and below[x] <= low + 1 for x, low in above.items()):
        return UOp.const(False, u.dtype)
    loose = {(a, b) for a, b in limits if a.op is Ops.CONST and a.arg < above[b]}
    loose |= {(a, b) for a, b in limits if b.op is Ops.CONST and b.arg > below.get(a, b.arg)}
    kept = [x for x in clauses if x.op is not Ops.LT or x.src not in loose]
    return _join(Ops.AND, kept) if loose else None


@rules.add(_c.where(_x, _y))
def select_by_constant(c: UOp, x: UOp, y: UOp) -> UOp:
    """`where(true, x, y)  ->  x`."""
    return x if c.arg else y


@rules.add(_p.where(_x, _x))
def select_between_equals(x: UOp) -> UOp:
    """`where(p, x, x)  ->  x`."""
    return x


@rules.add((~_p).where(_x, _y).named("u"))
def select_by_negation(u: UOp, p: UOp, x: UOp, y: UOp) -> UOp:
    """`where(~p, x, y)  ->  where(p, y, x)`."""
    return u.replace(src=(p, y, x))


@rules.add(_p.where(_p.where(_x, UPat()), _y).named("u"))
@rules.add(_p.where(_x, _p.where(UPat(), _y)).named("u"))
def select_twice(u: UOp, p: UOp, x: UOp, y: UOp) -> UOp:
    """`where(p, where(p, x, z), y)  ->  where(p, x, y)`."""
    return u.replace(src=(p, x, y))


@rules.add(_p.where(_q, _c))
def select_condition_or_constant(p: UOp, q: UOp, c: UOp) -> UOp:
    """`where(p, q, false)  ->  p & q`, and `where(p, q, true)  ->  ~p | q`."""
    return ~p | q if c.arg else p & q


@rules.add(_p.where(_c, _q))
def select_constant_or_condition(p: UOp, q: UOp, c: UOp) -> UOp:
    """`where(p, true, q)  ->  p | q`, and `where(p, false, q)  ->  ~p & q`."""
    return p | q if c.arg else ~p & q


@rules.add(UPat(_READS, src=(UPat(), UPat(), UPat(Ops.CONST, arg=False)), name="read"))
def read_behind_closed_gate(read: UOp) -> UOp:
    """A read whose gate is false is 0."""
    return UOp.const(0, read.dtype)


@rules.add(_p.where(UPat(_READS, src=(UPat(), UPat(), _p), name="read"), _c))
def select_gated_read(read: UOp, c: UOp) -> UOp | None:
    """`where(p, read gated by p, 0)  ->  the read`, which is 0 there already."""
    return read if is_zero(c) else None
