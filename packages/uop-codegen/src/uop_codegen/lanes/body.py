"""The body of a loop whose iterations can run in lockstep, and what the loop carries."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from uop.ir.args import AxisKind
from uop.ir.loops import TRUE, Loop
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop_codegen.region import Region

_UNSUPPORTED_OPS = frozenset({Ops.BARRIER, Ops.CUSTOM, Ops.CUSTOM_WRITE, Ops.MMA})
_THREADED = frozenset({AxisKind.PARALLEL, AxisKind.GROUP, AxisKind.THREAD, AxisKind.SUBGROUP})


class LockstepError(Exception):
    """The iterations of a loop cannot run in lockstep, so it stays as it is."""


class Accumulation(NamedTuple):
    """A carried reduction: `op(carry, operand)`, or `MULADD(*operands, carry)`."""

    update: UOp
    operands: tuple[UOp, ...]


class Body(Region):
    """A region whose nodes leave out the steps of the loop's own reductions."""

    def __init__(self, node: UOp) -> None:
        super().__init__(node)
        self.accumulations = _find_accumulations(self.loop, self.nodes)
        """By slot. Every other slot is a version, or is never changed."""
        steps = {accumulation.update for accumulation in self.accumulations.values()}
        self.nodes = [node for node in self.nodes if node not in steps]
        check_lockstep(self)


def check_lockstep(region: Region) -> None:
    """Raise `LockstepError` unless the loop's control flow and memory allow it."""
    if region.loop.running is not TRUE:
        raise LockstepError("the loop may end early")
    carried = {region.memory(carry) for carry in region.loop.carries if carry.dtype.is_memory}
    for node in region.nodes:
        op = node.op
        if op in _UNSUPPORTED_OPS or (op is Ops.RANGE and node.arg.kind in _THREADED):
            raise LockstepError(f"the body holds a {op.name}")
        if op is Ops.RESULT and node.src[0].op is Ops.ATOMIC and node.arg == 1:
            raise LockstepError("the result of an atomic is used")
        if op is Ops.STORE and not region.owns(node) and region.memory(node) not in carried:
            raise LockstepError("the iterations share scratch memory")


def _find_accumulations(loop: Loop, nodes: list[UOp]) -> dict[int, Accumulation]:
    found: dict[int, Accumulation] = {}
    if all(carry.dtype.is_memory for carry in loop.carries):
        return found
    uses = Counter([source for node in nodes for source in node.src])
    uses.update(loop.updates)
    for slot, (carry, update) in enumerate(zip(loop.carries, loop.updates, strict=True)):
        if carry.dtype.is_memory or update is carry:
            continue
        combines = update.op in Group.REDUCTION and carry in update.src
        fuses = update.op is Ops.MULADD and update.src[2] is carry
        if not (combines or fuses) or uses[carry] != 1 or uses[update] != 1:
            raise LockstepError("a carried value is no reduction")
        found[slot] = Accumulation(update, tuple(x for x in update.src if x is not carry))
    return found
