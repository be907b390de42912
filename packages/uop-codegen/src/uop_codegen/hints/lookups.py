"""Accesses at positions that come from data, as a scatter's or an embedding's do."""

from __future__ import annotations

import math
from typing import NamedTuple

from uop.ir import Group, Ops, UOp, loops
from uop.ir.algebra import simplify
from uop.ir.sizes import typical_size
from uop_codegen.hints.jumps import LEAD, LONG_RUN
from uop_codegen.hints.motion import LINE, Motion, in_same_loops
from uop_codegen.memory import elements_of

MOST_AHEAD = 32
"""Trips. A core can wait for about as many lines at once."""


class Lookup(NamedTuple):
    loop: int
    """The id of the innermost loop in which a table moves the position."""
    trips: int
    """How many of them ahead to ask."""

    def later(self, position: UOp) -> UOp | None:
        (loop,) = (scope for scope in position.scopes if loops.id_of(scope) == self.loop)
        return _in_later_trip(position, loop, self.trips)


def find_lookup(access: UOp, motion: Motion) -> Lookup | None:
    position, itemsize = access.src[1], access.src[0].dtype.itemsize
    run = elements_of(access) * itemsize
    for loop in motion.scopes(position):
        step = motion.slope(position, loop)
        if step is None:
            trips = min(math.ceil(LEAD / max(run, LINE)), MOST_AHEAD)
            is_long = loop.op is Ops.RANGE and loop.src[0].bounds.high > 2 * trips
            return Lookup(loops.id_of(loop), trips) if is_long and run < LONG_RUN else None
        run += abs(step) * itemsize * (typical_size(loop.src[0]) - 1)
    return None


def _in_later_trip(position: UOp, loop: UOp, ahead: int) -> UOp | None:
    """That trip may never come, so tables are read only within their bounds."""
    changing = position.toposort(lambda node: loop in node.scopes)
    tables = [node for node in changing if node.op is Ops.LOAD]
    if not tables or any(x.op not in Group.ELEMENTWISE | {Ops.LOAD, Ops.RANGE} for x in changing):
        return None
    later = {}
    for read in tables:
        table, place, _ = read.src
        is_direct = not any(x.op is Ops.LOAD for x in place.toposort(lambda x: loop in x.scopes))
        if table.op is not Ops.PARAM or read.dtype.lanes > 1 or not is_direct:
            return None
        place = in_same_loops(place, {loop: loop + ahead})
        later[read] = loops.load(table, place, (place >= 0) & (place < table.src[0]))
    return simplify(in_same_loops(position, later))
