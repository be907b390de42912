"""Builders for kernel-level and loop-level nodes, and names for the parts of control flow."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir.args import Allocation, Axis, AxisKind, Space
from uop.ir.node import Dim, UOp, as_node
from uop.ir.ops import Group, Ops
from uop.ir.rewrite import transform

__all__ = [
    "after",
    "alloc",
    "atomic",
    "branch",
    "index",
    "load",
    "loop",
    "new_range",
    "new_scope",
    "param",
    "renumber",
    "stage",
    "store",
]

TRUE = UOp.const(True, dtypes.bool_)
FALSE = UOp.const(False, dtypes.bool_)

FIRST_FRESH_ID = 1 << 24
"""Far above the numbers that `renumber` gives, so a new identity never meets an old one."""
fresh_id = itertools.count(FIRST_FRESH_ID).__next__


def param(slot: int, dtype: DType, size: Dim) -> UOp:
    """The first version of a kernel's buffer argument."""
    return UOp(Ops.PARAM, dtype.memory, (as_node(size),), slot)


def alloc(dtype: DType, size: Dim, *scopes: UOp, space: Space = Space.LOCAL) -> UOp:
    """New memory of undefined contents, private to one iteration of each of `scopes`."""
    return UOp(Ops.ALLOC, dtype.memory, (as_node(size), *scopes), Allocation(fresh_id(), space))


def new_range(size: Dim, kind: AxisKind = AxisKind.FREE) -> UOp:
    return UOp(Ops.RANGE, dtypes.index, (as_node(size),), Axis(fresh_id(), kind))


def new_scope() -> UOp:
    return UOp(Ops.SCOPE, dtypes.void, (), fresh_id())


def index(memory: UOp, position: Dim, gate: UOp = TRUE) -> UOp:
    """Kernel level: an element, or 0 where `gate` is false."""
    return UOp(Ops.INDEX, memory.dtype.scalar, (memory, as_node(position), gate))


def stage(
    memory: UOp, position: Dim, value: UOp, ranges: Sequence[UOp], combine: Ops | None = None
) -> UOp:
    """Kernel level: `memory` with `value` written at `position` for every point of `ranges`."""
    return UOp(Ops.STAGE, memory.dtype, (memory, as_node(position), value, *ranges), combine)


def load(memory: UOp, position: Dim, gate: UOp = TRUE, lanes: int = 1) -> UOp:
    """A scalar position reads `lanes` neighbours, and a vector of positions gathers."""
    position = as_node(position)
    dtype = memory.dtype.vec(max(lanes, position.dtype.lanes))
    return UOp(Ops.LOAD, dtype, (memory, position, gate))


def store(memory: UOp, position: Dim, value: UOp, gate: UOp = TRUE) -> UOp:
    return UOp(Ops.STORE, memory.dtype, (memory, as_node(position), value, gate))


def atomic(memory: UOp, position: Dim, value: UOp, op: Ops = Ops.ADD) -> tuple[UOp, UOp]:
    """The next version, and the element's old value."""
    node = UOp(Ops.ATOMIC, dtypes.void, (memory, as_node(position), value), op)
    return UOp(Ops.RESULT, memory.dtype, (node,), 0), UOp(Ops.RESULT, value.dtype, (node,), 1)


def prefetch(value: UOp, memory: UOp, position: UOp) -> UOp:
    """`value`, with a hint that an element will soon be used. The position may be anywhere."""
    return UOp(Ops.PREFETCH, value.dtype, (value, memory, position))


def versions_read(node: UOp) -> list[UOp]:
    """Those that a node reads and does not replace."""
    if node.op is not Ops.LOAD and node.op not in Group.CUSTOM:
        return []
    return [source for source in node.src[node.op in Group.WRITE :] if source.dtype.is_memory]


def after(node: UOp, *conditions: UOp) -> UOp:
    """`node`, usable only inside the given scopes and after the given assertions."""
    return UOp(Ops.AFTER, node.dtype, (node, *conditions))


def plain(node: UOp) -> UOp:
    """The value or version behind any `AFTER`."""
    while node.op is Ops.AFTER:
        node = node.src[0]
    return node


def carry(scope: UOp, initial: UOp, slot: int) -> UOp:
    return UOp(Ops.CARRY, initial.dtype, (scope, initial), slot)


