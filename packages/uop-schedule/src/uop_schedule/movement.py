"""Movement ops as index arithmetic: from an element of the result to the one that it shows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from uop.ir import Dim, Group, Ops, UOp, tensors
from uop.ir.algebra import simplify
from uop.ir.loops import TRUE
from uop.ir.node import as_node
from uop.ir.shapes import offsets_of

ZERO = UOp.const(0)
Index = tuple[UOp, ...]


class Moved(NamedTuple):
    at: Index
    inside: UOp = TRUE
    """False where the element is padding."""


class Indexer:
    """Index arithmetic in canonical form, so that equal indices are the same nodes."""

    def __init__(self) -> None:
        self._depths: dict[UOp, int] = {}

    def division_depth(self, index: UOp) -> int:
        """The most divisions on any path through the index."""
        depths = self._depths
        for node in index.toposort(lambda node: node not in depths):
            below = max([depths[source] for source in node.src], default=0)
            depths[node] = below + (node.op in Group.DIVISION)
        return depths[index]

    def ravel(self, at: Sequence[UOp], shape: Sequence[Dim]) -> UOp:
        position = ZERO
        for coordinate, size in zip(at, shape, strict=True):
            position = coordinate if position is ZERO else position * size + coordinate
        return simplify(position)

    def place(self, at: Index, shape: Sequence[Dim], order: Sequence[int]) -> UOp:
        """The position in memory whose axes are in the given order."""
        return self.ravel([at[axis] for axis in order], [shape[axis] for axis in order])

    def unravel(self, position: UOp, shape: Sequence[Dim]) -> Index:
        at = []
        for axis, size in enumerate(shape):
            quotient = position // tensors.product(shape[axis + 1 :])
            outermost = all(outer == 1 for outer in shape[:axis])
            at.append(ZERO if size == 1 else quotient if outermost else quotient % size)
        return tuple(map(simplify, at))

    def move(self, node: UOp, at: Index) -> Moved:
        """Where in its source a movement op finds the element `at`."""
        source = node.src[0].shape
        if node.op is Ops.RESHAPE:
            return Moved(self._reshape(at, node.shape, source))
        if node.op is Ops.PERMUTE:
            return Moved(tuple(at[node.arg.index(axis)] for axis in range(len(at))))
        if node.op is Ops.EXPAND:
            return Moved(tuple(ZERO if axis in node.arg else i for axis, i in enumerate(at)))
        if node.op is Ops.PAD:
            return self._pad(node, at)
        if node.op is Ops.WINDOW:
            axis, stride, dilation = node.arg
            moved = [*at[:axis], at[axis] * stride + at[axis + 1] * dilation, *at[axis + 2 :]]
        elif node.op is Ops.FLIP:
            moved = [source[axis] - i - 1 if axis in node.arg else i for axis, i in enumerate(at)]
        else:
            parts = zip(at, node.arg, offsets_of(node), strict=True)
            moved = [i * step + offset for i, step, offset in parts]
        return Moved(tuple(map(simplify, moved)))

    def _reshape(self, at: Index, shape: Sequence[Dim], source: Sequence[Dim]) -> Index:
        """Axes that both shapes have at either end pass through, with no division."""
        given = [(i, size) for i, size in zip(at, shape, strict=True) if size != 1]
        wanted = [axis for axis, size in enumerate(source) if size != 1]
        found = dict.fromkeys(range(len(source)), ZERO)
        for end in (0, -1):
            while given and wanted and given[end][1] == source[wanted[end]]:
                found[wanted.pop(end)] = given.pop(end)[0]
        if wanted:
            position = self.ravel([i for i, _ in given], [size for _, size in given])
            rest = self.unravel(position, [source[axis] for axis in wanted])
            found.update(zip(wanted, rest, strict=True))
        return tuple(found.values())

    def _pad(self, node: UOp, at: Index) -> Moved:
        moved, inside = [], TRUE
        for i, offset, size, padded in zip(
            at, offsets_of(node), node.src[0].shape, node.shape, strict=True
        ):
            shifted = i if size == padded else simplify(i - offset)
            if size != padded:
                inside = inside & (shifted >= 0) & (shifted < size)
            moved.append(ZERO if size == 1 else shifted)
        return Moved(tuple(moved), simplify(inside))


def is_within(at: Index, shape: Sequence[Dim]) -> bool:
    """Whether the index is in range under no condition."""
    return all(
        (i.op is Ops.RANGE and i.src[0] is as_node(size))
        or (i.bounds.low >= 0 and i.bounds.high < as_node(size).bounds.low)
        for i, size in zip(at, shape, strict=True)
    )
