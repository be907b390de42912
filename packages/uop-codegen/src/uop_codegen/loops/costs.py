"""Rough costs of a loop's body, in simple instructions. They steer choices, and never an answer."""

from __future__ import annotations

from collections import Counter

from uop import dtypes
from uop.ir import Group, Ops, UOp
from uop.ir.loops import TRUE
from uop_codegen.loops.ranges import is_short
from uop_codegen.region import Region

LONG = 256
"""The trips of a loop whose size is an argument."""
IRREGULAR = 16
"""The trips of a loop whose length depends on data."""
MOST_WORK = 1 << 30
"""Estimates saturate here, so that the product of two fits an index."""

_COSTS = {
    **dict.fromkeys(Group.ELEMENTWISE | {Ops.LOAD, Ops.STORE, Ops.ASSERT, Ops.IF}, 1),
    **dict.fromkeys(Group.LOOP, 2),
    **dict.fromkeys(Group.TRANSCENDENTAL, 20),
    **dict.fromkeys(Group.DIVISION | {Ops.DIV, Ops.SQRT}, 8),
    Ops.THREEFRY: 80,
    Ops.ATOMIC: 60,
}


def cost_of(node: UOp) -> int:
    return _COSTS.get(node.op, 0)


def has_long_loop(region: Region) -> bool:
    loops = [scope for scope in region.parent if region.closer[scope].op in Group.LOOP]
    return not all(map(is_short, loops))


def trips_of(loop: UOp) -> int:
    if loop.op is Ops.WHILE:
        return IRREGULAR
    size = loop.src[0].src[0]
    arithmetic = size.toposort(lambda x: x.op in Group.ELEMENTWISE)
    is_data = any(x.op is Ops.LOAD and x.scopes for node in arithmetic for x in node.src)
    usual = IRREGULAR if is_data or loop.src[1] is not TRUE else LONG
    return int(max(min(size.bounds.high, usual), 1))


def frequencies(region: Region) -> dict[UOp, float]:
    """How often each scope runs in one iteration."""
    runs = {region.range: 1.0}
    for scope, parent in region.parent.items():
        closer = region.closer[scope]
        runs[scope] = runs[parent] * (0.5 if closer.op is Ops.IF else trips_of(closer))
    return runs


def total_work(region: Region) -> UOp:
    """The cost of the whole loop, from the sizes that are known before it starts."""
    own: Counter[UOp] = Counter()
    for node in region.nodes:
        own[region.home[node]] += cost_of(node)
    work = {scope: UOp.const(own[scope] + 1) for scope in region.closer}
    for scope, parent in reversed(region.parent.items()):
        work[parent] += _repeat(region, scope, work[scope])
    return _repeat(region, region.range, work[region.range])


def _repeat(region: Region, scope: UOp, work: UOp) -> UOp:
    closer = region.closer[scope]
    if closer.op is Ops.IF:
        return work
    trips = UOp.const(trips_of(closer), dtypes.index)
    if closer.op is Ops.FOR and closer.src[1] is TRUE and scope.src[0] not in region.home:
        trips = scope.src[0].maximum(0).minimum(MOST_WORK)
    return work.minimum(MOST_WORK) * trips
