"""Brings a contraction's operands into local memory, a slab of the summed range at a time.

All threads of a group load a slab together, along the range that is contiguous in global memory.
They hold it in registers while the slab before is multiplied, which hides the wait for memory.
Whatever computes an operand runs as it is loaded, and all that lies out of range is zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from uop.dtypes import DType
from uop.ir import AxisKind, Dim, Ops, Space, UOp, loops
from uop.runtime.description import Description
from uop_codegen.gpu.schedule.accesses import count_along, dividing_lanes
from uop_codegen.gpu.schedule.code import Array, Axes, Point, repeat
from uop_codegen.lanes.values import lane_of
from uop_codegen.schedule.products import reads_of


class Panel(NamedTuple):
    """A matrix in local memory, whose lines are an operand's rows or columns."""

    array: Array
    line_stride: int
    depth_stride: int

    def position(self, line: Dim, depth: Dim) -> Dim:
        return line * self.line_stride + depth * self.depth_stride

    def read(self, line: UOp, depth: Dim, count: int) -> list[UOp]:
        """Elements of neighbouring lines."""
        if self.line_stride > 1 or count == 1:
            return [self.array.load(self.position(line + n, depth)) for n in range(count)]
        vector = self.array.load(self.position(line, depth), count)
        return [lane_of(vector, lane) for lane in range(count)]


class Site(NamedTuple):
    """The group that runs a tile."""

    device: Description
    group: UOp
    threads: int

    def registers(self, dtype: DType, each: int) -> Array:
        return Array(loops.alloc(dtype, self.threads * each, self.group, space=Space.REGISTER))

    def panel(self, dtype: DType, lines: int, depth: int, *, by_lines: bool = False) -> Panel:
        """With `by_lines`, each line is contiguous. Otherwise neighbouring lines are."""
        rows, length = (lines, depth) if by_lines else (depth, lines)
        pitch = padded(self.device, dtype, length)
        array = Array(loops.alloc(dtype, rows * pitch, self.group))
        return Panel(array, pitch, 1) if by_lines else Panel(array, 1, pitch)


def padded(device: Description, dtype: DType, length: int) -> int:
    """One more vector in each row puts the elements of a column in different banks."""
    return length + max(device.vector_bytes // dtype.itemsize, 1)


class Operand(NamedTuple):
    """A factor of a product, with the ranges that it has alone, and those that are summed."""

    value: UOp
    lines: Axes
    summed: Axes

    @property
    def runs_along_sum(self) -> bool:
        """Whether neighbours in memory are terms of one sum."""
        reads = reads_of(self.value)
        return count_along(reads, self.summed.ranges[-1]) > count_along(
            reads, self.lines.ranges[-1]
        )


class Slab:
    """`lines` by `depth` elements of an operand. Both are powers of two."""

    def __init__(
        self, site: Site, operand: Operand, lines: int, depth: int, *, any_layout: bool = False
    ) -> None:
        self.site, self.operand = site, operand
        self.along_sum = operand.runs_along_sum
        value = operand.value
        self.panel = site.panel(value.dtype, lines, depth, by_lines=any_layout and self.along_sum)
        # Converting a loaded value would wait for it, so that is left until it is stored.
        converts = value.op is Ops.CAST and value.src[0].op is Ops.INDEX
        self.loaded = value.src[0] if converts else value
        self.each = lines * depth // site.threads
        self.held = site.registers(self.loaded.dtype, self.each)
        self.run = depth if self.along_sum else lines
        axis = (operand.summed if self.along_sum else operand.lines).ranges[-1]
        self.lanes = min(dividing_lanes(site.device, reads_of(value), axis), self.each, self.run)

    def fetch(self, point: Point, first: UOp, start: UOp) -> None:
        """Load into registers the slab that begins at this line, and this term of the sum."""
        operand = self.operand
        with self._elements(self.held) as (slot, line, depth, lane):
            point = point.at(operand.lines, first + line, None if self.along_sum else lane)
            point = point.at(operand.summed, start + depth, lane if self.along_sum else None)
            value = point.evaluate(self.loaded)
            if self.loaded.op is not Ops.INDEX:
                value = point.gate(frozenset(operand.summed.ranges)).where(value, 0)
            self.held.store(slot, value)

    def commit(self) -> None:
        """Move the fetched slab to local memory."""
        panel = self.panel
        with self._elements(panel.array) as (slot, line, depth, lane):
            at = (line, depth + lane) if self.along_sum else (line + lane, depth)
            value = self.held.load(slot).cast(self.operand.value.dtype)
            panel.array.store(panel.position(*at), value)

    @contextmanager
    def _elements(self, written: Array) -> Iterator[tuple[UOp, UOp, UOp, UOp]]:
        """Loops over the slab: an element's register, its vector's line and depth, and its lane."""
        threads, lanes = self.site.threads, self.lanes
        with (
            repeat(threads, AxisKind.THREAD, written) as thread,
            repeat(self.each // lanes, AxisKind.UNROLL, written) as trip,
            repeat(lanes, AxisKind.VECTOR, written) as lane,
        ):
            vector, per_run = trip * threads + thread, self.run // lanes
            slow, fast = vector // per_run, vector % per_run * lanes
            line, depth = (slow, fast) if self.along_sum else (fast, slow)
            yield thread * self.each + trip * lanes + lane, line, depth, lane
