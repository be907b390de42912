"""Gives every value in memory a slot. Temporaries whose lifetimes do not meet share one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from uop.ir import Ops, UOp, tensors
from uop.ir.algebra import simplify
from uop.ir.node import as_node
from uop.ir.sizes import typical_count
from uop_schedule.kernels import Step


class MemoryPlan(NamedTuple):
    slots: dict[UOp, int]
    sizes: dict[int, UOp]
    """The bytes of each slot that is not an input."""


def plan_memory(
    launches: Sequence[Sequence[Step]],
    homes: dict[UOp, UOp],
    outputs: Sequence[UOp],
    first: int,
) -> MemoryPlan:
    """`homes` names the values that are written in place, and `first` the first free slot."""
    uses = [
        dict.fromkeys(homes.get(v, v) for step in steps for v in (*step.reads, *step.results))
        for steps in launches
    ]
    last_use = {value: time for time, values in enumerate(uses) for value in values}
    kept = dict.fromkeys(homes.get(output, output) for output in outputs)
    plan = MemoryPlan({}, {})
    numbers = itertools.count(first)
    free: dict[int, int] = {}  # Each idle slot, and a guess at its bytes.
    guesses: dict[int, int] = {}

    def place(value: UOp) -> None:
        if value.op is Ops.BUFFER:
            plan.slots[value] = value.arg.number
            return
        size = simplify(as_node(tensors.product((*value.shape, value.dtype.itemsize))))
        guess = typical_count(value.shape) * value.dtype.itemsize
        if free and value not in kept:
            # The smallest that is large enough, or else the largest, which then grows.
            slot = min(free, key=lambda slot: (free[slot] < guess, abs(free[slot] - guess)))
            guess = max(guess, free.pop(slot))
            size = _larger(plan.sizes[slot], size)
        else:
            slot = next(numbers)
        plan.slots[value], plan.sizes[slot], guesses[slot] = slot, size, guess

    for value in kept:
        place(value)
    for time, values in enumerate(uses):
        for value in values:
            if value not in plan.slots:
                place(value)
        for value in values:
            if last_use[value] == time and value not in kept and value.op is not Ops.BUFFER:
                free[plan.slots[value]] = guesses[plan.slots[value]]
    plan.slots.update({value: plan.slots[home] for value, home in homes.items()})
    return plan


def _larger(known: UOp, size: UOp) -> UOp:
    """The maximum, without repeating a size that it already covers."""
    covered = known.toposort(lambda node: node.op is Ops.MAX)
    if size is known or any(size in node.src for node in covered):
        return known
    return simplify(known.maximum(size))
