"""Gives each task its own copy of a histogram or a grid, so that its updates need no atomics.

The copies start from the neutral element, and are added to the memory in the order of the tasks.
An element that no task has changed is neither read nor written.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from uop.ir import Ops, Space, UOp
from uop.ir.loops import alloc, load, loop, store
from uop.runtime.description import Description
from uop_codegen.grain import TASK_WORK
from uop_codegen.lanes.values import broadcast
from uop_codegen.loops.atomics import accumulators, differs, plain_update
from uop_codegen.loops.copies import Edit
from uop_codegen.loops.ranges import (
    ceiling,
    in_order,
    lanes_of,
    quotient,
    serial_range,
    settle,
    task_range,
)
from uop_codegen.loops.reductions import Reducer
from uop_codegen.region import Region

MOST_BYTES = 1 << 27
"""For all copies of one memory."""
TIERS = ((4, 4), (16, 256), (64, 256))
"""A number of copies, and the work that the loop must do for each of their elements. A few pay as
soon as they beat atomics. More only serve more threads, so they must be nearly free."""


class PrivateCopies:
    def __init__(self, region: Region, device: Description) -> None:
        self.region, self.device = region, device
        self.strip_bytes = max(device.vector_bytes, 16)
        found = accumulators(region)
        self.memories = {
            carried.arg: region.memory(carried)
            for carried in region.loop.carries
            if carried.dtype.is_memory and region.memory(carried) in found
        }
        """By the slot in which the loop carries them."""
        self.reducers = {memory: Reducer(found[memory][0].arg, None) for memory in found}

    def _lanes(self, memory: UOp) -> int:
        return self.strip_bytes // memory.dtype.itemsize

    def _strips(self, memory: UOp) -> UOp:
        return settle(ceiling(memory.src[0].maximum(0), self._lanes(memory)))

    def _pitch(self, memory: UOp) -> UOp:
        """From one copy to the next. The gap keeps two threads out of one cache line."""
        pitch = self._strips(memory) * self._lanes(memory) + 128 // memory.dtype.itemsize
        return settle(pitch)

    def _neutral(self, memory: UOp) -> UOp:
        element = UOp.const(0, memory.dtype.scalar)
        return broadcast(self.reducers[memory].start(element), self._lanes(memory))

    def affordable(self, work: UOp) -> UOp:
        """How many copies a loop of the given work should make. It may be none."""
        pitches = [self._pitch(memory) for memory in self.memories.values()]
        elements = sum(pitches[1:], pitches[0])
        room = MOST_BYTES // max(memory.dtype.itemsize for memory in self.memories.values())
        copies = UOp.const(0)
        for count, least_work in TIERS:
            pays = (elements <= quotient(work, count * least_work)) & (elements <= room // count)
            copies = pays.where(count, copies)
        return copies

    def allocate(self, scopes: Sequence[UOp]) -> dict[int, UOp]:
        most = TIERS[-1][0]
        return {
            slot: alloc(
                memory.dtype,
                settle((self._pitch(memory) * most).minimum(MOST_BYTES // memory.dtype.itemsize)),
                *scopes,
                space=Space.GLOBAL,
            )
            for slot, memory in self.memories.items()
        }

    def clear(self, versions: Mapping[int, UOp], task: UOp) -> dict[int, UOp]:
        return {slot: self._clear(x, versions[slot], task) for slot, x in self.memories.items()}

    def _clear(self, memory: UOp, copies: UOp, task: UOp) -> UOp:
        strip = serial_range(self._strips(memory))
        position = task * self._pitch(memory) + strip * self._lanes(memory)
        return loop(strip, [copies], lambda x: [store(x, position, self._neutral(memory))])[0]

    def edit(self, task: UOp) -> Edit:
        """Redirects the atomics to a task's copies, in which its iterations do meet."""

        def redirect(old: UOp, src: Sequence[UOp]) -> UOp | None:
            if old.op is Ops.RANGE:
                return None if lanes_of(old) else in_order(old)
            if old.op is not Ops.RESULT or old.src[0].op is not Ops.ATOMIC:
                return None
            memory = self.region.memory(old.src[0].src[0])
            if memory not in self.reducers:
                return None
            version, position, value = src[0].src
            return plain_update(old, version, task * self._pitch(memory) + position, value)

        return redirect

    def merge(self, slot: int, version: UOp, copies: UOp, tasks: UOp) -> UOp:
        memory = self.memories[slot]
        reducer, lanes, neutral = self.reducers[memory], self._lanes(memory), self._neutral(memory)
        block = TASK_WORK // TIERS[-1][0]
        group = task_range(settle(ceiling(self._strips(memory), block)), self.device)
        strip = serial_range(settle((self._strips(memory) - group * block).minimum(block)))
        position = (group * block + strip) * lanes
        task = serial_range(tasks)
        part = load(copies, task * self._pitch(memory) + position, lanes=lanes)
        (total,) = loop(task, [neutral], lambda total: [reducer.combine(total, part)])
        changed = differs(total, neutral)

        def add(current: UOp) -> list[UOp]:
            old = load(current, position, changed, lanes)
            return [store(current, position, reducer.combine(old, total), changed)]

        return loop(group, [version], lambda current: loop(strip, [current], add))[0]
