"""A running reduction along a cut. Each member scans its own rows, and only their totals move."""

from __future__ import annotations

from uop.ir import Math, Ops, UOp, tensors
from uop_schedule.sharding.layouts import Cut, Layout, Partial, Shape, coordinates, replaced, sliced
from uop_schedule.sharding.rules import Recipe, same_op


def may_regroup(scan: UOp) -> bool:
    """A product of floats from the middle may overflow where the one from the start does not."""
    return scan.tag is not Math.STRICT and not (scan.arg.op is Ops.MUL and scan.dtype.is_float)


def in_steps(scan: UOp, cut: Cut) -> dict[UOp, tuple[Layout, Recipe]]:
    """Three values, of which the last is the scan. A node gives only a shape and an order."""
    op, axis, dtype = scan.arg.op, cut.axis, scan.dtype
    nothing, stacked = tensors.neutral_of(op, dtype), replaced(scan.shape, axis, len(cut.spans))

    def step(name: str, earlier: UOp, shape: Shape) -> UOp:
        single = tensors.reduce(earlier, op, range(len(shape)))
        return UOp(Ops.DETACH, dtype, (tensors.expand(single, shape),), tag=name)

    def for_later_members(member: int, part: UOp) -> UOp:
        low, high = cut.spans[member]
        if low == high:
            return tensors.full(nothing, dtype, stacked)
        total = tensors.expand(sliced(part, axis, high - low - 1, high - low), stacked)
        return (coordinates(stacked, axis) > member).where(total, nothing)

    def continued(member: int, part: UOp, starts: UOp) -> UOp:
        start = tensors.expand(sliced(starts, axis, member, member + 1), part.shape)
        return part.apply(op, start, part)

    local = step("own rows", scan, scan.shape)
    before = step("earlier rows", local, stacked)
    return {
        local: (cut, same_op(scan, [cut])),
        before: (Partial(op), Recipe([(local, cut)], for_later_members)),
        step("all rows", before, scan.shape): (
            cut,
            Recipe([(local, cut), (before, None)], continued),
        ),
    }
