"""The steps of a schedule that give values memory, in the loops that they leave open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from uop.errors import CompileError
from uop.ir import Allocation, AxisKind, Ops, UOp, loops, substitute, transform
from uop.ir.algebra import simplify
from uop_codegen.schedule.products import factors_of
from uop_codegen.schedule.steps import find_range, new_range, part_of


class _Stage:
    """An array over some ranges, in their order, and the copies of them that fill it."""

    def __init__(self, kernel: UOp, axes: Sequence[int], first: int, row: int) -> None:
        self.copies: dict[UOp, UOp] = {}
        self.allocation = Allocation(first, row=row)
        size, read, written = UOp.const(1), UOp.const(0), UOp.const(0)
        for number, axis in enumerate(axes, first):
            old = find_range(kernel, axis)
            new = self.copies[old] = new_range(number, substitute(old.src[0], self.copies))
            extent = UOp.const(old.src[0].bounds.high) if old.src[0].scopes else old.src[0]
            if row > 1 and axis == axes[-1]:
                if extent.bounds.high > row:
                    raise CompileError(f"range {axis} does not fit in a row of {row}")
                extent = UOp.const(row)
            size, read, written = size * extent, read * extent + old, written * extent + new
        self.size, self.read, self.written = simplify(UOp.sink(size, read, written)).src

    def through(self, value: UOp, terms: Sequence[UOp] = (), op: Ops | None = None) -> UOp:
        """`value`, read back from the array. With `op`, it is combined there over `terms`."""
        ordered: dict[UOp, UOp] = {}
        for old in terms:
            ordered[old] = new_range(old.arg.id, substitute(old.src[0], ordered), AxisKind.ORDERED)
        memory = UOp(Ops.ALLOC, value.dtype.memory, (self.size,), self.allocation)
        ranges = ordered | self.copies
        filled = loops.stage(
            memory, self.written, substitute(value, ranges), [*ranges.values()], op
        )
        return loops.index(filled, self.read)


class Pack(NamedTuple):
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
        stage = _Stage(kernel, self.axes, self.first, self.row)

        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            if node.op is not Ops.REDUCE or anchor not in node.closes:
                return None
            if self.result:
                return stage.through(node.replace(src=src))
            if self.factor is None:
                return part_of(node, stage.through(src[0]), src[1:])
            factor = factors_of(node.replace(src=src))[self.factor]
            return node.replace(src=(substitute(src[0], {factor: stage.through(factor)}), *src[1:]))

        return transform(kernel, visit)


class Accumulate(NamedTuple):
    """A reduction's loops move outside `axes`, and its running results are kept in an array.

    After a `Block`, all points of `axes` then take one block of terms before any takes the next.
    """

    reduction: int
    axes: tuple[int, ...]
    first: int
    row: int = 1

    def apply(self, kernel: UOp) -> UOp:
        anchor = find_range(kernel, self.reduction)
        stage = _Stage(kernel, self.axes, self.first, self.row)

        def visit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
            if node.op is not Ops.REDUCE or anchor not in node.closes:
                return None
            if any(r.src[0].bounds.low < 1 for r in node.closes):
                raise CompileError(f"the reduction over range {self.reduction} may have no terms")
            return stage.through(src[0], src[1:], node.arg.op)

        return transform(kernel, visit)
