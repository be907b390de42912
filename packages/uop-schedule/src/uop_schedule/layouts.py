"""The order of axes in which a temporary is written and stored.

As with NumPy's order "K", a value follows the memory of what it is computed from, so a chain of
ops on a transposed tensor transposes nothing. Any order is right; only speed depends on it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from uop.ir import Dim, Group, Ops, UOp
from uop.ir.sizes import typical_count
from uop_schedule.costs import contraction_of, operands_of

Order = tuple[int, ...]
"""A value's axes, from the slowest in memory to the fastest."""
_FOLLOWING = Group.ELEMENTWISE | Group.MOVEMENT | {Ops.REDUCE}


def preferred_orders(nodes: Sequence[UOp], row_major: Collection[UOp]) -> dict[UOp, Order]:
    """The order of each of `nodes`, which are in topological order, that is not row-major."""
    orders: dict[UOp, Order] = {}
    weights: dict[UOp, int] = {}  # The elements that would be read out of order.
    for node in nodes:
        operands = operands_of(node)
        if node in row_major or node.op not in _FOLLOWING:
            weights[node] = 0 if node.op is Ops.IOTA else typical_count(node.shape)
            continue
        source = max(operands, key=lambda x: (weights[x] if x.shape else -1, x in orders))
        weights[node] = typical_count(node.shape) if node.op is Ops.REDUCE else weights[source]
        if source not in orders and node.op is not Ops.PERMUTE:
            continue
        order = _followed(node, orders.get(source, tuple(range(len(source.shape)))))
        long = [axis for axis in order if node.shape[axis] != 1]
        if long != sorted(long):
            orders[node] = order
    return orders


def _followed(node: UOp, order: Order) -> Order:
    """The order that a source's order gives to a node, or none."""
    if node.op is Ops.PERMUTE:
        return tuple(map(node.arg.index, order))
    if node.op is Ops.RESHAPE:
        return _reshaped(order, node.src[0].shape, node.shape)
    if node.op is Ops.WINDOW:
        split = node.arg.axis
        return tuple(
            new for old in order for new in range(old + (old > split), old + 1 + (old >= split))
        )
    if node.op is Ops.REDUCE:
        kept = [axis for axis in range(len(order)) if axis not in node.arg.axes]
        return () if contraction_of(node) else tuple(kept.index(a) for a in order if a in kept)
    return order


def _reshaped(order: Order, source: Sequence[Dim], shape: Sequence[Dim]) -> Order:
    """Each run of axes that is cut anew takes the place of its first axis."""
    old = [axis for axis, size in enumerate(source) if size != 1]
    new = [axis for axis, size in enumerate(shape) if size != 1]
    places: dict[int, int] = {}
    while old and new:
        place, before, after = order.index(old[0]), source[old.pop(0)], shape[new[0]]
        places[new.pop(0)] = place
        while before != after:
            if not (isinstance(before, int) and isinstance(after, int)):
                return ()
            if before < after and old:
                before *= source[old.pop(0)]
            elif before > after and new:
                after *= shape[new[0]]
                places[new.pop(0)] = place
            else:
                return ()
    place = -1
    for axis in range(len(shape)):  # An axis of size 1 may be expanded, as part of the one before.
        place = places.setdefault(axis, place)
    return tuple(sorted(places, key=lambda axis: (places[axis], axis)))