def results(node: UOp) -> tuple[UOp, ...]:
    """What a `FOR`, a `WHILE` or an `IF` yields."""
    yielded = Branch.of(node).yes if node.op is Ops.IF else Loop.of(node).carries
    return tuple(UOp(Ops.RESULT, x.dtype, (node,), slot) for slot, x in enumerate(yielded))


class Loop(NamedTuple):
    """The parts of a `FOR`, whose scope is a range, or of a `WHILE`."""

    scope: UOp
    running: UOp
    """Tested before each iteration: `TRUE`, or one of the carries."""
    carries: tuple[UOp, ...]
    updates: tuple[UOp, ...]

    @staticmethod
    def of(node: UOp) -> Loop:
        middle = 1 + len(node.src) // 2
        return Loop(node.src[0], node.src[1], node.src[2:middle], node.src[middle:])

    def node(self) -> UOp:
        op = Ops.FOR if self.scope.op is Ops.RANGE else Ops.WHILE
        return UOp(op, dtypes.void, (self.scope, self.running, *self.carries, *self.updates))


class Branch(NamedTuple):
    """The parts of an `IF`."""

    condition: UOp
    yes_scope: UOp
    no_scope: UOp
    yes: tuple[UOp, ...]
    no: tuple[UOp, ...]

    @staticmethod
    def of(node: UOp) -> Branch:
        middle = (len(node.src) + 3) // 2
        return Branch(node.src[0], node.src[1], node.src[2], node.src[3:middle], node.src[middle:])

    def node(self) -> UOp:
        src = (self.condition, self.yes_scope, self.no_scope, *self.yes, *self.no)
        return UOp(Ops.IF, dtypes.void, src)


def loop(
    scope: UOp,
    initial: Sequence[UOp],
    body: Callable[..., Sequence[UOp]],
    running: int | None = None,
) -> tuple[UOp, ...]:
    """A `FOR` over a range or a `WHILE` over a scope, where `body(*carries)` gives the updates.

    `running` is the slot of a carried flag that ends the loop when it is false.
    """
    carries = tuple(carry(scope, value, slot) for slot, value in enumerate(initial))
    flag = TRUE if running is None else carries[running]
    return results(Loop(scope, flag, carries, tuple(body(*carries))).node())


def branch(
    condition: UOp, yes: Callable[[UOp], Sequence[UOp]], no: Callable[[UOp], Sequence[UOp]]
) -> tuple[UOp, ...]:
    """An `IF`. Each side gets its scope, which it gives to `after` for memory that it touches."""
    yes_scope, no_scope = new_scope(), new_scope()
    sides = tuple(yes(yes_scope)), tuple(no(no_scope))
    return results(Branch(condition, yes_scope, no_scope, *sides).node())


def previous_version(version: UOp) -> UOp | None:
    """The version of the same memory that this one follows, or `None` for the first."""
    if version.op is Ops.PARAM or version.op is Ops.ALLOC:
        return None
    if version.op is Ops.CARRY:
        return version.src[1]
    if version.op is not Ops.RESULT:
        return version.src[0]
    maker = version.src[0]
    if maker.op is Ops.ATOMIC:
        return maker.src[0]
    yielded = Branch.of(maker).yes if maker.op is Ops.IF else Loop.of(maker).carries
    return yielded[int(version.arg)]


def memory_of(version: UOp) -> UOp:
    """The `PARAM` or `ALLOC` that a version belongs to."""
    while (earlier := previous_version(version)) is not None:
        version = earlier
    return version


def memories_of(nodes: Sequence[UOp]) -> dict[UOp, UOp]:
    """The `PARAM` or `ALLOC` of every version among `nodes`, which are in topological order."""
    memories: dict[UOp, UOp] = {}
    for node in nodes:
        if node.dtype.is_memory:
            previous = previous_version(node)
            memories[node] = node if previous is None else memories[previous]
    return memories


def id_of(node: UOp) -> int:
    """The identity of a range, a scope or an allocation. It sorts alike in every process."""
    return int(node.arg if node.op is Ops.SCOPE else node.arg.id)


def with_id(node: UOp, number: int) -> UOp:
    """A range, a scope or an allocation, with another identity."""
    return node.replace(arg=number if node.op is Ops.SCOPE else node.arg._replace(id=number))


def renumber(root: UOp) -> UOp:
    """Number identities from 0 in the order of traversal, so that equal programs are one node."""
    numbers = itertools.count()

    def rename(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op in Group.SCOPE or node.op is Ops.ALLOC:
            return with_id(node.replace(src=src), next(numbers))
        return None

    return transform(root, rename)
