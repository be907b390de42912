"""Turns atomics into plain updates, where iterations do not collide or all meet in one place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from uop import dtypes
from uop.ir import Group, Math, Ops, UOp
from uop.ir.loops import (
    FALSE,
    TRUE,
    Branch,
    Loop,
    after,
    atomic,
    branch,
    carry,
    load,
    results,
    store,
)
from uop.plugins import PassContext
from uop_codegen.loops.copies import Copy, keep_in_order
from uop_codegen.loops.dependence import never_collide, shared_accesses
from uop_codegen.loops.ranges import is_free
from uop_codegen.loops.reductions import Reducer
from uop_codegen.loops.sweep import expand_loops
from uop_codegen.optimize.scalars import simplify_arithmetic
from uop_codegen.region import Region

_ROUNDS = frozenset({Ops.ADD, Ops.SUB, Ops.MUL, Ops.DIV, Ops.MULADD})


class _Cell(NamedTuple):
    """An element that every iteration updates."""

    memory: UOp
    position: UOp
    reducer: Reducer


def resolve_atomics(graph: UOp, _: PassContext) -> UOp:
    return expand_loops(expand_loops(graph, _accumulate), _separate)


def accumulators(region: Region) -> dict[UOp, list[UOp]]:
    """The memories that a loop only combines values into, by one op, with their atomics."""
    seen = {x.src[0] for x in region.nodes if x.op is Ops.RESULT and not x.dtype.is_memory}
    return {
        memory: accesses
        for memory, accesses in shared_accesses(region).items()
        if all(x.op is Ops.ATOMIC and x.arg is accesses[0].arg and x not in seen for x in accesses)
    }


def float_atomics(region: Region) -> set[UOp]:
    """The memories whose rounding would depend on which thread comes first."""
    return {
        memory
        for memory, accesses in shared_accesses(region).items()
        if memory.dtype.is_float and any(x.op is Ops.ATOMIC for x in accesses)
    }


def plain_update(result: UOp, version: UOp, position: UOp, value: UOp) -> UOp:
    """One `RESULT` of an atomic that no other iteration can meet."""
    old = load(version, position)
    if not result.dtype.is_memory:
        return old
    return store(version, position, old.apply(result.src[0].arg, old, value))


def differs(value: UOp, constant: UOp) -> UOp:
    """Compares bits, since the -0.0 that a float sum starts from equals 0.0."""
    bits = dtypes.unsigned(value.dtype.bits) if value.dtype.is_float else value.dtype
    return value.bitcast(bits).ne(constant.bitcast(bits))


def _accumulate(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
    """Reduce what goes to a fixed element in a carried value, and add that once, after the loop."""
    if not any(map(is_free, (*around, node.src[0]))):
        return None
    region = Region(node)
    is_loose = any(map(_shows_loose_math, region.nodes))

    def may_reorder(memory: UOp, op: Ops) -> bool:
        if is_free(region.range) or not memory.dtype.is_float:
            return True
        return is_loose and op is not Ops.MUL  # A part of a product may overflow.

    cells = {
        access: _Cell(memory, access.src[1], Reducer(access.arg, None))
        for memory, accesses in accumulators(region).items()
        for access in accesses
        if access.src[1] not in region.home and not memory.dtype.is_half
        if may_reorder(memory, access.arg)
    }
    if not cells:
        return None
    new, totals = _thread_sums(region, cells)
    values = list(results(new)[: len(region.loop.carries)])
    slots = {region.memory(x): x.arg for x in region.loop.carries if x.dtype.is_memory}
    for cell, total in totals.items():
        slot = slots[cell.memory]
        values[slot] = _add_if_any(values[slot], cell, total)
    return values


def _shows_loose_math(node: UOp) -> bool:
    """An atomic has no math mode of its own, so only the arithmetic beside it can tell."""
    return node.op in _ROUNDS and node.dtype.is_float and node.arg is not Math.STRICT


def _add_if_any(version: UOp, cell: _Cell, total: UOp) -> UOp:
    """The position has passed its checks only if some iteration reached it."""

    def add(side: UOp) -> Sequence[UOp]:
        return atomic(after(version, side), cell.position, total, cell.reducer.op)[:1]

    return branch(differs(total, cell.reducer.start(total)), add, lambda _: [version])[0]


def _thread_sums(region: Region, cells: dict[UOp, _Cell]) -> tuple[UOp, dict[_Cell, UOp]]:
    """The loop without some atomics, and their totals, which pass out through all control flow."""
    done: dict[UOp, UOp] = {}
    sums: dict[UOp | None, dict[_Cell, UOp]] = defaultdict(dict)

    def add(node: UOp, cell: _Cell, value: UOp) -> None:
        known = sums[region.home.get(node)]
        known[cell] = cell.reducer.combine(known[cell], value) if cell in known else value

    for node in (*region.nodes, region.node):
        if node.op is Ops.RESULT and node.src[0] in cells:
            version, _, value = done[node.src[0]].src
            add(node.src[0], cells[node.src[0]], value)
            done[node] = version
            continue
        new = done[node] = node.replace(src=[done.get(source, source) for source in node.src])
        if node.op in Group.CONTROL:
            inner = [sums[scope] for scope in node.closes]
            leaving = {cell: value for side in inner for cell, value in side.items()}
            done[node] = _with_sums(new, leaving, inner)
            added = results(done[node])[len(results(new)) :]
            for cell, value in zip(leaving, added, strict=True):
                add(node, cell, value)
    return done[region.node], sums[None]


def _with_sums(node: UOp, leaving: dict[_Cell, UOp], inner: Sequence[dict[_Cell, UOp]]) -> UOp:
    """A loop or a branch that also yields the sum of each cell."""
    starts = {cell: cell.reducer.start(value) for cell, value in leaving.items()}
    if node.op is Ops.IF:
        old = Branch.of(node)
        yes, no = ([side.get(cell, start) for cell, start in starts.items()] for side in inner)
        return old._replace(yes=(*old.yes, *yes), no=(*old.no, *no)).node()
    scope, running, carries, updates = Loop.of(node)
    for cell, start in starts.items():
        carries += (carry(scope, start, len(carries)),)
        updates += (cell.reducer.combine(carries[-1], leaving[cell]),)
    return Loop(scope, running, carries, updates).node()


def _writes(region: Region) -> dict[UOp, list[UOp]]:
    """A load in another iteration sees the old element or the new one, atomic or not."""
    found = shared_accesses(region)
    return {memory: [x for x in found[memory] if x.op is not Ops.LOAD] for memory in found}


def _separate(node: UOp, around: Sequence[UOp]) -> Sequence[UOp] | None:
    """Update plainly each memory in which the iterations of an outermost free loop never meet."""
    if not is_free(node.src[0]) or any(map(is_free, around)):
        return None
    region = Region(node)
    inner = [Region(region.closer[scope]) for scope in region.parent if is_free(scope)]
    nest = [(x, _writes(x)) for x in (region, *inner)]
    plain, condition = set(), TRUE
    updated = [region.memory(x.src[0]) for x in region.nodes if x.op is Ops.ATOMIC]
    for memory in dict.fromkeys(updated):
        tests = [never_collide(x, shared[memory]) for x, shared in nest if memory in shared]
        if FALSE not in tests and all(x.scopes.isdisjoint(region.closer) for x in tests):
            plain.add(memory)
            for test in tests:
                condition &= test
    if not plain:
        return None

    def edit(old: UOp, src: Sequence[UOp]) -> UOp | None:
        is_result = old.op is Ops.RESULT and old.src[0].op is Ops.ATOMIC
        if is_result and region.memory(old.src[0].src[0]) in plain:
            return plain_update(old, *src[0].src)
        return None

    before = region.initial
    condition = simplify_arithmetic(condition)
    if condition is TRUE:
        return Copy(region, edit=edit).loop(before)
    return branch(
        condition,
        lambda side: Copy(region, [side], edit).loop(before),
        lambda side: Copy(region, [side], keep_in_order).loop(before),
    )
