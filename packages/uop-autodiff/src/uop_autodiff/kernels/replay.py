"""Builds a kernel's statements again, as part of a derived kernel.

Assertions are left out: a derived kernel runs only if the original passed them all. An access that
might still go elsewhere than it did then is gated by its memory's size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from uop import dtypes
from uop.dtypes import DType
from uop.ir import AxisKind, Group, Ops, UOp, loops
from uop.ir.blocks import Block
from uop.ir.loops import TRUE, Branch, Loop
from uop_autodiff.kernels.builder import Builder, within
from uop_autodiff.kernels.finishing import Argument, Derived, Role, finish
from uop_autodiff.kernels.structure import Structure, is_free, old_value, value_slots

_IN_ANY_ORDER = UOp.variable("in any order")
"""Stands for what an atomic in a parallel loop returned, which no replay can find again."""


class Replay:
    def __init__(self, structure: Structure) -> None:
        self.structure, self.builder = structure, Builder()
        self.values: dict[UOp, UOp] = {}
        """The latest copy of each of the kernel's values."""
        self.trips: dict[UOp, UOp] = {}
        """For each loop, the number of the trip that is being built."""
        self.copies: dict[UOp, UOp] = {}
        """The memory that takes the writes to each of the kernel's."""
        self._arguments: dict[UOp, Argument] = {}
        self._inputs: dict[UOp, UOp] = {}
        for node in structure.nodes:
            if node.op is Ops.PARAM:
                given = Argument(Role.INPUT, node.arg), node.dtype.scalar, node.src[0]
                self._inputs[node] = self.param(*given)
                if node in structure.written:
                    self.copies[node] = self.param(*given, is_written=True)

    def param(self, argument: Argument, dtype: DType, size: UOp, is_written: bool = False) -> UOp:
        param = loops.param(len(self._arguments), dtype, size)
        self._arguments[param] = argument
        if is_written:
            self.builder.versions[param] = param
        return param

    def if_it_passed(self, body: Callable[[], None]) -> None:
        status, passed = self.structure.status, TRUE
        if status is not None:
            after = self.param(Argument(Role.RESULT, status.arg), dtypes.int32, status.src[0])
            passed = loops.load(after, 0).eq(0)
        self.builder.when(passed, body)

    def finished(self, suffix: str, wanted: Iterable[UOp]) -> Derived:
        name = f"{self.structure.kernel.arg.name}_{suffix}"
        derived = finish(name, self._arguments, self.builder.versions, wanted)
        if _IN_ANY_ORDER.arg.name in derived.kernel.arg.scalars:
            atomics = (node for node in self.structure.nodes if node.op is Ops.ATOMIC)
            raise self.order_matters(
                next(a for a in atomics if old_value(a) in self.structure.users)
            )
        return derived

    def order_matters(self, atomic: UOp) -> Exception:
        reason = (
            "it uses the value that an atomic returned in a parallel loop, which depends on the "
            "order of the iterations. Use a range loop there."
        )
        return self.structure.refusal(reason, atomic)

    def run(self, block: Block) -> None:
        values = self.values
        for node, blocks in block.statements:
            op = node.op
            if op is Ops.ALLOC:
                self.copies[node] = self.builder.alloc(node.dtype.scalar, node.src[0])
            elif op is Ops.LOAD:
                values[node] = self.load(node)
            elif op in (Ops.STORE, Ops.ATOMIC):
                self.write(node)
            elif op is Ops.IF:
                self._branch(node, blocks)
            elif op in Group.LOOP:
                self._loop(node, blocks[0])
            elif op is Ops.AFTER and not node.dtype.is_memory:
                values[node] = values[node.src[0]]
            elif op in Group.ELEMENTWISE or op in (Ops.CONST, Ops.VARIABLE):
                values[node] = node.replace(src=[values[source] for source in node.src])

    def place(self, access: UOp) -> tuple[UOp, UOp]:
        """The position and the gate of a load, a store or an atomic."""
        version, position = access.src[:2]
        gate = TRUE if access.op is Ops.ATOMIC else self.values[access.src[-1]]
        if self.may_stray(position):
            gate = within(self.structure.memories[version], self.values[position], gate)
        return self.values[position], gate

    def may_stray(self, position: UOp) -> bool:
        return position in self.structure.unrepeatable

    def load(self, access: UOp) -> UOp:
        """What a load gives, or what an atomic finds."""
        memory = self.structure.memories[access.src[0]]
        is_given = access.op is Ops.LOAD and access.src[0] in self.structure.as_given
        return self.builder.load(
            (self._inputs if is_given else self.copies)[memory], *self.place(access)
        )

    def load_input(self, memory: UOp, position: UOp, gate: UOp) -> UOp:
        return self.builder.load(self._inputs[memory], position, gate)

    def write(self, access: UOp) -> None:
        if access.op is Ops.ATOMIC:
            old, found = old_value(access), self.load(access)
            self.values[access] = found  # Right only where the loops around it are run in order.
            is_known = not self.structure.is_concurrent(access)
            self.values[old] = found if is_known else _IN_ANY_ORDER.cast(old.dtype)
        self.apply(access)

    def apply(self, access: UOp) -> None:
        memory = self.copies[self.structure.memories[access.src[0]]]
        (position, gate), value = self.place(access), self.values[access.src[2]]
        if access.op is Ops.STORE:
            self.builder.store(memory, position, value, gate)
        else:
            self.builder.combine(memory, position, value, access.arg, gate)

    def _branch(self, node: UOp, blocks: Sequence[Block]) -> None:
        branch, results = Branch.of(node), loops.results(node)

        def side(block: Block, yielded: Sequence[UOp]) -> dict[UOp, UOp]:
            self.run(block)
            return {results[slot]: self.values[yielded[slot]] for slot in value_slots(yielded)}

        self.values |= self.builder.branch(
            self.values[branch.condition],
            lambda: side(blocks[0], branch.yes),
            lambda: side(blocks[1], branch.no),
        )

    def is_ordered(self, loop: UOp) -> bool:
        return not is_free(loop.src[0])

    def open_range(self, loop: UOp) -> None:
        kind = AxisKind.ORDERED if self.is_ordered(loop) else AxisKind.FREE
        scope = loops.new_range(self.values[loop.src[0].src[0]], kind)
        self.builder.open_loop(scope)
        self.trips[loop] = self.values[loop.src[0]] = scope

    def _loop(self, node: UOp, body: Block) -> None:
        builder, values, loop = self.builder, self.values, Loop.of(node)
        self.before_loop(node)
        if node.op is Ops.FOR:
            self.open_range(node)
        else:
            builder.open_loop(loops.new_scope())
        counter = builder.carry(UOp.const(0))
        if node.op is Ops.WHILE:
            self.trips[node] = counter
        slots = value_slots(loop.carries)
        carries = [builder.carry(values[loop.carries[slot].src[1]]) for slot in slots]
        values.update(zip([loop.carries[slot] for slot in slots], carries, strict=True))
        self.at_each_trip(node)
        self.run(body)
        updates = dict(zip(carries, [values[loop.updates[slot]] for slot in slots], strict=True))
        running = TRUE if loop.running is TRUE else values[loop.running]
        last = builder.close_loop({**updates, counter: counter + 1}, running)
        results = loops.results(node)
        values.update({results[s]: last[carry] for s, carry in zip(slots, carries, strict=True)})
        is_counted = node.op is Ops.FOR and running is TRUE
        self.after_loop(node, values[loop.scope.src[0]] if is_counted else last[counter])

    def before_loop(self, loop: UOp) -> None:
        """Subclasses add to a loop through this and the next two."""

    def at_each_trip(self, loop: UOp) -> None:
        """The carries have their values, and the body is yet to come."""

    def after_loop(self, loop: UOp, count: UOp) -> None:
        """`count` is the number of trips that it made, or any negative number for none."""

    def trip_number(self, around: Sequence[UOp], bounds: Sequence[UOp]) -> UOp:
        """The place of the current trips of nested loops among all that they can make."""
        number = UOp.const(0)
        for loop, bound in zip(around, bounds, strict=True):
            number = number * bound + self.trips[loop]
        return number


def product(bounds: Iterable[UOp]) -> UOp:
    return math.prod(bounds, start=UOp.const(1))
