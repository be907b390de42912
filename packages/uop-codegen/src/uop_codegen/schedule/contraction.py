"""Tiles sums of products whose operands are reused: matmul, batched matmul and attention.

All three forms keep a tile of results in registers while they run along the summed range.

- Panels, as in BLIS: one operand is packed so that its range fills vector lanes, and the other is
  broadcast over a few unrolled rows. Whatever computes an operand runs during packing, and whatever
  consumes the result runs as the tile is written out.
- Dots, when one operand is too small to pay for packing the other: lanes run along the sum.
- Rows, when each row has inner nests of its own, as attention's softmax.
"""

from __future__ import annotations

from uop.ir import AxisKind, Ops, UOp
from uop_codegen.schedule.draft import Draft
from uop_codegen.schedule.nests import Nest, points_of, size_of, stride
from uop_codegen.schedule.panels import is_read_in_place, packs_slivers, tile_panels
from uop_codegen.schedule.products import Product, is_contiguous, products_in
from uop_codegen.schedule.rows import tile_rows
from uop_codegen.schedule.steps import Merge
from uop_codegen.schedule.tiles import Form, even, outer_ranges, padded, rows_in_a_tile, tile_for
from uop_codegen.schedule.transposes import GATHER, SCATTER, TRANSPOSE, is_strided
from uop_codegen.schedule.vectors import HORIZONTAL_REDUCTION

FULL_ROWS = 6
TINY = 48
"""Products in each of many small contractions, which then take a lane each, as points do."""
AWKWARD = 1.25
"""How much slower a tile is that loads for each product, or from a new cache line for each term."""
COPY = 0.7
"""Packing an element, in vector operations. Most of it is waiting for memory."""


def tile_contractions(draft: Draft, nest: Nest) -> list[int] | None:
    """Schedule an outermost nest, if it holds a contraction. Returns nests left to schedule."""
    if nest.is_reduction or any(r.arg.kind is not AxisKind.FREE for r in nest.ranges):
        return None
    inner = [child for top in nest.children for child in top.walk()]
    products = [product for child in inner for product in products_in(child)]
    if not products or not draft.device.vector_bytes:
        return None
    longest = max(nest.ranges, key=size_of)
    if max(points_of(p.reduction.src[0].scopes - {longest}) for p in products) <= TINY:
        return None
    if all(products_in(child) and child.outer[-1] is nest.ranges[-1] for child in inner):
        return _tile_matmul(draft, nest, products)
    along = {
        row: [product for product in products if row in product.columns]
        for row in reversed(nest.ranges)
        if all(row in child.scopes for child in nest.children if row in child.outer)
    }
    row = max(along, key=lambda row: len(along[row]), default=None)
    return tile_rows(draft, nest, row, along[row]) if row is not None and along[row] else None


def _rows_of(nest: Nest, product: Product) -> UOp:
    """The innermost range that fills tiles well, since its rows are near in memory."""
    candidates = [r for r in reversed(nest.ranges) if r in product.rows]
    return next((r for r in candidates if size_of(r) >= FULL_ROWS), max(candidates, key=size_of))


def _forms(draft: Draft, nest: Nest, product: Product) -> list[Form]:
    depth = points_of(product.reduction.closes)
    rows = _rows_of(nest, product)
    points = points_of(nest.ranges)
    reuse = points_of(product.rows)
    term, summed = product.reduction.src[0], product.reduction.closes[-1]
    forms = []
    for columns in (r for r in reversed(nest.ranges) if r in product.columns):
        tile = tile_for(draft, product, rows, columns)
        pack = _packing(product, rows, columns)
        write = _writing(nest, product, rows, columns)
        waste = padded(columns, tile.lanes) / size_of(columns)
        lines = reuse if product.tall.op is Ops.INDEX else size_of(rows)  # See `_join_rows`.
        waste *= 1 + -lines % rows_in_a_tile(lines, FULL_ROWS) / lines
        is_strided_tall = is_read_in_place(product) and not is_contiguous(product.tall, summed)
        waste *= AWKWARD if tile.lanes == tile.native or is_strided_tall else 1
        cost = depth * (waste / tile.native + pack) + write
        forms.append(Form(points * cost, product, rows, columns))

        row_bytes = reuse * depth * product.reduction.dtype.itemsize
        if row_bytes <= draft.cache_bytes(1) // 2 and is_contiguous(term, summed):
            # Both factors are loaded as vectors, which only the nearest cache keeps up with.
            waste = 1.1 if row_bytes <= draft.cache_bytes(0) else 1.5
            waste *= padded(summed, tile.native) / size_of(summed)
            cost = depth * waste / tile.native + HORIZONTAL_REDUCTION
            forms.append(Form(points * cost, product, rows, columns, is_dots=True))
    return forms


def _packing(product: Product, rows: UOp, columns: UOp) -> float:
    """The cost of reading both factors, for each term of the sum."""
    cost = COPY if is_contiguous(product.wide, columns) else COPY + TRANSPOSE
    cost /= points_of(product.rows)
    if is_read_in_place(product):
        return cost
    if is_contiguous(product.tall, product.reduction.closes[-1]):
        each = COPY
    else:
        each = COPY + TRANSPOSE if packs_slivers(product, rows) else GATHER
    return cost + 2 * each / points_of(product.columns)


def _writing(nest: Nest, product: Product, rows: UOp, columns: UOp) -> float:
    """The cost of the accesses around one result that do not run along the lanes."""
    is_transposed = stride(nest.binders[0], rows) == 1 and not packs_slivers(product, rows)
    each = TRANSPOSE if is_transposed else SCATTER
    return 2 * each * sum(is_strided(work, columns) for work in nest.work)


def _tile_matmul(draft: Draft, nest: Nest, products: list[Product]) -> list[int]:
    forms = [form for product in products[:2] for form in _forms(draft, nest, product)]
    forms = sorted(dict.fromkeys(forms), key=lambda form: form.cost)
    form = forms[draft.decide("form", *range(min(len(forms), 3)))]
    alike = [p for p in products if form.columns in p.columns and form.rows in p.rows]
    if form.is_dots:
        _tile_dots(draft, nest, form, alike)
        return []
    if _join_rows(draft, nest, form):
        nest = draft.nests[form.columns.arg.id]
        alike = [draft.product(p.summed[0], p.packed) for p in alike]
        product = next(p for p in alike if p.summed == form.product.summed)
        form = form._replace(product=product, rows=_rows_of(nest, product))
    return tile_panels(draft, nest, form, alike)


def _join_rows(draft: Draft, nest: Nest, form: Form) -> bool:
    """Let tiles run across the ends of short lines, such as an image's, where they would not fill.

    The tall factor is then found by a division, once for each row of a tile.
    """
    place, rows = nest.ranges.index(form.rows), form.rows
    outer = nest.ranges[place - 1]
    if not place or outer not in form.product.rows or form.product.tall.op is not Ops.INDEX:
        return False
    is_exact = outer.src[0].op is Ops.CONST and rows.src[0].op is Ops.CONST
    if not is_exact or padded(rows, FULL_ROWS) <= 1.02 * size_of(rows):
        return False
    for work in nest.work:
        steps = [stride(work.node, r) for r in (outer, rows)] if work.is_access else [0, 0]
        if steps[1] is None or steps[0] != steps[1] * size_of(rows):
            return False
    draft.apply(Merge(outer.arg.id, rows.arg.id))
    return True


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
