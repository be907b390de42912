"""Index expressions as polynomials with integer coefficients.

An atom is any node that is not a sum, a product or a constant. Reading an expression takes a
bounded number of steps, so simplification stays linear in the size of the graph: one that is too
large is a single atom.

Sums and products are right modulo 2**64, so `of` may read any of them. What compares or divides
needs the true value, and reads it with `exactly`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from uop import dtypes
from uop.dtypes import DType
from uop.ir.algebra.order import rank
from uop.ir.node import UOp
from uop.ir.ops import Ops

Monomial = tuple[UOp, ...]
"""A product of atoms, in order of rank. The empty one is 1."""

MAX_TERMS = 32
MAX_DEGREE = 8
MAX_STEPS = 512

_LOWEST, _HIGHEST = dtypes.index.min, dtypes.index.max
_CONST, _ADD, _SUB, _MUL, _NEG = Ops.CONST, Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG
_RANGE = Ops.RANGE
RING = frozenset({_ADD, _SUB, _MUL, _NEG})
_READ = RING | {_CONST, _RANGE}


def fits(*values: int) -> bool:
    """Whether an index can hold each of the values."""
    return min(values) >= _LOWEST and max(values) <= _HIGHEST


def _times(a: Monomial, b: Monomial) -> Monomial:
    return tuple(sorted(a + b, key=rank)) if a and b else a or b


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """The monomial divided by `factors`, if it has them all."""
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def product_node(monomial: Monomial) -> UOp:
    node = monomial[0]
    for factor in monomial[1:]:
        node = UOp(_MUL, node.dtype, (node, factor))
    return node


def _term_rank(term: tuple[Monomial, int]) -> list[object]:
    return list(map(rank, term[0][::-1]))


class Polynomial:
    """The coefficient of each monomial, none of them 0. It is never changed once made."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @staticmethod
    def number(value: int) -> Polynomial:
        return Polynomial({(): value} if value else {})

    @staticmethod
    def atom(node: UOp) -> Polynomial:
        return Polynomial({(node,): 1})

    @staticmethod
    def total(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        sums: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            sums[monomial] = sums.get(monomial, 0) + coefficient
        return Polynomial({monomial: total for monomial, total in sums.items() if total})

    @staticmethod
    def of(root: UOp) -> Polynomial:
        """An index expression with its products multiplied out."""
        if root.op not in _READ:
            return Polynomial.atom(root)
        if root.op is _CONST and root.tag is None:
            return Polynomial.number(root.arg)
        terms: dict[Monomial, int] = {}
        # Each entry is a coefficient, times atoms, times a node and then others still to be read.
        products: list[tuple[int, Monomial, UOp, tuple[UOp, ...]]] = [(1, (), root, ())]
        steps = found = 0
        while products:
            coefficient, atoms, node, unread = products.pop()
            while (steps := steps + 1) <= MAX_STEPS:
                op = node.op if node.tag is None else None
                if op is _ADD or op is _SUB:
                    products.append((coefficient, atoms, node.src[0], unread))
                    node, coefficient = node.src[1], coefficient if op is _ADD else -coefficient
                    continue
                if op is _MUL:
                    other, node = node.src
                    if node.op is _CONST and node.tag is None:
                        node, coefficient, steps = other, coefficient * node.arg, steps + 1
                    else:
                        unread += (other,)
                    continue
                if op is _NEG:
                    node, coefficient = node.src[0], -coefficient
                    continue
                if op is _CONST:
                    coefficient *= node.arg
                elif op is _RANGE and node.src[0].arg == 1 and node.src[0].op is _CONST:
                    coefficient = 0
                else:
                    atoms += (node,)
                if not unread:
                    break
                node, unread = unread[-1], unread[:-1]
            found += 1
            if steps > MAX_STEPS or found > MAX_TERMS or len(atoms) > MAX_DEGREE:
                return Polynomial.atom(root)
            if len(atoms) > 1:
                atoms = _times(atoms[:1], atoms[:0:-1])
            terms[atoms] = terms.get(atoms, 0) + coefficient
        if 0 in terms.values():
            terms = {monomial: total for monomial, total in terms.items() if total}
        return Polynomial(terms) if fits(0, *terms.values()) else Polynomial.atom(root)

    @staticmethod
    def exactly(root: UOp) -> Polynomial:
        """The same, but one atom if it may wrap, as `n + 1` does at the largest `n`."""
        polynomial = Polynomial.of(root)
        has_no_limits = root.op in RING and root.bounds == (_LOWEST, _HIGHEST)
        return Polynomial.atom(root) if has_no_limits and polynomial.may_wrap else polynomial

    def __iter__(self) -> Iterator[tuple[Monomial, int]]:
        return iter(self.terms.items())

    def __len__(self) -> int:
        return len(self.terms)

    def __add__(self, other: Polynomial | int) -> Polynomial:
        terms = self.terms.copy()
        for monomial, coefficient in [((), other)] if isinstance(other, int) else other:
            if total := terms.get(monomial, 0) + coefficient:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Polynomial(terms)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if not isinstance(other, int) and other.is_constant:
            other = other.constant
        if isinstance(other, int):
            return Polynomial(
                {monomial: k * other for monomial, k in self.terms.items()} if other else {}
            )
        return Polynomial.total((_times(a, b), j * k) for a, j in self for b, k in other)

    def __divmod__(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Long division by a divisor that is not 0. A term that is no exact multiple remains."""
        if divisor.is_constant:
            size, terms = divisor.constant, self.terms.items()
            exact = {monomial: k // size for monomial, k in terms if k % size == 0}
            return Polynomial(exact), Polynomial({m: k for m, k in terms if m not in exact})
        lead, size = max(divisor, key=lambda term: (len(term[0]), _term_rank(term)))
        quotient, rest = ZERO, self
        for _ in range(MAX_DEGREE):
            multiples = {
                factor: coefficient // size
                for monomial, coefficient in rest
                if coefficient % size == 0 and (factor := without(monomial, lead)) is not None
            }
            if not multiples:
                break
            step = Polynomial(multiples)
            quotient, rest = quotient + step, rest - step * divisor
        return quotient, rest

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @property
    def is_constant(self) -> bool:
        return len(self.terms) == (() in self.terms)

    @property
    def is_representable(self) -> bool:
        return fits(0, *self.terms.values())

    @property
    def is_safe(self) -> bool:
        """Whether its bounds show that an index holds it."""
        return self.is_representable and fits(*self.span())

    @property
    def may_wrap(self) -> bool:
        """Whether it computes on a number that may be anything. Sizes and positions fit."""
        for monomial in self.terms:
            for atom in monomial:
                low, high = atom.bounds
                if atom.op is not _RANGE and (low < _LOWEST // 2 or high > _HIGHEST // 2):
                    return not self.is_safe
        return False

    def span(self) -> tuple[int, int]:
        """Inclusive limits, from the bounds of the atoms. They may lie outside 64 bits."""
        low = high = 0
        for monomial, coefficient in self.terms.items():
            least = most = coefficient
            for atom in monomial:
                first, last = atom.bounds
                corners = (least * first, least * last, most * first, most * last)
                least, most = min(corners), max(corners)
            low, high = low + least, high + most
        return low, high

    def fits_beside(self, known: Polynomial) -> bool:
        """Whether an index is sure to hold this, given that one holds `known`."""
        low, high = self.span()
        if fits(low, high):
            return True
        least, most = (self - known).span()
        return (low >= _LOWEST or least >= 0) and (high <= _HIGHEST or most <= 0)

    def ordered(self) -> list[tuple[Monomial, int]]:
        """The terms but for the constant, in canonical order."""
        terms = [term for term in self.terms.items() if term[0]]
        return sorted(terms, key=_term_rank) if len(terms) > 1 else terms

    def node(self, dtype: DType) -> UOp:
        """The canonical expression, `(a * j + b * k) + constant`, with no factor of 1."""
        total: UOp | None = None
        for monomial, coefficient in self.ordered():
            term = product_node(monomial) if len(monomial) > 1 else monomial[0]
            if coefficient != 1:
                term = UOp(_MUL, dtype, (term, UOp.const(coefficient, dtype)))
            total = term if total is None else UOp(_ADD, dtype, (total, term))
        if total is None:
            return UOp.const(self.constant, dtype)
        return total + self.constant if self.constant else total


ZERO = Polynomial.number(0)
ONE = Polynomial.number(1)
