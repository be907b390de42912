"""What each value costs to compute, estimated before anything is fused.

The unit is one cheap vector operation on one element. Estimates steer choices, and never answers.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from uop.ir import Group, Ops, UOp
from uop.ir.node import users_of
from uop.ir.sizes import typical_count
from uop.ir.work import COSTLY_OPS
from uop_schedule.prepare import IN_MEMORY

LOAD = 1
LOCAL_STAGE = 3
"""Writing an element to the nearest cache, and reading it back."""
GLOBAL_STAGE = 10
"""The same through main memory."""
LAUNCH = 256

MAX_THIN_DEPTH = 256
MIN_THIN_ROWS = 8
_MAX_WORK = 1 << 40

_OP_WORK = {**COSTLY_OPS, Ops.GATHER: 4, Ops.BITCAST: 0}
_OP_CODE = {
    **dict.fromkeys(Group.MOVEMENT, 0),
    **dict.fromkeys(Group.DIVISION, 8),
    **dict.fromkeys(Group.TRANSCENDENTAL, 10),
    **dict.fromkeys((Ops.SIN, Ops.COS, Ops.POW, Ops.THREEFRY), 24),
    Ops.BUFFER: 3,
    Ops.REDUCE: 32,
}


def code_size(node: UOp) -> int:
    """What one copy of the op costs to compile, in additions."""
    return _OP_CODE.get(node.op, 1)


class Contraction(NamedTuple):
    """A sum of products in which each operand is reused, and which is fast only in tiles."""

    rows: int
    columns: int
    depth: int

    @property
    def is_thin(self) -> bool:
        """Storing the result costs about as much as computing it, as with attention's scores."""
        return self.rows >= MIN_THIN_ROWS and self.depth <= min(MAX_THIN_DEPTH, 2 * self.columns)


class Cost(NamedTuple):
    work: int
    """Of one element, if all that it needs is recomputed."""
    is_scalar: bool = False
    """It is made of constants and variables alone."""
    reductions: int = 0
    """On the longest path below it. Reductions with equal counts cannot depend on each other."""
    finishes: Contraction | None = None
    """The contraction whose result this value alone consumes, element by element."""
    follows_thin: bool = False
    """A thin contraction lies below it, with no other contraction between."""


def contraction_of(node: UOp) -> Contraction | None:
    if node.op is not Ops.REDUCE or node.arg.op is not Ops.ADD or node.src[0].op is not Ops.MUL:
        return None
    shape, summed = node.src[0].shape, set(node.arg.axes)
    left, right = (_repeated_axes(operand) for operand in node.src[0].src)
    rows, columns, depth = (
        typical_count(shape[axis] for axis in axes)
        for axes in (right - left - summed, left - right - summed, summed)
    )
    return Contraction(rows, columns, depth) if min(rows, columns) > 1 else None


def _repeated_axes(node: UOp) -> set[int]:
    while node.op in Group.CONVERSION:
        node = node.src[0]
    return set(node.arg) if node.op is Ops.EXPAND else set()


def operands_of(node: UOp) -> tuple[UOp, ...]:
    """The sources that are data, as opposed to sizes and offsets."""
    if node.op in Group.MOVEMENT:
        return node.src[:1]
    return () if node.op in (Ops.BUFFER, Ops.IOTA) else node.src


def estimate(nodes: Sequence[UOp], stored: Collection[UOp]) -> dict[UOp, Cost]:
    """The cost of each of `nodes`, which are in topological order."""
    users = users_of(nodes)
    costs: dict[UOp, Cost] = {}
    for node in nodes:
        operands = operands_of(node)
        reductions = max((costs[x].reductions for x in operands), default=0)
        work, finishes, follows_thin = 0, None, False
        for operand in operands:
            cost = costs[operand]
            if operand in stored or operand.op in IN_MEMORY or node.op is Ops.GATHER:
                work += LOAD
                continue
            # What is costly and repeated will be staged, or hoisted out of the loop.
            work += min(cost.work, LOAD) if node.op is Ops.EXPAND else cost.work
            follows_thin |= cost.follows_thin
            if len(users[operand]) == 1 and node.op not in (Ops.EXPAND, Ops.REDUCE):
                finishes = finishes or cost.finishes
        if node.op in (Ops.CONST, Ops.VARIABLE) or (
            node.op in Group.ELEMENTWISE and all(costs[x].is_scalar for x in operands)
        ):
            costs[node] = Cost(0, is_scalar=True)
            continue
        if node.op not in Group.MOVEMENT:
            work += _OP_WORK.get(node.op, 1)
        if node.op is Ops.REDUCE:
            work *= typical_count(node.src[0].shape[axis] for axis in node.arg.axes)
            reductions += 1
            if finishes := contraction_of(node):
                follows_thin = finishes.is_thin
        costs[node] = Cost(min(work, _MAX_WORK), False, reductions, finishes, follows_thin)
    return costs
