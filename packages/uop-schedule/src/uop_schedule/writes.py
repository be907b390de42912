"""Orders writes against reads, and decides which updates happen in place.

An update takes over its base's memory when the program owns that memory and every other reader of
the base can run first. Otherwise it gets memory of its own, into which the base is copied.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from uop.ir import Ops, UOp, loops, tensors
from uop.ir.algebra import simplify
from uop.ir.node import as_node
from uop_schedule.kernels import Memories, Step, Write
from uop_schedule.ordering import Order, needs_of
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
        for value in needs_of(step):
            readers.setdefault(value, []).append(step)
    # A call with no code starts or awaits a collective. What the earliest one sends comes first.
    steps = sorted(steps, key=lambda step: step.call is None or bool(step.call.arg.kernel.src))
    order = Order({s: [writers[v] for v in needs_of(s) if v in writers] for s in steps})

    outputs = set(prepared.outputs)
    taken: dict[UOp, UOp] = {}
    copies: dict[Step, list[Step]] = {}
    for step in reversed(order.depth_first()):  # Only the last reader of a value can have it.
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

    sequence = order.sparing_memory(outputs)
    ordered = [part for step in sequence for part in (*copies.get(step, ()), step)]
    bases = {result: base for base, result in taken.items()}
    homes: dict[UOp, UOp] = {}
    for step in ordered:
        for result in step.results:
            if result in bases:
                homes[result] = homes.get(bases[result], bases[result])
    return Ordered(ordered, homes)


def _shares_base(step: Step, result: UOp, base: UOp) -> bool:
    return any(other is not result and base_of(other) is base for other in step.results)


def _copy(source: UOp, target: UOp, memories: Memories) -> Step:
    position = loops.new_range(simplify(as_node(tensors.product(source.shape))))
    value = loops.index(memories.param(source), position)
    write = Write(target, position, value, (position,))
    return Step([write], results=[target], reads={source: {position}})
