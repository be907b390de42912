"""The steps of a schedule. Each is plain data, and a substitution on a kernel's ranges.

A step names ranges by their ids, its new ones included, so a list of steps can be stored and
replayed on the same kernel. It applies to every node that closes those ranges. No size has to
divide: the inner range of a split is shorter on the last trip of the outer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from uop import dtypes
from uop.errors import CompileError
from uop.ir import Axis, AxisKind, Ops, UOp, substitute, transform
from uop.ir.algebra import simplify
from uop_codegen.schedule.tails import divides, may_overlap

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


def new_range(axis: int, size: UOp, kind: AxisKind = AxisKind.FREE) -> UOp:
    return UOp(Ops.RANGE, dtypes.index, (simplify(size),), Axis(axis, kind))


def free_range(kernel: UOp, axis: int) -> UOp:
    found = find_range(kernel, axis)
    if found.arg.kind is AxisKind.ORDERED:
        raise CompileError(f"range {axis} must run in order, so it cannot be rescheduled")
    return found


def _halves(whole: UOp, factor: int, inner_axis: int) -> tuple[UOp, UOp]:
    size = whole.src[0]
    outer = new_range(whole.arg.id, (size + (factor - 1)) // factor)
    return outer, new_range(inner_axis, (size - outer * factor).minimum(factor))


def _ordered(ranges: Iterable[UOp]) -> list[UOp]:
    return [r for r in ranges if r.arg.kind is AxisKind.ORDERED]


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


def part_of(like: UOp, value: UOp, ranges: Sequence[UOp], *, innermost: bool = False) -> UOp:
    """A part of the reduction `like`. Only the innermost part sees the products."""
    if not ranges:
        return value
    return like.replace(
        src=(value, *ranges), arg=like.arg._replace(fused=innermost and like.arg.fused)
    )


class Split(NamedTuple):
    """`axis` becomes `axis * factor + inner`."""

    axis: int
    factor: int
    inner: int
    evenly: bool = False
    """The last trip is not shorter. If need be it starts early, and repeats some points."""

    def apply(self, kernel: UOp) -> UOp:
        whole = free_range(kernel, self.axis)
        outer, inner = _halves(whole, self.factor, self.inner)
        start = outer * self.factor
        if self.evenly:
            inner = new_range(self.inner, UOp.const(self.factor))
        if self.evenly and not divides(self.factor, whole):
            if not may_overlap(kernel, whole, self.factor):
                raise CompileError(f"the points of range {self.axis} cannot be repeated")
            start = start.minimum(whole.src[0] - self.factor)
        return _rewrite_binders(
            kernel,
            {whole: start + inner},
            lambda node, src, ranges, at: _with_ranges(
                node, src, (*ranges[:at], outer, inner, *ranges[at + 1 :])
            ),
        )


class Merge(NamedTuple):
    """Two neighbouring ranges become one, with the id of the outer."""

    outer: int
    inner: int

    def apply(self, kernel: UOp) -> UOp:
        outer, inner = free_range(kernel, self.outer), free_range(kernel, self.inner)
        size = inner.src[0]
        merged = new_range(self.outer, outer.src[0] * size)

        def rebuild(node: UOp, src: tuple[UOp, ...], ranges: Ranges, at: int) -> UOp:
            if node.closes[at + 1 : at + 2] != (inner,) or size.scopes:
                raise CompileError(f"ranges {self.outer} and {self.inner} are not a rectangle")
            return _with_ranges(node, src, (*ranges[:at], merged, *ranges[at + 2 :]))

        return _rewrite_binders(kernel, {outer: merged // size, inner: merged % size}, rebuild)


class Reorder(NamedTuple):
    """The given ranges of one loop nest take each other's places, in this order."""

    axes: tuple[int, ...]

    def apply(self, kernel: UOp) -> UOp:
        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            by_id = {r.arg.id: r for r in src[len(src) - len(node.closes) :]}
            if not by_id.keys() >= set(self.axes):
                return None
            wanted = iter(self.axes)
            order = [by_id[next(wanted) if axis in self.axes else axis] for axis in by_id]
            is_sized_later = any(
                r.src[0].scopes.intersection(order[n:]) for n, r in enumerate(order)
            )
            if is_sized_later or _ordered(order) != _ordered(by_id.values()):
                raise CompileError(f"ranges cannot run in the order {self.axes}")
            return _with_ranges(node, src, order)

        return transform(kernel, visit)


class Mark(NamedTuple):
    """Run a range in parallel, as vector lanes, or unrolled."""

    axis: int
    kind: AxisKind

    def apply(self, kernel: UOp) -> UOp:
        old = free_range(kernel, self.axis)
        return substitute(kernel, {old: old.replace(arg=Axis(self.axis, self.kind))})


class Block(NamedTuple):
    """A reduction becomes a reduction over `axis` of blocks of `factor`, each reduced by itself.

    Later ranges of the reduction go inside the block. With a factor of 1, only they do.
    """

    axis: int
    factor: int
    inner: int

    def apply(self, kernel: UOp) -> UOp:
        whole = free_range(kernel, self.axis)
        outer, value, inside = whole, whole, []
        if self.factor > 1:
            outer, inner = _halves(whole, self.factor, self.inner)
            value, inside = outer * self.factor + inner, [inner]

        def rebuild(node: UOp, src: tuple[UOp, ...], ranges: Ranges, at: int) -> UOp:
            within = (*inside, *ranges[at + 1 :])
            block = part_of(node, src[0], within, innermost=True)
            return part_of(node, block, (*ranges[:at], outer), innermost=not within)

        return _rewrite_binders(kernel, {whole: value}, rebuild)


class Lanes(NamedTuple):
    """A reduction keeps `width` partial results in vector lanes. What is left over is a tail."""

    axis: int
    width: int
    lane: int
    tail: int
    kind: AxisKind = AxisKind.VECTOR
    """Or `UNROLL`, for partial results that are vectors already."""

    def apply(self, kernel: UOp) -> UOp:
        whole = free_range(kernel, self.axis)
        size = whole.src[0]
        trips = new_range(self.axis, size // self.width)
        lane = new_range(self.lane, UOp.const(self.width), self.kind)
        tail = new_range(self.tail, size % self.width, self.kind)
        parts: list[tuple[UOp, UOp, list[UOp]]] = []  # The lanes, their position, their loop.
        if trips.src[0].bounds == (1, 1):
            parts.append((lane, lane, []))
        elif trips.src[0].bounds.high > 0:
            parts.append((lane, trips * self.width + lane, [trips]))
        if (tail.src[0].bounds.high > 0 and not divides(self.width, whole)) or not parts:
            parts.append((tail, trips.src[0] * self.width + tail, []))

        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            if whole not in node.closes:
                return None
            others = [r for r in src[1:] if r is not whole]
            totals = []
            for lanes, position, loop in parts:
                value = substitute(src[0], {whole: position})
                inner = part_of(node, value, others + loop, innermost=True)
                totals.append(part_of(node, inner, [lanes], innermost=inner is value))
            return totals[0] if len(totals) == 1 else totals[0].apply(node.arg.op, *totals)

        return transform(kernel, visit)
