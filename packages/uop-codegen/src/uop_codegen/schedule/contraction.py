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

from uop.ir import AxisKind, Ops, UOp
from uop_codegen.schedule.draft import Draft
from uop_codegen.schedule.nests import Nest, points_of, size_of, stride
from uop_codegen.schedule.panels import tile_panels
from uop_codegen.schedule.products import Product, is_contiguous, products_in
from uop_codegen.schedule.tiles import Form, Tile, even, outer_ranges, padded, tile_for, unroll_sums
from uop_codegen.schedule.vectors import GATHER, HORIZONTAL_REDUCTION, SCATTER

FULL_ROWS = 6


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


def _rows_of(nest: Nest, product: Product) -> UOp:
    """The innermost range that fills tiles well, since its rows are near in memory."""
    candidates = [r for r in reversed(nest.ranges) if r in product.rows]
    return next((r for r in candidates if size_of(r) >= FULL_ROWS), max(candidates, key=size_of))


def _forms(draft: Draft, nest: Nest, product: Product) -> list[Form]:
    depth = points_of(product.reduction.closes)
    rows = _rows_of(nest, product)
    points = points_of(nest.ranges)
    reuse = points_of(product.rows)
    forms = []
    for columns in (r for r in reversed(nest.ranges) if r in product.columns):
        tile = tile_for(draft, product, rows, columns)
        plain = 2 / tile.native
        pack = plain if is_contiguous(product.wide, columns) else 2 * GATHER
        write = plain if stride(nest.binders[0], columns) == 1 else 2 * SCATTER
        waste = padded(columns, tile.lanes) / size_of(columns)
        cost = depth * (waste / tile.native + pack / reuse) + write
        forms.append(Form(points * cost, product, rows, columns))

        summed = product.reduction.closes[-1]
        fits = reuse * depth * product.reduction.dtype.itemsize <= draft.cache_bytes(1) // 2
        if fits and is_contiguous(product.reduction.src[0], summed):
            waste = padded(summed, tile.native) / size_of(summed)
            cost = 1.1 * depth * waste / tile.native + HORIZONTAL_REDUCTION
            forms.append(Form(points * cost, product, rows, columns, is_dots=True))
    return forms


def _tile_matmul(draft: Draft, nest: Nest, products: list[Product]) -> list[int]:
    forms = [form for product in products[:2] for form in _forms(draft, nest, product)]
    form = min(forms, key=lambda form: form.cost)
    alike = [p for p in products if form.columns in p.columns and form.rows in p.rows]
    if form.is_dots:
        _tile_dots(draft, nest, form, alike)
        return []
    return tile_panels(draft, nest, form, alike)


def _tile_dots(draft: Draft, nest: Nest, form: Form, products: list[Product]) -> None:
    registers = draft.device.vector_registers
    rows = even(size_of(form.rows), 4 if registers < 32 else 6)
    columns = min((registers - 1) // (rows + 1), 4)
    batch, reusing = outer_ranges(nest, form)
    row_tiles, row = draft.split(form.rows.arg.id, rows)
    column_tiles, column = draft.split(form.columns.arg.id, columns)
    draft.reorder([*batch, *column_tiles, *reusing, *row_tiles, row, column])
    draft.mark(row, AxisKind.UNROLL)
    draft.mark(column, AxisKind.UNROLL)
    for product in products:
        draft.lanes(product.summed[-1], tile_for(draft, product, form.rows, form.columns).native)


def _tile_rows(draft: Draft, nest: Nest, row: UOp, products: list[Product]) -> list[int]:
    tiles: dict[int, Tile] = {}
    tiled, nests = [], draft.nests
    for product in products:
        path = nests[product.summed[0]].outer
        unrolled = path[-1]
        if unrolled in product.rows and not nests[unrolled.arg.id].is_reduction:
            tiles[unrolled.arg.id] = tile_for(draft, product, unrolled, row)
            # A stage inside the row is already laid out with the lanes side by side.
            if product.wide.op is not Ops.INDEX or row not in product.wide.src[0].scopes:
                draft.pack(product.summed[0], product.packed, product.summed)
            tiled.append(product)
    for axis, tile in tiles.items():
        draft.mark(draft.split(axis, tile.rows)[1], AxisKind.UNROLL)
    unroll_sums(draft, tiled)
    lanes = tile_for(draft, products[0], row, row).lanes
    draft.mark(draft.split(row.arg.id, lanes)[1], AxisKind.VECTOR)
    return [child.ranges[0].arg.id for child in nest.children if row not in child.scopes]
