"""Chooses the loop nest that writes a value: its reader's, a related value's, or a new one."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from uop.ir import AxisKind, Dim, Ops, UOp
from uop.ir.loops import new_range
from uop.ir.shapes import as_dims
from uop.plugins import PassContext
from uop_schedule.costs import reduced_into
from uop_schedule.layouts import Order
from uop_schedule.movement import ZERO, Index
from uop_schedule.nests import Access, Nest, Path, squeezed
from uop_schedule.staging import Staging

MAX_NEST_SIZE = 512
"""Past this, compiling a kernel takes longer than a trip through memory could ever cost."""
MAX_ROOTS = 8
MAX_OPEN_NESTS = 256
_MOST_OPERANDS = 3


class Writers:
    def __init__(self, apart: Collection[UOp], staging: Staging, context: PassContext) -> None:
        self.apart, self.staging = apart, staging
        self.device, self.multi_output = context.device, context.options.multi_output
        self.nests: list[Nest] = []
        self.open_nests: dict[tuple[int, tuple[Dim, ...]], list[Nest]] = {}

    def has_room(self, nest: Nest, room: int = 0) -> bool:
        buffers = len(nest.roots) + len(nest.frontier) + _MOST_OPERANDS
        return nest.size + room < MAX_NEST_SIZE and buffers <= self.device.max_buffers

    def join_reader(
        self, node: UOp, order: Order, accesses: list[Access], level: int
    ) -> Access | None:
        """The access of the first nest that reads a value, if that nest can write it as well."""
        first = [access for access in accesses if access.nest.level == level - 1]
        if not self.multi_output or node.op is Ops.ASSIGN or len(first) != 1:
            return None
        nest = first[0].nest
        if node in self.apart or is_scattered(first[0]) or not self.has_room(nest):
            return None
        sizes = _sizes_in(node.shape, order)
        if as_dims(outer.src[0] for outer in nest.ranges) != sizes:
            return None
        is_aligned = first[0] == Access(nest, spread(nest.ranges, node.shape, order))
        return first[0] if is_aligned else None

    def share(self, node: UOp, shape: tuple[Dim, ...], order: Order, level: int) -> Access:
        """A nest of this shape and level, which other values may be using already."""
        if not self.multi_output:
            return self.new(shape, order, level)
        reduced = reduced_into(node, self.apart)
        nests = self.open_nests.setdefault((level, _sizes_in(shape, order)), [])

        def suits(nest: Nest) -> bool:
            is_related = not reduced.isdisjoint(nest.reduced) or not (reduced or nest.reduced)
            return is_related and len(nest.roots) < MAX_ROOTS and self.has_room(nest)

        nest = next(filter(suits, reversed(nests[-MAX_OPEN_NESTS:])), None)
        if nest is None:
            nests.append(nest := self.new(shape, order, level).nest)
        nest.reduced |= reduced
        return Access(nest, spread(nest.ranges, shape, order))

    def new(
        self, shape: tuple[Dim, ...], order: Order, level: int, ordered: Sequence[int] = ()
    ) -> Access:
        """Ranges over a shape, with those of the `ordered` axes innermost."""
        axes = sorted(order, key=lambda axis: axis in ordered)
        ranges = {
            axis: new_range(shape[axis], AxisKind.ORDERED if axis in ordered else AxisKind.FREE)
            for axis in axes
            if shape[axis] != 1
        }
        nest = Nest(tuple(ranges.values()), level)
        self.nests.append(nest)
        self.staging.enclose((), nest.ranges)
        return Access(nest, tuple(ranges.get(axis, ZERO) for axis in range(len(shape))))


def is_scattered(access: Access) -> bool:
    return access.nest.roots[0].op is Ops.SCATTER


def _sizes_in(shape: tuple[Dim, ...], order: Order) -> tuple[Dim, ...]:
    return squeezed(tuple(shape[axis] for axis in order))


def spread(ranges: Path, shape: tuple[Dim, ...], order: Sequence[int]) -> Index:
    """The index that runs one range along each axis that is not of size 1, in the given order."""
    along = dict(zip((axis for axis in order if shape[axis] != 1), ranges, strict=True))
    return tuple(along.get(axis, ZERO) for axis in range(len(shape)))
