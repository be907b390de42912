"""Fetches the next block of a contraction's factor while the present one is multiplied.

Packing waits for memory and computes nothing, and the products then leave memory idle. With few
rows, as in a network's last layers, that wait is a large share of the time. So the innermost loop
of the products walks through what will be packed next.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from uop.ir import AxisKind, Ops, UOp, loops, substitute, transform
from uop.ir.algebra import simplify
from uop_codegen.hints.motion import LINE, Motion, bytes_in, in_same_loops
from uop_codegen.schedule.nests import Nest, nests_of, size_of

if TYPE_CHECKING:
    from uop.plugins import PassContext

MAX_LINES_IN_A_TRIP = 2
"""If more are needed, the products are too short to hide the wait."""
_IN_LOCKSTEP = (AxisKind.VECTOR, AxisKind.UNROLL)


class _Footprint(NamedTuple):
    """Runs of neighbouring elements, a constant stride apart."""

    run: int
    runs: int
    stride: int


def prefetch_packs(kernel: UOp, context: PassContext) -> UOp:
    if not context.device.prefetches:
        return kernel
    nests = list(dict.fromkeys(nests_of(kernel).values()))
    hinted: dict[UOp, UOp] = {}
    for nest in nests:
        stage = nest.binders[0]
        if not nest.outer or nest.children or stage.src[0].op is not Ops.ALLOC:
            continue
        if any(r.arg.kind is AxisKind.VECTOR for r in nest.outer):  # A hint has one position.
            continue
        sources = [work.node for work in nest.work if work.node.op is Ops.INDEX]
        source = max(sources, key=lambda read: bytes_in(read.src[0]), default=stage)
        if source.src[0].op is not Ops.PARAM or bytes_in(source.src[0]) < context.device.caches[1]:
            continue
        uses = [w for other in nests for w in other.work if w.node.src[0] is stage]
        if uses and (footprint := _footprint(source, nest.ranges)) is not None:
            use = max(uses, key=lambda work: work.trips)
            trips = [r for r in use.path[len(nest.outer) :] if r.arg.kind not in _IN_LOCKSTEP]
            if trips and trips[-1] in use.node.src[1].scopes:
                counter = _fetching(trips, source, _next_start(source, nest), footprint)
                hinted[use.node] = in_same_loops(use.node.src[1], {trips[-1]: counter})
    if not hinted or not context.decide("prefetches of the next block", 1, 0):
        return kernel
    return transform(
        kernel, lambda x, src: x.replace(src=(src[0], hinted[x], src[2])) if x in hinted else None
    )


def _footprint(read: UOp, ranges: Sequence[UOp]) -> _Footprint | None:
    motion, steps = Motion(()), []
    for axis in ranges:
        step = motion.slope(read.src[1], axis)
        if step is None or step < 0:
            return None
        steps.append((step, size_of(axis)))
    run, runs, stride = 1, 1, 0
    for step, size in sorted(steps):
        if runs == 1 and step <= run:
            run += step * (size - 1)
        elif runs == 1 or step == stride * runs:
            runs, stride = runs * size, stride or step
        else:
            return None
    return _Footprint(run, runs, stride) if run * read.dtype.itemsize >= LINE else None


def _next_start(read: UOp, nest: Nest) -> UOp:
    """Where the nest starts to read the next time that it runs. Tasks mostly run in order."""
    values = dict.fromkeys(nest.ranges, UOp.const(0))
    carry = UOp.const(1)
    for axis in reversed(nest.outer):
        wraps = axis + carry >= axis.src[0]
        values[axis] = wraps.where(UOp.const(0), axis + carry)
        carry = wraps.cast(axis.dtype)
    return substitute(read.src[1], values)


def _fetching(trips: Sequence[UOp], read: UOp, start: UOp, footprint: _Footprint) -> UOp:
    """The last of some nested ranges, with hints that cover a footprint as they all run."""
    run, runs, stride = footprint
    count, trip = 1, UOp.const(0)
    for axis in trips:
        count, trip = count * size_of(axis), trip * size_of(axis) + axis
    step, line = math.ceil(run * runs / count), LINE // read.dtype.itemsize
    counter = trips[-1]
    if run * runs < count or step > MAX_LINES_IN_A_TRIP * line:
        return counter
    for offset in range(0, step, line):
        done = trip * step + offset
        place = done if runs == 1 else done // run * stride + done % run
        counter = loops.prefetch(counter, read.src[0], simplify(start + place))
    return counter
