"""The steps of a schedule. Each is plain data, and a substitution on a kernel's ranges.

A step names ranges by their ids, its new ones included, so a list of steps can be stored and
replayed on the same kernel. It applies to every node that closes those ranges. No size has to
divide: the inner range of a split is shorter on the last trip of the outer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from uop import dtypes
from uop.errors import CompileError
from uop.ir import Allocation, Axis, AxisKind, Ops, UOp, loops, substitute, transform
from uop.ir.algebra import simplify

Ranges = tuple[UOp, ...]


class Step(Protocol):
    def apply(self, kernel: UOp) -> UOp: ...


def replay(kernel: UOp, steps: Iterable[Step]) -> UOp:
    kernel = simplify(kernel)
    for step in steps:
        kernel = simplify(step.apply(kernel))
    return kernel


def find_range(kernel: UOp, axis: int) -> UOp:
    for node in kernel.toposort():
        if node.op is Ops.RANGE and node.arg.id == axis:
            return node
    raise CompileError(f"a schedule step names range {axis}, which the kernel does not have")


def _range(axis: int, size: UOp, kind: AxisKind = AxisKind.FREE) -> UOp:
    return UOp(Ops.RANGE, dtypes.index, (simplify(size),), Axis(axis, kind))


def _free_range(kernel: UOp, axis: int) -> UOp:
    found = find_range(kernel, axis)
    if found.arg.kind is AxisKind.ORDERED:
        raise CompileError(f"range {axis} must run in order, so it cannot be rescheduled")
    return found


def _halves(whole: UOp, factor: int, inner_axis: int) -> tuple[UOp, UOp]:
    size = whole.src[0]
    outer = _range(whole.arg.id, (size + (factor - 1)) // factor)
    return outer, _range(inner_axis, (size - outer * factor).minimum(factor))


def _with_ranges(binder: UOp, src: Sequence[UOp], ranges: Iterable[UOp]) -> UOp:
    return binder.replace(src=(*src[: len(src) - len(binder.closes)], *ranges))


def _rewrite_binders(
    kernel: UOp,
    values: dict[UOp, UOp],
    rebuild: Callable[[UOp, tuple[UOp, ...], Ranges, int], UOp],
) -> UOp:
    """Replace ranges by `values`, and rebuild each node that closes the first of them.

    `rebuild` gets the old node, its new sources, its new ranges, and that range's place among them.
    """
    first = next(iter(values))

    def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if first in node.closes:
            return rebuild(node, src, src[-len(node.closes) :], node.closes.index(first))
        return values.get(node)

    return transform(kernel, visit)


def _reduce(like: UOp, value: UOp, ranges: Sequence[UOp], *, innermost: bool = False) -> UOp:
    """A part of the reduction `like`. Only the innermost part sees the products."""
    if not ranges:
        return value
    return like.replace(
        src=(value, *ranges), arg=like.arg._replace(fused=innermost and like.arg.fused)
    )


@dataclass(frozen=True)
class Split:
    """`axis` becomes `axis * factor + inner`."""

    axis: int
    factor: int
    inner: int

    def apply(self, kernel: UOp) -> UOp:
        whole = _free_range(kernel, self.axis)
        outer, inner = _halves(whole, self.factor, self.inner)
        return _rewrite_binders(
            kernel,
            {whole: outer * self.factor + inner},
            lambda node, src, ranges, at: _with_ranges(
                node, src, (*ranges[:at], outer, inner, *ranges[at + 1 :])
            ),
        )


@dataclass(frozen=True)
class Merge:
    """Two neighbouring ranges become one, with the id of the outer."""

    outer: int
    inner: int

    def apply(self, kernel: UOp) -> UOp:
        outer, inner = _free_range(kernel, self.outer), _free_range(kernel, self.inner)
        size = inner.src[0]
        merged = _range(self.outer, outer.src[0] * size)

        def rebuild(node: UOp, src: tuple[UOp, ...], ranges: Ranges, at: int) -> UOp:
            if node.closes[at + 1 : at + 2] != (inner,) or size.scopes:
                raise CompileError(f"ranges {self.outer} and {self.inner} are not a rectangle")
            return _with_ranges(node, src, (*ranges[:at], merged, *ranges[at + 2 :]))

        return _rewrite_binders(kernel, {outer: merged // size, inner: merged % size}, rebuild)


@dataclass(frozen=True)
class Reorder:
    """The given ranges of one loop nest take each other's places, in this order."""

    axes: tuple[int, ...]

    def apply(self, kernel: UOp) -> UOp:
        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            by_id = {r.arg.id: r for r in src[len(src) - len(node.closes) :]}
            if not by_id.keys() >= set(self.axes):
                return None
            wanted = iter(self.axes)
            order = [by_id[next(wanted) if axis in self.axes else axis] for axis in by_id]
            for depth, (new, old) in enumerate(zip(order, by_id.values(), strict=True)):
                moves_ordered = new is not old and new.arg.kind is AxisKind.ORDERED
                if moves_ordered or new.src[0].scopes.intersection(order[depth:]):
                    raise CompileError(f"ranges cannot run in the order {self.axes}")
            return _with_ranges(node, src, order)

        return transform(kernel, visit)


