"""Accesses that are strided along the lanes, but contiguous along another range.

Unrolling that range gives `shuffle_strides` a small matrix to transpose in registers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from uop.ir import AxisKind, Ops, UOp
from uop_codegen.schedule.draft import Draft, ids
from uop_codegen.schedule.nests import Nest, Work, points_of, size_of, stride
from uop_codegen.shuffles import DENSE_STRIDE, run_length

GATHER, SCATTER, TRANSPOSE = 1.5, 2.0, 0.5
"""The cost of one lane, in scalar operations."""
MAX_UNROLLED = 16
MAX_UNROLLED_WEIGHT = 200
"""Beside a heavier body, a gather costs little, and copies of it would be long to compile."""
MAX_RECORD_WEIGHT = 600


def is_strided(work: Work, axis: UOp) -> bool:
    return work.is_access and stride(work.node, axis) not in (0, 1, -1)


def is_short(axis: UOp) -> bool:
    return axis.src[0].op is Ops.CONST and size_of(axis) <= MAX_UNROLLED


def record_loops(draft: Draft, nest: Nest, lane: UOp) -> list[int]:
    """The ranges to unroll, if each lane works on a short record, such as a point's coordinates."""
    inside = [x for child in nest.children if lane in child.scopes for x in child.walk()]
    ranges = [*nest.ranges[nest.ranges.index(lane) + 1 :], *(r for x in inside for r in x.ranges)]
    body = [work for x in (nest, *inside) for work in x.work if lane in work.scopes]
    if not draft.device.shuffles or nest.is_reduction or not inside:
        return []
    if not all(is_short(r) and r.arg.kind is AxisKind.FREE for r in ranges):
        return []
    copied = sum(work.weight * points_of(work.scopes.intersection(ranges)) for work in body)
    is_strided_inside = any(is_strided(w, lane) and neighbours(w.node, ranges) for w in body)
    return ids(ranges) if is_strided_inside and copied <= MAX_RECORD_WEIGHT else []


def strided_cost(draft: Draft, work: Work, axis: UOp, lanes: float) -> float:
    """The cost of one lane of an access that `is_strided`."""
    step = stride(work.node, axis) or 0
    siblings = (*draft.nests[axis.arg.id].ranges, *filter(is_short, work.path))
    if draft.device.shuffles and step > 0 and axis not in _gate_scopes(work.node):
        if step <= DENSE_STRIDE and work.node.op is Ops.INDEX:
            return 1.5 * step / lanes
        if neighbours(work.node, siblings):
            return TRANSPOSE
    return GATHER if work.node.op is Ops.INDEX else SCATTER


def neighbours(access: UOp, ranges: Iterable[UOp]) -> list[UOp]:
    """The ranges to unroll, fastest first, so that an access touches a run of elements."""
    free = [r for r in ranges if r.arg.kind is AxisKind.FREE and r not in _gate_scopes(access)]
    chain: list[UOp] = []
    length = 1
    while length < run_length(access.dtype.itemsize):
        found = next((r for r in free if stride(access, r) == length and size_of(r) > 1), None)
        if found is None or (chain and length * size_of(found) > MAX_UNROLLED):
            break
        chain.append(found)
        length *= size_of(found)
    return chain


def unroll_runs(
    draft: Draft, body: Iterable[Work], lane: UOp, ranges: Sequence[UOp]
) -> tuple[list[int], list[int]]:
    """Split some of `ranges` for the first access of `body` that is strided along `lane`.

    Returns the range that steps along its rows, if any, and those to unroll, outermost first.
    """
    accesses = (work.node for work in body if is_strided(work, lane))
    access = next((node for node in accesses if neighbours(node, ranges)), None)
    if access is None:
        return [], []
    chain = neighbours(access, ranges)
    first, run = chain[0].arg.id, run_length(access.dtype.itemsize)
    if not draft.device.shuffles or stride(access, lane) is None:
        return [first], []
    if all(r.src[0].op is Ops.CONST and size_of(r) < 2 * run for r in chain):
        return [], ids(reversed(chain))
    # Rows that are pages apart evict each other, unless each is read a whole vector at once.
    square = draft.device.vector_bytes // access.dtype.itemsize
    is_square = size_of(lane) == square <= MAX_UNROLLED and size_of(chain[0]) >= square
    if is_square and draft.splits_evenly(first, square):
        run = square
    if not draft.splits_evenly(first, run):
        return [first], []
    runs, inner = draft.split(first, run, evenly=True)
    return runs, [inner]


def transpose_tiles(draft: Draft, lane: int, axes: Sequence[int]) -> list[int]:
    """Unroll runs of `axes` just outside `lane`. Returns the range over those runs, if any."""
    nest = draft.nests[lane]
    by_id = {r.arg.id: r for r in nest.ranges}
    body = [work for work in nest.all_work() if by_id[lane] in work.scopes]
    if sum(work.weight for work in body) > MAX_UNROLLED_WEIGHT:
        return []
    runs, unrolled = unroll_runs(draft, body, by_id[lane], [by_id[axis] for axis in axes])
    order = ids(r for r in draft.nests[lane].ranges if r.arg.kind is AxisKind.FREE)
    draft.reorder([*(r for r in order if r not in (*unrolled, lane)), *unrolled, lane])
    for other in unrolled:
        draft.mark(other, AxisKind.UNROLL)
    return runs


def _gate_scopes(access: UOp) -> frozenset[UOp]:
    return access.src[2].scopes if access.op is Ops.INDEX else frozenset()
