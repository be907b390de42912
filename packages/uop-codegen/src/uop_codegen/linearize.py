"""Chooses the order in which a backend emits a kernel, among those that `blocks_of` allows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from random import Random

from uop.ir import Group, Ops, UOp
from uop.ir.blocks import Block, Statement, blocks_of
from uop.ir.loops import Loop
from uop.ir.node import users_of

__all__ = ["Block", "Statement", "linearize", "visit_blocks"]


def linearize(kernel: UOp, random: Random | None = None) -> Block:
    """The kernel's outermost block, in an order that keeps few values alive.

    With `random` it is some other legal order, which tests use to find missing constraints.
    """
    if random is not None:
        return blocks_of(kernel, lambda _, needed: random.sample(needed, len(needed)))
    users = users_of(kernel.toposort())

    def arrange(node: UOp, needed: Sequence[UOp]) -> Sequence[UOp]:
        if node.op not in Group.LOOP:
            return needed
        loop = Loop.of(node)
        return (loop.scope, *loop.carries, *_accumulation_steps(loop, users), *needed)

    return blocks_of(kernel, arrange)


def visit_blocks(root: Block, visit: Callable[[Block], Iterator[Block]]) -> None:
    """Recursion with no limit on depth: `visit` yields an inner block to have it visited."""
    stack = [visit(root)]
    while stack:
        inner = next(stack[-1], None)
        if inner is None:
            stack.pop()
        else:
            stack.append(visit(inner))


def _accumulation_steps(loop: Loop, users: dict[UOp, list[UOp]]) -> list[UOp]:
    """The ops that update a loop's accumulators, in the order that needs the fewest registers.

    Finishing one accumulator of an unrolled tile before the next would keep the operands of every
    step alive. So all accumulators take one step at a time, and within a step those that share
    their least used operand are neighbours: it dies at once, and only the other operands stay.
    """
    steps: list[UOp] = []
    current = [carry for carry in loop.carries if not carry.dtype.is_memory]
    while len(current) > 1:
        groups: dict[UOp, dict[UOp, None]] = {}
        for value in current:
            # A carry is also a source of its loop, which is not a use.
            uses = [user for user in users[value] if user.closes != (loop.scope,)]
            if len(uses) == 1 and uses[0].op in Group.ELEMENTWISE:
                operands = [source for source in uses[0].src if source is not value] or [value]
                key = min(operands, key=lambda x: (len(users[x]), x.op is not Ops.BROADCAST))
                groups.setdefault(key, {})[uses[0]] = None
        current = list(dict.fromkeys(itertools.chain.from_iterable(groups.values())))
        steps += current
    return steps
