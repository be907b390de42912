"""Cuts a contraction that is far deeper than it is wide into blocks along its sum.

A weight's gradient is one: its operands would pass through the cache once for each tile, and its
few results would make few tasks. Each block is a contraction that fits, in an earlier phase.
"""

from __future__ import annotations

import math

from uop_codegen.grain import power_of_two
from uop_codegen.schedule.draft import Draft
from uop_codegen.schedule.nests import Nest, points_of, size_of, stride
from uop_codegen.schedule.products import products_in, reads_of

MIN_DEPTH = 1024
DEPTH_PER_SIDE = 4
BLOCK_DEPTH = 256
MAX_BLOCKS = 64
OPERANDS_PER_PARTIAL = 4
"""The partial results stay this many times smaller than the operands."""


def stage_deep_blocks(draft: Draft, nest: Nest) -> list[int]:
    """Returns a range of the new outermost nest, if there is one."""
    if not draft.device.phases or len(nest.children) != 1 or nest.children[0].children:
        return []
    products = products_in(nest.children[0])
    if not products or nest.is_reduction:
        return []
    product = products[0]
    summed = product.reduction.closes
    depth, rows, columns = (points_of(ranges) for ranges in (summed, product.rows, product.columns))
    affordable = depth * (rows + columns) // (OPERANDS_PER_PARTIAL * rows * columns)
    blocks = power_of_two(min(depth // BLOCK_DEPTH, affordable, size_of(summed[0]), MAX_BLOCKS))
    if depth < max(MIN_DEPTH, DEPTH_PER_SIDE * max(rows, columns)) or blocks < 4:
        return []

    def place(axis_id: int) -> tuple[bool, bool, int]:
        """Each side's ranges stay together, in the order of its memory, so that they can merge."""
        axis = by_id[axis_id]
        factor = product.tall if axis in product.rows else product.wide
        step = max((abs(stride(read, axis) or 0) for read in reads_of(factor)), default=0)
        return axis in product.rows or axis in product.columns, axis in product.columns, -step

    by_id = {r.arg.id: r for r in nest.ranges if r in product.reduction.scopes}
    axis = summed[0].arg.id
    draft.block(axis, math.ceil(size_of(summed[0]) / blocks))
    return draft.pack(axis, None, [axis, *sorted(by_id, key=place)])[:1]
