"""A contraction in packed panels, as in BLIS: what is packed, and the order of the loops.

Results go straight from registers to what consumes them, or through an array of the task's own:
if the sum is cut into blocks, or if they must be transposed.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from uop.ir import AxisKind, Ops, UOp
from uop_codegen.schedule.blocking import (
    Blocking,
    choose_blocking,
    cut_bands,
    cut_terms,
    split_outer,
)
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, size_of, stride
from uop_codegen.schedule.parallel import parallelize
from uop_codegen.schedule.products import Product, is_contiguous
from uop_codegen.schedule.tiles import Form, Tile, outer_ranges, tile_for, unroll_sums
from uop_codegen.schedule.transposes import transpose_tiles

TRANSPOSED_ROWS = 48
"""About this many rows are transposed together, so that whole cache lines are read or written."""
RESULT_BYTES = 1 << 20
"""The most that one task keeps of running results."""


class _Inner(NamedTuple):
    """The ranges within one task."""

    passing: list[int]
    """Over groups of rows, which pass a packed block."""
    panel: list[int]
    row: int
    lane: int


def tile_panels(draft: Draft, nest: Nest, form: Form, products: list[Product]) -> list[int]:
    tile = tile_for(draft, form.product, form.rows, form.columns)
    batch, reusing = outer_ranges(nest, form)
    is_shared = size_of(form.columns) > tile.lanes
    slivers = [is_shared and packs_slivers(product, form.rows) for product in products]
    left = []
    for product in products:
        if is_shared and not (is_read_in_place(product) or packs_slivers(product, form.rows)):
            axes = ids(r for r in nest.ranges if r in product.tall.scopes) + product.summed
            left.append(draft.pack(product.summed[0], 1 - product.packed, axes)[0])

    batches = math.prod(size_of(r) for r in nest.ranges if r.arg.id in batch)
    blocking = choose_blocking(draft, form, tile, products, batches, has_slivers=any(slivers))
    transposes = stride(nest.binders[0], form.rows) == 1 and not any(slivers)
    is_grouped = any(slivers) and size_of(form.rows) >= TRANSPOSED_ROWS * blocking.bands
    group = _rows_to_transpose(size_of(form.rows), tile) if transposes or is_grouped else tile.rows
    column_tiles, lane = draft.split(form.columns.arg.id, tile.lanes)
    blocks, panel = split_outer(draft, column_tiles, blocking.panels)
    groups, row = draft.split(form.rows.arg.id, group)
    group_bytes = group * blocking.panels * tile.lanes * form.product.reduction.dtype.itemsize
    most = RESULT_BYTES / group_bytes if blocking.terms else math.inf
    tiles_each = math.ceil(group / tile.rows)
    bands, passing = cut_bands(draft, [*reusing, *groups], blocking.bands, tiles_each, most)
    draft.reorder([*batch, *bands, *blocks, *passing, *panel, row, lane])

    inner = _Inner(passing, panel, row, lane)
    is_reused = bool(passing) or tiles_each > 1
    for product, has_slivers in zip(products, slivers, strict=True):
        packs = not is_contiguous(product.wide, form.columns)
        packs |= is_reused and not blocking.is_streamed
        own, within = product, inner
        if blocking.terms or transposes:
            own, within = _through_array(draft, product, inner, tile, blocking)
        if has_slivers:
            _pack_sliver(draft, own, within.row, group, tile)
        if within is not inner:
            within = _cut_into_tiles(draft, within, tile, blocking)
            own = draft.product(own.summed[0], own.packed)
        if packs:
            _pack_wide(draft, own, within, tile)
        unroll_sums(draft, [own])
        if within is not inner:
            draft.mark(within.row, AxisKind.UNROLL)
            draft.mark(within.lane, AxisKind.VECTOR)
    if transposes:
        lane = _transpose(draft, lane, [row], tile)
    elif blocking.terms:
        transpose_tiles(draft, lane, [row])
    else:
        if is_grouped:
            row = _cut_into_tiles(draft, inner, tile, blocking).row
        draft.mark(row, AxisKind.UNROLL)
    draft.mark(lane, AxisKind.VECTOR)
    for axis in [*batch, *bands, *blocks] if bands or blocking.terms or transposes else ():
        draft.mark(axis, AxisKind.PARALLEL)
    return left


def packs_slivers(product: Product, rows: UOp) -> bool:
    """Whether the tall factor is transposed: neighbours in its memory are rows, not terms."""
    is_across = not is_contiguous(product.tall, product.reduction.closes[-1])
    return is_across and is_contiguous(product.tall, rows) and not is_read_in_place(product)


def is_read_in_place(product: Product) -> bool:
    """Whether the tall factor needs no packing. Overlapping windows would outgrow their source."""
    tall = product.tall
    if tall.op is not Ops.INDEX:
        return False
    steps = sorted((abs(stride(tall, r) or 0), size_of(r)) for r in tall.scopes)
    overlaps = any(0 < step < a * n for (a, n), (step, _) in itertools.pairwise(steps))
    return overlaps or stride(tall, product.reduction.closes[-1]) == 1


def _rows_to_transpose(size: int, tile: Tile) -> int:
    """Whole tiles and whole runs of 4, and no last group that is shorter than a run."""
    unit = math.lcm(tile.rows, 4)
    group = math.ceil(TRANSPOSED_ROWS / unit) * unit
    while 0 < size % group < 4 and group < size:
        group += unit
    return min(group, size)


def _through_array(
    draft: Draft, product: Product, inner: _Inner, tile: Tile, blocking: Blocking
) -> tuple[Product, _Inner]:
    """The product and the ranges of the nest that fills the task's array of results."""
    passing, panel, row, lane = inner
    if blocking.terms:
        blocks, summed = cut_terms(draft, product, blocking.terms)
        *outer, row, lane = draft.accumulate(blocks, [*passing, *panel, row, lane], tile.lanes)
    else:
        summed = product.summed[-1]
        *outer, row, lane = draft.stage_result(summed, [*panel, row, lane], tile.lanes)
    passing, panel = outer[: len(outer) - len(panel)], outer[len(outer) - len(panel) :]
    return draft.product(summed, product.packed), _Inner(passing, panel, row, lane)


