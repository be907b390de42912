"""Gives each iteration of an outermost free nest a thread, or a whole work-group.

A work-group is for a body whose work is in long free loops, which its threads then share.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from uop import dtypes
from uop.ir import AxisKind, Group, Ops, Space, UOp
from uop.ir.loops import after, alloc, branch, load, new_range, store
from uop.plugins import PassContext
from uop.runtime.description import Grid
from uop_codegen.gpu.loops.nest import Nest, Values, carrying
from uop_codegen.gpu.phases.spilling import PRIVATE_BYTES
from uop_codegen.loops.costs import total_work
from uop_codegen.loops.ranges import (
    SERIAL,
    ceiling,
    is_free,
    is_short,
    quotient,
    serial_range,
    settle,
)
from uop_codegen.loops.reductions import find_reducers
from uop_codegen.loops.short import write_out
from uop_codegen.loops.sweep import expand_loops
from uop_codegen.loops.views import is_known_at_launch
from uop_codegen.memory import most_bytes
from uop_codegen.region import Region
from uop_codegen.scopes import hold, sorted_scopes

THREADS = 128
LEAST_WORK = 2048
"""One thread does this many operations in the time that a launch takes."""
LONG_ROW = 64
"""From this many trips, an inner loop is worth a work-group."""
GROUPS_PER_UNIT = 8
"""Enough to hide the latency of memory, where threads take several iterations each."""
FEW_PARTS = 64
"""One thread combines this many partial results sooner than another launch would."""
SCRATCH_BYTES = 1 << 28
"""For the arrays of all iterations that run at once."""


def map_to_grid(graph: UOp, context: PassContext) -> UOp:
    grid = context.device.grid
    assert grid is not None
    if any(node.op is Ops.RANGE and node.arg.kind not in SERIAL for node in graph.toposort()):
        return graph

    def to_groups(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
        if not is_free(node.src[0]) or any(map(is_free, around)):
            return None
        region = Region(node)
        if total_work(region).bounds.high < LEAST_WORK:
            return None
        nest = _nest(region)
        return None if nest is None else _Mapper(nest, grid).results()

    def to_threads(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
        kinds = [x.arg.kind for x in around if x.op is Ops.RANGE]
        if [kind for kind in kinds if kind is not AxisKind.ORDERED] != [AxisKind.GROUP]:
            return None
        nest = _nest(Region(node)) if _is_shared(node.src[0]) else None
        return None if nest is None else _share_in_group(nest, grid)

    for expand in (to_groups, _write_out_once, to_threads, _write_out_once):
        graph = expand_loops(graph, expand)
    return graph


def _nest(region: Region) -> Nest | None:
    reducers = find_reducers(region)
    return None if reducers is None else Nest(region, reducers)


def _is_shared(scope: UOp) -> bool:
    return is_free(scope) and not is_short(scope)


def _write_out_once(node: UOp, _: Sequence[UOp]) -> Sequence[UOp] | None:
    is_once = is_free(node.src[0]) and node.src[0].src[0] is UOp.const(1)
    return write_out(Region(node)) if is_once else None


def _threads(grid: Grid) -> int:
    return min(THREADS, grid.threads)


def _share_in_group(nest: Nest, grid: Grid) -> list[UOp]:
    threads = UOp.const(max(min(_threads(grid), nest.total.bounds.high), 1))
    thread = new_range(threads, AxisKind.THREAD)

    def one_thread(totals: Values) -> Values:
        versions = {slot: totals[slot] for slot in nest.versions}
        return nest.combine(totals, nest.share(thread, threads, [thread], versions))

    around = sorted_scopes([nest.region.node])
    ends = carrying(thread, nest.versions | _held(nest.neutral, around), one_thread)
    return list(nest.combine(nest.initial, ends).values())


def _held(values: Values, scopes: Sequence[UOp]) -> Values:
    """A `THREAD` loop that starts from these stays in its group, whatever it depends on."""
    return {slot: hold(value, scopes) for slot, value in values.items()}


class _Mapper:
    def __init__(self, nest: Nest, grid: Grid) -> None:
        self._nest, self._grid = nest, grid
        self._most_groups = min(grid.units * GROUPS_PER_UNIT, grid.groups)
        arrays = [node for node in nest.region.nodes if node.op is Ops.ALLOC]
        self._room: UOp | None = None
        """How many iterations may run at once, if their arrays will be in scratch."""
        if sum(map(most_bytes, arrays)) > PRIVATE_BYTES:
            sizes = [x.src[0].maximum(0).minimum(SCRATCH_BYTES) * x.dtype.itemsize for x in arrays]
            nbytes = functools.reduce(UOp.__add__, sizes).maximum(1)
            self._room = settle(quotient(UOp.const(SCRATCH_BYTES), nbytes).maximum(1))

    def results(self) -> Sequence[UOp]:
        row = self._longest_row()
        if row is None or row.bounds.high < LONG_ROW:
            return self._by_thread()
        if row.bounds.low >= LONG_ROW:
            return self._by_group()
        return branch(settle(row >= LONG_ROW), self._by_group, self._by_thread)

    def _longest_row(self) -> UOp | None:
        """The most trips of the loops that a group would share, if no other loop is long."""
        region, nest = self._nest.region, self._nest.ranges
        loops = [x for x in region.parent if region.closer[x].op in Group.LOOP and x not in nest]
        paths = {
            scope: [x for x in region.scopes_around(region.closer[scope]) if x not in nest]
            for scope in loops
        }
        uniform = [scope for scope in loops if not any(map(is_free, paths[scope]))]
        shared = list(filter(_is_shared, uniform))
        holders = {scope for inner in shared for scope in (inner, *paths[inner])}
        if not shared or any(x not in holders and not is_short(x) for x in uniform):
            return None
        arrays = [region.scopes_around(x) for x in region.nodes if x.op is Ops.ALLOC]
        if self._room is not None and any(x in shared for path in arrays for x in path):
            return None  # Every thread of every group would need room for them.
        sizes = [scope.src[0] for scope in shared if scope.src[0] not in region.home]
        return settle(functools.reduce(UOp.maximum, sizes)) if sizes else None

    def _by_thread(self, *guards: UOp) -> list[UOp]:
        nest, grid = self._nest, self._grid
        workers = nest.total
        if self._room is not None:  # Scratch is sized for the workers before anything runs.
            workers = workers.minimum(self._room) if is_known_at_launch(workers) else self._room
        # Few iterations go to many small groups, so that every unit gets some.
        least = max(grid.subgroup, _threads(grid) // 4)
        width = quotient(workers, self._most_groups).maximum(least).minimum(_threads(grid))
        width = settle(width.minimum(workers.maximum(1)))
        groups = settle(ceiling(workers, width))
        if not nest.reducers and self._room is None:

            def one_each(group: UOp, versions: Values) -> Values:
                count = settle((nest.total - group * width).minimum(width))
                thread = new_range(count, AxisKind.THREAD)
                flat, scopes = group * width + thread, [group, thread]
                return carrying(thread, versions, lambda x: nest.iteration(flat, scopes, x))

            return self._run(groups, one_each, guards)
        groups = settle(groups.minimum(self._most_groups))
        workers = settle((groups * width).maximum(1))

        def several_each(group: UOp, versions: Values) -> Values:
            thread = new_range(width, AxisKind.THREAD)

            def one_thread(totals: Values) -> Values:
                own = {slot: totals[slot] for slot in versions}
                worker, scopes = group * width + thread, [group, thread]
                parts = nest.share(worker, workers, scopes, own)
                return nest.combine(totals, parts)

            return carrying(thread, versions | _held(nest.neutral, [group]), one_thread)

        return self._run(groups, several_each, guards)

    def _by_group(self, *guards: UOp) -> list[UOp]:
        nest = self._nest
        if not nest.reducers and self._room is None:
            return self._run(nest.total, lambda x, start: nest.iteration(x, [x], start), guards)
        groups = nest.total.minimum(self._most_groups)
        if self._room is not None:
            groups = groups.minimum(self._room)
        workers = settle(groups.maximum(1))

        def several_each(group: UOp, versions: Values) -> Values:
            return nest.share(group, workers, [group], versions, AxisKind.ORDERED)

        return self._run(settle(groups), several_each, guards)

    def _run(
        self, groups: UOp, body: Callable[[UOp, Values], Values], guards: Sequence[UOp]
    ) -> list[UOp]:
        """Run the groups, and then combine what each has left in memory."""
        nest = self._nest
        scopes = sorted_scopes([nest.region.node, *guards])
        group = new_range(groups, AxisKind.GROUP)

        def one_group(carried: Values) -> Values:
            ends = body(group, {slot: carried[slot] for slot in nest.versions})
            return ends | _stores(carried, group, ends, nest)

        start = _held(nest.versions, guards) | self._parts(self._most_groups, scopes)
        ends = carrying(group, start, one_group)
        parts = {slot: ends[slot] for slot in nest.reducers}
        if parts and groups.bounds.high > FEW_PARTS:
            parts, groups = self._gather(parts, groups, scopes), UOp.const(1)
        step = serial_range(groups)
        totals = {slot: nest.initial[slot] for slot in parts}
        if groups is UOp.const(1):
            totals = nest.combine(totals, _loads(parts, UOp.const(0), nest))
        elif parts:
            totals = carrying(step, totals, lambda x: nest.combine(x, _loads(parts, step, nest)))
        return list((nest.initial | ends | totals).values())

    def _parts(self, count: int, scopes: Sequence[UOp]) -> Values:
        return {
            slot: alloc(dtypes.stored(value.dtype), count, *scopes, space=Space.GLOBAL)
            for slot, value in self._nest.neutral.items()
        }

    def _gather(self, parts: Values, count: UOp, scopes: Sequence[UOp]) -> Values:
        """One work-group combines them all."""
        nest, threads = self._nest, _threads(self._grid)
        group, thread = new_range(1, AxisKind.GROUP), new_range(threads, AxisKind.THREAD)
        step = serial_range(settle(ceiling(count - thread, threads)))
        held = {slot: after(version, group, step) for slot, version in parts.items()}
        terms = _loads(held, step * threads + thread, nest)
        own = carrying(step, nest.neutral, lambda x: nest.combine(x, terms))
        totals = carrying(thread, nest.neutral, lambda x: nest.combine(x, own))
        return carrying(group, self._parts(1, scopes), lambda x: _stores(x, group, totals, nest))


def _stores(parts: Values, position: UOp, values: Values, nest: Nest) -> Values:
    return {
        slot: store(parts[slot], position, values[slot].cast(parts[slot].dtype))
        for slot in nest.reducers
    }


def _loads(parts: Values, position: UOp, nest: Nest) -> Values:
    return {slot: load(x, position).cast(nest.initial[slot].dtype) for slot, x in parts.items()}
