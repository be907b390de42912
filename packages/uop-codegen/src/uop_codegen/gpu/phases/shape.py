"""What a phase's loops say about its launch."""

from __future__ import annotations

from uop.ir import AxisKind, Ops, UOp
from uop.ir.loops import Loop, memory_of, versions_read


def kind_of(node: UOp) -> AxisKind | None:
    """That of a `FOR`."""
    return node.src[0].arg.kind if node.op is Ops.FOR else None


def threads_of(root: UOp) -> int:
    """The size of the work-group that runs a phase, or a `GROUP` loop with nothing before it."""
    loops = [node for node in root.toposort() if kind_of(node) is AxisKind.THREAD]
    return max([1, *[int(node.src[0].src[0].bounds.high) for node in loops]])


def needs_no_barrier(phase: UOp) -> bool:
    """Its threads never wait for each other: all it does is in one plain `THREAD` loop."""
    nodes = phase.toposort()
    loops = [node for node in nodes if kind_of(node) is AxisKind.THREAD]
    if len(loops) != 1:
        return not loops
    (group,) = [node for node in nodes if kind_of(node) is AxisKind.GROUP]
    written = {memory_of(carry) for carry in Loop.of(group).carries}
    uniform = [x for x in nodes if group.src[0] in x.scopes and loops[0].src[0] not in x.scopes]
    for node in uniform:
        if node.op is Ops.ALLOC or any(memory_of(x) in written for x in versions_read(node)):
            return False
    return all(
        update.op is Ops.RESULT and update.src[0] is loops[0] for update in Loop.of(group).updates
    ) and all(
        carry.dtype.is_memory and carry.src[1] in Loop.of(group).carries
        for carry in Loop.of(loops[0]).carries
    )
