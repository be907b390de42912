"""Blocks long float sums, so that no accumulator grows until its addends are rounded away."""

from __future__ import annotations

import math

from uop.ir import Ops, UOp
from uop.plugins import PassContext
from uop_codegen.schedule.draft import Draft

BLOCK = 256
FUSED_BLOCK = 1024
"""Longer for sums of products, where a second set of accumulators would not fit in registers."""
_SLACK = 4
"""How many blocks a sum may fill before it is cut."""


def block_sums(kernel: UOp, context: PassContext) -> UOp:
    draft = Draft(kernel, context)
    cut: set[int] = set()
    while (found := _next_long_sum(draft.kernel, cut)) is not None:
        axis, factor = found
        cut.add(axis)
        draft.block(axis, factor)
    return draft.kernel


def _next_long_sum(kernel: UOp, cut: set[int]) -> tuple[int, int] | None:
    """The innermost range at which a sum grows too long, and the factor that fills a block."""
    for node in kernel.toposort():
        if node.op is not Ops.REDUCE or node.arg.op is not Ops.ADD or not node.dtype.is_float:
            continue
        block = FUSED_BLOCK if node.arg.fused else BLOCK
        sizes = [max(r.src[0].bounds.high, 1) for r in node.closes]
        for depth in reversed(range(len(sizes))):
            axis = node.closes[depth].arg.id
            # The bound of a symbolic size is too loose to cut by more than once.
            is_exact = node.closes[depth].src[0].op is Ops.CONST
            can_cut = axis not in cut or (is_exact and depth == len(sizes) - 1)
            if can_cut and math.prod(sizes[depth:]) > _SLACK * block:
                return axis, max(block // math.prod(sizes[depth + 1 :]), 1)
    return None
