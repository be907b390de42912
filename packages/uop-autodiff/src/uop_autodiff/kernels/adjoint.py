"""The adjoint of a kernel: each block is run, and then its statements are reversed.

A value's cotangent is a value, and a memory's is a second memory. A load becomes an addition to
that memory, and a store takes an element out of it. The adjoint of a free loop is a free loop,
unless it reduces by a product or has an atomic other than a sum.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from uop.ir import AxisKind, Group, Ops, UOp, loops, tensors
from uop.ir.blocks import Block
from uop.ir.loops import FALSE, TRUE, Branch, Loop
from uop_autodiff.elementwise import Cotangent, passes_gradient, pull_back
from uop_autodiff.kernels.finishing import Argument, Derived, Role
from uop_autodiff.kernels.structure import Structure, is_free, old_value, value_slots
from uop_autodiff.kernels.tapes import TapedReplay, trip_counter

Totals = dict[UOp, Cotangent]
_REVERSIBLE = (Ops.ADD, Ops.MAX, Ops.MIN)
"""The reductions whose iterations can be reversed apart."""


class Adjoint(NamedTuple):
    backward: Derived
    counter: Derived | None
    """Runs first, to give `backward` its counts of trips."""


@functools.lru_cache(maxsize=256)
def adjoint_of(kernel: UOp, wanted: tuple[int, ...]) -> Adjoint:
    """The kernels that give the cotangents of some arguments: buffers, or after them, scalars."""
    structure = Structure(kernel)
    count, names = kernel.arg.buffers, kernel.arg.scalars
    arguments = {
        node: node.arg if node.op is Ops.PARAM else count + names.index(node.arg.name)
        for node in structure.nodes
        if node.op in (Ops.PARAM, Ops.VARIABLE)
    }
    reversal = _Reversal(structure, [node for node, slot in arguments.items() if slot in wanted])
    for node, slot in arguments.items():
        if node in reversal.varying:
            size = node.src[0] if node.op is Ops.PARAM else UOp.const(1)
            argument = Argument(Role.COTANGENT, slot)
            reversal.shadows[node] = reversal.param(argument, node.dtype.scalar, size, True)
    reversal.if_it_passed(reversal.reverse_kernel)
    outputs = [reversal.shadows[node] for node, slot in arguments.items() if slot in wanted]
    backward = reversal.finished("adjoint", outputs)
    return Adjoint(backward, trip_counter(structure, backward))


def _in_order(structure: Structure, varying: set[UOp]) -> set[UOp]:
    """The free loops in which an iteration's gradient depends on the others."""
    found = set()
    for node in structure.nodes:
        if node.op is Ops.ATOMIC:
            if node.arg is not Ops.ADD and structure.memories[node.src[0]] in varying:
                found.update(structure.loops_around(node))
        elif node.op is Ops.FOR and is_free(node.src[0]):
            carries = [carry for carry in Loop.of(node).carries if carry in varying]
            if any(structure.reductions.get(carry) not in _REVERSIBLE for carry in carries):
                found.add(node)
    return found


