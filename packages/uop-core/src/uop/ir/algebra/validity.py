"""Simplification under a mask, such as the gate of a padded read.

The mask's clauses are handed to each proof and never stored, so a node that is shared with code
outside the mask keeps its meaning.
"""

from __future__ import annotations

from typing import NamedTuple

from uop import dtypes
from uop.ir.algebra.booleans import clauses_of
from uop.ir.algebra.comparisons import choose, decide
from uop.ir.algebra.division import divide
from uop.ir.algebra.facts import Facts
from uop.ir.algebra.polynomial import Polynomial
from uop.ir.algebra.simplifier import RULES, has_fixed_form
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.pattern import PatternMatcher, UPat
from uop.ir.rewrite import graph_rewrite

rules = PatternMatcher()

_indices = (UPat(dtype=dtypes.index), UPat())


class Mask(NamedTuple):
    clauses: frozenset[UOp]
    assumed: list[Polynomial]
    """Each is at most 0 where the clauses hold."""


@rules.add(UPat(Group.ELEMENTWISE, dtypes.bool_, name="u"))
def clause_is_true(ctx: Mask, u: UOp) -> UOp | None:
    """`p  ->  true` under `p & q`."""
    return UOp.const(True, u.dtype) if u in ctx.clauses else None


@rules.add(UPat(Group.COMPARISON, src=_indices, name="u"))
def decide_under_mask(ctx: Mask, u: UOp) -> UOp | None:
    """`x < 8  ->  true` under `x < 5`."""
    return decide(u, Facts(u, ctx.assumed))


@rules.add(UPat((Ops.MIN, Ops.MAX), src=_indices, name="u"))
def choose_under_mask(ctx: Mask, u: UOp) -> UOp | None:
    """`max(x - 2, 0)  ->  x - 2` under `2 <= x`."""
    return choose(u, Facts(u, ctx.assumed))


@rules.add(UPat((Ops.FLOORDIV, Ops.MOD), src=_indices, name="u"))
def divide_under_mask(ctx: Mask, u: UOp) -> UOp | None:
    """`(x - 2) % 4  ->  x - 2` under `2 <= x < 6`."""
    return divide(u, Facts(u, ctx.assumed))


_UNDER_MASK = RULES + rules.sparing(has_fixed_form)


def _is_arithmetic(node: UOp) -> bool:
    """Anything else may be a loop, or a read that runs where the mask is false."""
    return node.op in Group.ELEMENTWISE and node.tag is None


def _assumptions(clauses: list[UOp]) -> list[Polynomial]:
    found = []
    for clause in clauses:
        if clause.op in (Ops.LT, Ops.LE, Ops.EQ) and clause.src[0].dtype.scalar is dtypes.index:
            excess = Polynomial.exactly(clause.src[0]) - Polynomial.exactly(clause.src[1])
            found += [excess, -excess] if clause.op is Ops.EQ else [excess + (clause.op is Ops.LT)]
    return found


def simplify_under(u: UOp, valid: UOp) -> UOp:
    """An expression that equals `u` wherever `valid` is true. Elsewhere it may be anything.

    Only arithmetic changes: ranges, reads and whatever they are computed from stay the same nodes.
    """
    nodes = [*u.toposort(_is_arithmetic), *valid.toposort(_is_arithmetic)]
    operands = [u, valid, *(source for node in nodes for source in node.src)]
    kept = {node: node for node in operands if not _is_arithmetic(node)}
    clauses = clauses_of(graph_rewrite(valid, RULES, done=dict(kept)))
    mask = Mask(frozenset(clauses), _assumptions(clauses))
    return graph_rewrite(u, _UNDER_MASK, mask, done=kept)
