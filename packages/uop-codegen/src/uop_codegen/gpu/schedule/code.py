"""Writes loops in the order that they run, and places kernel-level values inside them.

A tile's accumulators outlive each of the loops that add to them, which the kernel level cannot
say. So tiled nests are written at the loop level, around the values that the kernel computes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from uop.ir import AxisKind, Dim, Ops, UOp, loops, substitute, transform
from uop.ir.algebra import simplify
from uop.ir.loops import TRUE, Loop
from uop.ir.node import as_node
from uop_codegen.memory import is_multiple
from uop_codegen.schedule.nests import points_of


@dataclass(eq=False)
class Array:
    """A memory at its latest version."""

    version: UOp

    def load(self, position: Dim, lanes: int = 1) -> UOp:
        return loops.load(self.version, position, lanes=lanes)

    def store(self, position: Dim, value: UOp, gate: UOp = TRUE) -> None:
        self.version = loops.store(self.version, position, value, gate)


@contextmanager
def repeat(size: Dim, kind: AxisKind, *written: Array) -> Iterator[UOp]:
    """A loop around the block, which writes these arrays. It gives the loop's index."""
    size = simplify(as_node(size))
    if size.bounds == (1, 1) and kind in (AxisKind.ORDERED, AxisKind.UNROLL, AxisKind.VECTOR):
        yield UOp.const(0)
        return
    index = loops.new_range(size, kind)
    carries = tuple(loops.carry(index, array.version, slot) for slot, array in enumerate(written))
    for array, version in zip(written, carries, strict=True):
        array.version = version
    yield index
    loop = Loop(index, TRUE, carries, tuple(array.version for array in written)).node()
    for array, version in zip(written, loops.results(loop), strict=True):
        array.version = version


class Axes(NamedTuple):
    """Ranges of the kernel that are counted as one, in row-major order."""

    ranges: tuple[UOp, ...]

    @property
    def typical(self) -> int:
        return points_of(self.ranges)


@dataclass(frozen=True)
class Point:
    """Values for some of a kernel's ranges. A tile that overhangs may put them out of range."""

    values: Mapping[UOp, UOp] = field(default_factory=dict)
    limits: tuple[tuple[Axes, UOp], ...] = ()
    """Where each of the axes is in range."""

    def size(self, axes: Axes) -> UOp:
        total = math.prod((axis.src[0] for axis in axes.ranges), start=UOp.const(1))
        return simplify(substitute(total, self.values))

    def at(self, axes: Axes, start: UOp, lane: UOp | None = None, *, whole: bool = False) -> Point:
        """With the axes at `start + lane`. `whole` promises that this is in range."""
        position = start if lane is None else start + lane
        size, values, rest = self.size(axes), dict(self.values), position
        for axis in reversed(axes.ranges[1:]):
            extent = self.size(Axes((axis,)))
            values[axis], rest = rest % extent, rest // extent
        values.update(dict.fromkeys(axes.ranges[:1], rest))
        # A vector that is inside or outside as a whole needs no mask.
        lanes = 1 if lane is None else lane.bounds.high + 1
        is_whole = is_multiple(size, lanes) and is_multiple(simplify(start), lanes)
        inside = TRUE if whole else simplify((start if is_whole else position) < size)
        return Point(values, self.limits if inside is TRUE else (*self.limits, (axes, inside)))

    def knowing(self, values: Mapping[UOp, UOp]) -> Point:
        """With other nodes replaced too, such as a reduction by its result."""
        return Point({**self.values, **values}, self.limits)

    def gate(self, scopes: frozenset[UOp] | None = None) -> UOp:
        """Whether the point is in range: along the given ranges, or else along all."""
        gate = TRUE
        for axes, inside in self.limits:
            if scopes is None or not scopes.isdisjoint(axes.ranges):
                gate = inside if gate is TRUE else gate & inside
        return gate

    def evaluate(self, value: UOp) -> UOp:
        """A kernel-level value here. Out of range it reads no memory, and has no meaning."""

        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            if node.op is Ops.INDEX and node not in self.values:
                return node.replace(src=(*src[:2], src[2] & self.gate(node.scopes)))
            return self.values.get(node)

        return transform(value, visit)


class Tiles(NamedTuple):
    """The tiles that cover a nest's results, one for each group."""

    batch: Axes
    rows: Axes
    columns: Axes
    height: int
    width: int

    def cover(
        self, kernel: UOp, stages: Sequence[UOp], compute: Callable[[UOp, list[Array]], None]
    ) -> UOp:
        """Replace a nest's stages by a loop over groups. `compute(group, targets)` is its body."""
        targets, (batches, down, across) = _targets_of(stages), self._counts()
        with repeat(batches * down * across, AxisKind.GROUP, *targets) as group:
            compute(group, targets)
        written = zip(stages, targets, strict=True)
        return substitute(kernel, {stage: target.version for stage, target in written})

    def _counts(self) -> tuple[UOp, UOp, UOp]:
        size = Point().size
        down = (size(self.rows) + (self.height - 1)) // self.height
        return size(self.batch), down, (size(self.columns) + (self.width - 1)) // self.width

    def locate(self, group: UOp) -> tuple[Point, UOp, UOp]:
        """A group's point of the batch, and the first row and column of its tile."""
        _, down, across = self._counts()
        point = Point().at(self.batch, group // (down * across), whole=True)
        return point, group // across % down * self.height, group % across * self.width


def write_results(stages: Sequence[UOp], targets: Sequence[Array], point: Point) -> None:
    """Do at one point what the stages of a nest do."""
    # A buffer that is updated in place is read at the version that the loops carry.
    current = {stage.src[0]: target.version for stage, target in zip(stages, targets, strict=True)}
    wanted = UOp.sink(*[source for stage in stages for source in stage.src[1:3]])
    found = point.knowing(current).evaluate(wanted).src
    for target, position, value in zip(targets, found[::2], found[1::2], strict=True):
        target.store(position, value, point.gate())


def _targets_of(stages: Sequence[UOp]) -> list[Array]:
    """What the stages of an outermost nest write. Each has its own memory, even on one `ALLOC`."""
    memories = [stage.src[0] for stage in stages]
    return [Array(loops.with_id(x, loops.fresh_id()) if x.op is Ops.ALLOC else x) for x in memories]
