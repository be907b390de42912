"""How a contraction in panels is cut: into blocks for the cache, and into tasks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from uop.ir import Ops
from uop_codegen.schedule.draft import Draft
from uop_codegen.schedule.nests import points_of, size_of
from uop_codegen.schedule.products import Product, is_contiguous
from uop_codegen.schedule.steps import find_range
from uop_codegen.schedule.tiles import UNROLLED_TERMS, Form, Tile, even

MIN_TASKS = 8
TASKS_PER_CORE = 4
MIN_PANELS_PER_BLOCK = 4
MIN_TILES_PER_PACK = 16
"""Register tiles that use a packed block, before it is worth packing again for another task."""
MANY_TILES = 128
STREAMING_ROWS = 24
"""With no more, a row-major factor is read where it is, a few of its rows at once."""
STREAMED_TERMS = 8
MIN_TERMS = 16
FEW_ROWS = 256
"""With no more, packing is a large share of the time, so it reads long runs of memory."""
RUN_BYTES = 1024
MAX_BLOCKS = 1024
"""Of terms. Their sums are added one by one, which more would make inexact."""


class Blocking(NamedTuple):
    terms: int | None
    """In one block of the sum, if that is cut."""
    panels: int
    bands: int
    """How many cuts of the rows would make enough tasks."""
    is_streamed: bool


def choose_blocking(
    draft: Draft,
    form: Form,
    tile: Tile,
    products: Sequence[Product],
    batches: int,
    *,
    has_slivers: bool,
) -> Blocking:
    """A block of panels stays in the second-level cache while every row passes it."""
    itemsize = form.product.reduction.dtype.itemsize
    panel_bytes = tile.lanes * itemsize  # Of one term.
    room = draft.cache_bytes(1) * draft.decide("eighths of the cache", 4, 2, 6) // 8
    rows, panels = points_of(form.product.rows), math.ceil(size_of(form.columns) / tile.lanes)
    is_row_major = all(is_contiguous(product.wide, form.columns) for product in products)
    is_long = is_row_major and size_of(form.columns) * itemsize >= RUN_BYTES
    is_streamed = is_long and not has_slivers and rows <= STREAMING_ROWS
    run = RUN_BYTES // panel_bytes
    narrowest = _narrowest_block(rows, run, has_slivers=has_slivers)
    fewest = min(max(run if is_long and rows <= FEW_ROWS else 0, narrowest), panels)
    streamed_terms = STREAMED_TERMS * math.ceil(rows / tile.rows)
    terms = _terms_in_a_block(
        draft, products, streamed_terms if is_streamed else room // (fewest * panel_bytes)
    )
    is_streamed = is_streamed and terms is not None

    depth = sum(points_of(product.reduction.closes) for product in products)
    tasks = max(MIN_TASKS, TASKS_PER_CORE * draft.device.cores)
    tasks = draft.decide("tasks", tasks, tasks // 2, 2 * tasks)
    # Rows that stay in that cache themselves can pass each panel alone, at no cost.
    rows_stay = rows * depth * itemsize <= draft.cache_bytes(1) * 3 // 4
    wanted = max(batches * panels // tasks, 1 if rows_stay and not has_slivers else narrowest)
    # Many rows make the tasks by themselves, and each then writes whole rows of the result.
    if rows >= MANY_TILES * tile.rows and draft.decide("whole rows", 1, 0):
        wanted = panels
    # If the factor is streamed, it is the running results that stay, in the nearest cache.
    fitting = draft.cache_bytes(0) // 2 / rows if is_streamed else room / (terms or depth)
    per_block = _equal_part(panels, max(min(round(fitting / panel_bytes), wanted), 1))
    bands = _bands(batches * math.ceil(panels / per_block), tasks, draft.device.cores)
    return Blocking(terms, per_block, bands, is_streamed)


def _narrowest_block(rows: int, run: int, *, has_slivers: bool) -> int:
    """In panels, of which `run` make a long run of memory."""
    if has_slivers:  # Each block packs them again.
        return 2 * run
    # Few rows would rather pass more blocks than have another task pack the same one again.
    return MIN_PANELS_PER_BLOCK // 2 if rows <= FEW_ROWS else MIN_PANELS_PER_BLOCK


def _terms_in_a_block(draft: Draft, products: Sequence[Product], terms: int) -> int | None:
    """About as many as given, or `None` if the sums are better left whole."""
    terms = draft.decide("terms in a block", terms, terms // 2, 2 * terms, 4 * terms)
    depths = [points_of(product.reduction.closes) for product in products]
    is_exact = all(r.src[0].op is Ops.CONST for p in products for r in p.reduction.closes)
    is_cut = is_exact and 3 * terms < 2 * min(depths) and max(depths) <= MAX_BLOCKS * terms
    return terms if is_cut else None


def _bands(blocks: int, tasks: int, cores: int) -> int:
    bands = math.ceil(tasks / blocks)
    if blocks < 2 * tasks:  # Then let every core have equally many.
        bands += -bands % (cores // math.gcd(blocks, cores))
    return bands


def _equal_part(size: int, most: int) -> int:
    """A divisor, if one is near `most`: a few unequal tasks leave a core waiting at the end."""
    return next((n for n in range(most, most // 2, -1) if size % n == 0), even(size, most))


def cut_bands(
    draft: Draft, axes: list[int], wanted: int, tiles_each: int, most: float
) -> tuple[list[int], list[int]]:
    """Ranges over groups of rows, as those over about `wanted` bands and those within one."""
    sizes = [size_of(find_range(draft.kernel, axis)) for axis in axes]
    total = math.prod(sizes)
    per_band = max(min(math.ceil(total / wanted), most), MIN_TILES_PER_PACK / tiles_each)
    for place in reversed(range(len(axes)) if per_band < total else ()):
        if sizes[place] > per_band or place == 0:
            factor = even(sizes[place], math.ceil(per_band))
            outer, inner = split_outer(draft, axes[place : place + 1], factor)
            return axes[:place] + outer, inner + axes[place + 1 :]
        per_band /= sizes[place]
    return [], axes


def cut_terms(draft: Draft, product: Product, terms: int) -> tuple[int, int]:
    """Blocks of about `terms`. Returns a range over blocks, and the last range within one.

    A few outer terms, such as a filter's taps, stay whole in each block, as they are neighbours.
    """
    ranges = product.reduction.closes
    last = ranges[-1].arg.id
    place = next(n for n in reversed(range(len(ranges))) if n == 0 or points_of(ranges[n:]) > terms)
    each = points_of(ranges[place + 1 :])
    if len(ranges) > 1 and points_of(ranges[:-1]) * MIN_TERMS <= terms:
        place, each = len(ranges) - 1, points_of(ranges[:-1])
    axis, size = ranges[place].arg.id, size_of(ranges[place])
    factor = even(size, max(terms // each, 1))
    if axis != last:
        draft.block(axis, factor)
        return axis, last
    _, inner = draft.split(axis, min(math.ceil(factor / UNROLLED_TERMS) * UNROLLED_TERMS, size - 1))
    if each > 1:
        draft.reorder([axis, *product.summed[:-1], inner])
    draft.block(axis, 1)
    return axis, inner


def split_outer(draft: Draft, axes: list[int], factor: int) -> tuple[list[int], list[int]]:
    """Split a range that may be absent. Either half is left out if it would have one trip."""
    if not axes or factor == 1:
        return axes, []
    outer, inner = draft.split(axes[0], factor)
    return outer, [inner]
