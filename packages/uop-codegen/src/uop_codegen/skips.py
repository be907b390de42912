"""Skips a loop where a selection would discard all its results, as a causal mask does with scores.

It runs after unrolling, so that one test decides for a whole tile.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence, Set
from typing import TYPE_CHECKING

from uop.ir import Group, Ops, UOp, transform
from uop.ir.loops import Loop
from uop.ir.node import users_of
from uop_codegen.lanes.masks import any_lane

if TYPE_CHECKING:
    from uop.plugins import PassContext

MIN_TRIPS = 8


def skip_discarded_loops(graph: UOp, context: PassContext) -> UOp:
    # Only some threads of a group might skip a loop, in which all have to meet.
    if context.device.grid is not None:
        return graph
    nodes = graph.toposort()
    loops = [node for node in nodes if node.op is Ops.FOR and _is_long_and_pure(node)]
    if not loops:
        return graph
    users = users_of(nodes)
    tests = {loop: test for loop in loops if (test := _when_needed(loop, users)) is not None}
    ranges = {loop.src[0] for loop in tests}
    free = {loop.src[0]: test for loop, test in tests.items() if _can_precede(test, loop, ranges)}

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        return node.replace(src=(free[node].where(src[0], 0),)) if node in free else None

    return transform(graph, rebuild) if free else graph


def _is_long_and_pure(node: UOp) -> bool:
    loop = Loop.of(node)
    is_long = loop.scope.src[0].bounds.high >= MIN_TRIPS
    return is_long and not any(carry.dtype.is_memory for carry in loop.carries)


def _can_precede(test: UOp, loop: UOp, skippable: Set[UOp]) -> bool:
    """Whether a test can be made, as it is, before its loop starts."""
    needs = test.toposort()
    # Inside or after a loop that may be skipped, it would have to be rebuilt on the new range.
    if not skippable.isdisjoint(needs):
        return False
    # A write that the loop does not wait for may have to wait for the loop's loads.
    writes = {node for node in needs if node.op in Group.WRITE}
    return not writes or writes.issubset(loop.toposort())


def _when_needed(loop: UOp, users: Mapping[UOp, Sequence[UOp]]) -> UOp | None:
    """A condition that holds if any lane of any result is selected, if there is such a one."""
    masks: dict[UOp, None] = {}
    for result in users[loop]:
        mask = _selecting(result, users)
        if mask is None or not mask.scopes <= loop.scopes:
            return None
        masks[mask] = None
    if len({mask.dtype for mask in masks}) != 1:
        return None
    needed = functools.reduce(UOp.__or__, masks)
    return any_lane(needed) if needed.dtype.lanes > 1 else needed


def _selecting(value: UOp, users: Mapping[UOp, Sequence[UOp]]) -> UOp | None:
    """The lanes in which a value matters, if all that is made of it is one choice of a `WHERE`."""
    while len(users[value]) == 1 and (user := users[value][0]).op in Group.ELEMENTWISE:
        if user.op is Ops.WHERE and user.src.count(value) == 1 and value is not user.src[0]:
            return user.src[0] if value is user.src[1] else ~user.src[0]
        value = user
    return None
