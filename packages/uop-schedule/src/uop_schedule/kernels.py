"""Builds the kernel-level graph of each loop nest from what fusion decided.

Values in memory appear as `PARAM`s numbered across the whole program. Which of them share a buffer
is decided afterwards, from the positions that are read and written here.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Allocation, Group, Ops, UOp, loops, tensors
from uop.ir.algebra import simplify, simplify_under
from uop.ir.loops import TRUE
from uop.ir.node import as_node
from uop.ir.tensors import unshaped
from uop_schedule.costs import operands_of
from uop_schedule.fusion import viewed
from uop_schedule.movement import Indexer
from uop_schedule.nests import Access, Evaluation, Fusion, Nest, Path
from uop_schedule.prepare import Prepared


class Write(NamedTuple):
    target: UOp
    """The tensor-level value that is being written."""
    position: UOp
    value: UOp
    ranges: Path
    combine: Ops | None = None


@dataclass(eq=False)
class Step:
    """A kernel to run, in terms of the tensor-level values that it reads and writes."""

    writes: list[Write] = field(default_factory=list)
    call: UOp | None = None
    """A `CALL`, which brings its own kernel in place of `writes`."""
    results: list[UOp] = field(default_factory=list)
    reads: dict[UOp, set[UOp | None]] = field(default_factory=dict)
    """The positions at which each value is read. `None` is anywhere."""


class Memories:
    """The program-wide `PARAM` of each value that is in memory."""

    def __init__(self) -> None:
        self._params: dict[UOp, UOp] = {}
        self.values: dict[UOp, UOp] = {}

    def param(self, value: UOp) -> UOp:
        if value not in self._params:
            # Simplifying a position that reads this memory must leave its `PARAM` as it is.
            size = simplify(as_node(tensors.product(value.shape)))
            param = loops.param(len(self._params), dtypes.stored(value.dtype), size)
            self._params[value], self.values[param] = param, value
        return self._params[value]

    def read(self, value: UOp, position: UOp, gate: UOp = TRUE) -> UOp:
        return _read(self.param(value), position, gate, value.dtype)


def _read(memory: UOp, position: UOp, gate: UOp, dtype: DType) -> UOp:
    if gate is not TRUE:
        position = simplify_under(position, gate)
    return loops.index(memory, position, gate).cast(dtype)


def build_steps(
    fusion: Fusion, prepared: Prepared, indexer: Indexer, memories: Memories
) -> list[Step]:
    return _Builder(fusion, prepared, indexer, memories).run()


class _Builder:
    def __init__(
        self, fusion: Fusion, prepared: Prepared, indexer: Indexer, memories: Memories
    ) -> None:
        self.fusion, self.prepared = fusion, prepared
        self.indexer, self.memories = indexer, memories
        self.elements: dict[tuple[UOp, Access], UOp] = {}
        self.steps: dict[Nest | UOp, Step] = {}

    def run(self) -> list[Step]:
        for node in self.fusion.nodes:
            if node.op is Ops.CALL:
                self._add_call(node)
            for access, evaluation in self.fusion.evaluations.get(node, {}).items():
                self._compute(node, access, evaluation)
            unanswered = [
                a for a in self.fusion.accesses.get(node, ()) if (node, a) not in self.elements
            ]
            if node in self.fusion.local:
                self._read_local(node, unanswered)
            else:
                for access in unanswered:
                    position = self._position(node, access)
                    self.elements[node, access] = self._read(node, access, position, access.gate)
        return list(self.steps.values())

    def _position(self, node: UOp, access: Access) -> UOp:
        order = self.fusion.orders.get(node, range(len(node.shape)))
        return self.indexer.place(access.at, node.shape, order)

    def _step(self, owner: Nest | UOp) -> Step:
        if owner not in self.steps:
            self.steps[owner] = Step()
        return self.steps[owner]

    def _add_call(self, node: UOp) -> None:
        step = self._step(node)
        step.call = node
        for slot, argument in enumerate(node.src[: node.arg.kernel.arg.buffers]):
            if slot in node.arg.writes:
                step.results.append(UOp(Ops.RESULT, argument.dtype, (node,), slot))
            else:
                step.reads[unshaped(argument)] = {None}

    def _read(self, node: UOp, access: Access, position: UOp, gate: UOp) -> UOp:
        self._step(access.nest).reads.setdefault(node, set()).add(position)
        return self.memories.read(node, position, gate)

    def _read_local(self, node: UOp, accesses: list[Access]) -> None:
        own, axes = self.fusion.local[node]
        shape = [node.shape[axis] for axis in axes]
        value = self.elements[node, own]
        if axes:
            ranges = [own.at[axis] for axis in axes]
            dtype, size = dtypes.stored(node.dtype), as_node(tensors.product(shape))
            memory = UOp(Ops.ALLOC, dtype.memory, (size,), Allocation(loops.fresh_id()))
            staged = loops.stage(
                memory, self.indexer.ravel(ranges, shape), value.cast(dtype), ranges
            )
        for access in accesses:
            if axes:
                position = self.indexer.ravel([access.at[axis] for axis in axes], shape)
                value = _read(staged, position, access.gate, node.dtype)
            self.elements[node, access] = value

    def _compute(self, node: UOp, access: Access, evaluation: Evaluation) -> None:
        operands = [
            operand if wanted is None else self.elements[operand, wanted]
            for operand, wanted in zip(operands_of(node), evaluation.operands, strict=True)
        ]
        if node.op in Group.UPDATE:
            position, value = operands[1:]
            self._write(node, access, simplify(position), value)
            return
        value = self.elements[node, access] = self._element(node, access, evaluation, operands)
        if node in self.fusion.written:
            self._write(node, access, self._position(node, access), value)

    def _write(self, node: UOp, access: Access, position: UOp, value: UOp) -> None:
        step = self._step(access.nest)
        combine = node.arg if node.op is Ops.SCATTER else None
        value = value.cast(dtypes.stored(node.dtype))
        step.writes.append(Write(node, position, value, access.nest.ranges, combine))
        step.results.append(node)

    def _element(
        self, node: UOp, access: Access, evaluation: Evaluation, operands: list[UOp]
    ) -> UOp:
        if node.op is Ops.IOTA:
            return access.at[0]
        if node.op is Ops.GATHER:
            return self._gather(node, access, operands[1])
        if node.op in (Ops.REDUCE, Ops.SCAN) and evaluation.ranges:
            src = (operands[0], *evaluation.ranges)
            return UOp(node.op, node.dtype, src, node.arg._replace(axes=()))
        if node.op in Group.ELEMENTWISE or not operands:
            return node.replace(src=operands)
        value, wanted = operands[0], evaluation.operands[0]
        is_gated = wanted and value.op is Ops.INDEX and value.src[2] is wanted.gate is not TRUE
        return value if evaluation.inside is TRUE or is_gated else evaluation.inside.where(value, 0)

    def _gather(self, node: UOp, access: Access, position: UOp) -> UOp:
        *views, whole = viewed(node.src[0], self.prepared.stored)
        at: tuple[UOp, ...] = (position,)
        gate = access.gate
        for view in views:
            at, inside = self.indexer.move(view, at)
            gate = simplify(gate & inside)
        return self._read(whole, access, self.indexer.ravel(at, whole.shape), gate)
