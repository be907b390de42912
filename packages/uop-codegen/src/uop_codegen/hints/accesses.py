"""Lets the accesses of large arguments ask for what they will touch some trips later."""

from __future__ import annotations

from typing import TYPE_CHECKING

from uop.ir import Ops, UOp, loops, transform
from uop_codegen.hints.jumps import distances_ahead
from uop_codegen.hints.lookups import find_lookup
from uop_codegen.hints.motion import LINE, Motion, bytes_in, line_of
from uop_codegen.memory import elements_of

if TYPE_CHECKING:
    from uop.plugins import PassContext

FAR = 8
"""A lookup pays for computing its position twice in a table this many second-level caches large."""


def prefetch(graph: UOp, context: PassContext) -> UOp:
    if not context.device.prefetches:
        return graph
    nodes, near = graph.toposort(), context.device.caches[1]
    memories = loops.memories_of(nodes)
    by_line: dict[object, UOp] = {}
    for node in nodes:
        if node.op in (Ops.LOAD, Ops.STORE) and node.src[1].dtype.lanes == 1 and not node.arg:
            memory = memories[node.src[0]]
            if memory.op is Ops.PARAM and bytes_in(memory) >= near // 2:
                by_line.setdefault(line_of(memory, node.src[1]), node)
    if not by_line:
        return graph
    motion, large = Motion(nodes), {node: memories[node.src[0]] for node in by_line.values()}
    distances = distances_ahead(large, motion, context)
    far = (node for node, memory in large.items() if bytes_in(memory) >= FAR * near)
    lookups = {node: found for node in far if (found := find_lookup(node, motion))}
    if not (distances or lookups) or not context.decide("prefetches", 1, 0):
        return graph

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        later = lookups[node].later(src[1]) if node in lookups else None
        if node in distances:
            later = src[1] + distances[node]
        if later is None:
            return None
        value = node.replace(src=src) if node.op is Ops.LOAD else src[2]
        for offset in range(0, elements_of(node), LINE // node.src[0].dtype.itemsize):
            value = loops.prefetch(value, large[node], later + offset if offset else later)
        return value if node.op is Ops.LOAD else node.replace(src=(*src[:2], value, src[3]))

    return transform(graph, rebuild)
