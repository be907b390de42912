"""Recognises contractions: sums of products in which each factor is reused."""

from __future__ import annotations

from typing import NamedTuple

from uop.ir import Ops, UOp
from uop_codegen.schedule.draft import ids
from uop_codegen.schedule.nests import Nest, stride


class Product(NamedTuple):
    """A sum of products, seen from the factor whose range fills the lanes."""

    reduction: UOp
    packed: int

    @property
    def summed(self) -> list[int]:
        return ids(self.reduction.closes)

    @property
    def wide(self) -> UOp:
        return self.reduction.src[0].src[self.packed]

    @property
    def tall(self) -> UOp:
        return self.reduction.src[0].src[1 - self.packed]

    @property
    def columns(self) -> frozenset[UOp]:
        return self.reduction.scopes - self.tall.scopes

    @property
    def rows(self) -> frozenset[UOp]:
        return self.reduction.scopes - self.wide.scopes


def products_in(nest: Nest) -> list[Product]:
    """The contractions that close a nest, each seen from both sides."""
    if len(nest.binders) > 1 or not nest.is_reduction:
        return []
    reduction = nest.binders[0]
    if reduction.arg.op is not Ops.ADD or reduction.src[0].op is not Ops.MUL:
        return []
    if not all(factor.scopes.issuperset(nest.ranges) for factor in reduction.src[0].src):
        return []
    sides = [Product(reduction, 1), Product(reduction, 0)]
    return sides if sides[0].rows and sides[0].columns else []


def reads_of(factor: UOp) -> list[UOp]:
    return [node for node in factor.toposort(lambda n: bool(n.scopes)) if node.op is Ops.INDEX]


def is_contiguous(factor: UOp, axis: UOp) -> bool:
    return all(stride(read, axis) in (0, 1) for read in reads_of(factor))
