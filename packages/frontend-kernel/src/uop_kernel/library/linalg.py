"""`det`, `inv`, `solve` and `svd` of small square matrices, with no branches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.ir import AxisKind, UOp, loops
from uop.ir.formulas import sqrt
from uop_kernel.library import matrices
from uop_kernel.library.rules import stands_for
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.values import Number, Value

Vector = list[UOp]
Matrix = list[Vector]

_SWEEPS = {(2, 32): 1, (2, 64): 1, (3, 32): 4, (3, 64): 5}
"""By size and bits. Jacobi's method converges quadratically, and is exact at once for 2 by 2."""


def _square(builder: Builder, a: Value, name: str, largest: int) -> tuple[Matrix, DType]:
    """The rows, in a float dtype of at least 32 bits, and the dtype of the results."""
    matrix = matrices.elements(builder, a)
    if matrix.shape not in [(n, n) for n in range(1, largest + 1)]:
        raise RefusalError(
            f"`{name}` takes a square matrix of at most {largest} by {largest}, not {matrix.shape}",
            "Write a loop for a larger one.",
        )
    dtype = builder.scalars.floating(*matrix.items).dtype
    wide = dtypes.widened(dtype)
    return [[builder.scalars.node(x, wide) for x in row] for row in matrices.rows_of(matrix)], dtype


def _array(builder: Builder, dtype: DType, rows: Matrix) -> Value:
    items = [Number(node) for row in rows for node in row]
    return arrays.small_array(builder, dtype, arrays.Elements((len(rows), len(rows[0])), items))


def _total(terms: Iterable[UOp]) -> UOp:
    return reduce(UOp.__add__, terms)


def _cofactor(m: Matrix, i: int, j: int) -> UOp:
    minor = [row[:j] + row[j + 1 :] for row in m[:i] + m[i + 1 :]]
    size = _determinant(minor) if minor else UOp.const(1.0, m[0][0].dtype)
    return -size if (i + j) % 2 else size


def _determinant(m: Matrix) -> UOp:
    if len(m) <= 2:
        return m[0][0] if len(m) == 1 else m[0][0] * m[1][1] - m[0][1] * m[1][0]
    return _total(x * _cofactor(m, 0, j) for j, x in enumerate(m[0]))


@stands_for(np.linalg.det)
def _det(builder: Builder, a: Value, /) -> Value:
    rows, dtype = _square(builder, a, "det", 4)
    return Number(_determinant(rows).cast(dtype))


@stands_for(np.linalg.inv)
def _inv(builder: Builder, a: Value, /) -> Value:
    rows, dtype = _square(builder, a, "inv", 4)
    scale, axis = 1.0 / _determinant(rows), range(len(rows))
    return _array(builder, dtype, [[_cofactor(rows, j, i) * scale for j in axis] for i in axis])


@stands_for(np.linalg.solve)
def _solve(builder: Builder, a: Value, b: Value, /) -> Value:
    return matrices.matmul(builder, _inv(builder, a), b)


@stands_for(np.linalg.svd)
def _svd(
    builder: Builder, a: Value, full_matrices: Value = True, compute_uv: Value = True
) -> Value:
    """Rotate the columns of A until they are orthogonal, which gives V. Their QR gives U and S."""
    rows, dtype = _square(builder, a, "svd", 3)
    largest = reduce(UOp.maximum, (abs(x) for row in rows for x in row))
    scale = (largest > _tiny(largest)).where(largest, 1.0)  # So that no square overflows.
    shrink = 1.0 / scale
    columns, right = _orthogonalize([[x * shrink for x in column] for column in _transposed(rows)])
    for p, q in itertools.combinations(range(len(rows)), 2):
        is_smaller = _inner(columns[p], columns[p]) < _inner(columns[q], columns[q])
        _swap(is_smaller, columns, p, q)
        _swap(is_smaller, right, p, q)
    left, sizes = _triangulate(_transposed(columns))
    elements = arrays.Elements((len(sizes),), [Number(size * scale) for size in sizes])
    singular = arrays.small_array(builder, dtype, elements)
    if compute_uv in (False, None):
        return singular
    return _array(builder, dtype, _transposed(left)), singular, _array(builder, dtype, right)


def _tiny(like: UOp) -> float:
    return float(np.finfo(like.dtype.numpy).smallest_normal) * 16


def _transposed(m: Matrix) -> Matrix:
    return [list(column) for column in zip(*m, strict=True)]


