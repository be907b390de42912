"""Takes checks out of scalar loops, and makes those that stay cheaper."""

from __future__ import annotations

from collections.abc import Sequence

from uop import dtypes
from uop.ir import AxisKind, Ops, UOp, substitute, transform
from uop.ir.algebra.booleans import clauses_of
from uop.ir.loops import FALSE, TRUE, Branch, Loop, new_scope, results
from uop.plugins import PassContext
from uop_codegen.loops.copies import Copy
from uop_codegen.loops.costs import has_long_loop
from uop_codegen.loops.hoisting import Hoisted
from uop_codegen.loops.ranges import in_order, is_in_lockstep, lanes_of
from uop_codegen.loops.speculation import Speculated
from uop_codegen.loops.sweep import expand_loops
from uop_codegen.region import Region
from uop_codegen.scopes import ScopeTree

WORTHWHILE = 0.1
"""The share of a loop's work that must go, to pay for compiling its body twice."""
_CONCURRENT = (AxisKind.PARALLEL, AxisKind.GROUP, AxisKind.THREAD)


def hoist_checks(graph: UOp, _: PassContext) -> UOp:
    """Test once, and then run a copy with no checks. If the test fails, the original runs."""
    chosen = _loops_to_version(graph)
    fallbacks: set[UOp] = set()

    def version(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
        if node.src[0].arg.id not in chosen:
            return None
        region = Region(node)
        hoisted, before, edges = Hoisted(region), region.initial, new_scope()
        condition = hoisted.condition()
        fallbacks.add(edges)
        fast = Copy(Region(hoisted.steady()), [hoisted.side]).loop(before)
        slow = before if condition is TRUE else Copy(region, [edges]).loop(before)
        return results(Branch(condition, hoisted.side, edges, fast, slow).node())

    def speculate(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
        region = _scalar_region(node, around) if fallbacks.isdisjoint(around) else None
        return None if region is None or has_long_loop(region) else _speculate(region)

    return expand_loops(expand_loops(graph, version) if chosen else graph, speculate)


def _scalar_region(node: UOp, around: Sequence[UOp]) -> Region | None:
    """The region of a loop that has checks, and no lanes or tasks that would see to them."""
    if any(map(_is_in_lanes, around)):
        return None
    if not any(x.dtype is dtypes.int32.memory for x in Loop.of(node).carries):
        return None
    region = Region(node)
    has_checks = any(x.op is Ops.ASSERT for x in region.nodes)
    return region if has_checks and not any(map(_has_own_test, region.closer)) else None


def _loops_to_version(graph: UOp) -> set[int]:
    """The ids of their ranges. On each path, the outermost that gains all that inner ones would."""
    nodes = graph.toposort()
    tree = ScopeTree(nodes)
    gains: dict[UOp, set[UOp]] = {}
    for node in (x for x in nodes if x.op is Ops.FOR):
        region = _scalar_region(node, tree.around(node))
        if region is None:
            continue
        hoisted = Hoisted(region)
        if hoisted.saving() < WORTHWHILE or hoisted.condition() is FALSE:
            continue
        inner = [scope for scope in region.parent if scope in gains]
        if all(gains[scope] <= hoisted.decided.keys() for scope in inner):
            gains = {scope: x for scope, x in gains.items() if scope not in inner}
            gains[region.range] = set(hoisted.decided)
    return {scope.arg.id for scope in gains}


def _speculate(region: Region) -> Sequence[UOp] | None:
    """Branch in each iteration, on the indices that it has read."""
    speculated = Speculated(region)
    if speculated.saving() < WORTHWHILE:
        return None
    old, edges = region.loop, new_scope()

    def rest(body: Region, side: UOp) -> tuple[UOp, ...]:
        copy = Copy(body, [side], shared=speculated.early)
        return tuple(copy.iteration(old.scope, [old.scope, side], old.carries))

    sides = rest(Region(speculated.steady()), speculated.side), rest(region, edges)
    updates = results(Branch(speculated.test(), speculated.side, edges, *sides).node())
    # A reduction that goes through a branch no longer has the form that a free loop needs.
    return results(
        substitute(old._replace(updates=updates).node(), {old.scope: in_order(old.scope)})
    )


def _is_in_lanes(scope: UOp) -> bool:
    return bool(lanes_of(scope)) or is_in_lockstep(scope)


def _has_own_test(scope: UOp) -> bool:
    is_task = scope.op is Ops.RANGE and scope.arg.kind in _CONCURRENT
    return is_task or _is_in_lanes(scope)


def cheapen_checks(graph: UOp, _: PassContext) -> UOp:
    """`0 <= p and p < n` is one unsigned comparison. Vectors may have none, so they keep both."""
    tree = ScopeTree(graph.toposort())

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is not Ops.ASSERT or any(map(is_in_lockstep, tree.around(node))):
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
