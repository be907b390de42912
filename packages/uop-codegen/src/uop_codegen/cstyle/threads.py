"""Which code each thread runs by itself, and which arrays it has to itself."""

from __future__ import annotations

from collections import defaultdict

from uop.ir import AxisKind, Group, Ops, UOp, transform
from uop.ir.algebra import LinearForm, linear_form
from uop.ir.args import Space
from uop.ir.loops import after, memories_of
from uop.ir.node import as_node
from uop.runtime.description import Grid
from uop_codegen.gpu.phases.shape import kind_of
from uop_codegen.linearize import Block, linearize
from uop_codegen.memory import ACCESSES

PER_THREAD = "per thread"
"""Tags an `ALLOC` outside the `THREAD` loops of which each thread has its own."""


def is_launched_whole(node: UOp, grid: Grid) -> bool:
    """Whether this is a `GROUP` loop that gets a work-group for each iteration, so is no loop."""
    if kind_of(node) is not AxisKind.GROUP:
        return False
    size = node.src[0].src[0]
    return size.op is Ops.CONST and 0 < size.value <= grid.groups


def thread_ranges(root: Block) -> dict[UOp, UOp]:
    """For each node within a `THREAD` loop, the range of the outermost one."""
    found: dict[UOp, UOp] = {}
    for node, blocks in root.walk():
        if node not in found and kind_of(node) is AxisKind.THREAD:
            found |= {inner.node: node.src[0] for inner in blocks[0].walk()}
    return found


def give_threads_registers(kernel: UOp) -> UOp:
    """Cut each of a group's `REGISTER` arrays into one for each thread.

    Thread `t` touches only `t * n + j`, so a position is needed only modulo `n`. An array that is
    also used in some other way stays whole, and so goes to local memory.
    """
    nodes = kernel.toposort()
    if not any(node.op is Ops.ALLOC and node.arg.space is Space.REGISTER for node in nodes):
        return kernel
    threads, memories = thread_ranges(linearize(kernel)), memories_of(nodes)
    sizes = _sizes_per_thread(nodes, threads, memories)
    new_ranges: dict[UOp, UOp] = {}

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is Ops.RANGE:
            new_ranges[node] = node.replace(src=src)
        elif node in sizes:
            return node.replace(src=(as_node(sizes[node]), *src[1:]), tag=PER_THREAD)
        elif node.op in ACCESSES and (size := sizes.get(memories[node.src[0]])):
            position = _modulo(src[1], size)
            if threads[node] in node.src[1].scopes:  # It must stay in its loop.
                position = after(position, new_ranges[threads[node]])
            return node.replace(src=(src[0], position, *src[2:]))
        return None

    return transform(kernel, rebuild)


def _sizes_per_thread(
    nodes: list[UOp], threads: dict[UOp, UOp], memories: dict[UOp, UOp]
) -> dict[UOp, int]:
    counts: dict[UOp, set[int]] = defaultdict(set)
    """The threads of each loop that uses an array. 0 stands for any other use."""
    for node in nodes:
        if node.op in ACCESSES:
            count = threads[node].src[0].bounds.high if node in threads else 0
            counts[memories[node.src[0]]].add(count)
        elif node.op in Group.CUSTOM:
            for source in filter(memories.__contains__, node.src):
                counts[memories[source]].add(0)
    return {
        memory: memory.src[0].value // max(used_by)
        for memory, used_by in counts.items()
        if memory.op is Ops.ALLOC and memory.arg.space is Space.REGISTER and memory not in threads
        if memory.src[0].op is Ops.CONST and 0 not in used_by
        if memory.src[0].value % max(used_by) == 0
    }


def _modulo(position: UOp, size: int) -> UOp:
    """As a constant wherever it is one, since only then can the array stay in registers."""
    conditions: list[UOp] = []
    while position.op is Ops.AFTER:
        position, *more = position.src
        conditions += more
    if position.dtype.lanes == 1:
        terms, constant = linear_form(position)
        kept = {term: factor for term, factor in terms.items() if factor % size}
        position = LinearForm(kept, constant % size).node()
    if position.bounds.low < 0 or position.bounds.high >= size:
        position %= size
    return after(position, *conditions) if conditions else position
