"""Chooses which ranges of a loop nest become vector lanes, by the cost of each choice.

A range that is vectorised covers every inner nest that depends on it. The other inner nests make
their own choice.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from uop.ir import AxisKind, Ops, UOp
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, Work, points_of, size_of
from uop_codegen.schedule.transposes import is_strided, record_loops, strided_cost, transpose_tiles

HORIZONTAL_REDUCTION = 8
TRANSPOSE_TILE = 64
SHORT = 27
HEAVY_BODY = 200
"""A body of this weight has enough independent work in one vector."""
LONG_CHAIN = 24
LARGE_WORK = 1 << 25
"""Enough to pay for compiling a body twice as long."""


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
    cost += sum(work.trips * _lane_cost(draft, work, axis, used) for work in body)
    if nest.is_reduction:
        cost += HORIZONTAL_REDUCTION * points_of(nest.outer) * len(nest.binders)
    return Choice(cost, (axis.arg.id, *axes))


def _lane_cost(draft: Draft, work: Work, axis: UOp, lanes: float) -> float:
    return strided_cost(draft, work, axis, lanes) if is_strided(work, axis) else work.weight / lanes


def vectorize_axis(draft: Draft, axis_id: int, most_vectors: int = 4) -> None:
    nest = draft.nests[axis_id]
    axis = nest.ranges[ids(nest.ranges).index(axis_id)]
    body = covered(nest, axis)
    accumulates = any(work.node.op in (Ops.REDUCE, Ops.SCAN) for work in body)
    weight = sum(work.weight for work in body)
    # Several vectors at once hide the latency of an accumulator, or of a long chain of operations.
    vectors = 1 if weight > HEAVY_BODY else most_vectors if accumulates and weight < 16 else 2
    if (
        vectors == 2
        and weight >= LONG_CHAIN
        and sum(w.trips * w.weight for w in body) >= LARGE_WORK
    ):
        vectors = most_vectors
    record = record_loops(draft, nest, axis)
    vectors = draft.decide("vectors at once", 1 if record else vectors, 1, 2, 4)
    lanes = _fit(draft.lanes_for(body), vectors, axis)
    if nest.is_reduction:
        draft.lanes(axis_id, lanes)
        return

    order = [r.arg.id for r in nest.ranges if r.arg.kind is AxisKind.FREE]
    place = order.index(axis_id)
    hanging = {child.outer[-1].arg.id for child in nest.children}.intersection(order[:-1])
    outer, inner = draft.split(axis_id, lanes, evenly=True)
    if hanging.intersection(order[place:]):
        order[place : place + 1] = [*outer, inner]
    else:
        order[place : place + 1] = outer
        order.append(inner)
    draft.reorder(order)
    for other in record:
        draft.mark(other, AxisKind.UNROLL)
    others, across = [r for r in order if r not in (*outer, inner)], []
    if not hanging and not record:
        across = transpose_tiles(draft, inner, others)
        if across and outer:
            _tile_for_cache(draft, across[0], outer[0], lanes)
    if others and others[-1] not in hanging and order[-1] == inner and not (across or record):
        _share_loop(draft, others[-1], inner, vectors * draft.lanes_for(body) // lanes)
    draft.mark(inner, AxisKind.VECTOR)


def _share_loop(draft: Draft, rows: int, lane: int, count: int) -> None:
    """Rows that are too short for enough accumulators go through a long reduction together."""
    nest = draft.nests[lane]
    loops = [child for child in nest.children if child.outer[-1] is nest.ranges[-1]]
    is_long = len(loops) == 1 and loops[0].is_reduction and points_of(loops[0].ranges) > SHORT
    is_free = any(r.arg.id == rows and r.arg.kind is AxisKind.FREE for r in nest.ranges)
    if count < 2 or not (is_long and is_free) or loops[0].children:
        return
    if draft.splits_evenly(rows, count):
        _, row = draft.split(rows, count, evenly=True)
        order = ids(draft.nests[lane].ranges)
        draft.reorder([*order[order.index(row) + 1 : -1], row, lane])
        draft.mark(row, AxisKind.UNROLL)


def _tile_for_cache(draft: Draft, across: int, along: int, lanes: int) -> None:
    """Both sides of a transpose use runs of whole cache lines within a tile."""
    movable = [r for r in draft.nests[across].ranges if r.arg.kind is not AxisKind.ORDERED]
    order, unrolled = ids(movable), [r for r in movable if r.arg.kind is AxisKind.UNROLL]
    side = draft.decide("side of a transpose", TRANSPOSE_TILE, 16, 32, 128)
    inside = []
    for axis, step in ((along, lanes), (across, points_of(unrolled))):
        if side > step:
            tiles, inner = draft.split(axis, side // step)
            order[order.index(axis) : order.index(axis) + 1] = tiles
            inside.append(inner)
    order[-1 - len(unrolled) : -1 - len(unrolled)] = inside
    draft.reorder(order)


def unroll_short_reductions(draft: Draft) -> None:
    """Those that vectors run across, such as a stencil's taps or a point's coordinates."""
    for child in dict.fromkeys(draft.nests.values()):
        points = points_of(child.ranges)
        is_short = child.is_reduction and points <= SHORT and points * child.weight <= HEAVY_BODY
        is_plain = not child.children and all(r.arg.kind is AxisKind.FREE for r in child.ranges)
        is_exact = all(r.src[0].op is Ops.CONST for r in child.ranges)
        lanes = [r for r in child.scopes if r.arg.kind is AxisKind.VECTOR]
        is_across = any(not draft.nests[r.arg.id].is_reduction for r in lanes)
        if is_short and is_plain and is_exact and is_across:
            for axis in ids(child.ranges):
                draft.mark(axis, AxisKind.UNROLL)


def _fit(native: int, vectors: int, axis: UOp) -> int:
    """The most lanes, up to some whole vectors, that leave only a small tail."""
    size, is_exact = size_of(axis), axis.src[0].op is Ops.CONST
    lanes = native * vectors
    while lanes > native and (size < lanes or (is_exact and size % lanes and size < 8 * lanes)):
        lanes //= 2
    return lanes
