"""Finds the reductions that a loop carries, and cuts long float sums into blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from uop.ir import AxisKind, Group, Math, Ops, UOp
from uop.ir.loops import TRUE, Branch, Loop, loop
from uop.ir.node import users_of
from uop.ir.tensors import neutral_of
from uop.plugins import PassContext
from uop_codegen.loops.copies import Copy, Tile
from uop_codegen.loops.ranges import ceiling, lanes_of, serial_range, settle
from uop_codegen.loops.sweep import expand_loops
from uop_codegen.region import Region

BLOCK = 1024
"""The most terms that one accumulator adds up before it is added to the next level's."""


class Reducer(NamedTuple):
    """How the partial results of one carried value combine."""

    op: Ops
    mode: Math | None

    def start(self, like: UOp) -> UOp:
        return UOp.const(neutral_of(self.op, like.dtype), like.dtype)

    def may_start_from(self, value: UOp) -> bool:
        """Whether every part of a loop may start from a value, and not just the first."""
        return value.op is Ops.CONST and bool(value.arg == self.start(value).arg)

    def combine(self, total: UOp, part: UOp) -> UOp:
        return UOp(self.op, total.dtype, (total, part), self.mode)


class Reducers(dict[int, Reducer]):
    """By slot. Every other slot of the loop is a version, or never changes."""

    def start(self, values: Sequence[UOp]) -> list[UOp]:
        """What a part of the loop starts from."""
        return [self[slot].start(x) if slot in self else x for slot, x in enumerate(values)]

    def combine(self, totals: Sequence[UOp], parts: Sequence[UOp]) -> list[UOp]:
        """The values after a part of the loop."""
        return [
            self[slot].combine(totals[slot], part)
            if slot in self
            else (part if part.dtype.is_memory else totals[slot])
            for slot, part in enumerate(parts)
        ]


def find_reducers(region: Region) -> Reducers | None:
    """`None` if the loop cannot run in parts: it may end early, waits, or carries more."""
    if region.loop.running is not TRUE or any(x.op is Ops.BARRIER for x in region.nodes):
        return None
    found = Reducers()
    pairs = zip(region.loop.carries, region.loop.updates, strict=True)
    changing = [old for old, new in pairs if not old.dtype.is_memory and new is not old]
    users = users_of([*region.loop.carries, *region.nodes, region.node]) if changing else {}
    for carried in changing:
        steps = _steps(region, carried, users)
        if not steps or len({_op_of(step) for step in steps}) > 1 or carried.dtype.is_half:
            return None
        if region.range.arg.kind is AxisKind.ORDERED and any(map(_keeps_its_place, steps)):
            return None
        found[carried.arg] = Reducer(_op_of(steps[0]), steps[0].arg)
    return found


def _keeps_its_place(step: UOp) -> bool:
    """A part of a product may overflow where the running product does not."""
    if not step.dtype.is_float or step.op in Group.IDEMPOTENT:
        return False
    return step.arg is not Math.FAST if step.op is Ops.MUL else step.arg is Math.STRICT


def _op_of(step: UOp) -> Ops:
    return Ops.ADD if step.op in (Ops.SUB, Ops.MULADD) else step.op


def _steps(region: Region, carried: UOp, users: dict[UOp, list[UOp]]) -> list[UOp] | None:
    """The ops that a carry goes through, if on every path it is only ever combined with others."""
    partial = {carried: None}
    pending = [carried]
    while pending:
        node = pending.pop()
        for user in users[node]:
            for successor in _successors(region, carried, node, user):
                if successor is None:
                    return None
                if successor not in partial and successor in users:
                    partial[successor] = None
                    pending.append(successor)
    steps = []
    for node in partial:
        if node.op is Ops.CARRY:
            update = Loop.of(region.closer[node.src[0]]).updates[node.arg]
            choices = [update] if node is carried else [update, node.src[1]]
        elif node.op is Ops.RESULT and node.src[0].op is Ops.IF:
            branch = Branch.of(node.src[0])
            choices = [branch.yes[node.arg], branch.no[node.arg]]
        elif node.op in (Ops.WHERE, Ops.RESULT):
            choices = list(node.src[1:])
        else:
            choices = []
            steps.append(node)
            if sum(source in partial for source in node.src) != 1:
                return None
        if any(choice not in partial for choice in choices):
            return None
    return steps


def _successors(region: Region, carried: UOp, node: UOp, user: UOp) -> Iterator[UOp | None]:
    """The partial results that follow from one use of another, or `None` for a use that sees it."""
    if user.op in Group.CONTROL:
        parts = Branch.of(user) if user.op is Ops.IF else Loop.of(user)
        if node is user.src[0 if user.op is Ops.IF else 1]:
            yield None
        for slot, pair in enumerate(zip(parts[-2], parts[-1], strict=True)):
            if node in pair and user is region.node:
                if pair[0] is not carried:
                    yield None
            elif node in pair:
                yield UOp(Ops.RESULT, node.dtype, (user,), slot)
                if user.op is not Ops.IF:
                    yield pair[0]
    elif user.op is Ops.CARRY or user.op in Group.REDUCTION:
        yield user
    else:
        places = {Ops.WHERE: (1, 2), Ops.MULADD: (2,), Ops.SUB: (0,)}.get(user.op, ())
        used_at = [place for place, source in enumerate(user.src) if source is node]
        yield user if set(used_at) <= set(places) else None


def block_loop_sums(graph: UOp, _: PassContext) -> UOp:
    """Cut each long float sum that may be reordered, so that no term is rounded away."""
    return expand_loops(graph, _block)


def _block(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
    scope = node.src[0]
    block = BLOCK * max(lanes_of(scope), 1)
    if scope.arg.kind is not AxisKind.FREE and not lanes_of(scope):
        return None
    values = [x for x in Loop.of(node).carries if x.dtype.is_float and not x.dtype.is_memory]
    if scope.src[0].bounds.high <= block or not values:
        return None
    region = Region(node)
    reducers = find_reducers(region)
    if not reducers or all(reducers[x.arg].op is not Ops.ADD for x in values if x.arg in reducers):
        return None
    blocks = serial_range(settle(ceiling(region.size.maximum(0), block)))
    tile = Tile(blocks * block, settle((region.size - blocks * block).minimum(block)))
    copy = Copy(region, tiles={scope: tile})
    return loop(
        blocks,
        region.initial,
        lambda *totals: reducers.combine(totals, copy.loop(reducers.start(totals))),
    )
