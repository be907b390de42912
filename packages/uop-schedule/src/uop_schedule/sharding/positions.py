"""Finds when flat positions stay within the rows of the member that has them.

A label picks within its own row of logits, and a write to a slice of a cache keeps to its head.
Then the gather or the write needs no communication.
"""

from __future__ import annotations

from typing import NamedTuple

from uop import dtypes
from uop.ir import Group, Ops, UOp, substitute, tensors
from uop.ir.algebra import simplify
from uop.ir.algebra.linear import linear_form
from uop.ir.loops import TRUE
from uop.ir.node import as_node
from uop.ir.tensors import unshaped
from uop_schedule.movement import Index, Indexer
from uop_schedule.sharding.layouts import Cut, Shape, coordinates, replaced, reshaped

_MOST_TERMS = 256
"""Positions are a short sum over axes. Anything longer is not looked into."""
_SUMS = frozenset({Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG})


class View(NamedTuple):
    """Positions that are a view of all of them: the element `at` of a tensor of `shape`."""

    shape: Shape
    at: Index


class Route(NamedTuple):
    """Along the cut axis, position `i` of `axis` reaches the row `first + step * i`.

    With no axis, every position reaches the row `first`.
    """

    axis: int | None
    first: int
    step: int

    def cut(self, rows: Cut, size: int) -> Cut:
        """The positions that reach each member's rows. A negative step reverses their order."""
        assert self.axis is not None

        def count_before(edge: int) -> int:
            """How many positions it takes to cross the edge just above this row."""
            distance = edge - self.first if self.step > 0 else self.first - edge + 1
            return max(0, min(size, -(-distance // abs(self.step))))

        ends = [(count_before(low), count_before(high)) for low, high in rows.spans]
        return Cut.of(self.axis, [(min(pair), max(pair)) for pair in ends])


class Positions:
    """A tensor of positions as a formula in one variable for each of its axes."""

    def __init__(self, node: UOp) -> None:
        self.node, self._indexer = node, Indexer()
        self.axes = tuple(
            UOp.variable(f"axis {axis}", 0, max(as_node(size).bounds.high - 1, 0))
            if size != 1
            else UOp.const(0)
            for axis, size in enumerate(node.shape)
        )
        self.view = self._as_view()

    def _as_view(self) -> View | None:
        node, at = self.node, self.axes
        while unshaped(node).op is not Ops.IOTA:
            if node.op not in Group.MOVEMENT or node.op is Ops.PAD:
                return None
            node, at = node.src[0], self._indexer.move(node, at).at
        return View(node.shape, at)

    def formula(self) -> UOp:
        """What depends on data is a variable with the bounds of that value."""
        found: dict[tuple[UOp, Index], UOp] = {}
        stack = [(self.node, self.axes)]
        while stack:
            node, at = key = stack[-1]
            operands = self._operands(node, at) if len(found) < _MOST_TERMS else None
            if missing := [operand for operand in operands or () if operand not in found]:
                stack += missing
                continue
            stack.pop()
            if node.op in (Ops.CONST, Ops.VARIABLE):
                found[key] = node
            elif node.op is Ops.IOTA:
                found[key] = at[0]
            elif operands is None:
                found.setdefault(key, UOp.variable(f"data {len(found)}", *node.bounds))
            elif node.op in Group.MOVEMENT:
                found[key] = found[operands[0]]
            else:
                found[key] = node.replace(src=[found[operand] for operand in operands])
        return simplify(found[self.node, self.axes])

    def _operands(self, node: UOp, at: Index) -> list[tuple[UOp, Index]] | None:
        if node.op in _SUMS:
            return [(source, at if source.shape else ()) for source in node.src]
        if node.op in Group.MOVEMENT and (moved := self._indexer.move(node, at)).inside is TRUE:
            return [(node.src[0], moved.at)]
        return None

    def route(self, shape: Shape, axis: int) -> Route | None:
        """How the positions move along one axis of the tensor that they index."""
        if self.view is not None and self.view.shape == shape:
            row = self.view.at[axis]
        else:
            row = simplify(self.formula() // tensors.product(shape[axis + 1 :]) % shape[axis])
        terms, first = linear_form(row)
        if not terms:
            return Route(None, first, 0)
        (term, step), *others = terms.items()
        if others or term not in self.axes:
            return None
        return Route(self.axes.index(term), first, step)

    def shape_for(self, shape: Shape, cut: Cut) -> Shape:
        """The shape in which a view sees a tensor, if the tensor's cut is one of that shape too."""
        if self.view is None or reshaped(cut, shape, self.view.shape) is None:
            return shape
        return self.view.shape

    def following(self, axis: int, count: int) -> tuple[Shape, int] | None:
        """A shape and an axis for `count` elements, such that one of these axes walks along it."""
        candidates: list[tuple[Shape, int]] = []
        if self.view is not None:
            candidates = [(self.view.shape, n) for n in range(len(self.view.shape))]
        elif isinstance(size := self.node.shape[axis], int):
            stride = linear_form(self.formula()).terms.get(self.axes[axis], 0)
            if stride > 0 and count % (stride * size) == 0:
                candidates = [((count // (stride * size), size, stride), 1)]
        for shape, candidate in candidates:
            if (route := self.route(shape, candidate)) is not None and route.axis == axis:
                return shape, candidate
        return None

    def local_view(self, axis: int, rows: tuple[int, int], route: Route, span: range) -> UOp:
        """For a view: where a span of its routed axis is among some rows of the viewed tensor."""
        assert self.view is not None
        shape, shifts = self.node.shape, {}
        if route.axis is not None:
            shape = replaced(shape, route.axis, len(span))
            shifts[self.axes[route.axis]] = self.axes[route.axis] + span.start
        at = [substitute(index, shifts) for index in self.view.at]
        at[axis] -= rows[0]
        formula = self._indexer.ravel(at, replaced(self.view.shape, axis, rows[1] - rows[0]))
        grids = {
            variable: coordinates(shape, n)
            for n, variable in enumerate(self.axes)
            if variable.op is Ops.VARIABLE
        }
        return tensors.expand(substitute(formula, grids), shape)


def localised(positions: UOp, shape: Shape, axis: int, rows: tuple[int, int]) -> tuple[UOp, UOp]:
    """Where positions are among some rows of a tensor, and whether they are in those rows."""
    assert positions.dtype is dtypes.index
    inner = tensors.product(shape[axis + 1 :])
    period = tensors.product(shape[axis:])
    low, high = (tensors.product((end, inner)) for end in rows)
    if all(size == 1 for size in shape[:axis]):
        return positions - low, (positions >= low) & (positions < high)
    within = positions % period
    local = positions // period * tensors.product((rows[1] - rows[0], inner)) + within - low
    return local, (within >= low) & (within < high)
