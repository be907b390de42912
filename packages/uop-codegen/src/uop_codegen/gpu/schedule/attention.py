"""Fused attention: a group takes a tile of queries past the keys, one block of keys at a time.

Scores stay in registers, and one block of weights in local memory, so the memory that a group
needs does not grow with the sequence. When a block raises a row's peak, its sums are rescaled.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass

from uop.ir import AxisKind, UOp
from uop.runtime.description import Description, Grid
from uop_codegen.gpu.schedule.code import Array, Point, Tiles, repeat, write_results
from uop_codegen.gpu.schedule.slabs import Site, Slab, padded
from uop_codegen.gpu.schedule.softmax import Attention, find_attention
from uop_codegen.gpu.schedule.tiles import THREAD_SUMS, Multiplier, ThreadTile, thread_side
from uop_codegen.schedule.draft import Draft
from uop_codegen.schedule.nests import Nest, nests_of


@dataclass(frozen=True)
class TileAttention:
    """The nest of the range `axis` becomes a loop over groups. Both tiles have the same rows."""

    axis: int
    scores: ThreadTile
    results: ThreadTile
    device: Description

    def apply(self, kernel: UOp) -> UOp:
        nest = nests_of(kernel)[self.axis]
        found = find_attention(nest)
        assert found is not None, "the step is taken on the kernel that it was chosen for"
        rows, columns = found.query.lines, found.value.lines
        tiles = Tiles(found.batch, rows, columns, self.results.height, self.results.width)

        def compute(group: UOp, targets: list[Array]) -> None:
            site = Site(self.device, group, self.scores.threads)
            online = _Online(self, found, site, *tiles.locate(group))
            online.pass_keys()
            online.write(targets)

        return tiles.cover(kernel, nest.binders, compute)


def plan_attention(draft: Draft, grid: Grid, nest: Nest) -> TileAttention | None:
    found = find_attention(nest)
    side, device = thread_side(grid), draft.device
    if found is None or 2 * found.query.lines.typical < side:
        return None
    dtype = found.dot.dtype
    lanes = max(device.vector_bytes // dtype.itemsize, 1)
    sizes = [axes.typical for axes in (found.query.lines, found.key.lines, found.value.lines)]
    depth = found.query.summed.typical
    costs = {}
    for rows, keys, columns in itertools.product((1, 2, 4), (1, 2, 4), (1, 2, 4, 8)):
        scores = ThreadTile(side, rows, keys, lanes, side)
        results = dataclasses.replace(scores, columns=columns)
        extents = scores.height, scores.width, results.width
        height, width, breadth = (padded(device, dtype, n) for n in extents)
        local = side * (2 * height + width) + scores.height * width + scores.width * breadth
        held = rows * (keys + columns) * dtype.itemsize
        if local * dtype.itemsize <= device.local_memory and held <= THREAD_SUMS:
            down, blocks, across = (math.ceil(n / x) for n, x in zip(sizes, extents, strict=True))
            waves = math.ceil(found.batch.typical * down * across / grid.units)
            each = (depth + side) * scores.cost + scores.width * results.cost
            costs[TileAttention(nest.ranges[0].arg.id, scores, results, device)] = (
                waves * blocks * each
            )
    return min(costs, key=costs.__getitem__, default=None)


class _Online:
    """The code of one group. A thread knows its rows' peaks, and a part of their totals."""

    def __init__(
        self, step: TileAttention, found: Attention, site: Site, point: Point, row: UOp, column: UOp
    ) -> None:
        self.scores, self.results, self.found, self.site = step.scores, step.results, found, site
        self.point, self.row, self.column = point, row, column
        self.dtype, tile = found.dot.dtype, step.scores
        self.sums = site.registers(self.dtype, tile.rows * self.results.columns)
        self.results.clear(self.sums)
        self.peaks = self._for_each_row(-math.inf)
        self.totals = {reduction: self._for_each_row(0.0) for reduction in found.totals}
        self.weights = site.panel(self.dtype, tile.height, tile.width, by_lines=True)
        self.exchange = site.panel(self.dtype, tile.height, tile.side)
        """Where each thread leaves its part of each of its rows' peak or total."""

    def pass_keys(self) -> None:
        found, tile = self.found, self.scores
        blocks = (self.point.size(found.key.lines) + (tile.width - 1)) // tile.width
        dots = Multiplier(self.site, tile, found.dot, found.query, found.key)
        values = Slab(self.site, found.value, self.results.width, tile.width)
        local = (values.panel.array, self.weights.array, self.exchange.array)
        state = (self.sums, self.peaks, *self.totals.values())
        with repeat(blocks, AxisKind.ORDERED, *dots.written, values.held, *local, *state) as block:
            first = block * tile.width
            scores = dots.run(self.point, self.row, first)
            values.fetch(self.point, self.column, first)
            self._score(scores, first)
            self._weigh(scores, first)
            values.commit()
            fused = found.weighted.arg.fused
            self.results.multiply(self.sums, self.weights, values.panel, tile.width, fused=fused)

    def _score(self, scores: Array, first: UOp) -> None:
        """Turn dot products into scores, and share the largest that each thread has in each row."""
        found, tile = self.found, self.scores
        with repeat(tile.threads, AxisKind.THREAD, scores, self.exchange.array) as thread:
            rows = []
            for elements in self._elements(thread, first):
                rows.append(
                    [
                        self._if_key(
                            point, found.peak.src[0], {found.dot: scores.load(slot)}, -math.inf
                        )
                        for slot, _, point in elements
                    ]
                )
            for slot, score in zip(tile.slots(thread), itertools.chain(*rows), strict=True):
                scores.store(slot, score)
            self._share(thread, [functools.reduce(UOp.maximum, row) for row in rows])

    def _weigh(self, scores: Array, first: UOp) -> None:
        """Move each row's sums to its new peak, and leave the block's weights in local memory."""
        found, tile = self.found, self.scores
        written = (self.sums, self.peaks, *self.totals.values(), self.weights.array)
        with repeat(tile.threads, AxisKind.THREAD, *written) as thread:
            parts, width = self._gather(thread), self.results.columns
            for number, elements in enumerate(self._elements(thread, first)):
                own = thread * tile.rows + number
                old = self.peaks.load(own)
                peak = functools.reduce(UOp.maximum, parts[number], old)
                self.peaks.store(own, peak)
                # While every score so far is masked, the sums are zero under any finite shift.
                shift = peak.eq(-math.inf).where(0, peak)
                scale = self._exp(old - shift)
                for slot in self.results.slots(thread)[number * width : (number + 1) * width]:
                    self.sums.store(slot, self.sums.load(slot) * scale)
                totals = {x: array.load(own) * scale for x, array in self.totals.items()}
                for slot, position, point in elements:
                    known = {found.power: self._exp(scores.load(slot) - shift)}
                    self.weights.array.store(position, self._if_key(point, found.weight, known, 0))
                    for reduction, term in found.totals.items():
                        totals[reduction] += self._if_key(point, term, known, 0)
                for reduction, array in self.totals.items():
                    array.store(own, totals[reduction])

    def write(self, targets: list[Array]) -> None:
        found, tile = self.found, self.results
        for array in self.totals.values():
            with repeat(tile.threads, AxisKind.THREAD, self.exchange.array) as thread:
                self._share(thread, [array.load(thread * tile.rows + n) for n in range(tile.rows)])
            with repeat(tile.threads, AxisKind.THREAD, array) as thread:
                for number, parts in enumerate(self._gather(thread)):
                    array.store(thread * tile.rows + number, sum(parts[1:], parts[0]))
        with tile.elements(*targets) as element:
            point = self.point.at(found.query.lines, self.row + element.row)
            point = point.at(found.value.lines, self.column + element.column, element.lane)
            own = (element.slot - element.lane) // tile.columns
            peak = self.peaks.load(own)
            point = point.knowing({found.peak: peak})
            # To the program's own shift. That is mostly the peak, and then a masked row is NaN.
            scale = self._exp(peak - point.evaluate(found.power.src[0].src[1]))
            point = point.knowing({x: array.load(own) * scale for x, array in self.totals.items()})
            total = self.sums.load(element.slot) * scale
            if found.divisor is not None:
                total /= point.evaluate(found.divisor)
            write_results(found.stages, targets, point.knowing({found.weighted: total}))

    def _for_each_row(self, initial: float) -> Array:
        tile = self.scores
        array = self.site.registers(self.dtype, tile.rows)
        with repeat(tile.threads, AxisKind.THREAD, array) as thread:
            for number in range(tile.rows):
                array.store(thread * tile.rows + number, UOp.const(initial, self.dtype))
        return array

    def _elements(self, thread: UOp, first: UOp) -> list[list[tuple[UOp, UOp, Point]]]:
        """A thread's scores by row: the register of each, its weight's position, and its point."""
        found, tile = self.found, self.scores
        slots, rows = iter(tile.slots(thread)), []
        for row in tile.lines(thread // tile.side, tile.rows):
            point = self.point.at(found.query.lines, self.row + row)
            rows.append(
                [
                    (
                        next(slots),
                        row * self.weights.line_stride + key,
                        point.at(found.key.lines, first + key),
                    )
                    for key in tile.lines(thread % tile.side, tile.columns)
                ]
            )
        return rows

    def _if_key(self, point: Point, value: UOp, known: dict[UOp, UOp], otherwise: float) -> UOp:
        is_key = point.gate(frozenset(self.found.key.lines.ranges))
        return is_key.where(point.knowing(known).evaluate(value), otherwise)

    def _exp(self, x: UOp) -> UOp:
        return self.found.power.replace(src=(x,))

    def _share(self, thread: UOp, parts: list[UOp]) -> None:
        tile = self.scores
        for row, part in zip(tile.lines(thread // tile.side, tile.rows), parts, strict=True):
            self.exchange.array.store(self.exchange.position(row, thread % tile.side), part)

    def _gather(self, thread: UOp) -> list[tuple[UOp, ...]]:
        """For each of a thread's rows, what all the threads of that row have shared."""
        tile, place = self.scores, thread // self.scores.side
        read = [tile.read(self.exchange, place, tile.rows, UOp.const(n)) for n in range(tile.side)]
        return list(zip(*read, strict=True))
