"""What each value costs to compute, estimated before anything is fused.

The unit is one cheap vector operation on one element. Estimates steer choices, and never answers.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from uop.ir import Group, Ops, UOp
from uop.ir.node import users_of
from uop.ir.sizes import typical_count
from uop.ir.work import COSTLY_OPS
from uop_schedule.prepare import IN_MEMORY

LOAD = 1
LOCAL_STAGE = 3
"""Writing an element to the nearest cache, and reading it back."""
GLOBAL_STAGE = 24
"""The same through main memory."""
LAUNCH = 256

MAX_THIN_DEPTH = 256
MIN_THIN_ROWS = 8
_MAX_WORK = 1 << 40
_MAX_JOIN_STEPS = 32
_MAX_SEARCH = 96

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
    reads_data: bool = False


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


def reduced_into(node: UOp, apart: Collection[UOp]) -> set[UOp]:
    """The reductions that would run in a value's own loop nest, and the data that they pass over.

    Two values gain from one nest only if these meet. The search is cut short, as a guess may be.
    """
    found: set[UOp] = set()
    seen, pending = {node}, deque([(node, False)])
    while pending and len(seen) < _MAX_SEARCH:
        value, is_inside = pending.popleft()
        if value.op is Ops.EXPAND or value.op is Ops.CONST:
            continue
        if is_inside or value.op is Ops.REDUCE:
            found.add(value)
        if value.op in IN_MEMORY or (value in apart and value is not node) or contraction_of(value):
            continue
        fresh = [x for x in operands_of(value) if x not in seen and (x.shape or not value.shape)]
        seen.update(fresh)
        pending.extend((x, is_inside or value.op is Ops.REDUCE) for x in fresh)
    return found


def operands_of(node: UOp) -> tuple[UOp, ...]:
    """The sources that are data, as opposed to sizes and offsets."""
    if node.op in Group.MOVEMENT:
        return node.src[:1]
    return () if node.op in (Ops.BUFFER, Ops.IOTA) else node.src


def estimate(nodes: Sequence[UOp], stored: Collection[UOp]) -> dict[UOp, Cost]:
    """The cost of each of `nodes`, which are in topological order."""
    users = users_of(nodes)
    costs: dict[UOp, Cost] = {}
    joins = _joins(nodes, users)
    owed: Counter[UOp] = Counter()
    for node in nodes:
        operands = operands_of(node)
        reductions = max((costs[x].reductions for x in operands), default=0)
        work, finishes, follows_thin = owed[node], None, False
        for operand in operands:
            cost = costs[operand]
            if operand in stored or operand.op in IN_MEMORY or node.op is Ops.GATHER:
                work += LOAD
                continue
            # What is costly and repeated will be staged, or hoisted out of the loop.
            is_staged = node.op is Ops.EXPAND or _is_costly_and_shared(operand, cost, users)
            is_staged |= node.op is Ops.PAD and cost.finishes is not None
            work += min(cost.work, LOAD) if is_staged else cost.work
            follows_thin |= cost.follows_thin
            if len(users[operand]) == 1 and node.op not in (Ops.EXPAND, Ops.REDUCE, Ops.PAD):
                finishes = finishes or cost.finishes
        if node.op in (Ops.CONST, Ops.VARIABLE) or (
            node.op in Group.ELEMENTWISE and all(costs[x].is_scalar for x in operands)
        ):
            costs[node] = Cost(0, is_scalar=True)
            continue
        if node.op not in Group.MOVEMENT or node.op is Ops.PAD:
            work += _OP_WORK.get(node.op, 1)
        if node.op is Ops.REDUCE:
            work *= typical_count(node.src[0].shape[axis] for axis in node.arg.axes)
            reductions += 1
            if finishes := contraction_of(node):
                follows_thin = finishes.is_thin
        reads_data = any(x in stored or x.op in IN_MEMORY or costs[x].reads_data for x in operands)
        work = min(work, _MAX_WORK)
        costs[node] = Cost(work, False, reductions, finishes, follows_thin, reads_data)
        if node in joins and node not in stored and _is_costly_and_shared(node, costs[node], users):
            owed[joins[node]] += costs[node].work
    return costs


def _is_costly_and_shared(node: UOp, cost: Cost, users: Mapping[UOp, Sequence[UOp]]) -> bool:
    """Its work is charged only where its uses meet again, since else it is staged for them."""
    return len(users[node]) > 1 and (cost.finishes is not None or cost.work > 2 * GLOBAL_STAGE)


def _joins(nodes: Sequence[UOp], users: Mapping[UOp, Sequence[UOp]]) -> dict[UOp, UOp]:
    """For each value, the first through which all its uses pass, if that is near."""
    place = {node: number for number, node in enumerate(nodes)}
    joins: dict[UOp, UOp] = {}
    for node in reversed(nodes):
        ends = set(users[node])
        for _ in range(_MAX_JOIN_STEPS):
            if len(ends) < 2 or (first := min(ends, key=place.__getitem__)) not in joins:
                break
            ends = ends - {first} | {joins[first]}
        if len(ends) == 1:
            joins[node] = ends.pop()
    return joins
