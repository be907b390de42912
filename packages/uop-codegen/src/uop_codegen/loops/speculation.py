"""Assumptions about indices that an iteration reads from data, tested once in each iteration.

One unsigned comparison for each such index then stands for all the checks and wraparounds of the
positions that are computed from it.
"""

from __future__ import annotations

import functools

from uop import dtypes
from uop.ir import Group, Ops, UOp
from uop.ir.algebra.polynomial import Polynomial
from uop.ir.loops import TRUE
from uop_codegen.loops.assumptions import Assumptions, Terms, terms_of
from uop_codegen.loops.ranges import is_short, settle
from uop_codegen.region import Region

_MAY_RUN_EARLY = Group.ELEMENTWISE | {Ops.LOAD, Ops.AFTER, Ops.ASSERT}


class _Interval:
    """The limits of a value, all known before the loop."""

    def __init__(self, value: Polynomial) -> None:
        self.value = value.node(dtypes.index)
        self.lows: dict[Terms, Polynomial] = {}
        self.highs: dict[Terms, Polynomial] = {}

    def narrow(self, limit: Polynomial, *, is_high: bool) -> None:
        limits = self.highs if is_high else self.lows
        known = limits.setdefault(terms_of(limit), limit)
        if (limit.constant < known.constant) == is_high:
            limits[terms_of(limit)] = limit

    def test(self) -> UOp:
        lows, highs = (
            [x.node(dtypes.index) for x in xs.values()] for xs in (self.lows, self.highs)
        )
        if not highs:
            return self.value >= settle(functools.reduce(UOp.maximum, lows))
        high = functools.reduce(UOp.minimum, highs)
        if not lows:
            return self.value <= settle(high)
        low = settle(functools.reduce(UOp.maximum, lows))
        length = settle((high - low + 1).maximum(0)).cast(dtypes.uint64)
        return self.value.cast(dtypes.uint64) - low.cast(dtypes.uint64) < length


class Speculated(Assumptions):
    def __init__(self, region: Region) -> None:
        self._intervals: dict[Terms, _Interval] = {}
        super().__init__(region)

    def test(self) -> UOp:
        """Whether the assumptions hold in this iteration. It reads only `early` nodes."""
        return functools.reduce(UOp.__and__, [x.test() for x in self._intervals.values()] or [TRUE])

    def _is_open(self, node: UOp) -> bool:
        """What a branch guards may well be false where the branch is not taken."""
        return node not in self.early and all(map(is_short, self.region.scopes_around(node)))

    def _add_test(self, excess: Polynomial) -> bool:
        value = Polynomial({key: k for key, k in excess if any(map(self._moves, key))})
        rest, region = excess - value, self.region
        atoms = [atom for monomial, _ in value for atom in monomial]
        own = {region.range, *region.loop.carries}
        needed = UOp.sink(*atoms).toposort(lambda x: x.op is Ops.SINK or x in region.home)
        needed = [node for node in needed[:-1] if node not in own]
        if not any(node.op is Ops.LOAD for node in needed) or max(map(abs, rest.span())) > 1 << 60:
            return False
        # An atom that the original does not have is computed from something that was decided.
        if any(self._moves(atom) and atom not in region.home for atom in atoms):
            return False
        if any(node.op not in _MAY_RUN_EARLY or node in self.decided for node in needed):
            return False
        self.early.update(needed)
        is_high = value.ordered()[0][1] > 0
        value = value if is_high else -value
        interval = self._intervals.setdefault(terms_of(value), _Interval(value))
        interval.narrow(-rest if is_high else rest, is_high=is_high)
        return True
