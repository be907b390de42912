"""Tiles sums of products: each group computes one tile of the results, from slabs in local memory.

The ranges that only one factor has are its rows or its columns, however many there are. So a
convolution is a matrix product whose operand is gathered as it is loaded. What consumes the sums
runs as they are written out. Where tiles are too few for the device, the sum is split as well.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Math, Ops, UOp
from uop.runtime.description import Description, Grid
from uop_codegen.gpu.schedule.code import Array, Axes, Tiles, write_results
from uop_codegen.gpu.schedule.mapping import cut_into_blocks, is_cheap
from uop_codegen.gpu.schedule.slabs import Operand, Site, padded
from uop_codegen.gpu.schedule.tiles import (
    FRAGMENT_SUMS,
    THREAD_SUMS,
    MatrixTile,
    Multiplier,
    ThreadTile,
    Tile,
    thread_side,
)
from uop_codegen.grain import power_of_two
from uop_codegen.loops.ranges import is_free
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, most_points, nests_of
from uop_codegen.schedule.products import Product, products_in

MIN_SPLIT_TERMS = 256
LONG_SUM = 1 << 14
"""More terms than this are split in any case, so that no accumulator rounds its addends away."""


class Contraction(NamedTuple):
    """The products of a nest that can share a tile."""

    products: list[Product]
    batch: Axes
    rows: Axes
    columns: Axes

    def tiles(self, tile: Tile) -> int:
        down = math.ceil(self.rows.typical / tile.height)
        return self.batch.typical * down * math.ceil(self.columns.typical / tile.width)


def find_contraction(nest: Nest) -> Contraction | None:
    costly = [child for child in nest.children if not is_cheap(child)]
    if not costly or not all(map(is_free, nest.ranges)):
        return None
    if any(stage.arg is not None for stage in nest.binders):
        return None
    products = []
    for child in costly:
        sides = [side for side in products_in(child) if side.is_sum_of_products]
        if not sides or sides[0].reduction.dtype is dtypes.index:
            return None
        # Columns are the side along which the results are contiguous.
        products.append(max(sides, key=lambda side: max(map(nest.ranges.index, side.columns))))
    rows, columns = products[0].rows, products[0].columns
    if any((product.rows, product.columns) != (rows, columns) for product in products):
        return None
    parts = (set(nest.ranges) - rows - columns, rows, columns)
    return Contraction(products, *(Axes(tuple(r for r in nest.ranges if r in p)) for p in parts))


@dataclass(frozen=True)
class TileContraction:
    """The nest of the range `axis` becomes a loop over groups, each of which computes a `tile`."""

    axis: int
    tile: Tile
    device: Description

    def apply(self, kernel: UOp) -> UOp:
        nest, tile = nests_of(kernel)[self.axis], self.tile
        found = find_contraction(nest)
        assert found is not None, "the step is taken on the kernel that it was chosen for"
        tiles = Tiles(found.batch, found.rows, found.columns, tile.height, tile.width)

        def compute(group: UOp, targets: list[Array]) -> None:
            site = Site(self.device, group, tile.threads)
            point, row, column = tiles.locate(group)
            sums = {}
            for product in found.products:
                operands = self._operands(found, product)
                multiplier = Multiplier(site, tile, product.reduction, *operands)
                sums[product.reduction] = multiplier.run(point, row, column)
            with tile.elements(*targets) as element:
                point = point.at(found.rows, row + element.row)
                point = point.at(found.columns, column + element.column, element.lane)
                results = {reduction: array.load(element.slot) for reduction, array in sums.items()}
                write_results(nest.binders, targets, point.knowing(results))

        return tiles.cover(kernel, nest.binders, compute)

    def _operands(self, found: Contraction, product: Product) -> tuple[Operand, Operand]:
        tall, wide = product.tall, product.wide
        if isinstance(self.tile, MatrixTile):
            tall, wide = _narrow_factors(product)
        summed = Axes(product.reduction.closes)
        return Operand(tall, found.rows, summed), Operand(wide, found.columns, summed)


def plan_contractions(draft: Draft, grid: Grid, axis: int) -> tuple[list[TileContraction], bool]:
    """The steps that tile a nest's contractions, and whether they leave nothing of it to map."""
    nest = draft.nests[axis]
    found = find_contraction(nest)
    tiles = [] if found is None else _tiles_for(draft.device, grid, found)
    if found is None or not tiles:
        return [], False
    block = _block_of_sum(draft.device, grid, found, tiles)
    if block is None:
        return [TileContraction(axis, _fastest(grid, found, tiles), draft.device)], True
    steps = []
    for product in found.products:
        blocks = cut_into_blocks(draft, draft.nests[product.summed[0]], block)
        assert blocks is not None, "each sum is longer than a block"
        kept = ids(r for r in nest.ranges if r in product.reduction.scopes)
        first = draft.pack(blocks, None, [*ids(draft.nests[blocks].ranges), *kept])[0]
        part = find_contraction(draft.nests[first])
        if part is not None:
            steps.append(TileContraction(first, _fastest(grid, part, tiles), draft.device))
    return steps, False


