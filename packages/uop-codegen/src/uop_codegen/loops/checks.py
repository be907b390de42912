"""Takes checks out of scalar loops, and makes those that stay cheaper."""

from __future__ import annotations

from collections.abc import Sequence

from uop import dtypes
from uop.ir import AxisKind, Ops, UOp, transform
from uop.ir.algebra.booleans import clauses_of
from uop.ir.loops import FALSE, Branch, new_scope, results
from uop.plugins import PassContext
from uop_codegen.lanes.region import Region
from uop_codegen.loops.assumptions import Assumptions
from uop_codegen.loops.copies import Copy, expand_loops, initials, is_short, lanes_of, scopes_around
from uop_codegen.loops.costs import cost_of, frequencies

CHECK_COST = 2
WORTHWHILE = 0.1
"""The share of a loop's work that must go, to pay for compiling its body twice."""


def hoist_checks(graph: UOp, _: PassContext) -> UOp:
    """Put one test before a loop, which picks a copy with no checks. The original is the other."""
    return expand_loops(graph, _hoist)


def _hoist(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
    scope = node.src[0]
    if scope.arg.kind is AxisKind.PARALLEL or any(map(lanes_of, (*around, scope))):
        return None
    if is_short(scope) and around and is_short(around[-1]):
        return None  # One test serves the whole nest.
    region = Region(node)
    if not any(x.op is Ops.ASSERT for x in region.nodes) or any(map(_has_own_test, region.closer)):
        return None
    assumptions = Assumptions(region, partial=False)
    runs = frequencies(region)
    saved = sum(CHECK_COST * runs[region.home[x]] for x in assumptions.decided)
    if saved < WORTHWHILE * sum(cost_of(x) * runs[region.home[x]] for x in region.nodes):
        return None
    condition = assumptions.condition()
    if condition is FALSE:
        return None
    steady, edges = assumptions.side, new_scope()
    fast = Copy(Region(assumptions.steady()), [steady]).loop(initials(region))
    if condition.op is Ops.CONST:
        slow = tuple(initials(region))
    else:
        slow = Copy(region, [edges]).loop(initials(region))
    return results(Branch(condition, steady, edges, fast, slow).node())


def _has_own_test(scope: UOp) -> bool:
    return scope.op is Ops.RANGE and (bool(lanes_of(scope)) or scope.arg.kind is AxisKind.PARALLEL)


def cheapen_checks(graph: UOp, _: PassContext) -> UOp:
    """`0 <= p and p < n` is one unsigned comparison. Vectors may have none, so they keep both."""
    around = scopes_around(graph.toposort())
    in_lanes = {
        scope
        for node, path in around.items()
        for scope in node.closes
        if any(x.op is Ops.RANGE and x.arg.kind is AxisKind.VECTOR for x in (*path, scope))
    }

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is not Ops.ASSERT or not in_lanes.isdisjoint(node.scopes):
            return None
        clauses = clauses_of(src[1])
        if len(clauses) != 2 or any(x.op is not Ops.LT for x in clauses):
            return None
        for (floor, position), (same, size) in (
            (clauses[0].src, clauses[1].src),
            (clauses[1].src, clauses[0].src),
        ):
            if floor is UOp.const(-1) and same is position and size.bounds.low >= 0:
                fits = position.cast(dtypes.uint64) < size.cast(dtypes.uint64)
                return node.replace(src=(src[0], fits))
        return None

    return transform(graph, rebuild)
