"""A loop as it runs away from the edges of its arrays: with no check, wraparound or clamp.

An assumption is an inequality in the loop's own range and in values that are known before the
loop. Where all of them hold, the steady loop does just what the original does.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from uop import dtypes
from uop.ir import Group, Ops, UOp
from uop.ir.algebra.booleans import clauses_of
from uop.ir.algebra.polynomial import Monomial, Polynomial
from uop.ir.loops import FALSE, TRUE, after, new_scope, previous_version
from uop_codegen.lanes.region import Region
from uop_codegen.loops.copies import Tile
from uop_codegen.loops.dependence import simplify_here
from uop_codegen.loops.guards import ACCESSES

TAME = 1 << 48
"""A value within this limit cannot make the tests before the loop overflow."""

_Terms = frozenset[tuple[Monomial, int]]


class _Limit(NamedTuple):
    """`step * iteration + offset <= 0`."""

    step: int
    offset: Polynomial


class Assumptions:
    """With `partial`, the edges run elsewhere, so clamps and remainders are assumed idle too."""

    def __init__(self, region: Region, *, partial: bool) -> None:
        self.region, self.partial = region, partial
        self.side = new_scope()
        """The steady loop must run in this scope, and only where the assumptions hold."""
        self.decided: list[UOp] = []
        """The nodes that the steady loop does without."""
        self._limits: dict[tuple[int, _Terms], _Limit] = {}
        self._facts: dict[_Terms, int] = {}
        """For each assumed `terms + constant <= 0`, the greatest constant."""
        self._choices: dict[UOp, UOp] = {}
        self._plain: dict[UOp, UOp] = {}
        self._decide()

    def _decide(self) -> None:
        nodes = self.region.nodes
        addresses = {node.src[1] for node in nodes if node.op in ACCESSES or node.op is Ops.ASSERT}
        for node in reversed(nodes):
            if node in addresses and node.op in Group.ELEMENTWISE:
                addresses.update(node.src)
        for node in nodes:
            choice = None
            if node.op is Ops.ASSERT:
                held = [self._assume(clause) for clause in clauses_of(self._of(node.src[1]))]
                choice = node.src[0] if all(held) else None
            elif node in addresses and node.op in Group.ELEMENTWISE:
                plain = self._plain[node] = node.replace(src=map(self._of, node.src))
                place = self._choose(plain) if node.dtype is dtypes.index else None
                if place is not None:
                    choice, self._plain[node] = node.src[place], plain.src[place]
            if choice is not None:
                self._choices[node] = choice
                self.decided.append(node)

    def _of(self, node: UOp) -> UOp:
        return self._plain.get(node, node)

    def _moves(self, node: UOp) -> bool:
        return not self.region.closer.keys().isdisjoint(node.scopes)

    def _choose(self, node: UOp) -> int | None:
        """The place of the operand that a selection is assumed to give."""
        if node.op is Ops.WHERE:
            condition, yes, no = node.src
            # A wrapped index is the index plus a size.
            low, high = (Polynomial.of(yes) - Polynomial.of(no)).span()
            if self._moves(yes) and self._moves(no) and (low >= 0 or high <= 0):
                takes_yes = high <= 0
            elif self.partial and self._moves(yes) != self._moves(no):
                takes_yes = self._moves(yes)
            else:
                return None
            return (1 if takes_yes else 2) if self._assume(condition, takes_yes) else None
        if not self.partial or node.op not in (Ops.MIN, Ops.MAX, Ops.MOD):
            return None
        moving = [place for place, x in enumerate(node.src) if self._moves(x)]
        if len(moving) != 1:
            return None
        x, limit = node.src[moving[0]], node.src[1 - moving[0]]
        if node.op is not Ops.MOD:
            return (
                moving[0]
                if self._assume(x <= limit if node.op is Ops.MIN else limit <= x)
                else None
            )
        is_periodic = moving == [0] and limit.op is not Ops.CONST
        return 0 if is_periodic and self._assume(x >= 0) and self._assume(x < limit) else None

    def _excess(self, comparison: UOp, truth: bool) -> Polynomial | None:
        """What is at most 0 just where a comparison of indices has the given truth."""
        if comparison.op not in (Ops.LT, Ops.LE) or comparison.src[0].dtype is not dtypes.index:
            return None
        left, right = map(Polynomial.of, comparison.src)
        excess = left - right + (comparison.op is Ops.LT)
        return excess if truth else -excess + 1

    def _assume(self, comparison: UOp, truth: bool = True) -> bool:
        """Take a comparison as known, if a test before the loop can show it and may pass."""
        if comparison.op is Ops.CONST:
            return bool(comparison.arg == truth)
        excess = self._excess(comparison, truth)
        limit = None if excess is None else self._worst_case(excess)
        if excess is None or limit is None:
            return False
        if limit.offset.span()[0] > 0 and (limit.step >= 0 or not self.partial):
            return False
        self._add(limit)
        for atom in dict.fromkeys(atom for monomial, _ in limit.offset for atom in monomial):
            if atom.bounds.low < -TAME:
                self._add(_Limit(0, Polynomial.atom(atom) - TAME))
                self._add(_Limit(0, -Polynomial.atom(atom) - TAME))
        terms = _terms_of(excess)
        self._facts[terms] = max(self._facts.get(terms, excess.constant), excess.constant)
        return True

    def _add(self, limit: _Limit) -> None:
        key = (limit.step, _terms_of(limit.offset))
        known = self._limits.get(key)
        if known is None or known.offset.constant < limit.offset.constant:
            self._limits[key] = limit

    def _worst_case(self, excess: Polynomial) -> _Limit | None:
        """The greatest value over the inner loops, if it is affine in the loop's own range."""
        region = self.region
        while True:
            moving = [term for term in excess if any(map(self._moves, term[0]))]
            inner = [term for term in moving if term[0] != (region.range,)]
            if not inner:
                step = excess.terms.get((region.range,), 0)
                return _Limit(step, excess - Polynomial.atom(region.range) * step)
            (atom, *others), coefficient = inner[0]
            if others or atom.op is not Ops.RANGE:
                return None
            excess -= Polynomial.atom(atom) * coefficient
            if coefficient > 0:
                excess += (Polynomial.of(_if_positive(atom.src[0])) - 1) * coefficient

    def condition(self) -> UOp:
        """Whether the assumptions hold in every iteration."""
        last = Polynomial.of(_if_positive(self.region.size)) - 1
        return _all_hold([x.offset + last * max(x.step, 0) for x in self._limits.values()])

    def interior(self) -> Tile:
        """The iterations in which the assumptions hold."""
        size = self.region.size.maximum(0)
        start, stop = UOp.const(0), size
        for step, offset in self._limits.values():
            if step > 0:
                stop = stop.minimum((-offset).node(dtypes.index) // step + 1)
            elif step < 0:
                start = start.maximum((offset - step - 1).node(dtypes.index) // -step)
        start = simplify_here(start)
        holds = _all_hold([x.offset for x in self._limits.values() if x.step == 0])
        return Tile(start, simplify_here(holds.where((stop - start).maximum(0), 0)))

    def steady(self) -> UOp:
        """The `FOR` without what was decided. It shares its scopes with the original."""
        region, done = self.region, dict[UOp, UOp]()
        checked = {
            scope
            for node in region.nodes
            if node.op is Ops.ASSERT and node not in self._choices
            for scope in region.scopes_around(node)
        }
        for node in (*region.nodes, region.node):
            new = self._choices.get(node)
            if new is None and node.op in Group.COMPARISON:
                new = self._implied(node.replace(src=[done.get(x, x) for x in node.src]))
            if new is not None:
                done[node] = done.get(new, new)
                continue
            src = [done.get(source, source) for source in node.src]
            if node.op is Ops.AFTER and not self._choices.keys().isdisjoint(node.src[1:]):
                guards = [self._still_waits_for(x, checked) for x in node.src[1:]]
                guards = [done.get(x, x) for x in dict.fromkeys(guards)]
                done[node] = after(src[0], self.side, *guards)
            else:
                done[node] = node.replace(src=src)
        return done[region.node]

    def _implied(self, comparison: UOp) -> UOp | None:
        """The truth of a comparison such as `0 < i`, which guards what was assumed to be safe.

        What is assumed holds for every point of the ranges in it, in whichever branch it stood.
        """
        for truth in (True, False):
            excess = self._excess(comparison, truth)
            known = None if excess is None else self._facts.get(_terms_of(excess))
            if excess is not None and known is not None and excess.constant <= known:
                return TRUE if truth else FALSE
        return None

    def _still_waits_for(self, guard: UOp, checked: set[UOp]) -> UOp:
        """The last version before a decided assertion that may follow one that is still made."""
        if guard not in self._choices:
            return guard
        while guard in self.region.home:
            if guard.op is Ops.ASSERT and guard not in self._choices:
                break
            if guard.op is Ops.RESULT and not checked.isdisjoint(guard.src[0].closes):
                break
            earlier = previous_version(guard)
            if earlier is None:
                break
            guard = earlier
        return guard


def _terms_of(polynomial: Polynomial) -> _Terms:
    return frozenset(term for term in polynomial if term[0])


def _if_positive(size: UOp) -> UOp:
    """The size of a range that has an iteration."""
    is_clamped = size.op is Ops.MAX and size.src[1].op is Ops.CONST and size.src[1].arg == 0
    return size.src[0] if is_clamped else size


def _all_hold(excesses: Sequence[Polynomial]) -> UOp:
    tests = [x.node(dtypes.index) <= 0 for x in excesses if x.span()[1] > 0]
    return simplify_here(functools.reduce(UOp.__and__, tests)) if tests else TRUE
