"""Assumptions that are affine in a loop's range, and so can be tested once, before the loop."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from uop import dtypes
from uop.ir import UOp
from uop.ir.algebra.polynomial import ZERO, Polynomial
from uop.ir.loops import TRUE
from uop_codegen.loops.assumptions import Assumptions, Terms, last_of, terms_of
from uop_codegen.loops.copies import Tile
from uop_codegen.loops.ranges import settle
from uop_codegen.region import Region

TAME = 1 << 56
"""Terms within this limit cannot make the sum in a test overflow."""


class _Limit(NamedTuple):
    """`step * iteration + offset <= 0`."""

    step: int
    offset: Polynomial


class Hoisted(Assumptions):
    """What can be assumed of all iterations, or of none."""

    def __init__(self, region: Region) -> None:
        self.limits: dict[tuple[int, Terms], _Limit] = {}
        super().__init__(region)

    def condition(self) -> UOp:
        """Whether the assumptions hold in every iteration."""
        return _all_hold([self._worst(limit) for limit in self.limits.values()])

    def _add_test(self, excess: Polynomial) -> bool:
        scope = self.region.range
        step = excess.terms.get((scope,), 0)
        offset = excess - Polynomial.atom(scope) * step
        atoms = dict.fromkeys(atom for monomial, _ in offset for atom in monomial)
        is_hopeless = offset.span()[0] > 0 and (step >= 0 or not self.spares_edges)
        if is_hopeless or any(map(self._moves, atoms)):
            return False
        self._keep_tightest(_Limit(step, offset))
        self._require_tame(self._computed(_Limit(step, offset)))
        return True

    def _computed(self, limit: _Limit) -> Polynomial:
        """The sum that testing a limit computes."""
        worst = self._worst(limit)
        return worst if worst.span()[1] > 0 else ZERO

    def _worst(self, limit: _Limit) -> Polynomial:
        return limit.offset + last_of(self.region.range) * max(limit.step, 0)

    def _require_tame(self, total: Polynomial) -> None:
        """A sum that wrapped would pass its test. Sides that bounds prove cost nothing."""
        for monomial, coefficient in total.ordered():
            for sign in (1, -1):
                excess = Polynomial({monomial: sign}) - TAME // abs(coefficient)
                if excess.span()[1] > 0:
                    self._keep_tightest(_Limit(0, excess))

    def _keep_tightest(self, limit: _Limit) -> None:
        key = (limit.step, terms_of(limit.offset))
        known = self.limits.get(key)
        if known is None or known.offset.constant < limit.offset.constant:
            self.limits[key] = limit


class Interior(Hoisted):
    """What can be assumed of the iterations between two edges."""

    spares_edges = True

    def _computed(self, limit: _Limit) -> Polynomial:
        return limit.offset

    def tile(self) -> Tile:
        """The iterations in which the assumptions hold. There may be none."""
        start, stop = UOp.const(0), self.region.size
        for step, offset in self.limits.values():
            if step > 0:
                stop = stop.minimum(_divide(-offset + step, step))
            elif step < 0 and offset.span()[1] > 0:
                start = start.maximum(_divide(offset - step - 1, -step))
        holds = _all_hold([x.offset for x in self.limits.values() if x.step == 0])
        count = (stop if start is UOp.const(0) else stop - start).maximum(0)
        return Tile(settle(start), settle(count if holds is TRUE else holds.where(count, 0)))


def _divide(dividend: Polynomial, divisor: int) -> UOp:
    node = dividend.node(dtypes.index)
    return node if divisor == 1 else node // divisor


def _all_hold(excesses: Sequence[Polynomial]) -> UOp:
    tests = []
    for excess in excesses:
        if excess.span()[1] > 0:
            added = Polynomial({monomial: k for monomial, k in excess if k > 0})
            tests.append(added.node(dtypes.index) <= (added - excess).node(dtypes.index))
    return settle(functools.reduce(UOp.__and__, tests)) if tests else TRUE
