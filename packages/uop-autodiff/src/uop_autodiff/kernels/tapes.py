"""A replay that records what a reverse sweep cannot compute again.

A block is run once just before it is reversed. That run records the carries of its own loops, and
what inner blocks load from the memories that it owns. Inner blocks are then run again as often as
is needed, on the records, and write nothing. A tape is private to one run of its block.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, UOp
from uop.ir.blocks import Block
from uop.ir.loops import TRUE, Loop
from uop_autodiff.kernels.builder import within
from uop_autodiff.kernels.finishing import Argument, Derived, Role, unused_name
from uop_autodiff.kernels.replay import Replay, product
from uop_autodiff.kernels.structure import Structure

_SPARE_TRIPS = 2
"""A test of convergence may round otherwise than it did when its loop was measured."""


def trips_variable(kernel: UOp, number: int) -> UOp:
    """The scalar argument that gives the most trips of the kernel's loop with this number."""
    return UOp.variable(f"{unused_name(kernel, 'trips')}.{number}", 0, 2**48)


def is_trips(name: str) -> bool:
    return name.startswith("trips.")


class _Tape(NamedTuple):
    memory: UOp
    dtype: DType
    around: Sequence[UOp]
    """It has an element for each trip of these nested loops."""


class TapedReplay(Replay):
    def __init__(self, structure: Structure, in_order: Collection[UOp]) -> None:
        """`in_order` are free loops that have to be reversed as if they were ordered."""
        super().__init__(structure)
        self._in_order = in_order
        self._recording: Block | None = None
        self._tapes: dict[UOp, _Tape] = {}
        self._recorded: set[UOp] = set()
        """The memories whose block has been run, and is now being reversed."""
        self.counts: dict[UOp, UOp] = {}
        """The trips that each loop of a recorded block made."""

    def is_ordered(self, loop: UOp) -> bool:
        return loop in self._in_order or super().is_ordered(loop)

    @contextmanager
    def recorded(self, block: Block) -> Iterator[None]:
        """Run a block. Until the end, its inner blocks are run on what it recorded."""
        structure = self.structure
        owned = {node for node, _ in block.statements if node.op in (Ops.PARAM, Ops.ALLOC)}
        for access in block.walk():
            node = access.node
            if node.op in (Ops.LOAD, Ops.ATOMIC) and structure.memories[node.src[0]] in owned:
                self.new_tape(node, node.src[0].dtype.scalar, structure.loops_around(node))
        self._recording = block
        self.run(block)
        self._recording = None
        self._recorded |= owned
        yield
        self._recorded -= owned

    def _bound(self, loop: UOp) -> UOp:
        structure = self.structure
        if (known := structure.most_trips(loop)) is not None:
            return known
        return trips_variable(structure.kernel, structure.loops.index(loop)) + _SPARE_TRIPS

    def new_tape(self, node: UOp, dtype: DType, around: Sequence[UOp]) -> None:
        memory = self.builder.alloc(dtype, product(map(self._bound, around)))
        self._tapes[node] = _Tape(memory, dtype, around)

    def _element(self, tape: _Tape) -> tuple[UOp, UOp]:
        position = self.trip_number(tape.around, [self._bound(loop) for loop in tape.around])
        is_sure = all(self.structure.most_trips(loop) is not None for loop in tape.around)
        return position, TRUE if is_sure else within(tape.memory, position)

    def record(self, node: UOp, value: UOp) -> None:
        position, gate = self._element(self._tapes[node])
        self.builder.store(self._tapes[node].memory, position, value, gate)

    def recall(self, node: UOp) -> UOp:
        tape = self._tapes[node]
        return self.builder.load(tape.memory, *self._element(tape)).cast(tape.dtype)

    def load(self, access: UOp) -> UOp:
        version = access.src[0]
        memory = self.structure.memories[version]
        if access.op is Ops.LOAD and version in self.structure.as_given:
            return super().load(access)
        if memory in self._recorded:
            return super().load(access) if self.structure.is_final(version) else self.recall(access)
        value = super().load(access)
        if self.structure.homes[memory] is self._recording:
            self.record(access, value)
        return value

    def apply(self, access: UOp) -> None:
        if self.structure.memories[access.src[0]] not in self._recorded:
            super().apply(access)

    def _recorded_carries(self, loop: UOp) -> list[UOp]:
        if self.structure.homes[loop] is not self._recording or not self.is_ordered(loop):
            return []
        return [carry for carry in Loop.of(loop).carries if not carry.dtype.is_memory]

    def before_loop(self, loop: UOp) -> None:
        for carry in self._recorded_carries(loop):
            self.new_tape(carry, carry.dtype, [loop])

    def at_each_trip(self, loop: UOp) -> None:
        for carry in self._recorded_carries(loop):
            self.record(carry, self.values[carry])

    def after_loop(self, loop: UOp, count: UOp) -> None:
        self.counts[loop] = count


class _TripCounter(Replay):
    def __init__(self, structure: Structure, numbers: Sequence[int]) -> None:
        super().__init__(structure)
        self.most = {
            structure.loops[n]: self.param(
                Argument(Role.TRIPS, n), dtypes.int64, UOp.const(1), True
            )
            for n in numbers
        }

    def after_loop(self, loop: UOp, count: UOp) -> None:
        if loop in self.most:
            self.builder.combine(self.most[loop], UOp.const(0), count, Ops.MAX)


def trip_counter(structure: Structure, adjoint: Derived) -> Derived | None:
    """The kernel that measures the loops whose tapes have no size yet, if there are any."""
    variables = [trips_variable(structure.kernel, n) for n in range(len(structure.loops))]
    numbers = [n for n, x in enumerate(variables) if x.arg.name in adjoint.kernel.arg.scalars]
    if not numbers:
        return None
    counter = _TripCounter(structure, numbers)
    counter.if_it_passed(lambda: counter.run(structure.root))
    return counter.finished("trips", counter.most.values())
