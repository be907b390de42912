"""Every rule of the algebra, in the order that they are tried."""

from __future__ import annotations

from typing import Any

from uop.ir.algebra import booleans, comparisons, constants, conversions, division, linear, sums
from uop.ir.args import AxisKind
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.pattern import PatternMatcher, Rule
from uop.ir.rewrite import graph_rewrite


def _is_reduction_step(node: UOp) -> bool:
    """Whether this is the `op(carry, value)` of a loop whose iterations may be reordered."""
    for source in node.src:
        if source.op is Ops.CARRY and node.op in Group.REDUCTION:
            scope = source.src[0]
            if scope.op is Ops.RANGE and scope.arg.kind is not AxisKind.ORDERED:
                return True
    return False


class Algebra(PatternMatcher):
    """Leaves alone the nodes whose form says something: tagged ones, and steps of reductions."""

    def match(self, node: UOp, ctx: Any = None) -> tuple[UOp, Rule] | None:
        found = super().match(node, ctx)
        return None if found is None or node.tag is not None or _is_reduction_step(node) else found


_TOPICS = (constants, conversions, booleans, comparisons, linear, division, sums)
RULES: PatternMatcher = Algebra(rule for topic in _TOPICS for rule in topic.rules.rules)


def simplify(u: UOp, done: dict[UOp, UOp] | None = None) -> UOp:
    """A kernel, a part of one, or a 0-d expression, in canonical form.

    The sizes of ranges are simplified too, so a range that must stay the same node needs a size
    that already is. `done` keeps results between calls.
    """
    return graph_rewrite(u, RULES, done=done)