def _block_of_sum(
    device: Description, grid: Grid, found: Contraction, tiles: list[Tile]
) -> int | None:
    """The terms in each part of a sum that is to be split."""
    summed = [Axes(product.reduction.closes) for product in found.products]
    most = min(most_points(axes.ranges) for axes in summed)
    terms = min(axes.typical for axes in summed)
    count = found.tiles(min(tiles, key=lambda tile: found.tiles(tile) * tile.cost))
    block = LONG_SUM if found.products[0].reduction.dtype.is_float else most
    if 4 * count <= grid.units:
        block = min(block, max(power_of_two(terms * count / grid.units), MIN_SPLIT_TERMS))
    return block if device.phases and most >= 2 * block > 0 else None


def _fastest(grid: Grid, found: Contraction, tiles: list[Tile]) -> Tile:
    return min(tiles, key=lambda tile: math.ceil(found.tiles(tile) / grid.units) * tile.cost)


def _tiles_for(device: Description, grid: Grid, found: Contraction) -> list[Tile]:
    """Those that fit in local memory and registers. None, if most of a tile would be empty."""
    side, (rows, columns) = thread_side(grid), (found.rows.typical, found.columns.typical)
    if 4 * min(rows, columns) < side or 2 * rows * columns < side * side:
        return []

    def fits(tile: Tile, dtype: DType) -> bool:
        depth = padded(device, dtype, tile.depth) if isinstance(tile, MatrixTile) else tile.depth
        lines = padded(device, dtype, tile.height) + padded(device, dtype, tile.width)
        return len(found.products) * lines * depth * dtype.itemsize <= device.local_memory

    narrow = {factor.dtype for product in found.products for factor in _narrow_factors(product)}
    tiles: list[Tile] = []
    if len(narrow) == 1 and all(map(_may_use_matrices, found.products)):
        (dtype,) = narrow
        tiles += [
            t for t in _matrix_tiles(device, grid, dtype, len(found.products)) if fits(t, dtype)
        ]
    dtype = max((product.reduction.dtype for product in found.products), key=lambda t: t.itemsize)
    most = THREAD_SUMS // max(dtype.itemsize, 4) // len(found.products)
    lanes = max(device.vector_bytes // dtype.itemsize, 1)
    squares = [
        ThreadTile(side, rows, columns, lanes, side)
        for rows, columns in itertools.product((1, 2, 4, 8), repeat=2)
        if rows * columns <= most
    ]
    return tiles or [tile for tile in squares if fits(tile, dtype)]


def _matrix_tiles(device: Description, grid: Grid, dtype: DType, sums: int) -> Iterator[MatrixTile]:
    side = 2 if grid.threads >= 4 * grid.subgroup else 1
    for shape in (shape for shape, taken in device.matrix_instructions if taken is dtype):
        for rows, columns in itertools.product((1, 2, 4), (1, 2, 4, 8)):
            tile = MatrixTile(side, rows, columns, shape, grid.subgroup, 2 * shape.k)
            fills = min(tile.height, tile.width) * tile.depth >= tile.threads
            if fills and sums * tile.height * tile.width * 4 <= FRAGMENT_SUMS * tile.threads:
                yield tile


def _narrow_factors(product: Product) -> tuple[UOp, UOp]:
    """The factors as halves, if both are halves that were widened."""
    tall, wide = product.tall, product.wide
    if all(x.op is Ops.CAST and x.src[0].dtype.is_half for x in (tall, wide)):
        return tall.src[0], wide.src[0]
    return tall, wide


def _may_use_matrices(product: Product) -> bool:
    """Products of halves are exact in float32. An instruction rounds float32 factors further."""
    reduction = product.reduction
    is_exact = _narrow_factors(product)[0].dtype.is_half
    is_allowed = is_exact or reduction.src[0].arg is Math.FAST
    return is_allowed and reduction.dtype is dtypes.float32 and reduction.arg.fused
