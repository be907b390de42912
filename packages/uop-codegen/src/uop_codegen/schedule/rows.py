"""Contractions in a nest whose rows have inner nests of their own, as attention has its softmax.

Lanes run across rows, so that every nest is vectorised at once and no reduction is horizontal.
"""

from __future__ import annotations

from uop.ir import AxisKind, Ops, UOp
from uop_codegen.grain import power_of_two
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.masked_keys import EndAtMask, find_masked_keys
from uop_codegen.schedule.nests import Nest, size_of
from uop_codegen.schedule.products import Product, products_in
from uop_codegen.schedule.softmax import DivideLast, is_weighed_by_a_softmax
from uop_codegen.schedule.steps import find_range
from uop_codegen.schedule.sums import FUSED_BLOCK
from uop_codegen.schedule.tails import divides
from uop_codegen.schedule.tiles import tile_for, unroll_sums
from uop_codegen.schedule.transposes import unroll_runs

PARTIAL_RESULTS = 4
"""Of a plain reduction, so that no step waits for the one before."""
SUMMED_TOGETHER = 16
"""A softmax adds many small weights to a large one, and a long chain would round each alike."""
MIN_TERMS = 32


def tile_rows(draft: Draft, nest: Nest, row: UOp, products: list[Product]) -> list[int]:
    """Returns a range of each inner nest that no lane covers."""
    lanes = tile_for(draft, products[0], row, row).lanes
    for product in filter(is_weighed_by_a_softmax, products):
        draft.apply(DivideLast(product.summed[0], product.packed))
    left = ids(child.ranges[0] for child in nest.children if row not in child.scopes)
    tiles, lane = draft.split(row.arg.id, lanes, evenly=True)
    row = find_range(draft.kernel, lane)
    if tiles:
        left += _end_at_masks(draft, row, products)
    for child in draft.nests[lane].walk():
        is_plain = child.is_reduction and not child.children and not products_in(child)
        last = child.ranges[-1]
        is_long = divides(PARTIAL_RESULTS, last) or last.src[0].op is Ops.CONST
        is_long &= size_of(last) >= 16 * PARTIAL_RESULTS
        is_free = last.arg.kind is AxisKind.FREE and row in child.scopes
        if is_plain and is_long and is_free and child.weight <= 4:
            draft.lanes(last.arg.id, PARTIAL_RESULTS, AxisKind.UNROLL)
            is_sum = any(x.arg.op is Ops.ADD and x.dtype.is_float for x in child.binders)
            if is_sum and size_of(last) > 2 * PARTIAL_RESULTS * SUMMED_TOGETHER:
                draft.block(last.arg.id, SUMMED_TOGETHER)

    tiled: dict[int, list[int]] = {}  # The sums inside each range whose points share a tile.
    for found in products:
        whole = draft.product(found.summed[0], found.packed)
        unrolled = draft.nests[whole.summed[0]].outer[-1]
        if unrolled not in whole.rows or draft.nests[unrolled.arg.id].is_reduction:
            continue
        axis, product = _block_terms(draft, whole, unrolled, lanes)
        # A stage inside the row is already laid out with the lanes side by side.
        if product.wide.op is not Ops.INDEX or row not in product.wide.src[0].scopes:
            draft.pack(product.summed[0], product.packed, product.summed)
        tiled.setdefault(axis, []).append(product.summed[-1])
    for axis, sums in tiled.items():
        inside = [products_in(draft.nests[summed])[0] for summed in sums]
        unrolled = draft.nests[sums[0]].outer[-1]
        rows = tile_for(draft, inside[0], unrolled, row).rows
        draft.mark(draft.split(axis, rows, evenly=True)[1], AxisKind.UNROLL)
        unroll_sums(draft, inside)

    for axis in [child.ranges[-1].arg.id for child in draft.nests[lane].walk()]:
        child = draft.nests[axis]
        if not child.is_reduction and axis != lane:
            for inner in unroll_runs(draft, child.work, row, child.ranges[-1:])[1]:
                draft.mark(inner, AxisKind.UNROLL)
    draft.mark(lane, AxisKind.VECTOR)
    return left


def _end_at_masks(draft: Draft, row: UOp, products: list[Product]) -> list[int]:
    """Returns a range of each new nest."""
    new = []
    for product in products if draft.device.phases else ():
        found = find_masked_keys(draft.kernel, product.summed[0], row)
        if found is not None and draft.decide("loops that end at a mask", 1, 0):
            first = draft.new_ids(found.new_ranges)
            draft.apply(EndAtMask(product.summed[0], row.arg.id, first))
            nests = dict.fromkeys(draft.nests[first + n] for n in range(found.new_ranges))
            new += [nest.ranges[0].arg.id for nest in nests]
    return new


def _block_terms(draft: Draft, product: Product, unrolled: UOp, lanes: int) -> tuple[int, Product]:
    """Cut a long sum, so that a block of both factors stays in the nearest cache for every tile.

    Returns the range to tile, and the product within one block.
    """
    summed, *others = product.reduction.closes
    term_bytes = (size_of(unrolled) + lanes) * product.reduction.dtype.itemsize
    terms = power_of_two(draft.cache_bytes(0) * 3 // 4 // term_bytes)
    if terms < MIN_TERMS:
        return unrolled.arg.id, product
    terms = draft.decide("terms in a block", terms, terms // 2, 2 * terms)
    low, high = summed.src[0].bounds
    is_long = low > 0 and 2 * terms < high <= FUSED_BLOCK * terms
    if others or not is_long or unrolled.src[0].op is not Ops.CONST:
        return unrolled.arg.id, product
    inner = draft.block(summed.arg.id, terms)
    (axis,) = draft.accumulate(summed.arg.id, [unrolled.arg.id])
    return axis, draft.product(inner, product.packed)
