"""Tiles sums of products whose operands are reused: matmul, batched matmul and attention.

All three forms keep a tile of results in registers while they run along the summed range.

- Panels, as in BLIS: one operand is packed so that its range fills vector lanes, and the other is
  broadcast over a few unrolled rows. Whatever computes an operand runs during packing, and whatever
  consumes the result runs as the tile is written out.
- Dots, when one operand is too small to pay for packing the other: lanes run along the sum.
- Rows, when each row has inner nests of its own, as attention's softmax: lanes run across rows, so
  that every nest is vectorised at once and no reduction is horizontal.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from uop.ir import AxisKind, Ops, UOp
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, size_of, stride
from uop_codegen.schedule.steps import find_range
from uop_codegen.schedule.vectors import GATHER, HORIZONTAL_REDUCTION, SCATTER

FULL_ROWS = 6
MIN_TASKS = 8
MIN_PANELS_PER_BLOCK = 4
UNROLLED_TERMS = 4
MIN_TERMS_TO_UNROLL = 1 << 20
MIN_TILES_PER_PACK = 16
"""Register tiles that use a packed block, before it is worth packing again for another task."""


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


class Tile(NamedTuple):
    rows: int
    lanes: int
    native: int
    """The lanes in one of the device's vectors."""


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


def tile_contractions(draft: Draft, nest: Nest) -> list[int] | None:
    """Schedule an outermost nest, if it holds a contraction. Returns nests left to schedule."""
    if nest.is_reduction or any(r.arg.kind is not AxisKind.FREE for r in nest.ranges):
        return None
    inner = [child for top in nest.children for child in top.walk()]
    products = [product for child in inner for product in products_in(child)]
    if not products or not draft.device.vector_bytes:
        return None
    if all(products_in(child) and child.outer[-1] is nest.ranges[-1] for child in inner):
        return _tile_matmul(draft, nest, products)
    along = {
        row: [product for product in products if row in product.columns]
        for row in reversed(nest.ranges)
        if all(row in child.scopes for child in nest.children if row in child.outer)
    }
    row = max(along, key=lambda row: len(along[row]), default=None)
    return _tile_rows(draft, nest, row, along[row]) if row is not None and along[row] else None


