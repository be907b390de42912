"""Which positions of an axis a slice selects, clamped as Python does."""

from __future__ import annotations

from typing import NamedTuple

from uop.ir import Dim, UOp, simplify
from uop.ir.node import as_node
from uop.ir.shapes import as_dim
from uop_kernel.translate.arrays import at_least_zero
from uop_kernel.translate.builder import MAX_UNROLLED, Builder
from uop_kernel.translate.facts import Topic


class Bounds(NamedTuple):
    start: Dim | None
    stop: Dim | None
    step: int


class Selection(NamedTuple):
    first: Dim
    length: Dim
    step: int


def select(builder: Builder, bounds: Bounds, size: Dim) -> tuple[Selection, UOp | None]:
    """The positions, and any assertion that they rest on.

    A slice such as `i : i + 3` gets a constant length if something needs one. It is then a window,
    which the end of the array must not cut.
    """
    clamped, length = _clamp(bounds, size), _full_length(bounds)
    if isinstance(clamped.length, int) or not 0 < length <= MAX_UNROLLED:
        return clamped, None
    key = builder.new_key()
    if not builder.facts.get(Topic.WINDOW, key):
        builder.fixable[clamped.length].append((Topic.WINDOW, key))
        return clamped, None
    first, is_whole = clamped.first, clamped.length.eq(length)
    start = as_node(0 if bounds.start is None else bounds.start)
    if bounds.step > 0 and start.bounds.low >= 0:  # The same, in a form that stays linear.
        first, is_whole = as_dim(start), start < size - (length - 1) * bounds.step
    message = "a slice that is used as one value reaches past the end of its array"
    return Selection(first, length, bounds.step), builder.check(is_whole, "IndexError", message)


def _full_length(bounds: Bounds) -> int:
    """What the bounds alone say of the length, or 0."""
    start, stop, step = bounds
    if step < 0 and (start is None or stop is None):
        return 0
    if stop is None and as_node(0 if start is None else start).bounds.high >= 0:
        return 0
    distance = as_node(0 if stop is None else stop) - (0 if start is None else start)
    known = as_dim(simplify(distance))
    return len(range(0, known, step)) if isinstance(known, int) else 0


def _clamp(bounds: Bounds, size: Dim) -> Selection:
    start, stop, step = bounds
    if isinstance(size, int) and not isinstance(start, UOp) and not isinstance(stop, UOp):
        chosen = range(size)[start:stop:step]
        return Selection(chosen.start if chosen else 0, len(chosen), step)
    ends: tuple[Dim, Dim] = (0, size) if step > 0 else (size - 1, -1)
    low, high = ends if step > 0 else ends[::-1]

    def clamp(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        node = as_node(bound)
        from_end, from_start = (node + size).maximum(low), node.minimum(high)
        if node.bounds.low >= 0 or node.bounds.high < 0:
            return from_start if node.bounds.low >= 0 else from_end
        return (node < 0).where(from_end, from_start)

    first = clamp(start, ends[0])
    return Selection(first, trip_count(first, clamp(stop, ends[1]), step), step)


def trip_count(start: Dim, stop: Dim, step: Dim) -> Dim:
    """The length of a `range`."""
    if isinstance(step, UOp):
        distance = (step > 0).where(as_node(stop - start), start - stop)
        return ((distance - 1) // abs(step) + 1).maximum(0)
    if step < 0:
        start, stop, step = stop, start, -step
    length = stop if start == 0 else stop - start
    return at_least_zero(length if step == 1 else (length + (step - 1)) // step)
