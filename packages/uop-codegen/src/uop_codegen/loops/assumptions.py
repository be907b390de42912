"""A loop as it runs away from the edges of its arrays: with no check, wraparound or clamp.

An assumption is an inequality between indices. Where all of them hold, the steady loop does just
what the original does.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from uop import dtypes
from uop.ir import Group, Ops, UOp
from uop.ir.algebra.booleans import clauses_of
from uop.ir.algebra.polynomial import Monomial, Polynomial
from uop.ir.loops import FALSE, TRUE, after, new_scope, previous_version
from uop_codegen.loops.costs import cost_of, frequencies
from uop_codegen.memory import ACCESSES
from uop_codegen.region import Region

DECISION_COST = 3
"""Of a check or a wraparound, with the comparisons that go with it."""

Terms = frozenset[tuple[Monomial, int]]


class Assumptions(ABC):
    """A subclass says which inequalities it can test."""

    spares_edges = False
    """Whether the edges run elsewhere, so that clamps and remainders may be assumed idle too."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.side = new_scope()
        """What is steady must run in this scope, and only where the assumptions hold."""
        self.decided: dict[UOp, UOp] = {}
        """Each node that the steady loop does without, and the source that takes its place."""
        self.early: set[UOp] = set()
        """The nodes that run before the test, and so can rely on none of this."""
        self._facts: dict[Terms, int] = {}
        """For each assumed `terms + constant <= 0`, the greatest constant."""
        self._plain: dict[UOp, UOp] = {}
        self._decide()

    @abstractmethod
    def _add_test(self, excess: Polynomial) -> bool:
        """Take on showing that `excess <= 0`, if that can be tested and may be so."""

    def _is_open(self, node: UOp) -> bool:
        """Whether a node may be decided."""
        return True

    def saving(self) -> float:
        """The share of the loop's work that the steady loop does without."""
        runs, home = frequencies(self.region), self.region.home
        work = sum(cost_of(node) * runs[home[node]] for node in self.region.nodes)
        return sum(DECISION_COST * runs[home[node]] for node in self.decided) / max(work, 1)

    def _decide(self) -> None:
        nodes = self.region.nodes
        addresses = {node.src[1] for node in nodes if node.op in ACCESSES or node.op is Ops.ASSERT}
        for node in reversed(nodes):
            if node in addresses and node.op in Group.ELEMENTWISE:
                addresses.update(node.src)
        for node in nodes:
            choice = None
            if node.op is Ops.ASSERT and self._is_open(node):
                held = [self._assume(clause) for clause in clauses_of(self._of(node.src[1]))]
                choice = node.src[0] if all(held) else None
            elif node in addresses and node.op in Group.ELEMENTWISE:
                plain = self._plain[node] = node.replace(src=map(self._of, node.src))
                is_open = node.dtype is dtypes.index and self._is_open(node)
                if is_open and (place := self._choose(plain)) is not None:
                    choice, self._plain[node] = node.src[place], plain.src[place]
            if choice is not None:
                self.decided[node] = choice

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
            elif self.spares_edges and self._moves(yes) != self._moves(no):
                takes_yes = self._moves(yes)
            else:
                return None
            return (1 if takes_yes else 2) if self._assume(condition, takes_yes) else None
        if not self.spares_edges or node.op not in (Ops.MIN, Ops.MAX, Ops.MOD):
            return None
        moving = [place for place, x in enumerate(node.src) if self._moves(x)]
        if len(moving) != 1:
            return None
        x, limit = node.src[moving[0]], node.src[1 - moving[0]]
        if node.op is not Ops.MOD:
            is_idle = self._assume(x <= limit if node.op is Ops.MIN else limit <= x)
            return moving[0] if is_idle else None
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
        """Take a comparison as known, if a test can show it."""
        if comparison.op is Ops.CONST:
            return bool(comparison.arg == truth)
        excess = self._excess(comparison, truth)
        worst = None if excess is None else self._worst_case(excess)
        if excess is None or worst is None or not self._add_test(worst):
            return False
        terms = terms_of(excess)
        self._facts[terms] = max(self._facts.get(terms, excess.constant), excess.constant)
        return True

    def _worst_case(self, excess: Polynomial) -> Polynomial | None:
        """The greatest value over the inner loops, if it is affine in their ranges."""
        inner = self.region.parent
        while terms := [x for x in excess if any(a.scopes & inner.keys() for a in x[0])]:
            (atom, *others), coefficient = terms[0]
            if others or atom.op is not Ops.RANGE:
                return None
            excess -= Polynomial.atom(atom) * coefficient
            if coefficient > 0:
                excess += last_of(atom) * coefficient
        return excess

    def steady(self) -> UOp:
        """The `FOR` without what was decided. It shares its scopes with the original."""
        region, done = self.region, dict[UOp, UOp]()
        checked = {
            scope
            for node in region.nodes
            if node.op is Ops.ASSERT and node not in self.decided
            for scope in region.scopes_around(node)
        }
        for node in (*region.nodes, region.node):
            if node in self.early:
                continue
            new = self.decided.get(node)
            if new is None and node.op in Group.COMPARISON:
                new = self._implied(node.replace(src=[done.get(x, x) for x in node.src]))
            if new is not None:
                done[node] = done.get(new, new)
                continue
            src = [done.get(source, source) for source in node.src]
            if node.op is Ops.AFTER and not self.decided.keys().isdisjoint(node.src[1:]):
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
            known = None if excess is None else self._facts.get(terms_of(excess))
            if excess is not None and known is not None and excess.constant <= known:
                return TRUE if truth else FALSE
        return None

    def _still_waits_for(self, guard: UOp, checked: set[UOp]) -> UOp:
        """The last version before a decided assertion that may follow one that is still made."""
        if guard not in self.decided:
            return guard
        while guard in self.region.home:
            if guard.op is Ops.ASSERT and guard not in self.decided:
                break
            if guard.op is Ops.RESULT and not checked.isdisjoint(guard.src[0].closes):
                break
            earlier = previous_version(guard)
            if earlier is None:
                break
            guard = earlier
        return guard


def terms_of(polynomial: Polynomial) -> Terms:
    return frozenset(term for term in polynomial if term[0])


def last_of(scope: UOp) -> Polynomial:
    """The last value of a range that has any."""
    size = scope.src[0]
    is_clamped = size.op is Ops.MAX and size.src[1] is UOp.const(0)
    return Polynomial.of(size.src[0] if is_clamped else size) - 1
