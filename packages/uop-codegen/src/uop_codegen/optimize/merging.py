"""Brings together the branches of a block that test one condition, so that they can become one.

Statements between two such branches move before the first or after the second. No statement passes
one whose result it uses, and no write passes a load of the same memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from uop.ir import Ops, UOp
from uop.ir.blocks import Statement
from uop_codegen.optimize.scalars import Scalars
from uop_codegen.optimize.survey import Survey, nodes_in
from uop_codegen.scopes import unscoped

MAX_DISTANCE = 64
"""How many statements may lie between two branches that are merged."""


class Footprint:
    """What some statements make, use, load and write."""

    def __init__(self) -> None:
        self.made: set[UOp] = set()
        self.used: set[UOp] = set()
        self.loads: set[UOp] = set()
        self.writes: set[UOp] = set()

    def add(self, other: Footprint) -> None:
        self.made |= other.made
        self.used |= other.used
        self.loads |= other.loads
        self.writes |= other.writes

    def must_follow(self, other: Footprint) -> bool:
        return not (self.used.isdisjoint(other.made) and self.writes.isdisjoint(other.loads))


class Step:
    """One statement, or several branches on one condition or on its negation."""

    def __init__(self, statement: Statement, survey: Survey) -> None:
        self.statements, self._survey = [statement], survey

    @cached_property
    def footprint(self) -> Footprint:
        (statement,) = self.statements
        footprint, accesses = Footprint(), self._survey.accesses(statement)
        footprint.made = {statement.node}
        footprint.used = {_maker(source) for node in nodes_in(statement) for source in node.src}
        footprint.loads, footprint.writes = set(accesses.loads), set(accesses.writes)
        return footprint


def _maker(node: UOp) -> UOp:
    """The statement that gives a node its value."""
    node = unscoped(node) if node.dtype.is_memory else node
    return node.src[0] if node.op is Ops.RESULT else node


def merge_branches(statements: Sequence[Statement], survey: Survey, scalars: Scalars) -> list[Step]:
    """A block's steps, in a legal order. Nodes that only name another's value are left out."""
    steps: list[Step] = []
    latest: dict[UOp, Step] = {}
    for statement in statements:
        node = statement.node
        if _maker(node) is not node:
            continue
        step = Step(statement, survey)
        if node.op is Ops.IF:
            condition = node.src[0]
            if condition in latest and _join(steps, latest[condition], step):
                continue
            latest[condition] = latest[scalars.simplify(~condition)] = step
        steps.append(step)
    return steps


def _join(steps: list[Step], first: Step, second: Step) -> bool:
    """Make `second` a part of `first`, if all that is between them can move out of the way."""
    try:
        start = steps.index(first, max(len(steps) - MAX_DISTANCE, 0))
    except ValueError:
        return False
    earlier, later, waiting = [], [], Footprint()
    for step in steps[start + 1 :]:
        if step.footprint.must_follow(first.footprint) or step.footprint.must_follow(waiting):
            later.append(step)
            waiting.add(step.footprint)
        else:
            earlier.append(step)
    if second.footprint.must_follow(waiting):
        return False
    first.footprint.add(second.footprint)
    first.statements += second.statements
    steps[start:] = [*earlier, first, *later]
    return True
