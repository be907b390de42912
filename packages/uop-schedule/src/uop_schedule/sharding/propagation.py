"""Gives every value its own layout: the one in which it is computed with the least movement.

The graph is also put in the form that the rules expect. A split input has the shape in which it
was split, reshapes do not follow each other, and what is gathered from or written has its shape.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping

from uop import dtypes
from uop.ir import Group, Math, Ops, Placement, UOp, tensors, transform
from uop.ir.shapes import offsets_of
from uop.ir.sizes import typical_count
from uop.ir.tensors import unshaped
from uop.runtime.meshes.mesh import Mesh, Split
from uop_schedule.sharding import indexed, scans
from uop_schedule.sharding.layouts import (
    Cut,
    Layout,
    Partial,
    matching_axis,
    number,
    numbers,
    part_shape,
    reshaped,
)
from uop_schedule.sharding.positions import Positions
from uop_schedule.sharding.rules import Recipe, data_of

_LINEAR = frozenset({Ops.RESHAPE, Ops.PERMUTE, Ops.FLIP})


class Propagation:
    def __init__(self, graph: UOp, mesh: Mesh, splits: Mapping[int, Split | None]) -> None:
        """`splits` has the slot of each buffer that is on the mesh."""
        self._mesh, self._members, self._splits = mesh, len(mesh.names), splits
        self.owns: dict[UOp, Layout] = {}
        self.recipes: dict[UOp, Recipe] = {}
        """For the own layouts that no rule covers."""
        self.sources: list[str] = []
        """A line for each tensor that is split, which all processes must agree on."""
        self._uses = Counter(source for node in graph.toposort() for source in node.src)
        self._shared: set[UOp] = set()
        self.outputs = [unshaped(output) for output in transform(graph, self._rebuild).src]

    def _rebuild(self, old: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if old.op is Ops.SINK:
            return None
        if 0 in old.shape:
            node = tensors.full(0, old.dtype, old.shape)
        elif old.op is Ops.RESHAPE:
            node = tensors.reshape(src[0], old.shape)
        elif old.op is Ops.BUFFER and (split := self._splits.get(old.arg.number)) is not None:
            node = tensors.reshape(self._held(old, split), old.shape)
        elif old.op is Ops.GATHER:
            node = self._gather(*src)
        elif old.op is Ops.SHRINK:
            node = self._slice(old.replace(src=src))
        elif old.op in Group.UPDATE:
            node = tensors.reshape(self._write(old.replace(src=src)), old.shape)
        elif old.op is Ops.SCAN:
            node = self._scan(old.replace(src=src))
        elif old.op is Ops.RESULT:
            node = self._written_by_kernel(old.replace(src=src))
        else:
            node = old.replace(src=src)
        self._place(node)
        if self._uses[old] > 1:
            self._shared |= {node, unshaped(node)}
        return node

    def _place(self, root: UOp) -> UOp:
        for node in root.toposort(lambda node: node not in self.owns):
            self.owns[node] = None if 0 in node.shape else self._own(node)
        return root

    def _held(self, buffer: UOp, split: Split) -> UOp:
        node = UOp(Ops.DETACH, buffer.dtype, (tensors.reshape(buffer, split.shape),), tag=split)
        cut = Cut.of(split.axis, itertools.pairwise(split.bounds))

        def build(member: int) -> UOp:
            shape = numbers(part_shape(split.shape, cut, member))
            return tensors.reshape(buffer.replace(src=[UOp.const(math.prod(shape))]), shape)

        self.owns[node], self.recipes[node] = cut, Recipe([], build)
        self.sources.append(f"{buffer.dtype} {split.shape} split on axis {split.axis}")
        return node

    def _gather(self, flat: UOp, positions: UOp) -> UOp:
        node = UOp(Ops.GATHER, flat.dtype, (self._indexed(flat, positions), positions))
        self.owns[node], self.recipes[node] = indexed.choose_gather(node, self.owns)
        return node

    def _slice(self, node: UOp) -> UOp:
        """A few rows at an offset that varies are gathered, so that one plan serves any offset."""
        x, own = node.src[0], self.owns[node.src[0]]
        if not isinstance(own, Cut) or offsets_of(node)[own.axis].op is Ops.CONST:
            return node
        rows = node.shape[own.axis]
        if isinstance(rows, UOp) or 2 * rows > number(x.shape[own.axis]):
            return node
        positions = node.replace(dtype=dtypes.index, src=(tensors.positions_of(x), *node.src[1:]))
        picked = self._gather(x, self._place(positions))
        placement = Placement(self._mesh.names, None if rows == 1 else own.axis)
        return UOp(Ops.SHARD, node.dtype, (picked,), placement)

    def _scan(self, node: UOp) -> UOp:
        own = self.owns[node.src[0]]
        if not isinstance(own, Cut) or own.axis not in node.arg.axes or not scans.may_regroup(node):
            return node
        steps = scans.in_steps(node, own)
        for step, choice in steps.items():
            self.owns[step], self.recipes[step] = choice
        return next(reversed(steps))

    def _indexed(self, flat: UOp, positions: UOp) -> UOp:
        x = unshaped(flat)
        if not isinstance(own := self.owns[x], Cut):
            return x
        return self._place(tensors.reshape(x, Positions(positions).shape_for(x.shape, own)))

    def _write(self, update: UOp) -> UOp:
        flat, positions, value = update.src
        base = unshaped(flat)
        if indexed.writes_all(update):
            if base.op is Ops.BUFFER and base.arg.number not in self._splits:
                return tensors.expand(value, positions.shape)  # Its memory is not the mesh's.
            if self.owns[base] is None and value.shape:
                base = self._place(tensors.reshape(base, value.shape))
            value = self._place(tensors.reshape(value, base.shape)) if value.shape else value
            node, choose = update.replace(src=(base, positions, value)), indexed.choose_whole_write
        else:
            base = self._indexed(self._following(update), positions)
            node, choose = update.replace(src=(base, positions, value)), indexed.choose_write
        self.owns[node], self.recipes[node] = choose(node, self.owns)
        return node

    def _written_by_kernel(self, result: UOp) -> UOp:
        """Every member runs a kernel whole, and keeps of what it writes the part that it had."""
        target = unshaped(result.src[0].src[result.arg])
        if not isinstance(self.owns[target], Cut):
            return result
        kept = tensors.placed_like(tensors.reshape(result, target.shape), target)
        return tensors.reshape(kept, result.shape)

    def _following(self, update: UOp) -> UOp:
        """An update's base. A constant, as a gradient starts from, is cut as the value is."""
        flat, positions, _ = update.src
        cut = indexed.cut_of_operands(update, self.owns)
        if cut is None or not indexed.is_filled_with(flat):
            return flat
        if (found := Positions(positions).following(cut.axis, number(flat.shape[0]))) is None:
            return flat
        shape, placement = found[0], Placement(self._mesh.names, found[1])
        return self._place(UOp(Ops.SHARD, flat.dtype, (tensors.reshape(flat, shape),), placement))

    def _own(self, node: UOp) -> Layout:
        sources = data_of(node)
        if node.op is Ops.SHARD:
            return self._asked(node)
        if not any(self.owns[source] for source in sources):
            return None
        if node.op in Group.ELEMENTWISE or node.op in Group.HINT:
            return self._of_elementwise(node)
        own = self.owns[sources[0]]
        if isinstance(own, Partial):
            if sources[0] in self._shared:
                return None
            if node.op is Ops.REDUCE:
                return Partial(own.op) if node.arg.op is own.op else None
            return own if node.op in _LINEAR else None
        if own is None or node.op in (Ops.CALL, Ops.RESULT):
            return None
        if node.op is Ops.REDUCE:
            if own.axis in node.arg.axes:
                return Partial(node.arg.op)
            return own.on(own.axis - sum(axis < own.axis for axis in node.arg.axes))
        if node.op is Ops.SCAN:
            return self._on_another_axis(node, own.axis) if own.axis in node.arg.axes else own
        return self._of_reshape(node, own) if node.op is Ops.RESHAPE else self._of_move(node, own)

    def _asked(self, node: UOp) -> Layout:
        if node.arg is None:
            return own if isinstance(own := self.owns[node.src[1]], Cut) else None
        if (axis := node.arg.axis) is None:
            return None
        self.sources.append(f"{node.dtype} {numbers(node.shape)} split on axis {axis}")
        return self._even(node, axis)

    def _even(self, node: UOp, axis: int) -> Cut:
        return Cut.even(axis, node.shape[axis], self._members)

    def _on_another_axis(self, node: UOp, axis: int) -> Cut | None:
        for other, size in enumerate(node.shape):
            if other != axis and isinstance(size, int) and size >= self._members:
                return self._even(node, other)
        return None

    def _of_elementwise(self, node: UOp) -> Layout:
        """Where cuts differ, the operands that are cheapest to move do."""
        owns = [self.owns[source] for source in node.src]
        may_regroup = node.arg is not Math.STRICT and self._shared.isdisjoint(node.src)
        if may_regroup and set(owns) == {Partial(node.op)}:
            return owns[0]
        weights: dict[Cut, int] = {}
        for source, own in zip(node.src, owns, strict=True):
            if isinstance(own, Cut):
                weights[own] = weights.get(own, 0) + _bytes_under(source)
        return max(weights, key=weights.__getitem__, default=None)

    def _of_reshape(self, node: UOp, own: Cut) -> Cut | None:
        source = node.src[0].shape
        if (same := reshaped(own, source, node.shape)) is not None:
            return same
        numbers([*source, *node.shape])  # Their values may show a way that their names do not.
        first = matching_axis(source, own.axis, node.shape)
        axes = [axis for axis, size in enumerate(node.shape) if number(size) >= self._members]
        for axis in sorted(axes, key=lambda axis: axis != first):
            # The finest cut of this axis that is also a cut of the source.
            if (start := matching_axis(node.shape, axis, source)) is not None:
                size = number(node.shape[axis])
                blocks = math.gcd(size, number(source[start]))
                if blocks > 1:
                    spans, rows = Cut.even(axis, blocks, self._members).spans, size // blocks
                    return Cut(axis, tuple((low * rows, high * rows) for low, high in spans))
        return None

    def _of_move(self, node: UOp, own: Cut) -> Cut | None:
        """An axis that changes is cut evenly again, so that a loop's shards do not drift."""
        axis = own.axis
        if node.op is Ops.PERMUTE:
            return own.on(node.arg.index(axis))
        if node.op is Ops.EXPAND:
            return None if axis in node.arg else own
        if node.op is Ops.WINDOW and axis != node.arg.axis:
            return own.on(axis + (axis > node.arg.axis))
        if node.op is Ops.FLIP:
            return own
        if node.op is not Ops.WINDOW and node.shape[axis] == node.src[0].shape[axis]:
            return own
        is_one_row = node.op is Ops.SHRINK and number(node.shape[axis]) == 1
        return None if is_one_row else self._even(node, axis)


def _bytes_under(view: UOp) -> int:
    """Of the smallest value that it repeats."""
    counts = [typical_count(view.shape)]
    while view.op in Group.MOVEMENT:
        view = view.src[0]
        counts.append(typical_count(view.shape))
    return min(counts) * view.dtype.itemsize
