"""What a `FOR` may carry, given the kind of its range.

Unrolling and nesting turn one step of a reduction into several, so a reduction is any chain of
steps of one op from the carry to its update, in which nothing else sees a partial result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from uop.ir.args import AxisKind
from uop.ir.loops import TRUE, Loop
from uop.ir.node import UOp, users_of
from uop.ir.ops import Group, Ops
from uop.ir.spec.forms import Findings, show

_CONCURRENT = frozenset({AxisKind.PARALLEL, AxisKind.GROUP, AxisKind.SUBGROUP})


def carries_fit_kinds(nodes: Sequence[UOp]) -> Findings:
    for node in filter(_is_reordered, nodes):
        loop, kind = Loop.of(node), node.src[0].arg.kind
        if loop.running is not TRUE:
            yield node, f"a {kind.name} loop cannot end early, but runs while {show(loop.running)}"
        for carry in loop.carries:
            if kind in _CONCURRENT and not carry.dtype.is_memory:
                yield node, f"a {kind.name} loop carries only versions, but has {show(carry)}"
    for node, carry in broken_reductions(nodes):
        kind, update = node.src[0].arg.kind, Loop.of(node).updates[carry.arg]
        found = f"{show(carry)} becomes {show(update)}, or has another use"
        yield node, f"a {kind.name} loop carries only versions and reductions, but {found}"


def broken_reductions(nodes: Sequence[UOp]) -> list[tuple[UOp, UOp]]:
    """Each loop that is not `ORDERED`, with each value that it carries and is no reduction."""
    return [(node, carry) for node, carry, ops in _carried_values(nodes) if ops is None]


def reduction_ops(nodes: Sequence[UOp]) -> dict[UOp, Ops]:
    """The op of each carry that is a reduction, unless it has been folded away."""
    return {carry: op for _, carry, ops in _carried_values(nodes) for op in ops or ()}


def _carried_values(nodes: Sequence[UOp]) -> list[tuple[UOp, UOp, set[Ops] | None]]:
    closers = {node.src[0]: node for node in nodes if node.op in Group.LOOP}
    carried = [
        (node, carry)
        for node in filter(_is_reordered, closers.values())
        for carry in Loop.of(node).carries
        if not carry.dtype.is_memory
    ]
    users = users_of(nodes) if carried else {}
    return [(node, carry, _steps(carry, users, closers)) for node, carry in carried]


def _is_reordered(node: UOp) -> bool:
    return node.op is Ops.FOR and node.src[0].arg.kind is not AxisKind.ORDERED


def _steps(
    carry: UOp, users: Mapping[UOp, list[UOp]], closers: Mapping[UOp, UOp]
) -> set[Ops] | None:
    """The one op of a reduction's steps, if it has any. `None` if the carry is no reduction."""
    scope = carry.src[0]
    update = Loop.of(closers[scope]).updates[carry.arg]
    if update is carry or (scope not in update.scopes and len(users[carry]) == 1):
        return set()  # What is left of a reduction by its identity, or by an absorbing element.
    ops: set[Ops] = set()
    entered, partial = [carry], carry
    while entered:
        closer = closers[entered[-1].src[0]]
        uses = list(users[partial])
        if partial is entered[-1]:
            uses.remove(closer)  # A loop lists its carries.
        if len(uses) != 1:
            return None
        if uses[0] is closer:
            slot = entered.pop().arg
            if Loop.of(closer).updates[slot] is not partial:
                return None
            partial = UOp(Ops.RESULT, partial.dtype, (closer,), slot)
            if entered and partial not in users:
                return None
        elif uses[0].op is Ops.CARRY:
            partial = uses[0]
            entered.append(partial)
        else:
            op = _step(partial, uses[0])
            if op is None or ops - {op}:
                return None
            ops, partial = {op}, uses[0]
    return ops


def _step(partial: UOp, user: UOp) -> Ops | None:
    """The reduction that `user` continues, if it does."""
    if user.op is Ops.MULADD:
        return Ops.ADD if user.src[2] is partial else None
    if user.op is Ops.SUB:
        return Ops.ADD if user.src[0] is partial else None
    return user.op if user.op in Group.REDUCTION else None
