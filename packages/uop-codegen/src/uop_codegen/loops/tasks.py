"""Cuts each outermost free loop, and the rectangular nest in it, into tasks for threads.

The cuts depend on the sizes alone, and partial results are combined in the order of the tasks, so
no result depends on the number of threads. A loop with little work is one task, which runs on the
calling thread.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from uop import dtypes
from uop.ir import AxisKind, Ops, UOp
from uop.ir.loops import alloc, branch, load, loop, store
from uop.plugins import PassContext
from uop.runtime.description import Description
from uop_codegen.grain import MANY_TASKS, TASK_WORK
from uop_codegen.loops.atomics import float_atomics
from uop_codegen.loops.copies import Copy, Tile
from uop_codegen.loops.costs import total_work
from uop_codegen.loops.nests import rectangular_nest
from uop_codegen.loops.private import PrivateCopies
from uop_codegen.loops.ranges import (
    ceiling,
    is_free,
    lanes_of,
    quotient,
    serial_range,
    settle,
    task_range,
)
from uop_codegen.loops.reductions import Reducers, find_reducers
from uop_codegen.loops.sweep import expand_loops
from uop_codegen.region import Region
from uop_codegen.scopes import admit, sorted_scopes


class _Cut(NamedTuple):
    task: UOp
    tiles: dict[UOp, Tile]


def split_tasks(graph: UOp, context: PassContext) -> UOp:
    device = context.device

    def split(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
        kinds = [x.arg.kind for x in around if x.op is Ops.RANGE]
        if not is_free(node.src[0]) or any(kind is not AxisKind.ORDERED for kind in kinds):
            return None
        return _split(Region(node), device, is_repeatable=graph.arg.repeatable)

    return expand_loops(graph, split) if device.phases else graph


def _split(region: Region, device: Description, *, is_repeatable: bool) -> Sequence[UOp] | None:
    reducers = find_reducers(region)
    if reducers is None:
        return None
    work = settle(total_work(region))
    wanted = settle(quotient(work, TASK_WORK).maximum(1).minimum(MANY_TASKS))
    if wanted.bounds.high == 1:
        return None
    nest = rectangular_nest(region)

    private = PrivateCopies(region, device)
    racing = float_atomics(region) if is_repeatable else set()
    if not racing.issubset(private.memories.values()):
        return None

    def shared(*guards: UOp) -> Sequence[UOp]:
        if racing:
            return Copy(region, guards).loop(region.initial)
        return _run(region, reducers, _cut(nest, wanted, device), guards, None)

    if not private.memories:
        return shared()
    copies = settle(private.affordable(work))

    def apart(*guards: UOp) -> Sequence[UOp]:
        return _run(region, reducers, _cut(nest, wanted.minimum(copies), device), guards, private)

    if copies.op is Ops.CONST:
        return apart() if copies.arg > 0 else shared()
    return branch(settle(copies > 0), apart, shared)


def _cut(nest: Sequence[UOp], wanted: UOp, device: Description) -> _Cut:
    """At most `wanted` tiles. An inner range is cut only if the outer ones are too few."""
    blocks, counts = [], []
    for scope in nest:
        size, lanes = scope.src[0].maximum(0), max(lanes_of(scope), 1)
        blocks.append(settle(ceiling(size.maximum(1), wanted * lanes) * lanes))
        counts.append(settle(ceiling(size, blocks[-1])))
        wanted = quotient(wanted, counts[-1].maximum(1)).maximum(1)
    total = counts[0]
    for count in counts[1:]:
        total *= count
    total = settle(total.minimum(MANY_TASKS))  # It is no more, but its bounds do not show that.
    rest = task = task_range(total, device)
    tiles = {}
    for scope, block, count in reversed(list(zip(nest, blocks, counts, strict=True))):
        start = settle((rest if scope is nest[0] else rest.apply(Ops.REM, rest, count)) * block)
        tiles[scope] = Tile(start, settle(block.minimum(scope.src[0] - start)))
        rest = quotient(rest, count)
    return _Cut(task, tiles)


def _run(
    region: Region,
    reducers: Reducers,
    cut: _Cut,
    guards: Sequence[UOp],
    private: PrivateCopies | None,
) -> list[UOp]:
    """Run the tasks, and then combine what each has left in memory of its own."""
    values = [admit(x, guards) for x in region.initial]
    scopes = sorted_scopes([region.node, *guards])
    memories = {slot: x for slot, x in enumerate(values) if x.dtype.is_memory}
    if private:
        memories |= private.allocate(scopes)
    memories |= {
        slot: alloc(dtypes.stored(values[slot].dtype), MANY_TASKS, *scopes) for slot in reducers
    }

    def one_task(*carried: UOp) -> list[UOp]:
        versions = dict(zip(memories, carried, strict=True))
        if private:
            versions |= private.clear(versions, cut.task)
        start = reducers.start(values)
        start = [x if slot in reducers else versions.get(slot, x) for slot, x in enumerate(start)]
        edit = private.edit(cut.task) if private else None
        ends = Copy(region, guards, edit, cut.tiles).loop(start)
        return [
            store(versions[slot], cut.task, ends[slot].cast(versions[slot].dtype))
            if slot in reducers
            else ends[slot]
            for slot in memories
        ]

    ends = dict(zip(memories, loop(cut.task, list(memories.values()), one_task), strict=True))
    tasks = cut.task.src[0]
    for slot, end in ends.items():
        if slot in reducers:
            values[slot] = _combine(reducers, slot, values[slot], end, tasks)
        elif private and slot in private.memories:
            values[slot] = private.merge(slot, values[slot], end, tasks)
        else:
            values[slot] = end
    return values


def _combine(reducers: Reducers, slot: int, initial: UOp, parts: UOp, tasks: UOp) -> UOp:
    task = serial_range(tasks)
    part = load(parts, task).cast(initial.dtype)
    return loop(task, [initial], lambda total: [reducers[slot].combine(total, part)])[0]
