"""A rectangular nest of free loops, seen as one loop whose innermost index moves fastest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from uop.ir import AxisKind, Ops, UOp
from uop.ir.loops import loop, new_range
from uop_codegen.loops.copies import Copy, Tile
from uop_codegen.loops.nests import rectangular_nest
from uop_codegen.loops.ranges import ceiling, quotient, settle
from uop_codegen.loops.reductions import Reducers
from uop_codegen.region import Region

Values = dict[int, UOp]
"""By the slot in which the outermost loop carries them."""


def carrying(scope: UOp, initial: Values, body: Callable[[Values], Values]) -> Values:
    def updates(*carries: UOp) -> list[UOp]:
        values = body(dict(zip(initial, carries, strict=True)))
        return [values[slot] for slot in initial]

    return dict(zip(initial, loop(scope, list(initial.values()), updates), strict=True))


class Nest:
    def __init__(self, region: Region, reducers: Reducers) -> None:
        self.region, self.reducers = region, reducers
        self.ranges = rectangular_nest(region)
        self._sizes = [settle(scope.src[0].maximum(0)) for scope in self.ranges]
        self.total = settle(functools.reduce(UOp.__mul__, self._sizes))
        self.initial: Values = dict(enumerate(region.initial))
        self.versions = {slot: x for slot, x in self.initial.items() if x.dtype.is_memory}
        self.neutral = {slot: x.start(self.initial[slot]) for slot, x in reducers.items()}

    def combine(self, totals: Values, parts: Values) -> Values:
        """The reductions among `parts` are added to `totals`, and its versions replace theirs."""
        return totals | {
            slot: self.reducers[slot].combine(totals[slot], part) if slot in self.reducers else part
            for slot, part in parts.items()
        }

    def iteration(self, flat: UOp, scopes: Sequence[UOp], values: Values) -> Values:
        """Inner loops of the nest are left with one trip each."""
        tiles = {}
        for scope, size in zip(self.ranges[:0:-1], self._sizes[:0:-1], strict=True):
            divisor = settle(size.maximum(1))
            tiles[scope] = Tile(settle(flat.apply(Ops.REM, flat, divisor)), UOp.const(1))
            flat = settle(quotient(flat, divisor))
        copy = Copy(self.region, scopes, tiles=tiles)
        updates = copy.iteration(flat, scopes, list((self.initial | values).values()))
        return {slot: updates[slot] for slot in values}

    def share(
        self,
        worker: UOp,
        workers: UOp,
        scopes: Sequence[UOp],
        versions: Values,
        kind: AxisKind = AxisKind.FREE,
    ) -> Values:
        """One worker's iterations. Neighbouring workers have neighbouring ones."""
        step = new_range(settle(ceiling(self.total - worker, workers)), kind)
        flat, inside = step * workers + worker, [*scopes, step]
        return carrying(step, versions | self.neutral, lambda x: self.iteration(flat, inside, x))