class _Reversal(TapedReplay):
    def __init__(self, structure: Structure, wanted: Sequence[UOp]) -> None:
        self.varying = structure.varying_with(wanted)
        super().__init__(structure, _in_order(structure, self.varying))
        self.shadows: dict[UOp, UOp] = {}
        """The memory that holds the cotangent of each memory and of each scalar argument."""
        self._refuse_bit_tricks()

    def _refuse_bit_tricks(self) -> None:
        """A float that is rebuilt from the bits of another would silently lose its gradient."""
        from_bits: set[UOp] = set()
        for node in self.structure.nodes:
            if node.op is Ops.BITCAST and node.src[0] in self.varying:
                from_bits.add(node)
            elif node.op in Group.ELEMENTWISE and not from_bits.isdisjoint(node.src):
                if node.op is Ops.BITCAST and node.dtype.is_float:
                    reason = "it makes a float from the bits of one that needs a gradient."
                    raise self.structure.refusal(reason, node)
                if node.dtype.is_integer:
                    from_bits.add(node)

    def reverse_kernel(self) -> None:
        for variable, total in self._reverse(self.structure.root, []).items():
            self.builder.combine(self.shadows[variable], UOp.const(0), total.value, Ops.ADD)

    def _add(self, totals: Totals, node: UOp, cotangent: Cotangent) -> None:
        if node in self.varying:
            totals[node] = totals[node].plus(cotangent) if node in totals else cotangent

    def _reverse(self, block: Block, seeds: Sequence[tuple[UOp, Cotangent]]) -> Totals:
        """From the cotangents of what a block yields, to those of what it takes from outside."""
        totals: Totals = {}
        for node, cotangent in seeds:
            self._add(totals, node, cotangent)
        with self.recorded(block):
            for node, _ in block.statements:
                if node.op is Ops.ALLOC and node in self.varying:
                    self.shadows[node] = self._zeros(node)
            for node, blocks in reversed(block.statements):
                if node.op is Ops.IF:
                    self._reverse_branch(node, blocks, totals)
                elif node.op in Group.LOOP:
                    reverse = self._reverse_ordered if self.is_ordered(node) else self._reverse_free
                    reverse(node, blocks[0], totals)
                elif node.op in (Ops.STORE, Ops.ATOMIC):
                    self._reverse_write(node, totals)
                elif node in totals and node.op not in (Ops.CARRY, Ops.RESULT, Ops.VARIABLE):
                    self._reverse_value(node, totals.pop(node), totals)
        return totals

    def _zeros(self, like: UOp) -> UOp:
        dtype, position = like.dtype.scalar, loops.new_range(like.src[0], AxisKind.ORDERED)
        memory = self.builder.alloc(dtype, like.src[0])
        self.builder.open_loop(position)
        self.builder.store(memory, position, UOp.const(0, dtype))
        self.builder.close_loop({})
        return memory

    def _reverse_value(self, node: UOp, cotangent: Cotangent, totals: Totals) -> None:
        if node.op is Ops.LOAD:
            position, gate = self.place(node)
            shadow = self.shadows[self.structure.memories[node.src[0]]]
            self.builder.combine(shadow, position, cotangent.value, Ops.ADD, gate)
        elif node.op is Ops.AFTER:
            self._add(totals, node.src[0], cotangent)
        else:
            for slot, source in enumerate(node.src):
                if source in self.varying and passes_gradient(node, slot):
                    self._add(totals, source, pull_back(self.values[node], slot, cotangent))

    def _reverse_write(self, node: UOp, totals: Totals) -> None:
        memory, builder = self.structure.memories[node.src[0]], self.builder
        if memory not in self.varying:
            return
        shadow, (position, gate) = self.shadows[memory], self.place(node)
        written = Cotangent(builder.load(shadow, position, gate), None if gate is TRUE else gate)
        if node.op is Ops.STORE:
            builder.store(shadow, position, UOp.const(0, written.value.dtype), gate)
        elif node.arg is not Ops.ADD:
            old = self.values[node]
            new = old.apply(node.arg, old, self.values[node.src[2]])
            builder.store(shadow, position, pull_back(new, 0, written).value, gate)
            written = pull_back(new, 1, written)
        self._add(totals, node.src[2], written)
        if node.op is Ops.ATOMIC and (returned := totals.pop(old_value(node), None)) is not None:
            if self.structure.is_concurrent(node):
                raise self.order_matters(node)
            builder.combine(shadow, position, returned.value, Ops.ADD, gate)

    def _seeds(self, node: UOp, totals: Totals) -> dict[int, Cotangent]:
        results = enumerate(loops.results(node))
        return {slot: totals.pop(result) for slot, result in results if result in totals}

    def _reverse_branch(self, node: UOp, blocks: Sequence[Block], totals: Totals) -> None:
        branch, seeds = Branch.of(node), self._seeds(node, totals)

        def side(block: Block, yielded: Sequence[UOp]) -> dict[tuple[UOp, bool], UOp]:
            outer = self._reverse(block, [(yielded[slot], seed) for slot, seed in seeds.items()])
            return {(x, False): total.value for x, total in outer.items()} | {
                (x, True): _liveness(total) for x, total in outer.items()
            }

        chosen = self.builder.branch(
            self.values[branch.condition],
            lambda: side(blocks[0], branch.yes),
            lambda: side(blocks[1], branch.no),
        )
        for outer, is_flag in chosen:
            if not is_flag:
                self._add(totals, outer, Cotangent(chosen[outer, False], chosen[outer, True]))

    def _reverse_ordered(self, node: UOp, body: Block, totals: Totals) -> None:
        builder, loop, seeds = self.builder, Loop.of(node), self._seeds(node, totals)
        step = loops.new_range(self.counts[node], AxisKind.ORDERED)
        builder.open_loop(step)
        self.trips[node] = self.values[loop.scope] = step.src[0] - 1 - step
        carried: dict[UOp, Cotangent] = {}
        for slot in value_slots(loop.carries):
            carry = loop.carries[slot]
            self.values[carry] = self.recall(carry)
            if carry in self.varying:
                seed = seeds.get(slot, _nothing(carry))
                carried[carry] = Cotangent(
                    builder.carry(seed.value), builder.carry(_liveness(seed))
                )
        outer = self._reverse(body, [(loop.updates[c.arg], seed) for c, seed in carried.items()])
        updates: dict[UOp, UOp] = {}
        for carry, seed in carried.items():
            update = outer.pop(carry, _nothing(carry))
            updates |= {seed.value: update.value, _liveness(seed): _liveness(update)}
        last = self._close_loop(updates, outer, totals)
        for carry, seed in carried.items():
            self._add(totals, carry.src[1], Cotangent(last[seed.value], last[_liveness(seed)]))

    def _close_loop(self, updates: dict[UOp, UOp], outer: Totals, totals: Totals) -> dict[UOp, UOp]:
        """Each trip adds to the cotangents of the values from outside."""
        sums = {}
        for node, part in outer.items():
            total, live = sums[node] = tuple(map(self.builder.carry, (_nothing(node).value, FALSE)))
            updates |= {total: total + part.value, live: live | _liveness(part)}
        last = self.builder.close_loop(updates)
        for node, (total, live) in sums.items():
            self._add(totals, node, Cotangent(last[total], last[live]))
        return last

    def _open_free(self, node: UOp) -> None:
        """One iteration by itself: each reduction starts from its identity."""
        self.open_range(node)
        for carry in Loop.of(node).carries:
            if not carry.dtype.is_memory:
                op = self.structure.reductions.get(carry, Ops.ADD)  # Others are never read.
                identity = tensors.identity_of(op, carry.dtype)
                self.values[carry] = UOp.const(identity, carry.dtype)

    def _reverse_free(self, node: UOp, body: Block, totals: Totals) -> None:
        loop, seeds = Loop.of(node), self._seeds(node, totals)
        sums = [s for s in seeds if self.structure.reductions.get(loop.carries[s]) is Ops.ADD]
        winners = self._winners(node, body, [slot for slot in seeds if slot not in sums])
        self._open_free(node)
        yielded = []
        for slot, seed in seeds.items():
            inner = outside = seed
            if slot in winners:
                inner = _only_if(winners[slot].eq(self.trips[node]), seed)
                outside = _only_if(winners[slot] < 0, seed)
            yielded.append((loop.updates[slot], inner))
            self._add(totals, loop.carries[slot].src[1], outside)
        outer = self._reverse(body, yielded)
        self._close_loop({}, {x: d for x, d in outer.items() if x not in loop.carries}, totals)

    def _winners(self, node: UOp, body: Block, slots: Sequence[int]) -> Mapping[int, UOp]:
        """For a maximum or a minimum, the first iteration that reaches it, or -1 if none does.

        The iterations' results are compared on a tape, since a replay may round otherwise.
        """
        if not slots:
            return {}
        builder, loop = self.builder, Loop.of(node)
        carries = [loop.carries[slot] for slot in slots]
        for carry in carries:
            self.new_tape(carry, carry.dtype, [node])
        self._open_free(node)
        self.run(body)
        for carry in carries:
            self.record(carry, self.values[loop.updates[carry.arg]])
        builder.close_loop({})

        trip = self.trips[node] = loops.new_range(self.counts[node], AxisKind.ORDERED)
        builder.open_loop(trip)
        winners: dict[int, UOp] = {}
        updates: dict[UOp, UOp] = {}
        for carry in carries:
            best = builder.carry(self.values[carry.src[1]])
            winner = winners[carry.arg] = builder.carry(UOp.const(-1))
            better = best.apply(self.structure.reductions[carry], best, self.recall(carry))
            updates |= {best: better, winner: better.ne(best).where(trip, winner)}
        last = builder.close_loop(updates)
        return {slot: last[winner] for slot, winner in winners.items()}


def _nothing(like: UOp) -> Cotangent:
    return Cotangent(UOp.const(0, like.dtype), FALSE)


def _liveness(cotangent: Cotangent) -> UOp:
    return TRUE if cotangent.live is None else cotangent.live


def _only_if(condition: UOp, cotangent: Cotangent) -> Cotangent:
    live = condition & _liveness(cotangent)
    return Cotangent(live.where(cotangent.where_live(), 0.0), live)