@dataclass(frozen=True)
class Mark:
    """Run a range in parallel, as vector lanes, or unrolled."""

    axis: int
    kind: AxisKind

    def apply(self, kernel: UOp) -> UOp:
        old = _free_range(kernel, self.axis)
        return substitute(kernel, {old: old.replace(arg=Axis(self.axis, self.kind))})


@dataclass(frozen=True)
class Block:
    """A reduction becomes a reduction over `axis` of blocks of `factor`, each reduced by itself.

    Later ranges of the reduction go inside the block. With a factor of 1, only they do.
    """

    axis: int
    factor: int
    inner: int

    def apply(self, kernel: UOp) -> UOp:
        whole = _free_range(kernel, self.axis)
        outer, value, inside = whole, whole, []
        if self.factor > 1:
            outer, inner = _halves(whole, self.factor, self.inner)
            value, inside = outer * self.factor + inner, [inner]

        def rebuild(node: UOp, src: tuple[UOp, ...], ranges: Ranges, at: int) -> UOp:
            within = (*inside, *ranges[at + 1 :])
            block = _reduce(node, src[0], within, innermost=True)
            return _reduce(node, block, (*ranges[:at], outer), innermost=not within)

        return _rewrite_binders(kernel, {whole: value}, rebuild)


@dataclass(frozen=True)
class Lanes:
    """A reduction keeps `count` partial results in vector lanes. What is left over is a tail."""

    axis: int
    count: int
    lane: int
    tail: int

    def apply(self, kernel: UOp) -> UOp:
        whole = _free_range(kernel, self.axis)
        size = whole.src[0]
        trips = _range(self.axis, size // self.count)
        lane = _range(self.lane, UOp.const(self.count), AxisKind.VECTOR)
        tail = _range(self.tail, size % self.count, AxisKind.VECTOR)
        parts: list[tuple[UOp, UOp, list[UOp]]] = []  # The lanes, their position, their loop.
        if trips.src[0].bounds == (1, 1):
            parts.append((lane, lane, []))
        elif trips.src[0].bounds.high > 0:
            parts.append((lane, trips * self.count + lane, [trips]))
        if tail.src[0].bounds.high > 0 or not parts:
            parts.append((tail, trips.src[0] * self.count + tail, []))

        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            if whole not in node.closes:
                return None
            others = [r for r in src[1:] if r is not whole]
            totals = []
            for lanes, position, loop in parts:
                value = substitute(src[0], {whole: position})
                inner = _reduce(node, value, others + loop, innermost=True)
                totals.append(_reduce(node, inner, [lanes], innermost=inner is value))
            return totals[0] if len(totals) == 1 else totals[0].apply(node.arg.op, *totals)

        return transform(kernel, visit)


@dataclass(frozen=True)
class Pack:
    """Stage a reduction's value, or one factor of it, over `axes`, laid out in that order.

    The stage is filled in the loops that `axes` leave open, by ranges numbered from `first`.
    """

    reduction: int
    """A range that the reduction closes."""
    factor: int | None
    axes: tuple[int, ...]
    first: int
    row: int = 1
    """If above 1, the last axis is padded to this many elements."""
    result: bool = False
    """Stage the reduction's result instead."""

    def apply(self, kernel: UOp) -> UOp:
        anchor = find_range(kernel, self.reduction)
        copies: dict[UOp, UOp] = {}
        size, read, written = UOp.const(1), UOp.const(0), UOp.const(0)
        for number, axis in enumerate(self.axes, self.first):
            old = find_range(kernel, axis)
            copies[old] = _range(number, substitute(old.src[0], copies))
            extent = UOp.const(old.src[0].bounds.high) if old.src[0].scopes else old.src[0]
            if self.row > 1 and axis == self.axes[-1]:
                if extent.bounds.high > self.row:
                    raise CompileError(f"range {axis} does not fit in a row of {self.row}")
                extent = UOp.const(self.row)
            size, read, written = size * extent, read * extent + old, written * extent + copies[old]
        size, read, written = simplify(UOp.sink(size, read, written)).src

        def pack(value: UOp) -> UOp:
            allocation = Allocation(self.first, row=self.row)
            memory = UOp(Ops.ALLOC, value.dtype.memory, (size,), allocation)
            filled = loops.stage(memory, written, substitute(value, copies), [*copies.values()])
            return loops.index(filled, read)

        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            if node.op is not Ops.REDUCE or anchor not in node.closes:
                return None
            if self.result:
                return pack(node.replace(src=src))
            if self.factor is None:
                return _reduce(node, pack(src[0]), src[1:])
            factors = [pack(x) if n == self.factor else x for n, x in enumerate(src[0].src)]
            return node.replace(src=(src[0].replace(src=factors), *src[1:]))

        return transform(kernel, visit)
