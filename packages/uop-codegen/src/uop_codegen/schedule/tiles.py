"""The tile of results that a contraction keeps in registers, in each of its forms."""

from __future__ import annotations

import math
from typing import NamedTuple

from uop.ir import AxisKind, Ops, UOp
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, size_of
from uop_codegen.schedule.products import Product
from uop_codegen.schedule.tails import divides

UNROLLED_TERMS = 4
MIN_TERMS_TO_UNROLL = 1 << 20


class Tile(NamedTuple):
    rows: int
    lanes: int
    native: int
    """The lanes in one of the device's vectors."""


class Form(NamedTuple):
    cost: float
    """In vector operations."""
    product: Product
    rows: UOp
    columns: UOp
    is_dots: bool = False


def tile_for(draft: Draft, product: Product, rows: UOp, columns: UOp) -> Tile:
    """The tile that fills most registers with results, trimmed to waste little at the edges."""
    native = max(draft.device.vector_bytes // product.reduction.dtype.itemsize, 1)
    vectors = max(draft.device.vector_registers // 8, 1)
    while vectors > 1 and padded(columns, native * vectors // 2) < 0.85 * padded(
        columns, native * vectors
    ):
        vectors //= 2
    most = min(max((draft.device.vector_registers - vectors - 2) // vectors, 1), 12)
    return Tile(rows_in_a_tile(size_of(rows), most), native * vectors, native)


def rows_in_a_tile(size: int, most: int) -> int:
    """Fewer rows load more for each product, which is worth it only to waste much less."""
    fewer = range(most, max(most * 2 // 3, 1) - 1, -1)
    best = min(fewer, key=lambda rows: math.ceil(size / rows) * rows * (1 + (most - rows) / 25))
    return even(size, best)


def even(size: int, most: int) -> int:
    """The least factor that cuts a size into as few parts as `most` does."""
    return math.ceil(size / math.ceil(size / most))


def padded(axis: UOp, factor: int) -> int:
    return math.ceil(size_of(axis) / factor) * factor


def outer_ranges(nest: Nest, form: Form) -> tuple[list[int], list[int]]:
    """The untiled ranges: those that the wide factor varies with, and those that reuse it."""
    others = [r for r in nest.ranges if r is not form.rows and r is not form.columns]
    reusing = form.product.rows
    return ids(r for r in others if r not in reusing), ids(r for r in others if r in reusing)


def unroll_sums(draft: Draft, products: list[Product]) -> None:
    """Counting takes an eighth of a tile's instructions.

    A tail would need a second set of accumulators, which costs as much as unrolling saves.
    """
    for product in products:
        summed = product.reduction.closes[-1]
        terms = math.prod(map(size_of, product.reduction.src[0].scopes))
        if terms < MIN_TERMS_TO_UNROLL:
            continue
        if summed.src[0].op is Ops.CONST and size_of(summed) < 2 * UNROLLED_TERMS:
            draft.mark(summed.arg.id, AxisKind.UNROLL)
        elif divides(UNROLLED_TERMS, summed):
            draft.mark(draft.split(summed.arg.id, UNROLLED_TERMS, evenly=True)[1], AxisKind.UNROLL)
