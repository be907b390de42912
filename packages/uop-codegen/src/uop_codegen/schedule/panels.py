"""A contraction in packed panels, as in BLIS: what is packed, cached and shared among tasks."""

from __future__ import annotations

import itertools
import math

from uop.ir import AxisKind, Ops
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, size_of, stride
from uop_codegen.schedule.parallel import parallelize
from uop_codegen.schedule.products import Product, is_contiguous
from uop_codegen.schedule.steps import find_range
from uop_codegen.schedule.tiles import Form, Tile, even, outer_ranges, tile_for, unroll_sums

MIN_TASKS = 8
MIN_PANELS_PER_BLOCK = 4
MIN_TILES_PER_PACK = 16
"""Register tiles that use a packed block, before it is worth packing again for another task."""
SLIVER_TERMS = 16


def tile_panels(draft: Draft, nest: Nest, form: Form, products: list[Product]) -> list[int]:
    tile = tile_for(draft, form.product, form.rows, form.columns)
    batch, reusing = outer_ranges(nest, form)
    left, slivers = [], []
    for product in products:
        if _is_read_in_place(product) or size_of(form.columns) <= tile.lanes:
            continue
        summed = product.reduction.closes[-1]
        if is_contiguous(product.tall, form.rows) and not is_contiguous(product.tall, summed):
            slivers.append(product)
        else:
            axes = ids(r for r in nest.ranges if r in product.tall.scopes) + product.summed
            left.append(draft.pack(product.summed[0], 1 - product.packed, axes)[0])

    # A block of panels stays in the second-level cache while every row passes it.
    depth = sum(math.prod(map(size_of, product.reduction.closes)) for product in products)
    panel_bytes = depth * tile.lanes * form.product.reduction.dtype.itemsize
    panels = math.ceil(size_of(form.columns) / tile.lanes)
    batches = math.prod(size_of(r) for r in nest.ranges if r.arg.id in batch)
    # Rows that stay in that cache themselves can pass each panel alone, at no cost.
    row_bytes = math.prod(map(size_of, form.product.rows)) * panel_bytes // tile.lanes
    fewest = 1 if row_bytes <= draft.cache_bytes(1) * 3 // 4 else MIN_PANELS_PER_BLOCK
    wanted = max(batches * panels // MIN_TASKS, fewest)
    per_block = min(draft.cache_bytes(1) // 2 // panel_bytes, wanted)
    per_block = even(panels, max(per_block, 1))
    row_blocks = math.ceil(MIN_TASKS / (batches * math.ceil(panels / per_block)))

    column_tiles, lane = draft.split(form.columns.arg.id, tile.lanes)
    blocks, panel = _split_outer(draft, column_tiles, per_block)
    row_tiles, row = draft.split(form.rows.arg.id, tile.rows)
    for product in slivers:
        outer = ids(r for r in nest.ranges if r in product.tall.scopes and r is not form.rows)
        _pack_slivers(draft, product, outer, [*row_tiles, row], tile)
    bands, passing = _cut_bands(draft, [*reusing, *row_tiles], row_blocks)
    draft.reorder([*batch, *bands, *blocks, *passing, *panel, row, lane])

    for product in products:
        if passing or not is_contiguous(product.wide, form.columns):
            axes = [*panel, *product.summed, lane]
            fill = draft.pack(product.summed[0], product.packed, axes, row=tile.lanes)
            if panel and is_contiguous(product.wide, form.columns):
                draft.reorder([*fill[1:-1], fill[0], fill[-1]])
            draft.mark(fill[-1], AxisKind.VECTOR)
    unroll_sums(draft, products)
    draft.mark(row, AxisKind.UNROLL)
    draft.mark(lane, AxisKind.VECTOR)
    for axis in bands and [*batch, *bands, *blocks]:
        draft.mark(axis, AxisKind.PARALLEL)
    return left


def _is_read_in_place(product: Product) -> bool:
    """Whether the tall factor needs no packing. Overlapping windows would outgrow their source."""
    tall = product.tall
    if tall.op is not Ops.INDEX:
        return False
    steps = sorted((abs(stride(tall, r) or 0), size_of(r)) for r in tall.scopes)
    overlaps = any(0 < step < a * n for (a, n), (step, _) in itertools.pairwise(steps))
    return overlaps or stride(tall, product.reduction.closes[-1]) == 1


def _pack_slivers(
    draft: Draft, product: Product, outer: list[int], rows: list[int], tile: Tile
) -> None:
    """Pack a transposed tall factor with each tile's rows side by side, which needs no gather."""
    axes = [*outer, *rows[:-1], *product.summed, rows[-1]]
    width = math.ceil(tile.rows / tile.native) * tile.native
    *fill, term, row = draft.pack(product.summed[0], 1 - product.packed, axes, row=width)
    tiles = fill[len(outer) : len(outer) + len(rows) - 1]
    # All tiles take their part of a few terms, while those are in the nearest cache.
    blocks, term = draft.split(term, SLIVER_TERMS)
    draft.reorder([*(axis for axis in fill if axis not in tiles), *blocks, *tiles, term, row])
    draft.mark(row, AxisKind.VECTOR)
    parallelize(draft, row)


def _cut_bands(draft: Draft, axes: list[int], wanted: int) -> tuple[list[int], list[int]]:
    """Ranges over tiles of rows, as those over about `wanted` bands and those within one."""
    sizes = [size_of(find_range(draft.kernel, axis)) for axis in axes]
    per_band = max(math.ceil(math.prod(sizes) / wanted), MIN_TILES_PER_PACK)
    for place in reversed(range(len(axes)) if wanted > 1 else ()):
        if sizes[place] > per_band or place == 0:
            outer, inner = _split_outer(draft, axes[place : place + 1], per_band)
            return axes[:place] + outer, inner + axes[place + 1 :]
        per_band = math.ceil(per_band / sizes[place])
    return [], axes


def _split_outer(draft: Draft, axes: list[int], factor: int) -> tuple[list[int], list[int]]:
    """Split a range that may be absent. Either half is left out if it would have one trip."""
    if not axes or factor == 1:
        return axes, []
    outer, inner = draft.split(axes[0], factor)
    return outer, [inner]
