"""Runs a kernel-level graph on tiles of its ranges, so that NumPy does the loops in bounded memory.

Each open range is an array axis, outermost first. A value has the axes of the place where it was
computed, with size 1 along those that it ignores, and gains trailing ones when used further in.
Recursion follows only the nesting of ranges.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uop.ir import AxisKind, Group, Ops, UOp, loops, tensors
from uop.ir.node import users_of
from uop_interp import reductions
from uop_interp.elementwise import constant, function_of
from uop_interp.memory import Arguments, check_positions, variable_value
from uop_interp.rounding import Value

TILE = 1 << 18
"""About how many points are computed at once."""


class Step(NamedTuple):
    node: UOp
    frees: tuple[UOp, ...]
    """The sources that nothing needs afterwards."""


class Staged(NamedTuple):
    """A version of a memory: an array of `size` elements for each point of its open ranges."""

    memory: UOp
    data: Value
    size: int
    starts: Value
    """Where each point's array begins in `data`."""


class KernelProgram:
    def __init__(self, kernel: UOp) -> None:
        self.kernel = kernel
        nodes = kernel.toposort()
        self.top = _steps([node for node in nodes[:-1] if not node.scopes], users_of(nodes))
        self.levels = {node: _levels(node) for node in nodes if node.op in (Ops.REDUCE, Ops.STAGE)}
        """For each range that a node closes, the steps that are inside it and no later one."""
        sizes = [node.src[0] for node in nodes if node.op in (Ops.RANGE, Ops.ALLOC)]
        self.one_at_a_time = set[UOp]().union(*[size.scopes for size in sizes])
        """The ranges that a size depends on, since a tile is a rectangle."""
        for node in self.levels:
            is_ordered = any(r.arg.kind is AxisKind.ORDERED for r in node.closes)
            if node.op is Ops.STAGE and is_ordered and self.one_at_a_time & set(node.closes):
                self.one_at_a_time.update(node.closes[:-1])

    def run(self, arguments: Arguments) -> None:
        run = _Run(self, arguments)
        run.compute(self.top, ())
        for result in self.kernel.src:
            final = run.values[result]
            arguments.buffers[final.memory.arg][: final.size] = final.data


def _levels(closer: UOp) -> list[list[Step]]:
    depths = {inner: depth for depth, inner in enumerate(closer.closes)}
    inside = closer.toposort(lambda node: node is closer or not node.scopes.isdisjoint(depths))
    available = closer.scopes.union(depths)
    levels: list[list[UOp]] = [[] for _ in depths]
    for node in inside[:-1]:
        if node.op is not Ops.RANGE and node.scopes <= available:
            levels[max(depths.get(scope, 0) for scope in node.scopes)].append(node)
    users = users_of(inside)
    return [_steps(level, users) for level in levels]


def _steps(nodes: list[UOp], users: dict[UOp, list[UOp]]) -> list[Step]:
    frees: dict[UOp, list[UOp]] = {node: [] for node in nodes}
    for node in nodes:
        # The size of an `ALLOC` is needed again, to choose the tiles of what is staged in it.
        if all(user in frees and user.op is not Ops.ALLOC for user in users[node]):
            frees[users[node][-1]].append(node)
    return [Step(node, tuple(dead)) for node, dead in frees.items()]


def _lift(value: Value, rank: int) -> Value:
    if value.ndim in (0, rank):
        return value
    return value.reshape(value.shape + (1,) * (rank - value.ndim))


def _spread(value: Value, tile: tuple[int, ...], first: int) -> Value:
    """A value repeated along the axes of the tile from `first` on."""
    outer = (value.shape + (1,) * first)[:first]
    return np.broadcast_to(_lift(value, len(tile)), outer + tile[first:])


