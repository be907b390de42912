"""Cuts each loop that has lanes into strips of one vector, around a `VECTOR` loop.

The strips cover the interior, where no check that can be hoisted is made. One scalar copy of the
original runs all the rest: both edges, the last few iterations, and whatever is going to fail.
"""

from __future__ import annotations

from collections.abc import Sequence

from uop.ir import AxisKind, UOp
from uop.ir.loops import Branch, branch, loop, new_range, new_scope, results
from uop.plugins import PassContext
from uop_codegen.loops.copies import Copy, Tile, keep_in_order
from uop_codegen.loops.costs import has_long_loop
from uop_codegen.loops.hoisting import Interior
from uop_codegen.loops.ranges import ceiling, lanes_of, quotient, serial_range, settle
from uop_codegen.loops.reductions import Reducers, find_reducers
from uop_codegen.loops.sweep import expand_loops
from uop_codegen.region import Region
from uop_codegen.scopes import admit


def split_lanes(graph: UOp, _: PassContext) -> UOp:
    return expand_loops(graph, _split)


def _split(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
    width = lanes_of(node.src[0])
    if not width:
        return None
    region = Region(node)
    reducers = find_reducers(region)
    if reducers is None:
        return None
    assumptions = Interior(region)
    start, count = assumptions.tile()
    # A mask costs little beside a long inner loop, and a scalar run of that loop costs much.
    is_masked = has_long_loop(region)
    if not is_masked:
        count = settle(quotient(count, width) * width)
    side, before = assumptions.side, region.initial
    steady = Copy(Region(assumptions.steady()), [side], keep_in_order)
    inside = [admit(x, [side]) for x in before]
    interior = _strips(steady, reducers, inside, Tile(start, count), width, is_masked=is_masked)
    done = results(Branch(settle(count > 0), side, new_scope(), interior, before).node())
    if is_masked and not assumptions.limits:
        return done
    return Copy(region, edit=keep_in_order).loop(
        done,
        serial_range(settle(region.size - count)),
        lambda k: settle((k < start).where(k, k + count)),
    )


def _strips(
    copy: Copy,
    reducers: Reducers,
    before: Sequence[UOp],
    tile: Tile,
    width: int,
    *,
    is_masked: bool,
) -> tuple[UOp, ...]:
    """Lanes are the outer loop, so that each keeps its partial results until the end."""
    lane = new_range(width, AxisKind.VECTOR)
    strip = serial_range(settle((ceiling if is_masked else quotient)(tile.size, width)))
    offset = strip * width + lane
    index = tile.start + offset

    def one_strip(*carried: UOp) -> Sequence[UOp]:
        if not is_masked:
            return copy.iteration(index, [lane, strip], carried)

        def inside(side: UOp) -> list[UOp]:
            held = [admit(x, [side]) for x in carried]
            guarded = Copy(copy.region, [*copy.guards, side], copy.edit)
            return guarded.iteration(index, [lane, strip, side], held)

        return branch(offset < tile.size, inside, lambda _: carried)

    def one_lane(*totals: UOp) -> Sequence[UOp]:
        return reducers.combine(totals, loop(strip, reducers.start(totals), one_strip))

    return loop(lane, before, one_lane)
