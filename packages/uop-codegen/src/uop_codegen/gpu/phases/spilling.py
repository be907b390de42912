"""Moves the allocations of a phase that do not fit a thread or a group to global scratch.

Those that stay have constant sizes. One that moves has a part for each thread or group of the
whole loop, so whoever builds a loop with large allocations keeps its trips few.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

from uop.errors import CompileError
from uop.ir import AxisKind, Group, Ops, Space, UOp, loops
from uop.runtime.description import Description
from uop_codegen.gpu.phases.chains import Move, complete_chains
from uop_codegen.lanes.values import broadcast
from uop_codegen.memory import ACCESSES, elements_of, most_bytes
from uop_codegen.scopes import ScopeTree

PRIVATE_BYTES = 2048
"""Of all one thread's arrays. A driver reserves this much for every thread that could run."""


def spill(
    phase: UOp, description: Description, scalars: Collection[str], argument: Callable[[UOp], UOp]
) -> UOp:
    """`scalars` are known before the first phase. `argument` makes a `PARAM` of new scratch."""
    nodes = phase.toposort()
    if all(node.op is not Ops.ALLOC for node in nodes):
        return phase
    tree = ScopeTree(nodes)
    homes = {node.arg.id: tree.around(node) for node in nodes if node.op is Ops.ALLOC}
    leaving = _too_large([x for x in nodes if x.op is Ops.ALLOC], homes, description)
    phase = _declare(phase, {number: homes[number] for number in leaving})
    nodes = phase.toposort()
    memories = loops.memories_of(nodes)
    in_vectors = {memories[x.src[0]] for x in nodes if x.op in ACCESSES and elements_of(x) > 1}
    for node in nodes:
        if node.op in Group.CUSTOM and any(
            memories[x].op is Ops.ALLOC and memories[x].arg.id in leaving
            for x in node.src
            if x.dtype.is_memory
        ):
            raise CompileError(
                f"the custom op {node.arg!r} takes a local array that does not fit on "
                f"{description.target}. Give the array a smaller, constant size."
            )
    moves = {}
    for node in nodes:
        if node.op is Ops.ALLOC and node.arg.id in leaving:
            counts = [_most(x.src[0], scalars).maximum(0) for x in _owners(node.src[1:])]
            size = node.src[0].maximum(0)
            parts = counts[0] if len(counts) == 1 else counts[0] * counts[1]
            is_woven = len(counts) == 2 and node not in in_vectors
            is_woven = is_woven and description.grid is not None and description.grid.lockstep
            steps = (parts, UOp.const(1)) if is_woven else (UOp.const(1), size)
            scratch = argument(loops.alloc(node.dtype, parts * size, space=Space.GLOBAL))
            moves[node] = Move(scratch, partial(_place, counts[-1], *steps))
    return complete_chains(phase, moves) if moves else phase


def _too_large(
    allocations: Sequence[UOp], homes: dict[int, tuple[UOp, ...]], description: Description
) -> set[int]:
    """The smallest stay."""
    room = {1: description.local_memory, 2: PRIVATE_BYTES}
    leaving = set()
    for node in sorted(allocations, key=most_bytes):
        level = len(_owners(homes[node.arg.id]))
        if node.arg.space is Space.REGISTER and node.src[0].op is Ops.CONST:
            continue
        if most_bytes(node) <= room[level] and node.arg.space is not Space.GLOBAL:
            room[level] -= most_bytes(node)
        else:
            leaving.add(node.arg.id)
    return leaving


def _declare(phase: UOp, paths: dict[int, tuple[UOp, ...]]) -> UOp:
    """An allocation that leaves lists every scope around it. One that stays has its most size."""
    new: dict[UOp, UOp] = {}
    pending = [phase]
    while pending:
        node = pending[-1]
        sources = node.src
        if node.op is Ops.ALLOC and node.arg.id in paths:
            sources = (sources[0], *paths[node.arg.id])
        elif node.op is Ops.ALLOC:
            sources = (UOp.const(max(sources[0].bounds.high, 0)), *sources[1:])
        if missing := [source for source in sources if source not in new]:
            pending += missing
        else:
            new[pending.pop()] = node.replace(src=[new[source] for source in sources])
    return new[phase]


def _owners(path: Sequence[UOp]) -> list[UOp]:
    """The `GROUP` range among some scopes, and then the `THREAD` range if there is one."""
    kinds = (AxisKind.GROUP, AxisKind.THREAD)
    return [scope for scope in path if scope.op is Ops.RANGE and scope.arg.kind in kinds]


def _place(threads: UOp, step: UOp, pitch: UOp, position: UOp, path: Sequence[UOp]) -> UOp:
    """Where threads run together, their parts are woven so that they touch neighbours."""
    group, *thread = _owners(path)
    start = (group * threads + thread[0] if thread else group) * pitch
    if position.dtype.lanes > 1:
        return position.cast(start.dtype) + broadcast(start, position.dtype.lanes)
    return position * step + start


def _most(size: UOp, scalars: Collection[str]) -> UOp:
    """An upper limit of a size, in terms of the given scalars alone."""
    exact: set[UOp] = set()
    limits: dict[UOp, UOp] = {}

    def limit(node: UOp) -> UOp:
        return limits[node] if node in limits else UOp.const(node.bounds.high, node.dtype)

    for node in size.toposort(lambda x: x.op in Group.ELEMENTWISE or not x.src):
        if node.op is Ops.VARIABLE and node.arg.name not in scalars:
            continue
        if node.op is not Ops.SCOPE and exact.issuperset(node.src):
            exact.add(node)
            limits[node] = node
        elif node.op is Ops.MIN or node.op is Ops.MAX:
            limits[node] = node.replace(src=map(limit, node.src))
        elif node.op is Ops.WHERE and node.dtype is size.dtype:
            limits[node] = limit(node.src[1]).maximum(limit(node.src[2]))
    return limit(size)
