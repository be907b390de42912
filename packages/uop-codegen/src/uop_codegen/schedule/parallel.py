"""Cuts a kernel's outer loops into tasks.

The cuts depend on the kernel and the device alone, so results do not depend on the thread count.
"""

from __future__ import annotations

from collections.abc import Sequence

from uop.ir import AxisKind, UOp
from uop_codegen.grain import MANY_TASKS, TASK_WORK, power_of_two
from uop_codegen.schedule.columns import MAX_ROWS, walks_down_columns
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, most_points, points_of, size_of
from uop_codegen.schedule.vectors import choose_vectors

FEW_POINTS = 16
MIN_BLOCK = 16
"""Terms for each partial result, which is written and read again."""


def _work_inside(nest: Nest, axis: UOp) -> int:
    """The work in one iteration of a range."""
    work = sum(w.trips * w.weight for w in nest.all_work() if axis in w.path)
    path = nest.ranges[: nest.ranges.index(axis) + 1]
    return max(work // points_of(path), 1)


def parallelize(draft: Draft, axis_id: int) -> None:
    """Run the leading ranges of an outermost nest as tasks, as far in as they are large enough."""
    nest = draft.nests[axis_id]
    hanging = {child.outer[-1] for child in nest.children}
    chosen: list[int] = []
    tasks = 1
    for axis in nest.ranges:
        if axis.arg.kind is not AxisKind.FREE or axis.src[0].scopes or tasks >= MANY_TASKS:
            break
        grain = TASK_WORK // _work_inside(nest, axis)
        if grain > 1:
            chosen += draft.split(axis.arg.id, grain)[0]
            break
        chosen.append(axis.arg.id)
        tasks *= size_of(axis)
        if axis in hanging:  # Tasks further in would each repeat the inner nest that runs here.
            break
    for outer in chosen:
        draft.mark(outer, AxisKind.PARALLEL)


def stage_partial_results(draft: Draft, axis_id: int) -> list[int]:
    """Reduce blocks in an earlier phase, where the outer loops are few or would stride memory.

    Returns a range of each new outermost nest.
    """
    nest = draft.nests[axis_id]
    if not draft.device.phases:
        return []
    if nest.is_reduction:
        return _stage_blocks(draft, nest.ranges[0], _block_for_tasks(nest), ())
    staged = []
    waiting = _in_order_of_use(nest.children)
    while waiting:
        axis = waiting.pop(0)
        nest, child = draft.nests[axis_id], draft.nests[axis]
        kept = ids(r for r in nest.ranges if r in child.scopes)
        is_read = any(_reads(draft.nests[later], child) for later in waiting)
        partial = _stage_blocks(draft, child.ranges[0], _block_for_child(draft, nest, child), kept)
        staged += partial
        if partial and is_read and kept and len(child.binders) == 1:
            staged.append(draft.stage_result(axis, kept)[0])
    return staged


def _stage_blocks(draft: Draft, axis: UOp, block: int | None, kept: Sequence[int]) -> list[int]:
    if block is None or axis.src[0].bounds.high <= block * 3 // 2:
        return []
    draft.block(axis.arg.id, block)
    return draft.pack(axis.arg.id, None, [axis.arg.id, *kept])[:1]


def _block_for_tasks(nest: Nest) -> int:
    """A power of two, so that whole vectors fill it."""
    work = sum(w.trips * w.weight for w in nest.all_work()) // size_of(nest.ranges[0])
    return power_of_two(TASK_WORK // max(work, 1))


def _reads(nest: Nest, other: Nest) -> bool:
    return not set(other.binders).isdisjoint(UOp.sink(*nest.binders).toposort())


def reads_a_sibling(nest: Nest, child: Nest) -> bool:
    """As a variance reads its mean. Each block in an earlier phase would run that loop again."""
    return any(_reads(child, other) for other in nest.children if other is not child)


def _in_order_of_use(nests: Sequence[Nest]) -> list[int]:
    """A range of each nest, after those of the nests that it reads."""
    ordered = sorted(nests, key=lambda nest: sum(_reads(nest, other) for other in nests))
    return [nest.ranges[0].arg.id for nest in ordered]


def _block_for_child(draft: Draft, nest: Nest, child: Nest) -> int | None:
    if not child.is_reduction or child.children or reads_a_sibling(nest, child):
        return None
    if most_points(nest.ranges) < FEW_POINTS:
        return max(_block_for_tasks(child), MIN_BLOCK if len(child.ranges) == 1 else 1)
    lanes = choose_vectors(draft, nest).axes
    if set(lanes).isdisjoint(ids(child.scopes)):
        return None
    # Vectors run across the outputs, so the reduction walks down columns.
    axis, points = child.ranges[0], points_of(nest.ranges)
    is_narrow = points < FEW_POINTS * draft.lanes_for(child.work)
    if len(child.ranges) > 1:
        return _block_for_tasks(child) if is_narrow else None
    is_large = child.work[0].trips * child.binders[0].dtype.itemsize > draft.cache_bytes(1)
    if is_large and walks_down_columns(draft, nest, child):
        blocks = max(FEW_POINTS * size_of(nest.ranges[-1]) // points, 1)
        rows = min(max(power_of_two(size_of(axis) / blocks), MIN_BLOCK), MAX_ROWS)
        return rows if rows < size_of(axis) else None
    return max(_block_for_tasks(child), MIN_BLOCK) if is_narrow else None
