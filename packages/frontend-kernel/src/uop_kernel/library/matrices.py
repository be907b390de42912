"""Products and reductions of small vectors and matrices, spelt out element by element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from uop import dtypes
from uop.ir import Ops, UOp
from uop_kernel.library import attributes, elementary
from uop_kernel.library.rules import stands_for
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays
from uop_kernel.translate.arrays import Elements
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.values import Number, Value, describe, is_constant

Rows = list[list[Value]]


def elements(builder: Builder, x: Value) -> Elements:
    """Those of an array, or of the array that nested tuples would make."""
    found = arrays.elements_of(builder, x)
    if type(x) is tuple:
        return arrays.elements_of(builder, arrays.from_elements(builder, found))
    return found


def rows_of(matrix: Elements) -> Rows:
    count, width = matrix.shape
    return [list(matrix.items[row * width : (row + 1) * width]) for row in range(count)]


def _inner(builder: Builder, xs: Sequence[Value], ys: Sequence[Value]) -> Value:
    binary = builder.scalars.binary
    products = [binary(Ops.MUL, x, y) for x, y in zip(xs, ys, strict=True)]
    return reduce(partial(binary, Ops.ADD), products or [0.0])


@stands_for(np.matmul)
def matmul(builder: Builder, a: Value, b: Value, /) -> Value:
    x, y = elements(builder, a), elements(builder, b)
    if {len(x.shape), len(y.shape)} - {1, 2} or x.shape[-1] != y.shape[0]:
        raise RefusalError(
            f"cannot multiply the shapes {x.shape} and {y.shape}",
            "Give vectors or matrices whose inner sizes are equal.",
        )
    rows = rows_of(x) if len(x.shape) == 2 else [list(x.items)]
    width = y.shape[1] if len(y.shape) == 2 else 1
    items = [_inner(builder, row, y.items[at::width]) for row in rows for at in range(width)]
    return arrays.from_elements(builder, Elements((*x.shape[:-1], *y.shape[1:]), items))


@stands_for(np.dot, "dot")
def _dot(builder: Builder, a: Value, b: Value, /) -> Value:
    if all(elements(builder, x).shape for x in (a, b)):
        return matmul(builder, a, b)
    return elementary.operator(Ops.MUL, builder, a, b)


@stands_for(np.outer, np.linalg.outer)
def _outer(builder: Builder, a: Value, b: Value, /) -> Value:
    xs, ys = elements(builder, a).items, elements(builder, b).items
    items = [builder.scalars.binary(Ops.MUL, x, y) for x in xs for y in ys]
    return arrays.from_elements(builder, Elements((len(xs), len(ys)), items))


@stands_for(np.cross, np.linalg.cross)
def _cross(builder: Builder, a: Value, b: Value, /) -> Value:
    x, y, binary = elements(builder, a), elements(builder, b), builder.scalars.binary
    if x.shape != y.shape or x.shape not in ((2,), (3,)):
        raise RefusalError(
            f"cannot cross the shapes {x.shape} and {y.shape}", "Give two vectors of 3, or of 2."
        )
    pairs = [(1, 2), (2, 0), (0, 1)] if x.shape == (3,) else [(0, 1)]
    items = [
        binary(
            Ops.SUB,
            binary(Ops.MUL, x.items[i], y.items[j]),
            binary(Ops.MUL, x.items[j], y.items[i]),
        )
        for i, j in pairs
    ]
    return arrays.from_elements(builder, Elements(x.shape if len(items) > 1 else (), items))


def _groups(builder: Builder, a: Value, axis: Value) -> tuple[tuple[int, ...], Rows]:
    """The shape of a reduction's result, and the elements that go into each of its own."""
    shape, items = elements(builder, a)
    if axis is None:
        return (), [list(items)]
    if type(axis) is not int or not -len(shape) <= axis < len(shape):
        raise RefusalError(
            f"{describe(axis)} is not an axis of the shape {shape}", "Give one constant axis."
        )
    grid = np.moveaxis(np.arange(len(items)).reshape(shape), axis, -1)
    return grid.shape[:-1], [[items[n] for n in grid[at]] for at in arrays.points(grid.shape[:-1])]


def _reduce(op: Ops, builder: Builder, a: Value, axis: Value = None) -> Value:
    scalars = builder.scalars

    def total(items: list[Value]) -> Value:
        if not items:
            raise RefusalError("cannot reduce an empty array", "Test its size first.")
        own = dtype = arrays.stored(scalars.common(items).dtype)
        if op in (Ops.AND, Ops.OR):
            own = dtype = dtypes.bool_
        elif op in (Ops.ADD, Ops.MUL) and not dtype.is_float:
            own = dtype = dtypes.uint64 if dtype.is_unsigned else dtypes.int64
        elif dtype.is_half:
            dtype = dtypes.float32
        result = reduce(
            partial(scalars.binary, op), [Number(scalars.node(x, dtype)) for x in items]
        )
        return Number(scalars.node(result, own))

    shape, groups = _groups(builder, a, axis)
    return arrays.from_elements(builder, Elements(shape, list(map(total, groups))))


