"""A kernel for a batch: its body inside a parallel loop, with each example in its own memory."""

from __future__ import annotations

import functools

from uop.ir import Ops, UOp, loops, transform
from uop.ir.loops import TRUE, Loop, memories_of
from uop_autodiff.kernels.finishing import unused_name

_MOST_EXAMPLES = 2**31 - 1


@functools.lru_cache(maxsize=256)
def status_slots(kernel: UOp) -> frozenset[int]:
    """The buffers that a failed check writes to."""
    nodes = kernel.toposort()
    memories = memories_of(nodes)
    return frozenset(memories[node.src[0]].arg for node in nodes if node.op is Ops.ASSERT)


@functools.lru_cache(maxsize=256)
def batched_kernel(kernel: UOp, slots: frozenset[int]) -> UOp:
    """`slots` hold a batch, as all that are written must, but a status. Its size is appended."""
    nodes = kernel.toposort()[:-1]
    memories = memories_of(nodes)
    size = UOp.variable(unused_name(kernel, "batch"), 0, _MOST_EXAMPLES)
    example = loops.new_range(size)

    firsts = {
        node: node.replace(src=[size * node.src[0]]) if node.arg in slots else node
        for node in nodes
        if node.op is Ops.PARAM
    }
    written = [memories[result] for result in kernel.src]
    carries = [loops.carry(example, firsts[param], n) for n, param in enumerate(written)]
    firsts.update(zip(written, carries, strict=True))

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is Ops.PARAM:
            return firsts[node]
        if node.op is Ops.ALLOC:
            return node.replace(src=(src[0], example, *src[1:]))
        if node.op in (Ops.LOAD, Ops.STORE, Ops.ATOMIC):
            memory = memories[node.src[0]]
            if memory.op is Ops.PARAM and memory.arg in slots:
                return node.replace(src=(src[0], example * memory.src[0] + src[1], *src[2:]))
        return None

    loop = Loop(example, TRUE, tuple(carries), transform(kernel, rebuild).src).node()
    signature = kernel.arg._replace(scalars=(*kernel.arg.scalars, size.arg.name))
    return loops.renumber(UOp.sink(*loops.results(loop), arg=signature))
