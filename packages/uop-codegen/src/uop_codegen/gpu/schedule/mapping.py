"""Maps a loop nest with no contraction onto groups and threads, in one of two ways.

- By points: each thread takes one result, or one vector of them, and runs any inner nest alone.
- By rows: each group takes one point of the outer ranges, and its threads share each inner nest.

The choice is the one whose neighbouring threads read neighbouring elements. A long reduction with
too few results to fill the device is first cut into blocks, which an earlier phase reduces.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from uop.ir import AxisKind, Ops, UOp
from uop.runtime.description import Grid
from uop_codegen.gpu.schedule.accesses import (
    accesses_in,
    aligned_lanes,
    count_along,
    dividing_lanes,
)
from uop_codegen.gpu.schedule.steps import Enclose, Interleave
from uop_codegen.grain import power_of_two
from uop_codegen.loops.ranges import is_free
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, most_points, points_of, size_of, stride
from uop_codegen.schedule.parallel import reads_a_sibling
from uop_codegen.schedule.steps import Merge, find_range

GROUP_SIZE = 256
"""Small enough that several groups share a unit, and one runs while another waits."""
GROUPS_PER_UNIT = 4
CHEAP_NEST = 32
"""Work that each thread may repeat, where sharing it would take a barrier."""
SECTOR = 8
"""Neighbouring elements that fill the smallest transfer from memory."""
MIN_BLOCK = 16
"""The fewest terms that a thread reduces before it writes a partial result."""


class Mapper:
    def __init__(self, draft: Draft, grid: Grid) -> None:
        self.draft, self.grid = draft, grid
        self.threads = power_of_two(min(grid.threads, GROUP_SIZE))
        self.fewest = min(max(grid.subgroup, self.threads // 8), self.threads)
        """The threads that run together, even on a device that does not say how many do."""
        self.groups = grid.units * GROUPS_PER_UNIT
        """As many as keep the device busy."""

    def map_nest(self, axis: int) -> None:
        """Schedule an outermost nest that writes memory."""
        nest = self.draft.nests[axis]
        for child in nest.children:
            self._split_long(self.draft.nests[axis], self.draft.nests[child.ranges[0].arg.id])
        self._map(axis)

    def map_total(self, axis: int) -> None:
        """Reduce blocks of an outermost reduction in an earlier phase, if it is long."""
        self._split_long(None, self.draft.nests[axis])

    def map_scalars(self) -> None:
        """One group finishes the reductions of a kernel whose results have no ranges."""
        group = self.draft.new_ids()
        self.draft.apply(Enclose(None, group))
        self._share(self.draft.nests[group].children, [])

    def _map(self, axis: int) -> None:
        nest = self.draft.nests[axis]
        outer = self._outer_ranges(nest)
        if outer and self._is_by_rows(nest, outer):
            self._map_rows(nest, outer)
        elif outer:
            self._map_points(nest, outer)

    def _outer_ranges(self, nest: Nest, start: int = 0) -> list[UOp]:
        """The free ranges up to the first in which a costly nest sits, as more would repeat it."""
        hanging = {child.outer[-1] for child in nest.children if not is_cheap(child)}
        outer = []
        for axis in itertools.takewhile(is_free, nest.ranges[start:]):
            outer.append(axis)
            if axis in hanging:
                break
        return outer

    def _is_by_rows(self, nest: Nest, outer: list[UOp]) -> bool:
        children = [child for child in nest.children if child.outer[-1] in outer]
        rest = nest.ranges[len(outer) :]
        if all(map(is_cheap, children)) or not all(map(is_free, rest)):
            return False
        longest = max(points_of(rest), *(points_of(child.ranges) for child in children))
        if longest < self.fewest:
            return False
        is_few = points_of(outer) < min(self.groups * SECTOR, longest * SECTOR)
        return is_few or not all(_runs_down_columns(child, outer[-1]) for child in children)

    def _map_rows(self, nest: Nest, outer: list[UOp]) -> None:
        children = [child for child in nest.children if child.outer[-1] in outer]
        rest = self._outer_ranges(nest, len(outer))
        self._share(children, rest, rows=points_of(outer))
        for axis in ids(outer):
            self.draft.mark(axis, AxisKind.GROUP)

    def _share(self, children: Sequence[Nest], rest: list[UOp], rows: int = 1) -> None:
        """The threads of a group share each of the nests in it, and the ranges `rest`."""
        draft = self.draft
        shared = [self._outer_ranges(child) for child in children] + [rest]
        axes = [self._flatten(ids(ranges)) for ranges in shared if ranges]
        longest = max((size_of(find_range(draft.kernel, axis)) for axis in axes), default=1)
        # With rows to spare, a thread takes several vectors: more loads are in flight, and fewer
        # threads have results to combine.
        many = rows >= self.groups
        most = self.threads if many else power_of_two(self.grid.threads)
        wanted = max(power_of_two(longest / 4 if many else 2 * longest - 1), self.fewest)
        for axis in axes:
            draft.apply(Interleave(axis, min(wanted, most), draft.new_ids()))

    def _map_points(self, nest: Nest, outer: list[UOp]) -> None:
        draft, points = self.draft, points_of(outer)
        is_light = all(map(is_cheap, nest.children))
        axis = self._flatten(ids(outer), vectors=is_light or points >= self.groups * self.threads)
        count = size_of(find_range(draft.kernel, axis))
        # Few threads with much to do are spread over all the units.
        spread = max(power_of_two(count / self.grid.units), self.fewest)
        groups, thread = draft.split(axis, self.threads if is_light else min(spread, self.threads))
        draft.mark(thread, AxisKind.THREAD)
        if groups:
            draft.mark(axis, AxisKind.GROUP)
        else:
            draft.apply(Enclose(axis, draft.new_ids()))

    def _flatten(self, axes: list[int], *, vectors: bool = True) -> int:
        """Merge neighbouring ranges into one that counts vectors, where accesses allow them."""
        draft = self.draft
        nest, last = draft.nests[axes[0]], find_range(draft.kernel, axes[-1])
        accesses = accesses_in(nest.all_work())
        is_whole = vectors and last is nest.ranges[-1]
        find_lanes = aligned_lanes if len(axes) == 1 else dividing_lanes
        lanes = find_lanes(draft.device, accesses, last) if is_whole else 1
        inside = [child for child in nest.children if last in child.scopes]
        if not all(_runs_down_columns(child, last) or is_cheap(child) for child in inside):
            lanes = 1
        if lanes > 1 and (len(axes) > 1 or last.src[0].bounds.high > lanes):
            axes = [*axes[:-1], *self._vectorize(nest, last, lanes)]
        else:
            self._vectorize_inner(nest, last)
        if is_whole and not nest.children and axes[-1] == last.arg.id:
            axes = self._tile_transpose(axes, accesses, last)
        for inner in axes[1:]:
            draft.apply(Merge(axes[0], inner))
        return axes[0]

    def _vectorize_inner(self, nest: Nest, thread: UOp) -> None:
        """A thread that walks along a row by itself loads it in vectors."""
        for child in nest.children:
            if child.is_reduction and not child.children and thread in child.scopes:
                last = child.ranges[-1]
                lanes = dividing_lanes(self.draft.device, accesses_in(child.work), last)
                if lanes > 1:
                    self._vectorize(child, last, lanes)

    def _vectorize(self, nest: Nest, axis: UOp, lanes: int) -> list[int]:
        """Gives the range that counts vectors, unless there is only one."""
        draft, size = self.draft, axis.src[0]
        is_whole = size.op is Ops.CONST and size.value % lanes == 0
        if nest.is_reduction and not is_whole:
            # A vector that may be partial is reduced by itself, behind its own branch.
            outer, lane = [axis.arg.id], draft.block(axis.arg.id, lanes)
        else:
            outer, lane = draft.split(axis.arg.id, lanes)
        draft.mark(lane, AxisKind.VECTOR)
        return outer

    def _tile_transpose(self, axes: list[int], accesses: list[UOp], last: UOp) -> list[int]:
        """Give neighbouring threads a patch, where both sides of a transpose use whole sectors."""
        strided = [a for a in accesses if stride(a, last) not in (0, 1, -1, None)]
        for axis in axes[:-1]:
            across = next((s for a in strided for s in a.scopes if s.arg.id == axis), None)
            if across is None or not count_along(strided, across):
                continue
            if across.src[0].op is Ops.CONST and size_of(across) % SECTOR == 0:
                outer, inner = self.draft.split(axis, SECTOR)
                at = axes.index(axis)
                axes = [*axes[:at], *outer, *axes[at + 1 :], inner]
                self.draft.reorder(axes)
                break
        return axes

    def _split_long(self, nest: Nest | None, child: Nest) -> None:
        """Stage the partial results of a reduction's blocks, and schedule the phase that does."""
        if not (child.is_reduction and self.draft.device.phases) or child.children:
            return
        if nest is not None and reads_a_sibling(nest, child):
            return
        kept = [axis for axis in nest.ranges if axis in child.scopes] if nest else []
        if not all(map(is_free, kept)):
            return
        points = points_of(kept)
        if kept and points >= SECTOR and _runs_down_columns(child, kept[-1]):
            blocks, least = self.groups * self.threads * 2 // points, MIN_BLOCK
        else:
            blocks, least = self.groups * 2 // points, MIN_BLOCK * self.threads
        # A sum that may be long is split: a spare phase costs less than an idle device.
        if blocks < 4 or most_points(child.ranges) < 4 * least:
            return
        block = max(power_of_two(1.5 * points_of(child.ranges) / blocks), least)
        axis = cut_into_blocks(self.draft, child, block)
        if axis is not None:
            outer = ids(self.draft.nests[axis].ranges)
            self._map(self.draft.pack(axis, None, [*outer, *ids(kept)])[0])


def cut_into_blocks(draft: Draft, reduction: Nest, block: int) -> int | None:
    """Reduce blocks of about this many terms first. Gives a range over the blocks, if any."""
    for axis in reversed(reduction.ranges):
        if axis.src[0].bounds.high > block:
            draft.block(axis.arg.id, block)
            return int(axis.arg.id)
        block = max(block // size_of(axis), 1)
    return None


def is_cheap(nest: Nest) -> bool:
    weight = sum(work.weight for work in nest.work)
    return not nest.children and most_points(nest.ranges) * weight <= CHEAP_NEST


def _runs_down_columns(child: Nest, outer: UOp) -> bool:
    """Whether an inner nest's reads are coalesced when threads take neighbours along `outer`."""
    reads = [a for a in accesses_in(child.all_work()) if outer in a.scopes and a.op is Ops.INDEX]
    return count_along(reads, outer) >= count_along(reads, child.ranges[-1]) and child.is_reduction
