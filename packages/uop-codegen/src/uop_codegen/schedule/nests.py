"""A kernel seen as a tree of loop nests, with the work in each. Heuristics read this."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from uop import dtypes
from uop.ir import Group, Ops, UOp
from uop.ir.algebra import linear_form
from uop.ir.sizes import typical_count, typical_size
from uop.ir.work import COSTLY_OPS

_WEIGHTS = {
    **dict.fromkeys(Group.ELEMENTWISE | {Ops.INDEX, Ops.STAGE, Ops.REDUCE, Ops.SCAN}, 1),
    **COSTLY_OPS,
}


class Work(NamedTuple):
    """A node that costs time, and how often it runs."""

    node: UOp
    scopes: frozenset[UOp]
    """The ranges that it varies with, those that it closes included."""
    path: tuple[UOp, ...]
    """The loops around it, outermost first."""
    trips: int

    @property
    def weight(self) -> int:
        return _WEIGHTS[self.node.op]

    @property
    def is_access(self) -> bool:
        return self.node.op in (Ops.INDEX, Ops.STAGE)


@dataclass(eq=False)
class Nest:
    """The nodes that close one list of ranges."""

    ranges: tuple[UOp, ...]
    outer: tuple[UOp, ...]
    """The loops around it."""
    binders: list[UOp] = field(default_factory=list)
    children: list[Nest] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)

    @property
    def is_reduction(self) -> bool:
        return self.binders[0].op is Ops.REDUCE

    @property
    def scopes(self) -> frozenset[UOp]:
        return frozenset().union(*[binder.scopes for binder in self.binders])

    @property
    def weight(self) -> int:
        """Of one point, without the inner nests."""
        return sum(work.weight for work in self.work)

    def walk(self) -> Iterator[Nest]:
        """This nest and all that are inside it, outermost first."""
        stack = [self]
        while stack:
            nest = stack.pop()
            yield nest
            stack.extend(reversed(nest.children))

    def all_work(self) -> list[Work]:
        return [work for nest in self.walk() for work in nest.work]


def nests_of(kernel: UOp) -> dict[int, Nest]:
    """The nest of each range, by its id. Outer nests come first."""
    nests: dict[int, Nest] = {}
    paths: dict[UOp, tuple[UOp, ...]] = {}
    for node in reversed(kernel.toposort()):
        path = max((paths[scope] for scope in node.scopes), key=len, default=())
        if node.closes:
            if node.closes[-1] not in paths:
                nest = Nest(node.closes, path)
                if path:
                    nests[path[-1].arg.id].children.append(nest)
                for depth, inner in enumerate(node.closes):
                    nests[inner.arg.id], paths[inner] = nest, path + node.closes[: depth + 1]
            nests[node.closes[-1].arg.id].binders.append(node)
            path = paths[node.closes[-1]]
        is_addressing = node.dtype is dtypes.index and node.op is not Ops.REDUCE
        if path and node.op in _WEIGHTS and not is_addressing:
            trips = typical_count(outer.src[0] for outer in path)
            work = Work(node, node.scopes.union(node.closes), path, trips)
            nests[path[-1].arg.id].work.append(work)
    return nests


def size_of(axis: UOp) -> int:
    return max(typical_size(axis.src[0]), 1)


def points_of(ranges: Iterable[UOp]) -> int:
    """How many there typically are."""
    return math.prod(map(size_of, ranges))


def most_points(ranges: Iterable[UOp]) -> int:
    return int(math.prod(axis.src[0].bounds.high for axis in ranges))


def stride(access: UOp, axis: UOp) -> int | None:
    """How far an `INDEX` or a `STAGE` moves in one step of a range, if that is a constant."""
    position = access.src[1]
    if axis not in position.scopes:
        return 0
    terms = linear_form(position).terms
    if any(axis in term.scopes for term in terms if term is not axis):
        return None
    return terms.get(axis, 0)
