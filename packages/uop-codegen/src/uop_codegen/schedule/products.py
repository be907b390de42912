"""Recognises contractions: reductions of terms that combine two factors, each of which is reused.

A sum of products is one. So is a table of distances, or a product in another semiring.
"""

from __future__ import annotations

from typing import NamedTuple

from uop.ir import Group, Ops, UOp
from uop.ir.work import COSTLY_OPS
from uop_codegen.schedule.nests import Nest, stride

MAX_TERM_OPS = 4
"""A longer term has work enough between its loads, and would not fit in registers."""


class Product(NamedTuple):
    """A contraction, seen from the factor whose range fills the lanes."""

    reduction: UOp
    packed: int
    wide: UOp
    tall: UOp

    @staticmethod
    def of(reduction: UOp, packed: int) -> Product:
        factors = factors_of(reduction)
        return Product(reduction, packed, factors[packed], factors[1 - packed])

    @property
    def summed(self) -> list[int]:
        return [r.arg.id for r in self.reduction.closes]

    @property
    def is_sum_of_products(self) -> bool:
        term = self.reduction.src[0]
        is_product = term.op is Ops.MUL and set(term.src) == {self.wide, self.tall}
        return is_product and self.reduction.arg.op is Ops.ADD

    @property
    def columns(self) -> frozenset[UOp]:
        return self.reduction.scopes - self.tall.scopes

    @property
    def rows(self) -> frozenset[UOp]:
        return self.reduction.scopes - self.wide.scopes


def factors_of(reduction: UOp) -> list[UOp]:
    """What a short term is made of, that changes along the sum but not with every result."""
    term = reduction.src[0]
    own = term.toposort(lambda node: node.scopes == term.scopes and node.op in Group.ELEMENTWISE)
    if len(own) > MAX_TERM_OPS or any(node.op in COSTLY_OPS for node in own):
        return []
    sources = dict.fromkeys(source for node in own for source in node.src if source not in own)
    return [source for source in sources if not source.scopes.isdisjoint(reduction.closes)]


def products_in(nest: Nest) -> list[Product]:
    """The contractions that close a nest, each seen from both sides."""
    if len(nest.binders) > 1 or not nest.is_reduction:
        return []
    reduction = nest.binders[0]
    factors = factors_of(reduction)
    if len(factors) != 2 or not all(factor.scopes.issuperset(nest.ranges) for factor in factors):
        return []
    sides = [Product.of(reduction, 1), Product.of(reduction, 0)]
    are_apart = sides[0].rows.isdisjoint(sides[0].columns)
    return sides if sides[0].rows and sides[0].columns and are_apart else []


def reads_of(factor: UOp) -> list[UOp]:
    return [node for node in factor.toposort(lambda n: bool(n.scopes)) if node.op is Ops.INDEX]


def is_contiguous(factor: UOp, axis: UOp) -> bool:
    return all(stride(read, axis) in (0, 1) for read in reads_of(factor))