def _identity(like: Matrix) -> Matrix:
    axis = range(len(like))
    return [[UOp.const(i == j, like[0][0].dtype) for j in axis] for i in axis]


def _inner(xs: Vector, ys: Vector) -> UOp:
    return _total(x * y for x, y in zip(xs, ys, strict=True))


def _rotate(m: Matrix, p: int, q: int, cosine: UOp, sine: UOp) -> None:
    pairs = list(zip(m[p], m[q], strict=True))
    m[p], m[q] = (
        [cosine * x - sine * y for x, y in pairs],
        [sine * x + cosine * y for x, y in pairs],
    )


def _swap(condition: UOp, m: Matrix, p: int, q: int) -> None:
    pairs = list(zip(m[p], m[q], strict=True))
    m[p], m[q] = (
        [condition.where(y, x) for x, y in pairs],
        [condition.where(x, y) for x, y in pairs],
    )


def _orthogonalize(columns: Matrix) -> tuple[Matrix, Matrix]:
    """One-sided Jacobi: the rotated columns, and the same rotations of the identity."""
    n = len(columns)

    def split(flat: Sequence[UOp]) -> Matrix:
        return [list(flat[row * 2 * n : (row + 1) * 2 * n]) for row in range(n)]

    def sweep(*flat: UOp) -> list[UOp]:
        both = split(flat)
        for p, q in itertools.combinations(range(n), 2):
            x, y = both[p][:n], both[q][:n]
            gap, twice = _inner(y, y) - _inner(x, x), _inner(x, y) * 2.0
            square = gap * gap + twice * twice
            distance = (gap < 0.0).where(-gap, gap)  # `abs` would pass no gradient at 0.
            reach = distance + sqrt((square > _tiny(square)).where(square, 1.0))
            tangent = (gap < 0.0).where(-twice, twice) / reach
            cosine = 1.0 / sqrt(tangent * tangent + 1.0)
            _rotate(both, p, q, cosine, cosine * tangent)
        return [x for row in both for x in row]

    flat = [x for pair in zip(columns, _identity(columns), strict=True) for x in pair[0] + pair[1]]
    sweeps = _SWEEPS.get((n, flat[0].dtype.bits), 1)
    if sweeps == 1:
        both = split(sweep(*flat))
    else:
        both = split(loops.loop(loops.new_range(sweeps, AxisKind.ORDERED), flat, sweep))
    return [row[:n] for row in both], [row[n:] for row in both]


def _triangulate(rows: Matrix) -> tuple[Matrix, Vector]:
    """The columns of Q and the diagonal of R. Reflections keep Q orthogonal whatever the rank."""
    n = len(rows)
    both = [row + unit for row, unit in zip(rows, _identity(rows), strict=True)]
    for p in range(n - 1):
        both[p:] = _reflect(both[p:], p)
    both = [[(row[p] < 0.0).where(-x, x) for x in row] for p, row in enumerate(both)]
    sizes = [abs(row[p]) for p, row in enumerate(both)]
    left = [row[n:] for row in both]
    # R is diagonal up to rounding, but where two sizes are equal its derivative is not. The tiny
    # turn that makes it symmetric gives U Vᵀ the derivative of the polar rotation there.
    limit = float(np.finfo(sizes[0].dtype.numpy).eps) ** 0.5 / 2
    for p, q in itertools.combinations(range(n), 2):
        rest, total = both[p][q], sizes[p] + sizes[q]
        is_tiny = abs(rest) < total * limit
        turn = is_tiny.where(rest / is_tiny.where(total, 1.0), 0.0)
        _rotate(left, p, q, UOp.const(1.0, turn.dtype), turn)
    return left, list(itertools.accumulate(sizes, lambda last, x: (x > last).where(last, x)))


def _reflect(rows: Matrix, column: int) -> Matrix:
    """Clears a column below its first row. Unlike a chain of turns, it is smooth on every axis."""
    first, *others = (row[column] for row in rows)
    square = _inner([first, *others], [first, *others])
    is_usable = square > _tiny(square)
    length = sqrt(is_usable.where(square, 1.0))
    length = (first < 0.0).where(-length, length)
    normal = [first + length, *others]
    factor = is_usable.where(1.0 / (length * normal[0]), 0.0)
    depths = [_inner(normal, vector) * factor for vector in _transposed(rows)]
    return [
        [x - depth * part for x, depth in zip(row, depths, strict=True)]
        for row, part in zip(rows, normal, strict=True)
    ]
