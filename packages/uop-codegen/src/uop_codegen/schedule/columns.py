"""Reductions whose lanes run across the results, so that they walk down the columns of a matrix.

One column at a time would touch a new page at each step. So a few rows are read side by side from
left to right, and the running results wait in the nearest cache.
"""

from __future__ import annotations

from uop.ir import AxisKind, Ops
from uop_codegen.grain import power_of_two
from uop_codegen.schedule.draft import Draft
from uop_codegen.schedule.nests import Nest, size_of, stride

STREAMS = 8
"""Rows that are read side by side, so that each is still prefetched."""
MAX_ROWS = 256
"""That one task reduces."""
_LONG_ROW = 512


def walks_down_columns(draft: Draft, nest: Nest, child: Nest) -> bool:
    """Whether each step of a reduction skips a long row of an argument."""
    axis = child.ranges[0]
    for work in child.work:
        if work.node.op is Ops.INDEX and work.node.src[0].op is Ops.PARAM and axis in work.scopes:
            step, itemsize = stride(work.node, axis), work.node.dtype.itemsize
            row = itemsize * (size_of(nest.ranges[-1]) if step is None else abs(step))
            if row >= _LONG_ROW and row * size_of(axis) > draft.cache_bytes(0):
                return True
    return False


def sweep_rows(draft: Draft, nest: Nest, lanes: tuple[int, ...]) -> list[int]:
    """Returns the ranges to vectorize in the place of `lanes`."""
    column = nest.ranges[-1]
    if nest.is_reduction or lanes != (column.arg.id,) or len(nest.children) != 1:
        return list(lanes)
    child = nest.children[0]
    if not child.is_reduction or child.children or len(child.ranges) > 1:
        return list(lanes)
    low, high = child.ranges[0].src[0].bounds
    streams = draft.decide("rows read together", STREAMS, 4, 16)
    if low < 1 or not 2 * streams < high <= MAX_ROWS or not walks_down_columns(draft, nest, child):
        return list(lanes)
    width = draft.cache_bytes(0) // 2 // sum(node.dtype.itemsize for node in child.binders)
    _, inner = draft.split(column.arg.id, power_of_two(width))
    axis = child.ranges[0].arg.id
    row = draft.block(axis, streams)
    (running,) = draft.accumulate(axis, [inner])
    if draft.nests[row].ranges[0].src[0].op is Ops.CONST and child.weight <= 8:
        draft.mark(row, AxisKind.UNROLL)
    return [running, inner]
