"""Accesses that jump after a short run, where a CPU's own prefetcher follows only long ones."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from uop.ir import UOp
from uop.ir.sizes import typical_size
from uop_codegen.hints.motion import LINE, Motion, line_of
from uop_codegen.memory import elements_of

if TYPE_CHECKING:
    from uop.plugins import PassContext

PAGE = 4096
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


def after_jumps(
    accesses: Mapping[UOp, UOp], motion: Motion, context: PassContext
) -> dict[UOp, int]:
    """Of vector accesses, given with their memories: how far ahead each should ask."""
    jumps: dict[UOp, _Jump] = {}
    sets: Counter[tuple[UOp, UOp, int]] = Counter()
    for node, memory in accesses.items():
        if elements_of(node) > 1 and (jump := _first_jump(node, motion)) is not None:
            jumps[node] = jump
            if jump.step * memory.dtype.itemsize % (PAGE // 2) == 0:
                sets[memory, jump.loop, line_of(memory, node.src[1]).number % (PAGE // LINE)] += 1
    crowded = {key[:2] for key, count in sets.items() if count > MAX_LINES_IN_A_SET}
    jumps = {x: jump for x, jump in jumps.items() if (accesses[x], jump.loop) not in crowded}
    if not jumps:
        return {}

    traffic: Counter[tuple[UOp, UOp]] = Counter()
    for node, jump in jumps.items():
        traffic[accesses[node], jump.loop] += jump.touched
    lead = context.decide("bytes ahead", LEAD, LEAD // 2, 4 * LEAD)
    return {
        node: jump.step * math.ceil(lead / each)
        for node, jump in jumps.items()
        if (each := traffic[accesses[node], jump.loop]) <= context.device.caches[1] // 4
    }


def _first_jump(access: UOp, motion: Motion) -> _Jump | None:
    """The innermost loop whose next trip does not continue the run of those inside it."""
    position, itemsize = access.src[1], access.src[0].dtype.itemsize
    run = elements_of(access) * itemsize
    for loop in motion.scopes(position):
        step = motion.slope(position, loop)
        if step is None or run >= LONG_RUN:
            return None
        if abs(step) * itemsize > max(run, 2 * LINE):
            return _Jump(loop, step, max(run, LINE))
        run += abs(step) * itemsize * (typical_size(loop.src[0]) - 1)
    return None
