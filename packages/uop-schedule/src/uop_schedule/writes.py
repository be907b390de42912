"""Orders writes against reads, and decides which updates happen in place.

An update takes over its base's memory when the program owns that memory and every other reader of
the base can run first. Otherwise it gets memory of its own, into which the base is copied.
"""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from uop.ir import Ops, UOp, loops, tensors
from uop.ir.algebra import simplify
from uop.ir.node import as_node
from uop_schedule.kernels import Memories, Step, Write
from uop_schedule.prepare import Prepared, base_of


class Ordered(NamedTuple):
    steps: list[Step]
    homes: dict[UOp, UOp]
    """For a value that is written in place, the first value that had its memory."""


def reads_what_it_overwrites(step: Step, result: UOp, base: UOp) -> bool:
    """Whether writing in place could change an element before the step has read it."""
    positions = step.reads.get(base, set())
    if result.op is Ops.SCATTER or step.call is not None:
        return bool(positions)
    return not positions <= {write.position for write in step.writes if write.target is result}


def order_steps(
    steps: Sequence[Step],
    prepared: Prepared,
    writable: frozenset[int],
    memories: Memories,
) -> Ordered:
    writers = {result: step for step in steps for result in step.results}
    readers: dict[UOp, list[Step]] = {}
    for step in steps:
        for value in _needs(step):
            readers.setdefault(value, []).append(step)
    order = _Order({s: [writers[v] for v in _needs(s) if v in writers] for s in steps})

    outputs = set(prepared.outputs)
    taken: dict[UOp, UOp] = {}
    copies: dict[Step, list[Step]] = {}
    for step in reversed(order.steps()):  # The last reader of a value is the one that can have it.
        for result in step.results:
            base = base_of(result)
            is_partial = base is not None
            if base is None and result in outputs:
                base = prepared.replaces.get(result)
            if base is None:
                continue
            owned = base.arg.number in writable if base.op is Ops.BUFFER else base not in outputs
            others = [reader for reader in readers.get(base, ()) if reader is not step]
            if (
                owned
                and base not in taken
                and not reads_what_it_overwrites(step, result, base)
                and not _shares_base(step, result, base)
                and order.require(others, before=step)
            ):
                taken[base] = result
            elif is_partial:
                copies.setdefault(step, []).append(_copy(base, result, memories))

    ordered = [part for step in order.steps() for part in (*copies.get(step, ()), step)]
    bases = {result: base for base, result in taken.items()}
    homes: dict[UOp, UOp] = {}
    for step in ordered:
        for result in step.results:
            if result in bases:
                homes[result] = homes.get(bases[result], bases[result])
    return Ordered(ordered, homes)


def _needs(step: Step) -> Iterator[UOp]:
    yield from step.reads
    for result in step.results:
        if (base := base_of(result)) is not None:
            yield base


def _shares_base(step: Step, result: UOp, base: UOp) -> bool:
    return any(other is not result and base_of(other) is base for other in step.results)


def _copy(source: UOp, target: UOp, memories: Memories) -> Step:
    position = loops.new_range(simplify(as_node(tensors.product(source.shape))))
    value = loops.index(memories.param(source), position)
    write = Write(target, position, value, (position,))
    return Step([write], results=[target], reads={source: {position}})


class _Order:
    """Which steps must run before which. It never holds a cycle."""

    def __init__(self, needs: dict[Step, list[Step]]) -> None:
        self._needs = needs
        self._bit = {step: 1 << number for number, step in enumerate(needs)}
        self._earlier: dict[Step, int] = {}
        for step in graphlib.TopologicalSorter(needs).static_order():
            self._earlier[step] = self._closure(needs[step])

    def _closure(self, steps: Sequence[Step]) -> int:
        mask = 0
        for step in steps:
            mask |= self._earlier[step] | self._bit[step]
        return mask

    def require(self, steps: Sequence[Step], before: Step) -> bool:
        """Make `steps` run before another, unless one of them has to run after it."""
        mask, bit = self._closure(steps), self._bit[before]
        if mask & bit:
            return False
        self._needs[before].extend(steps)
        if mask & ~self._earlier[before]:
            for step, earlier in self._earlier.items():
                if step is before or earlier & bit:
                    self._earlier[step] = earlier | mask
        return True

    def steps(self) -> list[Step]:
        """Depth first, so that a value is used soon after it is written."""
        order: dict[Step, None] = {}
        stack = list(reversed(self._needs))
        while stack:
            waiting = [step for step in self._needs[stack[-1]] if step not in order]
            if waiting:
                stack.extend(reversed(waiting))
            else:
                order[stack.pop()] = None
        return list(order)
