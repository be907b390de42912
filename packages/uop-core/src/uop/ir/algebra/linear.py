"""The canonical form of sums and products of indices, in which equal positions are one node."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakSet

from uop import dtypes
from uop.dtypes import DType
from uop.ir.algebra.polynomial import Polynomial, product_node
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.ir.pattern import PatternMatcher, UPat

rules = PatternMatcher()
_CONST, _MUL, _RANGE = Ops.CONST, Ops.MUL, Ops.RANGE
_collected: WeakSet[UOp] = WeakSet()
"""Sums that `collect_terms` has built, and their leading parts, which it would only build again."""


class LinearForm(NamedTuple):
    """`sum(term * coefficient) + constant`.

    A term is an atom or a product of atoms, such as `n * i` for a range with a symbolic stride.
    Invariant terms come first, and the rest follow in the order of their ranges' ids.
    """

    terms: dict[UOp, int]
    constant: int = 0

    def node(self, dtype: DType = dtypes.index) -> UOp:
        """The canonical expression. `dtype` is for a form with no term to take it from."""
        total = Polynomial.number(self.constant)
        for term, coefficient in self.terms.items():
            total, dtype = total + Polynomial.of(term) * coefficient, term.dtype
        return total.node(dtype)


def linear_form(u: UOp) -> LinearForm:
    """An expression's terms. Only an index has several, since other types wrap or round."""
    polynomial = Polynomial.of(u) if u.dtype.scalar is dtypes.index else Polynomial.atom(u)
    terms = {product_node(monomial): k for monomial, k in polynomial.ordered()}
    return LinearForm(terms, polynomial.constant)


def _is_scaled_atom(u: UOp) -> bool:
    """`i * 4` is the commonest index, and is canonical as it stands."""
    atom, factor = u.src[0], u.src[-1]
    if u.op is not _MUL or factor.op is not _CONST or factor.arg in (0, 1):
        return False
    if atom.op is not _RANGE or factor.tag is not None or factor.dtype is not u.dtype:
        return False
    return atom.src[0].op is not _CONST or bool(atom.src[0].arg != 1)


@rules.add(UPat((Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG), dtypes.index, name="u"))
def collect_terms(u: UOp) -> UOp:
    """`(i * a + j) * n - j  ->  n * i * a - j + n * j`, with like terms collected and in order."""
    if _is_scaled_atom(u) or u in _collected:
        return u
    part = total = Polynomial.of(u).node(u.dtype)
    while total is not u and part.op is Ops.ADD and part.tag is None:
        _collected.add(part)
        part = part.src[0]
    return total
