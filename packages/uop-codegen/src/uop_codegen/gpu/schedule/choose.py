"""Chooses how each outermost nest of a kernel runs on a grid, and builds the loops."""

from __future__ import annotations

from uop.ir import AxisKind, Ops, UOp, loops
from uop.plugins import PassContext
from uop.runtime.description import Grid
from uop_codegen.build_loops import build_loops
from uop_codegen.gpu.schedule.attention import plan_attention
from uop_codegen.gpu.schedule.contraction import plan_contractions
from uop_codegen.gpu.schedule.mapping import Mapper
from uop_codegen.gpu.schedule.nesting import order_misplaced_loops
from uop_codegen.gpu.schedule.scatters import release_scatter
from uop_codegen.schedule.draft import Draft
from uop_codegen.schedule.steps import Step
from uop_codegen.schedule.sums import block_sums


def map_tasks(draft: Draft) -> None:
    """Where threads do not run in lockstep, each task is a group of one thread."""
    for node in draft.kernel.toposort():
        if node.op is Ops.RANGE and node.arg.kind is AxisKind.PARALLEL:
            draft.mark(node.arg.id, AxisKind.GROUP)


def map_threads(draft: Draft, grid: Grid) -> None:
    mapper = Mapper(draft, grid)
    tilings: list[Step] = []
    outermost = draft.outermost
    for axis in [nest.ranges[0].arg.id for nest in outermost]:
        nest = draft.nests[axis]
        if nest.is_reduction:
            mapper.map_total(axis)
            continue
        if nest.ranges[0].arg.kind is AxisKind.ORDERED:
            release_scatter(draft, grid, nest)
        if (attention := plan_attention(draft, grid, draft.nests[axis])) is not None:
            tilings.append(attention)
            continue
        planned, is_whole = plan_contractions(draft, grid, axis)
        tilings += planned
        if not is_whole:
            mapper.map_nest(axis)
    if outermost and not any(result.closes for result in draft.kernel.src):
        mapper.map_scalars()
    # These turn their nests into loops, which no other step could read.
    for step in tilings:
        draft.apply(step)


def finish(kernel: UOp, context: PassContext) -> UOp:
    """The loop level of a scheduled kernel, parts of which may be there already."""
    kernel = block_sums(loops.renumber(kernel), context)
    return order_misplaced_loops(build_loops(kernel, context))
