"""Asks for memory ahead of the accesses that a CPU's own prefetcher would not foresee.

That one follows long runs. Here a vector access of a large argument that jumps after a short run
also fetches what it will touch after the jump. That is a hint: it never faults or changes a value.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from uop.ir import Ops, UOp, transform
from uop.ir.algebra import linear_form
from uop.ir.loops import memories_of
from uop.ir.sizes import typical_size
from uop_codegen.memory import ACCESSES, elements_of
from uop_codegen.scopes import ScopeTree

if TYPE_CHECKING:
    from uop.plugins import PassContext

LINE, PAGE = 64, 4096
MAX_LINES_IN_A_SET = 3
"""Lines that are whole pages apart compete for one set of the nearest cache."""
LONG_RUN = 16 << 10
LEAD = 4 << 10
"""Bytes to ask for ahead of their use, which covers the wait for memory."""


class _Jump(NamedTuple):
    loop: UOp
    step: int
    """How far one trip of that loop moves the access, in elements."""
    touched: int
    """The bytes that the access touches in one trip."""


def prefetch(graph: UOp, context: PassContext) -> UOp:
    device = context.device
    if not device.prefetches:
        return graph
    nodes = graph.toposort()
    memories, room = memories_of(nodes), device.caches[1] // 4
    tree, slopes = ScopeTree(nodes), _Slopes()
    jumps: dict[UOp, _Jump] = {}
    lines: set[object] = set()
    sets: Counter[tuple[UOp, UOp, int]] = Counter()
    for node in nodes:
        if node.op not in ACCESSES or node.src[1].dtype.lanes > 1 or elements_of(node) == 1:
            continue
        memory = memories[node.src[0]]
        if (
            memory.op is not Ops.PARAM
            or typical_size(memory.src[0]) * memory.dtype.itemsize < 2 * room
        ):
            continue
        form = linear_form(node.src[1])
        place = form.constant * memory.dtype.itemsize // LINE
        line = memory, *form.terms.items(), place
        if line not in lines and (jump := _first_jump(node, tree, slopes)) is not None:
            lines.add(line)
            jumps[node] = jump
            if jump.step * memory.dtype.itemsize % (PAGE // 2) == 0:
                sets[memory, jump.loop, place % (PAGE // LINE)] += 1
    crowded = {key[:2] for key, count in sets.items() if count > MAX_LINES_IN_A_SET}
    jumps = {x: jump for x, jump in jumps.items() if (memories[x.src[0]], jump.loop) not in crowded}
    if not jumps or not context.decide("prefetches", 1, 0):
        return graph

    traffic: Counter[tuple[UOp, UOp]] = Counter()
    for node, jump in jumps.items():
        traffic[memories[node.src[0]], jump.loop] += jump.touched
    lead = context.decide("bytes ahead", LEAD, LEAD // 2, 4 * LEAD)

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node not in jumps:
            return None
        each = traffic[memories[node.src[0]], jumps[node].loop]
        ahead = jumps[node].step * math.ceil(lead / each)
        return node.replace(src=src, arg=ahead) if each <= room else None

    return transform(graph, rebuild)


def _first_jump(access: UOp, tree: ScopeTree, slopes: _Slopes) -> _Jump | None:
    """The innermost loop whose next trip does not continue the run of those inside it."""
    position, itemsize = access.src[1], access.src[0].dtype.itemsize
    run = elements_of(access) * itemsize
    for loop in filter(position.scopes.__contains__, reversed(tree.around(position))):
        step = slopes.of(position, loop) if loop.op is Ops.RANGE else None
        if step is None or run >= LONG_RUN:
            return None
        if abs(step) * itemsize > max(run, 2 * LINE):
            return _Jump(loop, step, max(run, LINE))
        run += abs(step) * itemsize * (typical_size(loop.src[0]) - 1)
    return None


class _Slopes:
    """How far a position usually moves in one trip of a loop. Ends of lines and tails are rare."""

    def __init__(self) -> None:
        self._known: dict[UOp, dict[UOp, int | None]] = {}

    def of(self, position: UOp, loop: UOp) -> int | None:
        known = self._known.setdefault(loop, {loop: 1})
        for node in position.toposort(lambda x: x not in known and loop in x.scopes):
            known[node] = _slope(node, [known.get(source, 0) for source in node.src])
        return known[position]


def _slope(node: UOp, sources: list[int | None]) -> int | None:
    if node.op is Ops.RANGE:
        return 0  # An inner loop, whose size changes.
    if len(sources) != 2 or (a := sources[0]) is None or (b := sources[1]) is None:
        return None
    if node.op is Ops.MUL:
        return a * int(node.src[1].value) if node.src[1].op is Ops.CONST else None
    usual = {Ops.ADD: a + b, Ops.MIN: max(a, b), Ops.MAX: min(a, b), Ops.MOD: a, Ops.FLOORDIV: 0}
    return usual.get(node.op)