_REDUCTIONS = {"sum": Ops.ADD, "prod": Ops.MUL, "min": Ops.MIN, "max": Ops.MAX}
for _name, _op in {**_REDUCTIONS, "all": Ops.AND, "any": Ops.OR}.items():
    stands_for(getattr(np, _name), _name)(partial(_reduce, _op))


@stands_for(np.transpose)
def _transpose(builder: Builder, a: Value, /) -> Value:
    array = arrays.from_elements(builder, elements(builder, a)) if type(a) is tuple else a
    return attributes.transpose(builder, array)


def _position_of(op: Ops, builder: Builder, a: Value, /) -> Value:
    """The first element that equals the extreme, or the first NaN."""
    best, scalars = _reduce(op, builder, a), builder.scalars
    position: Value = Number(UOp.const(0, dtypes.int64))
    for at, item in reversed(list(enumerate(elements(builder, a).items))):
        tests = scalars.binary(Ops.EQ, item, best), scalars.binary(Ops.NE, item, item)
        position = elementary.where(builder, scalars.binary(Ops.OR, *tests), at, position)
    return position


stands_for(np.argmin, "argmin")(partial(_position_of, Ops.MIN))
stands_for(np.argmax, "argmax")(partial(_position_of, Ops.MAX))


@stands_for(np.mean, "mean")
def _mean(builder: Builder, a: Value, axis: Value = None) -> Value:
    def mean(items: list[Value]) -> Value:
        scalars = builder.scalars
        kind = scalars.floating(*items or [0])
        wide = tuple(Number(scalars.node(x, dtypes.widened(kind.dtype))) for x in items)
        total = _reduce(Ops.ADD, builder, wide)
        return scalars.convert(scalars.binary(Ops.DIV, total, len(items)), kind)

    shape, groups = _groups(builder, a, axis)
    return arrays.from_elements(builder, Elements(shape, list(map(mean, groups))))


@stands_for(np.linalg.norm)
def _norm(builder: Builder, x: Value, ord: Value = None, axis: Value = None) -> Value:
    rank = len(elements(builder, x).shape) if axis is None else 1
    if rank == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = _norm(builder, x, 1, 0 if abs(ord) == 1 else 1)
        return _reduce(Ops.MAX if ord > 0 else Ops.MIN, builder, sums)
    if not (ord is None or (rank, ord) == (2, "fro") or (rank == 1 and is_constant(ord))):
        raise RefusalError(
            f"cannot take the norm of {describe(x)} with {describe(ord)} as `ord`",
            "A vector takes a constant number, and a matrix 'fro', 1, -1, inf or -inf. "
            "For singular values, use `np.linalg.svd`.",
        )
    scalars = builder.scalars
    shape, groups = _groups(builder, x, axis)
    groups = [[scalars.convert(x, scalars.floating(x)) for x in group] for group in groups]
    norms = [_vector_norm(builder, group, 2 if ord in (None, "fro") else ord) for group in groups]
    return arrays.from_elements(builder, Elements(shape, norms))


def _vector_norm(builder: Builder, items: list[Value], order: float) -> Value:
    if order == 2:
        return elementary.sqrt(builder, _inner(builder, items, items))
    scalars = builder.scalars
    sizes = tuple(elementary.absolute(builder, x) for x in items)
    if math.isinf(order):
        return _reduce(Ops.MAX if order > 0 else Ops.MIN, builder, sizes)
    if order == 0:
        flags = [scalars.convert(scalars.binary(Ops.NE, x, 0), scalars.type_of(x)) for x in sizes]
        return _reduce(Ops.ADD, builder, tuple(flags))
    total = _reduce(Ops.ADD, builder, tuple(scalars.binary(Ops.POW, x, order) for x in sizes))
    return scalars.binary(Ops.POW, total, 1 / order)


def _diagonal_of(builder: Builder, a: Value) -> tuple[Value, ...]:
    matrix = elements(builder, a)
    if len(matrix.shape) != 2:
        raise RefusalError(f"{describe(a)} is not a matrix", "Give an array of two dimensions.")
    return tuple(rows_of(matrix)[n][n] for n in range(min(matrix.shape)))


@stands_for(np.trace, np.linalg.trace, "trace")
def _trace(builder: Builder, a: Value, /) -> Value:
    return _reduce(Ops.ADD, builder, _diagonal_of(builder, a))


@stands_for(np.diag)
def _diag(builder: Builder, v: Value, /) -> Value:
    shape, items = elements(builder, v)
    if len(shape) != 1:
        diagonal = arrays.from_elements(builder, elements(builder, _diagonal_of(builder, v)))
        diagonal.place.is_writable = False  # As NumPy's view of a diagonal is.
        return diagonal
    square = [items[i] if i == j else False for i, j in arrays.points(shape * 2)]
    return arrays.from_elements(builder, Elements(shape * 2, square))
