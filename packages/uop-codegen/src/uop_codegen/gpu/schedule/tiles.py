"""A group's tile of sums, kept in registers: by each thread, or by subgroups as matrix fragments.

Both kinds add the product of two panels to their sums, and visit the sums to write them out.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from uop import dtypes
from uop.ir import AxisKind, MatrixShape, Ops, UOp, loops
from uop.runtime.description import Grid
from uop_codegen.gpu.schedule.code import Array, Point, repeat
from uop_codegen.gpu.schedule.mapping import GROUP_SIZE
from uop_codegen.gpu.schedule.slabs import Operand, Panel, Site, Slab
from uop_codegen.grain import power_of_two
from uop_codegen.lanes.values import broadcast

THREAD_SUMS, FRAGMENT_SUMS = 256, 512
"""Bytes of sums in a thread: a quarter of its registers, or half where operands are fragments."""


def thread_side(grid: Grid) -> int:
    return power_of_two(math.isqrt(min(grid.threads, GROUP_SIZE)))


class Element(NamedTuple):
    """One sum of a tile: its register, its row, and its column as `column + lane`."""

    slot: UOp
    row: UOp
    column: UOp
    lane: UOp


@dataclass(frozen=True)
class ThreadTile:
    """A square of `side` by `side` threads, each with `rows` by `columns` sums.

    A thread's rows and columns come in runs of `lanes`, so that it reads them as vectors, and
    neighbouring threads take neighbouring runs, so that they read different banks.
    """

    side: int
    rows: int
    columns: int
    lanes: int
    depth: int

    @property
    def threads(self) -> int:
        return self.side * self.side

    @property
    def height(self) -> int:
        return self.side * self.rows

    @property
    def width(self) -> int:
        return self.side * self.columns

    @property
    def cost(self) -> float:
        """The time of one term of all its sums: multiplications, and loads of both operands."""
        return self.threads * (self.rows * self.columns + 2 * (self.rows + self.columns) + 4)

    def lines(self, place: UOp, count: int) -> list[UOp]:
        """The rows or columns of the thread that is at a place along that side of the square."""
        return [self._line(place, count, UOp.const(n)) for n in range(count)]

    def read(self, panel: Panel, place: UOp, count: int, depth: UOp) -> list[UOp]:
        run = min(self.lanes, count)
        return [x for line in self.lines(place, count)[::run] for x in panel.read(line, depth, run)]

    def _line(self, place: UOp, count: int, number: UOp) -> UOp:
        run = min(self.lanes, count)
        return (number // run * self.side + place) * run + number % run

    def slots(self, thread: UOp) -> list[UOp]:
        """The registers of a thread's sums, row by row."""
        each = self.rows * self.columns
        return [thread * each + n for n in range(each)]

    def clear(self, sums: Array) -> None:
        with repeat(self.threads, AxisKind.THREAD, sums) as thread:
            for slot in self.slots(thread):
                sums.store(slot, UOp.const(0, sums.version.dtype.scalar))

    def multiply(self, sums: Array, left: Panel, right: Panel, depth: int, *, fused: bool) -> None:
        with repeat(self.threads, AxisKind.THREAD, sums) as thread:
            term = loops.new_range(depth, AxisKind.ORDERED)
            tall = self.read(left, thread // self.side, self.rows, term)
            wide = self.read(right, thread % self.side, self.columns, term)

            def add_products(*totals: UOp) -> list[UOp]:
                return [
                    total.apply(Ops.MULADD, a, b, total) if fused else total + a * b
                    for total, (a, b) in zip(totals, itertools.product(tall, wide), strict=True)
                ]

            slots = self.slots(thread)
            totals = loops.loop(term, [sums.load(slot) for slot in slots], add_products)
            for slot, total in zip(slots, totals, strict=True):
                sums.store(slot, total)

    @contextmanager
    def elements(self, *written: Array) -> Iterator[Element]:
        run = min(self.lanes, self.columns)
        with (
            repeat(self.threads, AxisKind.THREAD, *written) as thread,
            repeat(self.rows, AxisKind.UNROLL, *written) as row,
            repeat(self.columns // run, AxisKind.UNROLL, *written) as vector,
            repeat(run, AxisKind.VECTOR, *written) as lane,
        ):
            yield Element(
                (thread * self.rows + row) * self.columns + vector * run + lane,
                self._line(thread // self.side, self.rows, row),
                self._line(thread % self.side, self.columns, vector * run),
                lane,
            )


@dataclass(frozen=True)
class MatrixTile:
    """A square of `side` by `side` subgroups, each with `rows` by `columns` fragments of sums."""

    side: int
    rows: int
    columns: int
    shape: MatrixShape
    subgroup: int
    depth: int

    @property
    def threads(self) -> int:
        return self.side * self.side * self.subgroup

    @property
    def height(self) -> int:
        return self.side * self.rows * self.shape.m

    @property
    def width(self) -> int:
        return self.side * self.columns * self.shape.n

    @property
    def cost(self) -> float:
        """As a `ThreadTile`'s, but in other units: loads weigh more beside so fast a product."""
        return self.height * self.width + 32 * (self.height + self.width)

    @property
    def _lanes(self) -> int:
        return self.shape.m * self.shape.n

    def _slots(self, subgroup: UOp) -> list[UOp]:
        each = self.rows * self.columns
        return [(subgroup * each + n) * self._lanes for n in range(each)]

    def _corner(self, subgroup: UOp) -> tuple[UOp, UOp]:
        row, column = subgroup // self.side, subgroup % self.side
        return row * (self.height // self.side), column * (self.width // self.side)

    def clear(self, sums: Array) -> None:
        with repeat(self.side**2, AxisKind.SUBGROUP, sums) as subgroup:
            for slot in self._slots(subgroup):
                sums.store(slot, UOp.const(0, sums.version.dtype.vec(self._lanes)))

    def multiply(self, sums: Array, left: Panel, right: Panel, depth: int, *, fused: bool) -> None:
        m, n, k = self.shape
        tall = [i * left.line_stride + t * left.depth_stride for i in range(m) for t in range(k)]
        wide = [j * right.line_stride + t * right.depth_stride for t in range(k) for j in range(n)]
        with repeat(self.side**2, AxisKind.SUBGROUP, sums) as subgroup:
            row, column = self._corner(subgroup)
            slots = self._slots(subgroup)
            totals = [sums.load(slot, self._lanes) for slot in slots]
            for term in range(0, depth, k):
                pairs = itertools.product(
                    [_fragment(left, row + m * i, term, tall) for i in range(self.rows)],
                    [_fragment(right, column + n * j, term, wide) for j in range(self.columns)],
                )
                totals = [
                    UOp(Ops.MMA, total.dtype, (a, b, total), self.shape)
                    for total, (a, b) in zip(totals, pairs, strict=True)
                ]
            for slot, total in zip(slots, totals, strict=True):
                sums.store(slot, total)

    @contextmanager
    def elements(self, *written: Array) -> Iterator[Element]:
        m, n, _ = self.shape
        with (
            repeat(self.side**2, AxisKind.SUBGROUP, *written) as subgroup,
            repeat(self.rows, AxisKind.UNROLL, *written) as i,
            repeat(self.columns, AxisKind.UNROLL, *written) as j,
            repeat(self._lanes, AxisKind.VECTOR, *written) as lane,
        ):
            row, column = self._corner(subgroup)
            slot = ((subgroup * self.rows + i) * self.columns + j) * self._lanes + lane
            yield Element(slot, row + i * m + lane // n, column + j * n + lane % n, UOp.const(0))


def _fragment(panel: Panel, line: UOp, term: int, offsets: list[int]) -> UOp:
    lanes = len(offsets)
    steps = UOp(Ops.VECTOR, dtypes.index.vec(lanes), tuple(map(UOp.const, offsets)))
    start = line * panel.line_stride + term * panel.depth_stride
    return panel.array.load(broadcast(start, lanes) + steps)


Tile = ThreadTile | MatrixTile


class Multiplier:
    """Computes tiles of one contraction, and owns the memory for that."""

    def __init__(
        self, site: Site, tile: Tile, reduction: UOp, left: Operand, right: Operand
    ) -> None:
        self.tile, self.fused = tile, reduction.arg.fused
        any_layout = isinstance(tile, MatrixTile)
        self.left = Slab(site, left, tile.height, tile.depth, any_layout=any_layout)
        self.right = Slab(site, right, tile.width, tile.depth, any_layout=any_layout)
        self.sums = site.registers(reduction.dtype, tile.height * tile.width // tile.threads)

    @property
    def written(self) -> tuple[Array, ...]:
        left, right = self.left, self.right
        return left.held, right.held, left.panel.array, right.panel.array, self.sums

    def run(self, point: Point, row: UOp, column: UOp) -> Array:
        """The sums of the tile that begins at this row and column."""
        tile, left, right = self.tile, self.left, self.right
        steps = (point.size(left.operand.summed) + (tile.depth - 1)) // tile.depth

        def fetch(step: UOp) -> None:
            left.fetch(point, row, step * tile.depth)
            right.fetch(point, column, step * tile.depth)

        tile.clear(self.sums)
        fetch(UOp.const(0))
        with repeat(steps, AxisKind.ORDERED, *self.written) as step:
            left.commit()
            right.commit()
            if steps.bounds.high > 1:
                # The last step fetches its own slab again, which needs no branch.
                fetch((step + 1).minimum(steps - 1))
            tile.multiply(self.sums, left.panel, right.panel, tile.depth, fused=self.fused)
        return self.sums
