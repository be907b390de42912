"""Gathers and writes. Here their first source has its own shape, and is not flat.

If the positions follow the cut of what they index, each member keeps to its own rows. If not, each
looks at every position, and takes those that fall in its rows. A write keeps its target's layout.
"""

from __future__ import annotations

from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop.ir.sizes import typical_count
from uop.ir.tensors import unshaped
from uop_schedule.sharding.layouts import Cut, Layout, Partial, number
from uop_schedule.sharding.positions import Positions, Route, localised
from uop_schedule.sharding.rules import Owns, Recipe

Choice = tuple[Layout, Recipe]
"""A node's own layout, and its recipe for it."""


def writes_all(node: UOp) -> bool:
    """For an update of a flat tensor."""
    positions = unshaped(node.src[1])
    return node.op is Ops.ASSIGN and positions.op is Ops.IOTA and positions.shape == node.shape


def cut_of_operands(node: UOp, owns: Owns) -> Cut | None:
    """That of an update's value, or else of the positions."""
    return next((own for x in node.src[:0:-1] if isinstance(own := owns[x], Cut)), None)


def from_whole(node: UOp, layout: Cut | None) -> Recipe:
    """A gather from a tensor that every member has."""
    x, positions = node.src
    return Recipe([(x, None), (positions, layout)], lambda _, *parts: tensors.gather(*parts), True)


def choose_gather(node: UOp, owns: Owns) -> Choice:
    x, positions = node.src
    rows, cut = owns[x], cut_of_operands(node, owns)
    if not isinstance(rows, Cut):
        return cut, from_whole(node, cut)
    found = Positions(positions)
    route = found.route(x.shape, rows.axis)
    if route is not None and route.axis is not None and route.step > 0:  # An own cut is in order.
        cut = route.cut(rows, number(positions.shape[route.axis]))
        where = _local_positions(found, x, rows, route, cut)
        return cut, Recipe(
            [(x, rows), *where.needs],
            lambda member, part, *given: tensors.gather(part, where.build(member, *given)),
        )
    if typical_count(positions.shape) > typical_count(x.shape):
        return cut, from_whole(node, cut)
    op = Ops.OR if node.dtype.is_bool else Ops.ADD
    nothing = tensors.neutral_of(op, node.dtype)

    def build(member: int, part: UOp, every: UOp) -> UOp:
        if 0 in part.shape:
            return tensors.full(nothing, node.dtype, node.shape)
        local, is_here = localised(every, x.shape, rows.axis, rows.spans[member])
        return is_here.where(tensors.gather(part, is_here.where(local, 0)), nothing)

    return Partial(op, is_picked=True), Recipe([(x, rows), (positions, None)], build)


def _local_positions(found: Positions, x: UOp, rows: Cut, route: Route, cut: Cut | None) -> Recipe:
    if found.view is not None and found.view.shape == x.shape:

        def from_view(member: int) -> UOp:
            span = range(*cut.spans[member]) if cut else range(0)
            return found.local_view(rows.axis, rows.spans[member], route, span)

        return Recipe([], from_view)
    return Recipe(
        [(found.node, cut)],
        lambda member, part: localised(part, x.shape, rows.axis, rows.spans[member])[0],
    )


def _updated(node: UOp, base: UOp, positions: UOp, value: UOp) -> UOp:
    if 0 in positions.shape:
        return base
    return tensors.reshape(node.replace(src=(tensors.flatten(base), positions, value)), base.shape)


def choose_whole_write(node: UOp, owns: Owns) -> Choice:
    base, _, value = node.src
    layout = own if isinstance(own := owns[base], Cut) else None

    def build(member: int, old: UOp, new: UOp) -> UOp:
        return _updated(node, old, tensors.positions_of(old), new)

    return layout, Recipe([(base, layout), (value, layout if value.shape else None)], build, True)


def choose_write(node: UOp, owns: Owns) -> Choice:
    base, positions, value = node.src
    rows, cut = owns[base], cut_of_operands(node, owns)
    if isinstance(rows, Cut):
        found = Positions(positions)
        route = found.route(base.shape, rows.axis)
        return rows, _masked(node, rows) if route is None else _routed(node, rows, found, route)
    if cut is None or node.arg is not Ops.ADD or node.tag is not None:
        needs = [(source, None) for source in node.src]
        return None, Recipe(needs, lambda _, *parts: _updated(node, *parts), is_uniform=True)
    terms = Partial(Ops.ADD)

    def build(member: int, old: UOp, *parts: UOp) -> UOp:
        if member and rows != terms and not is_filled_with(old, 0):  # The base counts once.
            old = tensors.full(tensors.neutral_of(Ops.ADD, old.dtype), old.dtype, old.shape)
        return _updated(node, old, *parts)

    first = (base, terms if rows == terms else None)
    return terms, Recipe([first, (positions, cut), (value, cut if value.shape else None)], build)


def is_filled_with(node: UOp, value: float | None = None) -> bool:
    """Whether it is one constant everywhere: this one, if one is given."""
    while node.op in (Ops.RESHAPE, Ops.EXPAND):
        node = node.src[0]
    return node.op is Ops.CONST and value in (None, node.arg)


def _routed(node: UOp, rows: Cut, found: Positions, route: Route) -> Recipe:
    base, positions, value = node.src
    cut = None if route.axis is None else route.cut(rows, number(positions.shape[route.axis]))
    where = _local_positions(found, base, rows, route, cut)

    def build(member: int, old: UOp, new: UOp, *given: UOp) -> UOp:
        is_idle = route.first not in range(*rows.spans[member]) if cut is None else False
        if is_idle or (cut is not None and cut.spans[member] == (0, 0)):
            return old
        return _updated(node, old, where.build(member, *given), new)

    return Recipe([(base, rows), (value, cut if value.shape else None), *where.needs], build)


def _masked(node: UOp, rows: Cut) -> Recipe:
    """What belongs to other members goes to the first element, as a write that changes nothing."""
    base, positions, value = node.src

    def build(member: int, old: UOp, every: UOp, new: UOp) -> UOp:
        local, is_here = localised(every, base.shape, rows.axis, rows.spans[member])
        local = is_here.where(local, 0)
        if node.arg is not None:
            nothing = tensors.neutral_of(node.arg, node.dtype)
            return _updated(node, old, local, is_here.where(new, nothing))
        first = _first_after_write(old, is_here & (local <= 0), new)
        return tensors.scatter(old, local, is_here.where(new, first))

    return Recipe([(base, rows), (positions, None), (value, None)], build)


def _first_after_write(old: UOp, reaches_it: UOp, new: UOp) -> UOp:
    """The last of the new values that reach the first element, or else the old one."""
    shape = reaches_it.shape
    turns = reaches_it.where(tensors.positions_of(reaches_it), -1).cast(dtypes.int64)
    last = tensors.reduce(turns, Ops.MAX, range(len(shape))).cast(dtypes.index)
    written = tensors.gather(tensors.expand(new, shape), (last < 0).where(0, last))
    first = (last < 0).where(tensors.gather(old, UOp.const(0)), written)
    # It is read before the write begins, which can then be in place.
    return UOp(Ops.CONTIGUOUS, first.dtype, (first,))
