"""Chooses which ranges of a loop nest become vector lanes, by the cost of each choice.

A range that is vectorised covers every inner nest that depends on it. The other inner nests make
their own choice.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from uop.ir import AxisKind, Ops, UOp
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, Work, points_of, size_of, stride

GATHER, SCATTER = 1.5, 2.0
"""The cost of one lane, in scalar operations."""
HORIZONTAL_REDUCTION = 8
TRANSPOSE_TILE = 16
HEAVY_BODY = 200
"""A body of this weight has enough independent work in one vector."""


class Choice(NamedTuple):
    cost: float
    axes: tuple[int, ...]


def choose_vectors(draft: Draft, root: Nest) -> Choice:
    best: dict[Nest, Choice] = {}
    for nest in reversed(list(root.walk())):
        free = [r for r in reversed(nest.ranges) if r.arg.kind is AxisKind.FREE]
        candidates = free if draft.device.vector_bytes else []
        choices = [_with_lanes(draft, nest, axis, best) for axis in (*candidates, None)]
        best[nest] = min(choices, key=lambda choice: choice.cost)
    return best[root]


def covered(nest: Nest, axis: UOp | None) -> list[Work]:
    inside = [w for child in nest.children if axis in child.scopes for w in child.all_work()]
    return [work for work in nest.work if axis in work.scopes] + inside


def _with_lanes(draft: Draft, nest: Nest, axis: UOp | None, best: dict[Nest, Choice]) -> Choice:
    rest = [best[child] for child in nest.children if axis not in child.scopes]
    cost = sum(choice.cost for choice in rest)
    cost += sum(work.trips * work.weight for work in nest.work if axis not in work.scopes)
    axes = tuple(chosen for choice in rest for chosen in choice.axes)
    if axis is None:
        return Choice(cost, axes)
    body, size = covered(nest, axis), size_of(axis)
    used = size / math.ceil(size / draft.lanes_for(body))
    cost += sum(work.trips * _lane_cost(work, axis, used) for work in body)
    if nest.is_reduction:
        cost += HORIZONTAL_REDUCTION * points_of(nest.outer) * len(nest.binders)
    return Choice(cost, (axis.arg.id, *axes))


def _lane_cost(work: Work, axis: UOp, lanes: float) -> float:
    if work.is_access and stride(work.node, axis) not in (0, 1, -1):
        return GATHER if work.node.op is Ops.INDEX else SCATTER
    return work.weight / lanes


def vectorize_axis(draft: Draft, axis_id: int, most_vectors: int = 4) -> None:
    nest = draft.nests[axis_id]
    axis = nest.ranges[ids(nest.ranges).index(axis_id)]
    body = covered(nest, axis)
    accumulates = any(work.node.op in (Ops.REDUCE, Ops.SCAN) for work in body)
    weight = sum(work.weight for work in body)
    # Several vectors at once hide the latency of an accumulator, or of a long chain of operations.
    vectors = 1 if weight > HEAVY_BODY else most_vectors if accumulates and weight < 16 else 2
    lanes = _fit(draft.lanes_for(body), vectors, axis)
    if nest.is_reduction:
        draft.lanes(axis_id, lanes)
        return

    order = [r.arg.id for r in nest.ranges if r.arg.kind is AxisKind.FREE]
    place = order.index(axis_id)
    hanging = {child.outer[-1].arg.id for child in nest.children}.intersection(order[:-1])
    across = None if hanging else _transposed_axis(nest, axis, body)
    outer, inner = draft.split(axis_id, lanes)
    if hanging.intersection(order[place:]):
        order[place : place + 1] = [*outer, inner]
    else:
        order[place : place + 1] = outer
        if across is not None and outer:
            # Both sides of a transpose use whole cache lines within a tile.
            tiles, row = draft.split(across, TRANSPOSE_TILE)
            order[order.index(across) : order.index(across) + 1] = tiles
            order.append(row)
        order.append(inner)
    draft.reorder(order)
    draft.mark(inner, AxisKind.VECTOR)


def _fit(native: int, vectors: int, axis: UOp) -> int:
    """The most lanes, up to some whole vectors, that leave only a small tail."""
    size, is_exact = size_of(axis), axis.src[0].op is Ops.CONST
    lanes = native * vectors
    while lanes > native and (size < lanes or (is_exact and size % lanes and size < 8 * lanes)):
        lanes //= 2
    return lanes


def _transposed_axis(nest: Nest, axis: UOp, body: list[Work]) -> int | None:
    """Another range, along which an access that is strided along `axis` is contiguous."""
    for work in body:
        if work.is_access and stride(work.node, axis) not in (0, 1, -1):
            for other in nest.ranges:
                if other.arg.kind is AxisKind.FREE and stride(work.node, other) == 1:
                    return int(other.arg.id)
    return None
