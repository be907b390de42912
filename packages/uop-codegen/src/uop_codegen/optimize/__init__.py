"""The optimiser of loop-level kernels. `docs/optimizer.md` lists what it does.

It never changes an answer, nor which check fails first. Each round is linear in the graph for a
given depth of nesting, and the number of rounds is limited.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from uop.ir import AxisKind, Group, Ops, UOp
from uop_codegen.loops import SCHEDULED

if TYPE_CHECKING:
    from uop.plugins import PassContext

__all__ = ["optimize"]

MAX_ROUNDS = 5


def optimize(kernel: UOp, context: PassContext | None = None) -> UOp:
    """The same for every device, so it needs no `context`."""
    if kernel.tag == SCHEDULED or any(map(_is_scheduled, kernel.toposort())):
        return kernel
    # A program of tensors alone never pays for these imports.
    from uop.ir.liveness import remove_unused  # noqa: PLC0415
    from uop_codegen.optimize.scalars import Scalars  # noqa: PLC0415
    from uop_codegen.optimize.sweep import sweep  # noqa: PLC0415

    scalars = Scalars()
    for _ in range(MAX_ROUNDS):
        before, kernel = kernel, remove_unused(sweep(kernel, scalars))
        if kernel is before:
            break
    return kernel


def _is_scheduled(node: UOp) -> bool:
    """Whether this node shows that the kernel's form was chosen for a device, and must stay."""
    if node.op is Ops.RANGE:
        return node.arg.kind not in (AxisKind.ORDERED, AxisKind.FREE)
    return node.dtype.lanes > 1 or node.op is Ops.BARRIER or node.op in Group.CUSTOM
