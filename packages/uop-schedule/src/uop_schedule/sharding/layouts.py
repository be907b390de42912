"""Which elements of a value each member has. `None` is the whole value, on every member.

The size of an axis that is cut is always a number. Other sizes may be symbolic.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from uop.ir import Dim, Ops, UOp, tensors
from uop.runtime.meshes.mesh import even_bounds

Span = tuple[int, int]
"""From one index up to another. An empty one is always `(0, 0)`."""
Shape = tuple[Dim, ...]


class Cut(NamedTuple):
    """A span of one axis for each member. In a value's own layout they tile the axis, in order."""

    axis: int
    spans: tuple[Span, ...]

    @staticmethod
    def of(axis: int, spans: Iterable[Span]) -> Cut:
        return Cut(axis, tuple((low, high) if low < high else (0, 0) for low, high in spans))

    @staticmethod
    def even(axis: int, size: Dim, members: int) -> Cut:
        return Cut.of(axis, itertools.pairwise(even_bounds(number(size), members)))

    @property
    def bounds(self) -> tuple[int, ...]:
        return (0, *itertools.accumulate(high - low for low, high in self.spans))

    def tiles(self, size: Dim) -> bool:
        bounds = self.bounds
        return bounds[-1] == size and self == Cut.of(self.axis, itertools.pairwise(bounds))

    def on(self, axis: int) -> Cut:
        return Cut(axis, self.spans)


class Partial(NamedTuple):
    """Each member has a term of the whole shape, and `op` combines the terms."""

    op: Ops
    is_picked: bool = False
    """Each element is one member's, and is exact. Adding other terms first would round it."""


Layout = Cut | Partial | None


class SymbolicError(Exception):
    """Dividing the work needs the values of these variables."""

    def __init__(self, sizes: Iterable[Dim]) -> None:
        nodes = UOp.sink(*[size for size in sizes if isinstance(size, UOp)]).toposort()
        self.variables = [node for node in nodes if node.op is Ops.VARIABLE]


def number(size: Dim) -> int:
    return numbers([size])[0]


def numbers(sizes: Sequence[Dim]) -> tuple[int, ...]:
    known = tuple(size for size in sizes if not isinstance(size, UOp))
    if len(known) != len(sizes):
        raise SymbolicError(sizes)
    return known


def bytes_of(x: UOp) -> int:
    return math.prod(numbers(x.shape)) * x.dtype.itemsize


def replaced(dims: Sequence[Dim], axis: int, size: Dim) -> Shape:
    return (*dims[:axis], size, *dims[axis + 1 :])


def part_shape(shape: Shape, layout: Layout, member: int) -> Shape:
    if not isinstance(layout, Cut):
        return shape
    low, high = layout.spans[member]
    return replaced(shape, layout.axis, high - low)


def sliced(x: UOp, axis: int, low: int, high: int) -> UOp:
    shape = replaced(x.shape, axis, high - low)
    if 0 in shape:
        return tensors.full(0, x.dtype, shape)
    return tensors.shrink(x, replaced([0] * len(shape), axis, low), shape)


def coordinates(shape: Shape, axis: int) -> UOp:
    """Each element's index along an axis."""
    line = tensors.reshape(tensors.iota(shape[axis]), replaced([1] * len(shape), axis, shape[axis]))
    return tensors.expand(line, shape)


def matching_axis(shape: Shape, axis: int, other: Shape) -> int | None:
    """The axis of a reshape that starts where this one does. Failing any, none."""
    before, after = _factors(shape[:axis]), _factors(shape[axis:])
    for candidate, size in enumerate(other):
        if size != 1 and (
            _factors(other[:candidate]) == before or _factors(other[candidate:]) == after
        ):
            return candidate
    return None


def reshaped(cut: Cut, shape: Shape, other: Shape) -> Cut | None:
    """The same elements as a cut of another shape, if they are one."""
    axis = matching_axis(shape, cut.axis, other)
    if axis is None:
        return None
    old, new = numbers([shape[cut.axis], other[axis]])
    if any(end * new % old for span in cut.spans for end in span):
        return None
    return Cut(axis, tuple((low * new // old, high * new // old) for low, high in cut.spans))


def _factors(sizes: Sequence[Dim]) -> tuple[int, Counter[UOp]]:
    symbols = Counter(size for size in sizes if isinstance(size, UOp))
    return math.prod(size for size in sizes if not isinstance(size, UOp)), symbols
