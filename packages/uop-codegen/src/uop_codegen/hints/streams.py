"""Marks the stores that should pass the caches.

A plain store first reads its line from memory. That is wasted on a result that is written in whole
lines, and is too large to be still in any cache when it is next read.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from uop.ir import Ops, UOp, loops, transform
from uop_codegen.hints.motion import LINE, Motion, bytes_in
from uop_codegen.memory import elements_of, is_multiple

if TYPE_CHECKING:
    from uop.plugins import PassContext


def stream_stores(graph: UOp, context: PassContext) -> UOp:
    if not context.device.prefetches:
        return graph
    nodes, room = graph.toposort(), context.device.caches[-1]
    if sum(bytes_in(node) for node in nodes if node.op is Ops.PARAM) < room:
        return graph
    memories, motion = loops.memories_of(nodes), Motion(nodes)
    read = {memories[x.src[0]] for x in nodes if x.op is Ops.LOAD or x.op is Ops.ATOMIC}
    streamed = {
        node
        for node in nodes
        if node.op is Ops.STORE
        and (memory := memories[node.src[0]]).op is Ops.PARAM
        and memory not in read
        and bytes_in(memory) >= room // 2
        and _fills_lines(node, motion)
    }
    if not streamed or not context.decide("streaming stores", 1, 0):
        return graph
    return transform(graph, lambda x, src: x.replace(src=src, arg=True) if x in streamed else None)


def _fills_lines(store: UOp, motion: Motion) -> bool:
    """Whether it is aligned, and writes a whole line at once or in neighbouring trips."""
    position, lanes = store.src[1], elements_of(store)
    nbytes = lanes * store.dtype.itemsize
    if position.dtype.lanes > 1 or store.src[3] is not loops.TRUE or nbytes < LINE // 2:
        return False
    if not position.scopes or not is_multiple(position, lanes):
        return False
    return nbytes >= LINE or motion.slope(position, motion.scopes(position)[0]) == lanes
