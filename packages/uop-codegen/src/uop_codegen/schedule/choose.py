"""Chooses a kernel's schedule from the device's description, one outermost loop nest at a time."""

from __future__ import annotations

import math

from uop.ir import AxisKind, Group, Ops, UOp
from uop.plugins import PassContext
from uop_codegen.schedule.columns import sweep_rows
from uop_codegen.schedule.depth import stage_deep_blocks
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, size_of
from uop_codegen.schedule.parallel import parallelize, stage_partial_results
from uop_codegen.schedule.products import products_in
from uop_codegen.schedule.scatters import free_digits
from uop_codegen.schedule.steps import Merge, Step
from uop_codegen.schedule.vectors import choose_vectors, unroll_short_reductions, vectorize_axis

SHARING_ROWS = 4
"""Rows of a matrix that share each load of the vector that it is multiplied by."""


def choose_schedule(kernel: UOp, context: PassContext) -> UOp:
    device = context.device
    if device.grid is None:
        return _draft(kernel, context).kernel
    from uop_codegen.gpu import schedule as gpu  # noqa: PLC0415 - a CPU never loads it

    if device.grid.lockstep:
        draft = Draft(kernel, context)
        _merge_contiguous(draft)
        gpu.map_threads(draft, device.grid)
    else:
        draft = _draft(kernel, context)
        gpu.map_tasks(draft)
    return gpu.finish(draft.kernel, context)


def choose_steps(kernel: UOp, context: PassContext) -> tuple[Step, ...]:
    """The steps that `choose_schedule` takes on a device with no grid, for `replay`."""
    return tuple(_draft(kernel, context).steps)


def _draft(kernel: UOp, context: PassContext) -> Draft:
    draft = Draft(kernel, context)
    _merge_contiguous(draft)
    if [axis for nest in draft.outermost for axis in stage_deep_blocks(draft, nest)]:
        _merge_contiguous(draft)
    for nest in draft.outermost:
        axis = nest.ranges[0].arg.id
        free_digits(draft, nest)
        left = _tile_contractions(draft, draft.nests[axis])
        if left is None:
            left = [*stage_partial_results(draft, axis), axis]
        else:
            parallelize(draft, axis)
        for other in left:
            _schedule_plain(draft, other)
    unroll_short_reductions(draft)
    return draft


def _tile_contractions(draft: Draft, nest: Nest) -> list[int] | None:
    if not any(map(products_in, nest.walk())):
        return None
    # Loading these modules is a twentieth of a simple kernel's first call.
    from uop_codegen.schedule.contraction import tile_contractions  # noqa: PLC0415

    return tile_contractions(draft, nest)


def _schedule_plain(draft: Draft, axis: int) -> None:
    nest = draft.nests[axis]
    lanes = choose_vectors(draft, nest).axes
    shares = _shares_an_operand(nest, lanes)
    if shares:
        _read_rows_together(draft, nest.ranges[-1])
    for chosen in lanes if shares else sweep_rows(draft, nest, lanes):
        vectorize_axis(draft, chosen, 2 if shares else 4)
    if not nest.outer and not nest.is_reduction:
        parallelize(draft, axis)


def _read_rows_together(draft: Draft, rows: UOp) -> None:
    """Rows that are far apart make long streams, which a CPU prefetches by itself."""
    axis, count = rows.arg.id, draft.decide("rows at once", SHARING_ROWS, 2, 8)
    apart = math.ceil(size_of(rows) / count)
    is_long = rows.src[0].op is Ops.CONST and apart >= count and draft.splits_evenly(axis, apart)
    if is_long:
        _, inner = draft.split(axis, apart, evenly=True)
        draft.reorder([inner, axis])
        draft.mark(axis, AxisKind.UNROLL)
    else:
        draft.mark(draft.split(axis, count)[1], AxisKind.UNROLL)


def _shares_an_operand(nest: Nest, lanes: tuple[int, ...]) -> bool:
    """Whether each point is one light vector reduction, with an operand that all points read."""
    last = nest.ranges[-1]
    if nest.is_reduction or last.arg.kind is not AxisKind.FREE or len(nest.children) != 1:
        return False
    child = nest.children[0]
    if child.children or last not in child.scopes or set(lanes).isdisjoint(ids(child.ranges)):
        return False
    is_light = child.is_reduction and child.weight <= 6 * len(child.binders) + 2
    return is_light and any(w.node.op is Ops.INDEX and last not in w.scopes for w in child.work)


def _merge_contiguous(draft: Draft) -> None:
    """Join neighbouring ranges wherever that needs no division to take them apart again."""
    for nest in dict.fromkeys(draft.nests.values()):
        free = ids(r for r in nest.ranges if r.arg.kind is AxisKind.FREE)
        outer = free[0] if free else -1
        for inner in free[1:]:
            step = Merge(outer, inner)
            if _divisions(merged := draft.preview(step)) <= _divisions(draft.kernel):
                draft.apply(step, merged)
            else:
                outer = inner


def _divisions(kernel: UOp) -> int:
    return sum(node.op in Group.DIVISION for node in kernel.toposort())
