"""Every rule of the algebra, in the order that they are tried."""

from __future__ import annotations

from uop.ir.algebra import (
    bits,
    booleans,
    comparisons,
    constants,
    conversions,
    division,
    linear,
    sums,
)
from uop.ir.args import AxisKind
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.pattern import PatternMatcher
from uop.ir.rewrite import rewrite_remembering


def _is_reduction_step(node: UOp) -> bool:
    """Whether this is the `op(carry, value)` of a loop whose iterations may be reordered."""
    for source in node.src:
        if source.op is Ops.CARRY and node.op in Group.REDUCTION:
            scope = source.src[0]
            if scope.op is Ops.RANGE and scope.arg.kind is not AxisKind.ORDERED:
                return True
    return False


def has_fixed_form(node: UOp) -> bool:
    """Whether its form says something, as that of a tagged node or a step of a reduction does."""
    return node.tag is not None or _is_reduction_step(node)


_TOPICS = (constants, conversions, bits, booleans, comparisons, linear, division, sums)
RULES = sum((topic.rules for topic in _TOPICS), PatternMatcher()).sparing(has_fixed_form)


def simplify(u: UOp) -> UOp:
    """A kernel, a part of one, or a 0-d expression, in canonical form.

    The sizes of ranges are simplified too, so a range that must stay the same node needs a size
    that already is. Each node remembers its result, so only what is new is visited.
    """
    return rewrite_remembering(u, RULES)