def _tile_for(draft: Draft, product: Product, rows: UOp, columns: UOp) -> Tile:
    """The tile that fills most registers with results, trimmed to waste little at the edges."""
    native = max(draft.device.vector_bytes // product.reduction.dtype.itemsize, 1)
    vectors = max(draft.device.vector_registers // 8, 1)
    while vectors > 1 and _padded(columns, native * vectors // 2) < 0.85 * _padded(
        columns, native * vectors
    ):
        vectors //= 2
    most = min(max((draft.device.vector_registers - vectors - 2) // vectors, 1), 12)
    return Tile(_even(size_of(rows), most), native * vectors, native)


def _even(size: int, most: int) -> int:
    """The least factor that cuts a size into as few parts as `most` does."""
    return math.ceil(size / math.ceil(size / most))


def _padded(axis: UOp, factor: int) -> int:
    return math.ceil(size_of(axis) / factor) * factor


def reads_of(factor: UOp) -> list[UOp]:
    return [node for node in factor.toposort(lambda n: bool(n.scopes)) if node.op is Ops.INDEX]


def _is_contiguous(factor: UOp, axis: UOp) -> bool:
    return all(stride(read, axis) in (0, 1) for read in reads_of(factor))


class _Form(NamedTuple):
    cost: float
    """In vector operations."""
    product: Product
    rows: UOp
    columns: UOp
    is_dots: bool = False


def _rows_of(nest: Nest, product: Product) -> UOp:
    """The innermost range that fills tiles well, since its rows are near in memory."""
    candidates = [r for r in reversed(nest.ranges) if r in product.rows]
    return next((r for r in candidates if size_of(r) >= FULL_ROWS), max(candidates, key=size_of))


def _forms(draft: Draft, nest: Nest, product: Product) -> list[_Form]:
    depth = math.prod(map(size_of, product.reduction.closes))
    rows = _rows_of(nest, product)
    points = math.prod(map(size_of, nest.ranges))
    reuse = math.prod(map(size_of, product.rows))
    forms = []
    for columns in (r for r in reversed(nest.ranges) if r in product.columns):
        tile = _tile_for(draft, product, rows, columns)
        plain = 2 / tile.native
        pack = plain if _is_contiguous(product.wide, columns) else 2 * GATHER
        write = plain if stride(nest.binders[0], columns) == 1 else 2 * SCATTER
        waste = _padded(columns, tile.lanes) / size_of(columns)
        cost = depth * (waste / tile.native + pack / reuse) + write
        forms.append(_Form(points * cost, product, rows, columns))

        summed = product.reduction.closes[-1]
        fits = reuse * depth * product.reduction.dtype.itemsize <= draft.cache_bytes(1) // 2
        if fits and _is_contiguous(product.reduction.src[0], summed):
            waste = _padded(summed, tile.native) / size_of(summed)
            cost = 1.1 * depth * waste / tile.native + HORIZONTAL_REDUCTION
            forms.append(_Form(points * cost, product, rows, columns, is_dots=True))
    return forms


def _tile_matmul(draft: Draft, nest: Nest, products: list[Product]) -> list[int]:
    forms = [form for product in products[:2] for form in _forms(draft, nest, product)]
    form = min(forms, key=lambda form: form.cost)
    alike = [p for p in products if form.columns in p.columns and form.rows in p.rows]
    if form.is_dots:
        _tile_dots(draft, nest, form, alike)
        return []
    return _tile_panels(draft, nest, form, alike)


def _outer_ranges(nest: Nest, form: _Form) -> tuple[list[int], list[int]]:
    """The untiled ranges: those that the wide factor varies with, and those that reuse it."""
    others = [r for r in nest.ranges if r is not form.rows and r is not form.columns]
    reusing = form.product.rows
    return ids(r for r in others if r not in reusing), ids(r for r in others if r in reusing)


def _tile_dots(draft: Draft, nest: Nest, form: _Form, products: list[Product]) -> None:
    registers = draft.device.vector_registers
    rows = _even(size_of(form.rows), 4 if registers < 32 else 6)
    columns = min((registers - 1) // (rows + 1), 4)
    batch, reusing = _outer_ranges(nest, form)
    row_tiles, row = draft.split(form.rows.arg.id, rows)
    column_tiles, column = draft.split(form.columns.arg.id, columns)
    draft.reorder([*batch, *column_tiles, *reusing, *row_tiles, row, column])
    draft.mark(row, AxisKind.UNROLL)
    draft.mark(column, AxisKind.UNROLL)
    for product in products:
        draft.lanes(product.summed[-1], _tile_for(draft, product, form.rows, form.columns).native)


def _tile_panels(draft: Draft, nest: Nest, form: _Form, products: list[Product]) -> list[int]:
    tile = _tile_for(draft, form.product, form.rows, form.columns)
    batch, reusing = _outer_ranges(nest, form)
    left = []
    for product in products:
        if not _is_read_in_place(product) and size_of(form.columns) > tile.lanes:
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
    per_block = _even(panels, max(per_block, 1))
    row_blocks = math.ceil(MIN_TASKS / (batches * math.ceil(panels / per_block)))

    column_tiles, lane = draft.split(form.columns.arg.id, tile.lanes)
    blocks, panel = _split_outer(draft, column_tiles, per_block)
    row_tiles, row = draft.split(form.rows.arg.id, tile.rows)
    bands, passing = _cut_bands(draft, [*reusing, *row_tiles], row_blocks)
    draft.reorder([*batch, *bands, *blocks, *passing, *panel, row, lane])

    for product in products:
        if passing or not _is_contiguous(product.wide, form.columns):
            axes = [*panel, *product.summed, lane]
            fill = draft.pack(product.summed[0], product.packed, axes, row=tile.lanes)
            if panel and _is_contiguous(product.wide, form.columns):
                draft.reorder([*fill[1:-1], fill[0], fill[-1]])
            draft.mark(fill[-1], AxisKind.VECTOR)
    _unroll_sums(draft, products)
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


def _unroll_sums(draft: Draft, products: list[Product]) -> None:
    """Counting takes an eighth of a tile's instructions.

    A tail would need a second set of accumulators, which costs as much as unrolling saves.
    """
    for product in products:
        summed = product.reduction.closes[-1]
        terms = math.prod(map(size_of, product.reduction.src[0].scopes))
        if summed.src[0].op is not Ops.CONST or terms < MIN_TERMS_TO_UNROLL:
            continue
        if size_of(summed) < 2 * UNROLLED_TERMS:
            draft.mark(summed.arg.id, AxisKind.UNROLL)
        elif size_of(summed) % UNROLLED_TERMS == 0:
            draft.mark(draft.split(summed.arg.id, UNROLLED_TERMS)[1], AxisKind.UNROLL)


def _split_outer(draft: Draft, axes: list[int], factor: int) -> tuple[list[int], list[int]]:
    """Split a range that may be absent. Either half is left out if it would have one trip."""
    if not axes or factor == 1:
        return axes, []
    outer, inner = draft.split(axes[0], factor)
    return outer, [inner]


def _tile_rows(draft: Draft, nest: Nest, row: UOp, products: list[Product]) -> list[int]:
    tiles: dict[int, Tile] = {}
    tiled, nests = [], draft.nests
    for product in products:
        path = nests[product.summed[0]].outer
        unrolled = path[-1]
        if unrolled in product.rows and not nests[unrolled.arg.id].is_reduction:
            tiles[unrolled.arg.id] = _tile_for(draft, product, unrolled, row)
            # A stage inside the row is already laid out with the lanes side by side.
            if product.wide.op is not Ops.INDEX or row not in product.wide.src[0].scopes:
                draft.pack(product.summed[0], product.packed, product.summed)
            tiled.append(product)
    for axis, tile in tiles.items():
        draft.mark(draft.split(axis, tile.rows)[1], AxisKind.UNROLL)
    _unroll_sums(draft, tiled)
    lanes = _tile_for(draft, products[0], row, row).lanes
    draft.mark(draft.split(row.arg.id, lanes)[1], AxisKind.VECTOR)
    return [child.ranges[0].arg.id for child in nest.children if row not in child.scopes]
