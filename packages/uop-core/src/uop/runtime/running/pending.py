"""Which lazy versions are writes that must be done once, along with whatever reads them first.

Any other lazy value stays lazy while its readers are computed, so that it can be fused into them.
"""

from __future__ import annotations

from functools import lru_cache

from uop.ir.args import AxisKind
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.tensors import unshaped


def writes_of(version: UOp) -> list[UOp]:
    """The update that a version is, and the `CALL` whose result it is or holds."""
    node = unshaped(version)
    writes = []
    if node.op in Group.UPDATE:
        writes.append(node)
        node = node.src[2]
    while node.op is Ops.CHECK or node.op is Ops.RESHAPE:
        node = node.src[0]
    if node.op is Ops.RESULT and not _is_like_an_elementwise_op(node.src[0]):
        writes.append(node.src[0])
    return writes


def _is_like_an_elementwise_op(call: UOp) -> bool:
    """It fills new tensors, at a fixed cost for each element."""
    return all(_is_filled(call.src[slot]) for slot in call.arg.writes) and _is_flat(call.arg.kernel)


def _is_filled(node: UOp) -> bool:
    while node.op in Group.MOVEMENT:
        node = node.src[0]
    return node.op is Ops.CONST


@lru_cache(maxsize=256)
def _is_flat(kernel: UOp) -> bool:
    """Whether all its loops are parallel, and combine nothing."""
    for node in kernel.toposort():
        is_serial = node.op is Ops.RANGE and node.arg.kind is AxisKind.ORDERED
        reduces = node.op is Ops.CARRY and not node.dtype.is_memory
        if is_serial or reduces or node.op in (Ops.WHILE, Ops.ATOMIC):
            return False
    return True