def _cut_into_tiles(draft: Draft, inner: _Inner, tile: Tile, blocking: Blocking) -> _Inner:
    passing, panel, row, lane = inner
    tiles, row = draft.split(row, tile.rows)
    # Streamed rows of the wide factor are read once, and the others pass a block that is cached.
    order = [*panel, *passing, *tiles] if blocking.is_streamed else [*passing, *tiles, *panel]
    draft.reorder([*order, row, lane])
    return _Inner(passing, panel, row, lane)


def _pack_wide(draft: Draft, product: Product, inner: _Inner, tile: Tile) -> None:
    axes = [*inner.panel, *product.summed, inner.lane]
    *outer, lane = draft.pack(product.summed[0], product.packed, axes, row=tile.lanes)
    nest = draft.nests[lane]
    panels = len(inner.panel)
    if is_contiguous(nest.binders[0].src[2], nest.ranges[-1]):
        draft.reorder([*outer[panels:], *outer[:panels], lane])
    else:
        lane = _transpose(draft, lane, outer[panels:], tile)
    draft.mark(lane, AxisKind.VECTOR)
    if not nest.outer:
        parallelize(draft, lane)


def _transpose(draft: Draft, lane: int, axes: list[int], tile: Tile) -> int:
    """Take one vector at a time along `axes`, since each lane has a line of cache to itself."""
    vectors, lane = draft.split(lane, tile.native, evenly=True)
    draft.reorder([*vectors, *axes, lane])
    transpose_tiles(draft, lane, axes)
    return lane


def _pack_sliver(draft: Draft, product: Product, row: int, rows: int, tile: Tile) -> None:
    """Pack a group's rows of a transposed tall factor side by side, which needs no gather."""
    width = math.ceil(rows / tile.native) * tile.native
    fill = draft.pack(product.summed[0], 1 - product.packed, [*product.summed, row], row=width)
    draft.mark(fill[-1], AxisKind.VECTOR)
