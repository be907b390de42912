"""Proofs of inequalities between indices.

A proof starts from the bounds of each atom. It also knows that a range is less than its size, that
the size is at least 1 inside the range, and what divisions, minima and maxima are limited by. It
may fail for a claim that is true, and it stores nothing on a node.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from uop.ir.algebra.order import rank
from uop.ir.algebra.polynomial import MAX_DEGREE, ZERO, Polynomial, without
from uop.ir.node import UOp
from uop.ir.ops import Ops

MAX_ATTEMPTS = 24
_LIMITED = frozenset({Ops.RANGE, Ops.MOD, Ops.FLOORDIV, Ops.MIN, Ops.MAX})
_MOST_ANSWERS = 1024
_answers: dict[Hashable, Any] = {}

T = TypeVar("T")


class Facts:
    """What holds wherever `node` is evaluated, given that each of `assumed` is at most 0.

    `divisors` are positive, and are computed there already.
    """

    def __init__(
        self, node: UOp, assumed: Sequence[Polynomial] = (), divisors: Sequence[Polynomial] = ()
    ) -> None:
        self._node, self._assumed, self._divisors = node, assumed, divisors

    @cached_property
    def sizes(self) -> list[Polynomial]:
        """The symbolic sizes of the ranges around the node. Each is positive."""
        ranges = sorted((x for x in self._node.scopes if x.op is Ops.RANGE), key=rank)
        sizes = [Polynomial.exactly(x.src[0]) for x in ranges if x.src[0].op is not Ops.CONST]
        return [size for size in sizes if not size.is_constant]

    def is_positive(self, p: Polynomial) -> bool:
        """By its bounds, as a factor of a size, or as a product of sizes."""
        low, _ = p.span()
        if low > 0 or p.is_constant:
            return low > 0
        if low == 0 and any(not divmod(size, p)[1] for size in self.sizes):
            return True
        for size in self.sizes:
            for _ in range(MAX_DEGREE):
                quotient, rest = divmod(p, size)
                if rest:
                    break
                p = quotient
        return p.span()[0] > 0

    def fits_as_divisor(self, d: Polynomial) -> bool:
        """Whether an index holds a positive `d`: by its bounds, or as a factor of one that does."""
        if d.is_safe or not d.is_representable:
            return d.is_representable
        return any(not divmod(known, d)[1] for known in (*self._divisors, *self.sizes))

    def is_plain(self, p: Polynomial) -> bool:
        """Whether the span of `p` is all that a proof could learn."""
        return not self._assumed and not _limited_atoms(p)

    def is_less(self, a: Polynomial, b: Polynomial) -> bool:
        return self.is_at_most(a + 1, b)

    def is_below(self, x: Polynomial, limit: Polynomial) -> bool:
        """`0 <= x < limit`."""
        return self.is_at_most(ZERO, x) and self.is_less(x, limit)

    def recall(self, kind: Hashable, given: Sequence[Polynomial], find: Callable[[], T]) -> T:
        """What `find` gives, which must follow from these facts, `kind` and `given` alone.

        The copies of an unrolled body ask the same questions again and again.
        """
        if not self._node.scopes:  # It may be a tensor's, whose buffers must not be kept alive.
            return find()
        parts = (*given, *self.sizes, *self._assumed, *self._divisors)
        counts = len(self._assumed), len(self._divisors)
        question = kind, counts, *[tuple(part.terms.items()) for part in parts]
        answer: T | None = _answers.get(question)
        if answer is None:
            if len(_answers) >= _MOST_ANSWERS:
                _answers.clear()
            answer = _answers[question] = find()
        return answer

    def is_at_most(self, a: Polynomial, b: Polynomial) -> bool:
        claim = a - b
        low, high = claim.span()
        if high <= 0 or low > 0:
            return high <= 0
        return self.recall("at most 0", [claim], lambda: self._proves(claim))

    def _proves(self, claim: Polynomial) -> bool:
        # Each goal is a polynomial that settles the claim if it is at most 0.
        goals = deque([claim])
        for _ in range(MAX_ATTEMPTS):
            if not goals:
                break
            goal = goals.popleft()
            low, high = goal.span()
            if high <= 0:
                return True
            if low <= 0:
                goals.extend(self._apply_assumptions(goal))
                goals.extend(self._eliminate_an_atom(goal))
        return False

    def _apply_assumptions(self, goal: Polynomial) -> Iterator[Polynomial]:
        """Subtract the multiple of an assumption that cancels a term."""
        for assumption in self._assumed:
            for monomial, known in assumption:
                wanted = goal.terms.get(monomial, 0)
                if monomial and wanted * known > 0:
                    # An integer is at most 0 if its multiple by k is less than k.
                    yield goal * abs(known) - (abs(known) - 1) - assumption * abs(wanted)
                    break

    def _eliminate_an_atom(self, goal: Polynomial) -> list[Polynomial]:
        """Put the worst case in place of the innermost atom that has a symbolic limit."""
        for atom in sorted(_limited_atoms(goal), key=rank, reverse=True):
            factor = Polynomial(
                {
                    rest: k
                    for monomial, k in goal
                    if (rest := without(monomial, (atom,))) is not None
                }
            )
            low, high = factor.span()
            rising = low >= 0 or self.is_positive(factor)
            if rising or high <= 0 or self.is_positive(-factor):
                others = goal - factor * Polynomial.atom(atom)
                if goals := self._worst_cases(atom, factor, others, rising):
                    return goals
        return []

    def _worst_cases(
        self, atom: UOp, factor: Polynomial, others: Polynomial, rising: bool
    ) -> list[Polynomial]:
        """Goals that each imply `factor * atom + others <= 0`. If `rising`, `factor >= 0`."""
        last = Polynomial.exactly(atom.src[-1])
        if atom.op is Ops.MIN or atom.op is Ops.MAX:
            limits = map(Polynomial.exactly, atom.src) if rising == (atom.op is Ops.MIN) else []
            return [factor * limit + others for limit in limits]
        if atom.op is not Ops.RANGE and not self.is_positive(last):
            return []
        if atom.op is not Ops.FLOORDIV:
            return [factor * (last - 1) + others if rising else others]
        # x - (d - 1) <= (x // d) * d <= x, and the goal is multiplied by d.
        dividend, slack = Polynomial.exactly(atom.src[0]), last - 1
        return [factor * (dividend if rising else dividend - slack) + others * last - slack]


def _has_constant_limits(atom: UOp) -> bool:
    """Whether its bounds already say all that is known."""
    return atom.op in (Ops.RANGE, Ops.MOD) and atom.src[-1].op is Ops.CONST


def _limited_atoms(p: Polynomial) -> dict[UOp, None]:
    """The atoms whose limits may cancel against other terms."""
    return {
        atom: None
        for monomial, _ in p
        for atom in monomial
        if atom.op in _LIMITED and (len(monomial) > 1 or not _has_constant_limits(atom))
    }
