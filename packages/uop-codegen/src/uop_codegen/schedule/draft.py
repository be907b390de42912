"""A kernel while its schedule is being chosen, with the steps taken so far."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from uop import dtypes
from uop.ir import AxisKind, Ops, UOp
from uop.ir.algebra import simplify
from uop.plugins import PassContext
from uop_codegen.schedule.nests import Nest, Work, nests_of
from uop_codegen.schedule.products import Product
from uop_codegen.schedule.stages import Accumulate, Pack
from uop_codegen.schedule.steps import Block, Lanes, Mark, Reorder, Split, Step, find_range
from uop_codegen.schedule.tails import divides, may_overlap


class Draft:
    def __init__(self, kernel: UOp, context: PassContext) -> None:
        self.device, self.decide = context.device, context.decide
        self.steps: list[Step] = []
        self.kernel = simplify(kernel)
        self._nests: dict[int, Nest] | None = None
        named = [node.arg.id for node in kernel.toposort() if node.op in (Ops.RANGE, Ops.ALLOC)]
        self._next_id: int = max(named, default=-1) + 1

    @property
    def nests(self) -> dict[int, Nest]:
        if self._nests is None:
            self._nests = nests_of(self.kernel)
        return self._nests

    @property
    def outermost(self) -> list[Nest]:
        return [nest for nest in dict.fromkeys(self.nests.values()) if not nest.outer]

    def product(self, summed: int, packed: int) -> Product:
        """A contraction as it now is, by one of the ranges that it closes."""
        return Product.of(self.nests[summed].binders[0], packed)

    def preview(self, step: Step) -> UOp:
        return simplify(step.apply(self.kernel))

    def apply(self, step: Step, previewed: UOp | None = None) -> None:
        if isinstance(step, Mark | Reorder):  # They change no arithmetic.
            previewed = step.apply(self.kernel)
        self.kernel = self.preview(step) if previewed is None else previewed
        self._nests = None
        self.steps.append(step)

    def new_ids(self, count: int = 1) -> int:
        self._next_id += count
        return self._next_id - count

    def split(self, axis: int, factor: int, *, evenly: bool = False) -> tuple[list[int], int]:
        """The outer range, unless it would have one trip, and the inner range.

        With `evenly` there is no short last trip, if points can be repeated instead.
        """
        whole = find_range(self.kernel, axis)
        if whole.src[0].bounds.high <= factor:
            return [], axis
        inner = self.new_ids()
        self.apply(Split(axis, factor, inner, evenly and self.splits_evenly(axis, factor)))
        return [axis], inner

    def splits_evenly(self, axis: int, factor: int) -> bool:
        whole = find_range(self.kernel, axis)
        if divides(factor, whole):
            return True
        return self.device.repeats_writes and may_overlap(self.kernel, whole, factor)

    def reorder(self, axes: Sequence[int]) -> None:
        current = [r.arg.id for r in self.nests[axes[0]].ranges if r.arg.id in axes]
        if current != list(axes):
            self.apply(Reorder(tuple(axes)))

    def mark(self, axis: int, kind: AxisKind) -> None:
        self.apply(Mark(axis, kind))

    def block(self, axis: int, factor: int) -> int:
        inner = self.new_ids()
        self.apply(Block(axis, factor, inner))
        return inner

    def lanes(self, axis: int, count: int, kind: AxisKind = AxisKind.VECTOR) -> None:
        self.apply(Lanes(axis, count, self.new_ids(), self.new_ids(), kind))

    def pack(
        self, reduction: int, factor: int | None, axes: Sequence[int], row: int = 1
    ) -> list[int]:
        return self._stage(Pack(reduction, factor, tuple(axes), self.new_ids(len(axes)), row))

    def stage_result(self, reduction: int, axes: Sequence[int], row: int = 1) -> list[int]:
        first = self.new_ids(len(axes))
        return self._stage(Pack(reduction, None, tuple(axes), first, row, result=True))

    def accumulate(self, reduction: int, axes: Sequence[int], row: int = 1) -> list[int]:
        return self._stage(Accumulate(reduction, tuple(axes), self.new_ids(len(axes)), row))

    def _stage(self, step: Pack | Accumulate) -> list[int]:
        """The ranges that fill the new stage, one for each of the step's axes."""
        self.apply(step)
        return list(range(step.first, step.first + len(step.axes)))

    def lanes_for(self, work: Iterable[Work]) -> int:
        """The lanes in one of the device's vectors, for the widest type in some work."""
        types = [w.node.dtype for w in work if w.node.dtype is not dtypes.index]
        widest = max((4 if t.is_half else t.itemsize for t in types), default=4)
        return max(self.device.vector_bytes // widest, 1)

    def cache_bytes(self, level: int) -> int:
        """The size of a level of cache, counted from 0, or of the last that the device has."""
        caches = self.device.caches or (self.device.local_memory,)
        return caches[min(level, len(caches) - 1)]


def ids(ranges: Iterable[UOp]) -> list[int]:
    return [r.arg.id for r in ranges]
