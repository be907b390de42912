"""Accesses that move by constant steps.

A CPU's own prefetcher misses a jump after a short run. It follows a long run, but from too near to
keep memory busy while the loop also computes.
"""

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


class _Run(NamedTuple):
    direction: int


def distances_ahead(
    accesses: Mapping[UOp, UOp], motion: Motion, context: PassContext
) -> dict[UOp, int]:
    """Of vector accesses, given with their memories: how many elements ahead each should ask."""
    courses = {node: _course(node, motion) for node in accesses if elements_of(node) > 1}
    if not any(courses.values()):
        return {}
    lead = context.decide("bytes ahead", LEAD, LEAD // 2, 4 * LEAD)
    distances = {
        node: run.direction * (lead // 2 // accesses[node].dtype.itemsize)
        for node, run in courses.items()
        if isinstance(run, _Run)
    }
    jumps = {node: jump for node, jump in courses.items() if isinstance(jump, _Jump)}
    traffic: Counter[tuple[UOp, UOp]] = Counter()
    sets: Counter[tuple[UOp, UOp, int]] = Counter()
    for node, jump in jumps.items():
        memory = accesses[node]
        traffic[memory, jump.loop] += jump.touched
        if jump.step * memory.dtype.itemsize % (PAGE // 2) == 0:
            sets[memory, jump.loop, line_of(memory, node.src[1]).number % (PAGE // LINE)] += 1
    crowded = {key[:2] for key, count in sets.items() if count > MAX_LINES_IN_A_SET}
    for node, jump in jumps.items():
        key = accesses[node], jump.loop
        if key not in crowded and traffic[key] <= context.device.caches[1] // 4:
            distances[node] = jump.step * math.ceil(lead / traffic[key])
    return distances


def _course(access: UOp, motion: Motion) -> _Jump | _Run | None:
    """A long run, or the innermost loop whose next trip does not continue those inside it."""
    position, itemsize = access.src[1], access.src[0].dtype.itemsize
    run = elements_of(access) * itemsize
    for loop in motion.scopes(position):
        step = motion.slope(position, loop)
        if step is None:
            return None
        if abs(step) * itemsize > max(run, 2 * LINE):
            return _Jump(loop, step, max(run, LINE))
        run += abs(step) * itemsize * (typical_size(loop.src[0]) - 1)
        if run >= LONG_RUN:
            return _Run(1 if step > 0 else -1)
    return None
