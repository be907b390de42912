"""Rebuilds loops: drops what they need not carry, and carries the elements that they update.

A loop keeps the numbers of its slots, so a `CARRY` means the same in the old kernel and the new.
"""

from __future__ import annotations

from collections.abc import Sequence

from uop.ir import AxisKind, Ops, UOp, loops
from uop.ir.blocks import Statement
from uop.ir.loops import FALSE, TRUE, Loop, plain
from uop_codegen.optimize.branches import build_branch
from uop_codegen.optimize.contents import Contents
from uop_codegen.optimize.scalars import may_overlap
from uop_codegen.optimize.translation import Task, Translation


def rebuild_loop(translation: Translation, statement: Statement) -> Task[None]:
    loop = _Rebuilder(translation, statement)
    entered = translation.builder.decide(plain(loop.entered))
    # A reduction cannot pass through a branch.
    may_branch = translation.builder.partials.isdisjoint(loop.initial)
    if entered is FALSE or (loop.ends_at_once and (entered is TRUE or may_branch)):
        values = yield from loop.as_branch()
    else:
        values = yield from loop.as_loop(always_runs=entered is TRUE)
    translation.bind(loops.results(statement.node), values)


class _Rebuilder:
    def __init__(self, translation: Translation, statement: Statement) -> None:
        self.translation, self.builder, self.statement = translation, translation.builder, statement
        self.old = old = Loop.of(statement.node)
        self.initial = translation.values(carry.src[1] for carry in old.carries)
        self.scope = old.scope
        self.entered = TRUE if old.running is TRUE else translation.value(old.running.src[1])
        self.ends_at_once = old.running is not TRUE and plain(old.updates[old.running.arg]) is FALSE
        self.is_ordered = True
        if old.scope.op is Ops.RANGE:
            size = translation.value(old.scope.src[0])
            self.scope = old.scope.replace(src=[size])
            self.entered = translation.scalars.simplify(self.entered & (size > 0))
            self.ends_at_once |= size.bounds.high <= 1
            self.is_ordered = old.scope.arg.kind is AxisKind.ORDERED

    def as_branch(self) -> Task[Sequence[UOp]]:
        """For a loop that runs at most once."""
        translation, old = self.translation, self.old

        def once() -> Task[Sequence[UOp]]:
            translation.new[old.scope] = UOp.const(0)
            translation.bind(old.carries, self.initial)
            yield self.statement.blocks[0]
            return translation.values(old.updates)

        def never() -> Task[Sequence[UOp]]:
            yield from ()
            return self.initial

        scopes, memories = (loops.new_scope(), loops.new_scope()), translation.memories(old.carries)
        return build_branch(self.builder, self.entered, scopes, (once, never), memories)

    def as_loop(self, always_runs: bool) -> Task[Sequence[UOp]]:
        translation, builder, old = self.translation, self.builder, self.old
        writes = translation.survey.accesses(self.statement).writes
        slots = self._carry_slots(writes)
        # A slot that is no longer needed holds a constant until unused slots are removed.
        carries = [slots.get(x, loops.carry(self.scope, FALSE, x.arg)) for x in old.carries]
        memories = {translation.survey.memories[x]: slots[x] for x in slots if x.dtype.is_memory}
        running = slots.get(old.running, TRUE)

        kept: dict[UOp, dict[UOp, UOp]] = {}
        elements: dict[UOp, tuple[UOp, UOp]] = {}  # The memory and address of each new carry.
        for memory, written in writes.items():
            kept[memory], updated = self._sort_elements(memory, written)
            for address, value in updated.items() if memory in memories else ():
                carries.append(loops.carry(self.scope, value, len(carries)))
                elements[carries[-1]] = memory, address

        with builder.inside(self.scope, is_loop=True, always_runs=always_runs) as frame:
            frame.versions |= memories
            self._know(kept, elements, carries)
            builder.assume(running, True)
            translation.bind([old.scope], [self.scope])
            translation.bind(old.carries, self._values(slots, carries))
            yield self.statement.blocks[0]
            updates = [self._update(x) if x in slots else FALSE for x in old.carries]
            updates += [builder.load(memory, builder.guarded(a)) for memory, a in elements.values()]

        loop = Loop(self.scope, running, tuple(carries), tuple(updates))
        results = loops.results(self._held_in_place(loop))
        self._know(kept, elements, results)
        for memory, carry in memories.items():
            builder.frame.versions[memory] = results[carry.arg]
            fill = self._fill(memory, carry, updates[carry.arg]) if running is TRUE else None
            if fill is not None:
                builder.frame.contents[memory] = Contents.filled(fill, memory.src[0])
        builder.partials.update(results[x.arg] for x in carries if x.src[1] in builder.partials)
        return self._values(slots, results)

    def _carry_slots(self, writes: dict[UOp, list[UOp]]) -> dict[UOp, UOp]:
        """The new carry of each old one that changes."""
        survey, partials = self.translation.survey, self.builder.partials
        slots = {}
        for old in self.old.carries:
            if old.dtype.is_memory:
                if (memory := survey.memories[old]) in writes:
                    slots[old] = loops.carry(self.scope, self.builder.pinned(memory), old.arg)
                continue
            initial = self.translation.value(old.src[1])
            is_exit = old is self.old.running and initial is not TRUE
            if is_exit or old not in survey.invariant_carries:
                slots[old] = loops.carry(self.scope, initial, old.arg)
                if initial in partials or not self.is_ordered:
                    partials.add(slots[old])
        return slots

    def _values(self, slots: dict[UOp, UOp], carried: Sequence[UOp]) -> list[UOp]:
        """What the old carries that are not versions hold, given the value in each slot."""
        olds = [carry for carry in self.old.carries if not carry.dtype.is_memory]
        return [
            carried[x.arg] if x in slots else first
            for x, first in zip(olds, self.initial, strict=True)
        ]

    def _update(self, carry: UOp) -> UOp:
        if carry.dtype.is_memory:
            return self.builder.frame.version(self.translation.survey.memories[carry])
        return self.translation.value(self.old.updates[carry.arg])

    def _sort_elements(
        self, memory: UOp, writes: Sequence[UOp]
    ) -> tuple[dict[UOp, UOp], dict[UOp, UOp]]:
        """Of the known elements, those that the loop leaves alone, and those that it can carry."""
        kept: dict[UOp, UOp] = {}
        updated: dict[UOp, UOp] = {}
        known = self.builder.frame.known(memory).elements
        if not known or any(write.op is Ops.ASSERT for write in writes):
            return kept, updated
        future = self.translation.scalars.future_address
        written = [(future(write.src[1], self.translation.new), write) for write in writes]
        for address, value in known.items():
            touching = [(other, write) for other, write in written if may_overlap(address, other)]
            if not touching:
                kept[address] = value
            elif self.is_ordered and all(
                other is address and write.op is Ops.STORE and write.src[3] is TRUE
                for other, write in touching
            ):
                updated[address] = value
        return kept, updated

    def _know(
        self,
        kept: dict[UOp, dict[UOp, UOp]],
        elements: dict[UOp, tuple[UOp, UOp]],
        carried: Sequence[UOp],
    ) -> None:
        """Set the contents of the written memories, given the value in each slot."""
        known = {memory: dict(values) for memory, values in kept.items()}
        for carry, (memory, address) in elements.items():
            known[memory][address] = carried[carry.arg]
            self.builder.note_computed(carried[carry.arg])
        self.builder.frame.contents |= {memory: Contents(known[memory]) for memory in known}

    def _fill(self, memory: UOp, carry: UOp, update: UOp) -> UOp | None:
        """The value, if all that the loop does to a memory is to store one at every position."""
        canonical = self.translation.scalars.address
        if update.op is not Ops.STORE or self.scope.op is not Ops.RANGE:
            return None
        if canonical(self.scope.src[0]) is not canonical(memory.src[0]):
            return None
        version, position, value, gate = update.src
        is_everywhere = gate is TRUE and canonical(position) is self.scope
        is_uniform = plain(version) is carry and self.scope not in value.scopes
        return value if is_everywhere and is_uniform else None

    def _held_in_place(self, loop: Loop) -> UOp:
        """The loop's node, in the scopes outside which it might not end, or take very long."""
        node = loop.node()
        missing = [
            frame.scope
            for frame in self.builder.frames[1:]
            if frame.scope not in node.scopes and (node.op is Ops.WHILE or not frame.is_loop)
        ]
        if not missing:
            return node
        updates = list(loop.updates)
        for carry in loop.carries if loop.running is TRUE else [loop.running]:
            if not carry.dtype.is_memory and carry not in self.builder.partials:
                updates[carry.arg] = loops.after(updates[carry.arg], *missing)
        return loop._replace(updates=tuple(updates)).node()