class _Run:
    def __init__(self, program: KernelProgram, arguments: Arguments) -> None:
        self.program, self.arguments = program, arguments
        self.values: dict[UOp, Value] = {}
        self.scanned: dict[UOp, dict[UOp, Value]] = {}
        """For each range, what its scans had reached at the end of the previous tile."""
        self.weights: dict[tuple[UOp, int], int] = {}

    def compute(self, steps: list[Step], tile: tuple[int, ...]) -> None:
        for node, frees in steps:
            self.values[node] = self._value(node, tile)
            for source in frees:
                del self.values[source]

    def _value(self, node: UOp, tile: tuple[int, ...]) -> Value:
        if node.op in Group.ELEMENTWISE:
            return function_of(node)(*[_lift(self.values[x], len(tile)) for x in node.src])
        if node.op is Ops.CONST:
            return constant(node.arg, node.dtype)
        if node.op is Ops.VARIABLE:
            return variable_value(node, self.arguments.scalars)
        if node.op is Ops.PREFETCH:
            return self.values[node.src[0]]
        if node.op is Ops.INDEX:
            return self._index(node, len(tile))
        if node.op is Ops.REDUCE:
            return self._reduce(node, tile)
        if node.op is Ops.STAGE:
            return self._stage(node, tile)
        if node.op is Ops.SCAN:
            return self._scan(node, tile)
        size = self._size(node)
        if node.op is Ops.PARAM:
            data = self.arguments.buffers[node.arg][:size]
        else:
            data = self.arguments.allocate(node.dtype, size)
        return Staged(node, data, data.size, np.int64(0))

    def _size(self, node: UOp) -> int:
        return max(int(self.values[node.src[0]].item()), 0)

    def _index(self, node: UOp, rank: int) -> Value:
        version, position, gate = (self.values[source] for source in node.src)
        position, starts = _lift(position, rank), _lift(version.starts, rank)
        if gate.all():
            check_positions(version.memory, position, version.size)
            elements = version.data[starts + position]
        else:
            position, starts, gate = np.broadcast_arrays(position, starts, _lift(gate, rank))
            check_positions(version.memory, position[gate], version.size)
            elements = np.zeros(gate.shape, node.dtype.numpy)
            elements[gate] = version.data[starts[gate] + position[gate]]
        self.arguments.note_read(version.memory, elements)
        return elements

    def _reduce(self, node: UOp, outer: tuple[int, ...]) -> Value:
        accumulator = reductions.Accumulator(node.arg.op, node.dtype)
        for tile in self._tiles(node, outer):
            piece = _spread(self.values[node.src[0]], tile, len(outer))
            accumulator.add(piece, tuple(range(len(outer), len(tile))))
        return accumulator.result()

    def _stage(self, node: UOp, outer: tuple[int, ...]) -> Staged:
        before: Staged = self.values[node.src[0]]
        opened = [_lift(self.values[scope], len(outer)).shape for scope in node.scopes]
        points = np.broadcast_shapes(*opened)
        starts = np.arange(math.prod(points)).reshape(points) * before.size
        if node.arg is not None and node.src[0].op is Ops.ALLOC:
            identity = constant(tensors.identity_of(node.arg, node.dtype.scalar), node.dtype.scalar)
            before = before._replace(data=np.full(before.size, identity))
        if before.data.size == before.size:
            data = np.tile(before.data, starts.size)
        else:
            earlier = np.broadcast_to(_lift(before.starts, len(outer)), points)
            data = before.data[earlier[..., None] + np.arange(before.size)].ravel()
        for tile in self._tiles(node, outer):
            position, value = (_lift(self.values[x], len(tile)) for x in node.src[1:3])
            check_positions(before.memory, position, before.size)
            positions = _spread(_lift(starts, len(tile)) + position, tile, len(outer))
            reductions.scatter(node.arg, data, positions, value)
        if node.arg is not None:
            self.arguments.note_read(before.memory, before.data)
        return Staged(before.memory, data, before.size, starts)

    def _scan(self, node: UOp, tile: tuple[int, ...]) -> Value:
        piece = _spread(self.values[node.src[0]], tile, 0)
        reached = self.scanned[node.src[1]]
        if node in reached:
            piece = np.concatenate([reached[node], piece], -1)
        running = reductions.scan(node.arg.op, piece, -1)
        reached[node] = running[..., -1:]
        return running[..., -tile[-1] :]

    def _tiles(
        self, closer: UOp, outer: tuple[int, ...], depth: int = 0
    ) -> Iterator[tuple[int, ...]]:
        """Compute the operands of a node on each tile of its ranges in turn, and give its shape."""
        if depth == len(closer.closes):
            yield outer
            return
        axis, steps = closer.closes[depth], self.program.levels[closer][depth]
        size = self._size(axis)
        is_single = axis in self.program.one_at_a_time
        length = 1 if is_single else max(TILE // self._weight(closer, depth), 1)
        self.scanned[axis] = {}
        for start in range(0, size, length):
            points = np.arange(start, min(start + length, size), dtype=np.int64)
            self.values[axis] = points.reshape((1,) * len(outer) + (-1,))
            self.compute(steps, (*outer, points.size))
            yield from self._tiles(closer, (*outer, points.size), depth + 1)
        for step in steps:
            self.values.pop(step.node, None)

    def _weight(self, closer: UOp, depth: int) -> int:
        """The most points that lie inside one point of a node's range."""
        if (closer, depth) not in self.weights:
            weight = max(self._points(closer, depth + 1), 1)
            for node, _ in self.program.levels[closer][depth]:
                if node in self.program.levels:
                    weight = max(weight, self._points(node, 0))
                if node.op is Ops.STAGE:
                    weight = max(weight, self._largest_size(loops.memory_of(node)))
            self.weights[closer, depth] = weight
        return self.weights[closer, depth]

    def _points(self, closer: UOp, depth: int) -> int:
        if depth == len(closer.closes):
            return 1
        return self._largest_size(closer.closes[depth]) * self._weight(closer, depth)

    def _largest_size(self, node: UOp) -> int:
        size = node.src[0]
        return int(size.bounds.high if size.scopes else self.values[size])
