"""Chooses the loops whose iterations run as lanes of vectors, and how many at once.

Of the loops on any path through a nest, at most one is chosen: whichever makes the estimate of the
whole nest least. The choice is the tag of the loop's range.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from uop import dtypes
from uop.ir import Group, Ops, UOp, transform
from uop.ir.algebra.polynomial import Polynomial
from uop.ir.loops import TRUE, Loop
from uop.plugins import PassContext
from uop.runtime.description import Description
from uop_codegen.lanes.body import LockstepError, check_lockstep
from uop_codegen.lanes.values import fits_int32
from uop_codegen.lanes.variance import find_varying
from uop_codegen.loops.costs import cost_of, frequencies, has_long_loop, trips_of
from uop_codegen.loops.dependence import never_collide, shared_accesses
from uop_codegen.loops.hoisting import Interior
from uop_codegen.loops.ranges import SERIAL, is_free, is_in_lockstep, is_short
from uop_codegen.loops.reductions import find_reducers
from uop_codegen.memory import ACCESSES, most_bytes
from uop_codegen.region import Region
from uop_codegen.scopes import ScopeTree

PER_LANE = 3
"""The cost in each lane of what vectors do one lane at a time: out, the op itself, and back in."""
DIVERGENCE = 1.5
"""How much longer lanes take where they wait for each other."""
FOLDED = 0.25
"""The share of addressing and checks that a scalar loop is left with."""
MARGIN = 0.8
"""Lanes are chosen only if they are estimated to take less than this share of the time."""
_ADDRESSING = frozenset({Ops.ADD, Ops.SUB, Ops.MUL, Ops.LT, Ops.LE, Ops.WHERE})


class _Plan(NamedTuple):
    saving: float
    """In one run of the loop."""
    widths: dict[UOp, int]


def choose_lanes(graph: UOp, context: PassContext) -> UOp:
    device = context.device
    if not device.vector_bytes:
        return graph
    nodes = graph.toposort()
    tree = ScopeTree(nodes)
    inner: dict[UOp | None, list[_Plan]] = defaultdict(list)
    holds_tasks = {
        scope
        for *around, last in tree.paths.values()
        if is_free(last) and not any(map(is_free, around))
        for scope in around
    }
    for node in nodes:
        if node.op not in Group.LOOP:
            continue
        widths = {scope: n for plan in inner[node] for scope, n in plan.widths.items()}
        plan = _Plan(trips_of(node) * sum(plan.saving for plan in inner[node]), widths)
        scope, around = node.src[0], tree.around(node)
        is_open = scope not in holds_tasks and not any(map(is_in_lockstep, around))
        if node.op is Ops.FOR and is_open and not is_short(scope):
            own = _plan(Region(node), device)
            plan = own if own is not None and own.saving > plan.saving else plan
        loops = [tree.closers[x] for x in around if tree.closers[x].op in Group.LOOP]
        inner[loops[-1] if loops else None].append(plan)
    chosen = {scope: n for plan in inner[None] for scope, n in plan.widths.items()}

    def mark(node: UOp, src: Sequence[UOp]) -> UOp | None:
        return node.replace(src=src, tag=chosen[node]) if node in chosen else None

    return transform(graph, mark) if chosen else graph


def _may_run_in_lanes(region: Region) -> bool:
    kinds = {scope.arg.kind for scope in region.closer if scope.op is Ops.RANGE}
    if not kinds <= SERIAL or find_reducers(region) is None:
        return False
    if any(node.dtype.lanes > 1 for node in region.nodes):
        return False
    try:
        check_lockstep(region)
    except LockstepError:
        return False
    # An atomic may become a plain update of a task's own copy, so its lanes must never meet.
    is_apart = is_free(region.range) and all(node.op is not Ops.ATOMIC for node in region.nodes)
    accesses = () if is_apart else shared_accesses(region).values()
    return all(never_collide(region, group) is TRUE for group in accesses)


def _plan(original: Region, device: Description) -> _Plan | None:
    if not _may_run_in_lanes(original):
        return None
    region = Region(Interior(original).steady())
    if not is_free(region.range) and _checks(region) and len(_checks(original)) > 1:
        return None  # A later iteration's failure might be reported in place of the first.
    varying = find_varying(region, copies_control=False)
    runs = frequencies(region)
    lanes = device.vector_bytes // _usual_itemsize(region, varying, runs)
    width = min(lanes * _vectors_at_once(region, varying, device, lanes), 64)
    width = min(width, 1 << (trips_of(region.node).bit_length() - 1))
    local = sum(most_bytes(x) for x in region.nodes if x.op is Ops.ALLOC)
    if width < 2 or width * local > device.local_memory:
        return None
    slowdown = {region.range: 1.0}
    for scope, parent in region.parent.items():
        slowdown[scope] = slowdown[parent] * (DIVERGENCE if region.closer[scope] in varying else 1)
    scalar = vector = 1.0
    for node in region.nodes:
        home = region.home[node]
        scalar += runs[home] * cost_of(node) * (FOLDED if _is_addressing(node) else 1)
        cost = _vector_cost(region, node, varying, width, device)
        # Where lanes diverge, what goes lane by lane also needs a branch for each.
        vector += runs[home] * cost * slowdown[home] ** (2 if cost >= width else 1)
    trips = trips_of(region.node)
    reductions = sum(not x.dtype.is_memory for x in region.loop.carries)
    # On average, half a vector is left over at the end.
    ends = width / 2 * (vector / width if has_long_loop(region) else scalar) + 8 * reductions + 4
    total = trips * vector / width + ends
    if total > MARGIN * trips * scalar:
        return None
    return _Plan(trips * scalar - total, {original.range: width})


def _checks(region: Region) -> set[int]:
    return {node.arg for node in region.nodes if node.op is Ops.ASSERT}


def _is_addressing(node: UOp) -> bool:
    on_indices = any(x.dtype is dtypes.index for x in (node, *node.src))
    return node.op is Ops.ASSERT or (on_indices and node.op in _ADDRESSING)


def _usual_itemsize(region: Region, varying: set[UOp], runs: dict[UOp, float]) -> int:
    """That of the type in which most work is done, indices aside."""
    weights: dict[int, float] = defaultdict(float)
    for node in region.nodes:
        if node in varying and node.dtype not in (dtypes.index, dtypes.bool_, dtypes.void):
            weights[max(node.dtype.itemsize, 2)] += runs[region.home[node]] * cost_of(node)
    return max(weights, key=weights.__getitem__, default=4)


def _vectors_at_once(region: Region, varying: set[UOp], device: Description, lanes: int) -> int:
    """Where each iteration waits for the last, more vectors fill the time, if registers allow."""

    def registers(carries: Sequence[UOp]) -> float:
        sizes = [x.dtype.itemsize for x in carries if not x.dtype.is_memory]
        return sum(sizes) * lanes / device.vector_bytes

    live = [registers(region.loop.carries)]
    for scope, closer in region.closer.items():
        if closer.op in Group.LOOP and closer is not region.node and not is_short(scope):
            live.append(registers([x for x in Loop.of(closer).carries if x in varying]))
    if not max(live):
        return 1
    work = sum(cost_of(node) for node in region.nodes if node in varying)
    return 4 if 16 * max(live) <= device.vector_registers * 1.5 and work <= 16 else 2


def _vector_cost(
    region: Region, node: UOp, varying: set[UOp], width: int, device: Description
) -> float:
    """The cost of a node for all `width` lanes."""
    cost = cost_of(node)
    if node.op in ACCESSES:
        stride = _stride(region, node.src[1], varying)
        if stride is None or abs(stride) > 1:
            is_cheaper = stride is not None and node.op is Ops.LOAD
            return width * max(PER_LANE - is_cheaper, cost)
        if stride == 0 and node.src[0] not in varying:
            return cost
    elif node not in varying or node.op in Group.CONTROL or _is_affine(region, node, varying):
        return cost
    elif _goes_by_lane(node, device):
        return width * (cost + PER_LANE - 1)
    itemsize = max(x.dtype.itemsize for x in (node, *node.src) if x.dtype is not dtypes.void)
    return cost * max(width * max(itemsize, 2) / device.vector_bytes, 1)


def _goes_by_lane(node: UOp, device: Description) -> bool:
    """No vector unit divides integers, and only the widest ones convert those of 64 bits."""
    if node.op in Group.DIVISION:
        return node.src[1].op is not Ops.CONST or (
            node.dtype.bits == 64 and not fits_int32(node.src[0])
        )
    ends = (node, node.src[0])
    is_conversion = node.op is Ops.CAST and any(x.dtype.is_float for x in ends)
    is_wide = any(x.dtype.is_integer and x.dtype.bits == 64 and not fits_int32(x) for x in ends)
    return is_conversion and is_wide and device.vector_bytes < 64


def _is_affine(region: Region, node: UOp, varying: set[UOp]) -> bool:
    return node.dtype is dtypes.index and _stride(region, node, varying) is not None


def _stride(region: Region, position: UOp, varying: set[UOp]) -> int | None:
    """How far an index moves from one lane to the next, if that is a constant."""
    terms = [term for term in Polynomial.of(position) if not varying.isdisjoint(term[0])]
    if not terms:
        return 0
    return terms[0][1] if len(terms) == 1 and terms[0][0] == (region.range,) else None
