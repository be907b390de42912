"""Sums of products: `einsum`, and the contractions that have names of their own."""

from __future__ import annotations

from collections.abc import Sequence

from uop.errors import AxisError, ShapeError
from uop.ir import UOp
from uop_tensor.elementwise import multiply
from uop_tensor.graphs import contraction
from uop_tensor.graphs.einsum import Labels, contract, parse
from uop_tensor.manipulation import on_one_device
from uop_tensor.shapes import ShapeLike, integer, parse_axes, parse_axis
from uop_tensor.tensor import Tensor, TensorLike, compute


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The product of matrices or vectors, broadcast over the leading axes."""
    return compute(contraction.matmul, x1, x2)


def einsum(subscripts: str, /, *operands: TensorLike, optimize: object = True) -> Tensor:
    """NumPy's `einsum`. It always chooses the order of the products, whatever `optimize` is."""
    if not isinstance(subscripts, str):
        raise TypeError(
            f'einsum takes subscripts first, such as "ij,jk->ik", not {type(subscripts).__name__}'
        )
    parts = on_one_device(operands)
    return _contracted(parts, *parse(subscripts, [x._dims for x in parts]), "einsum")


def _contracted(
    parts: Sequence[Tensor], inputs: Sequence[Labels], output: Labels, name: str
) -> Tensor:
    def build(*nodes: UOp) -> UOp:
        return contract(nodes, inputs, output, name)

    return compute(build, *parts)


def _require_equal(a: Tensor, a_axis: int, b: Tensor, b_axis: int, name: str) -> None:
    if a.shape[a_axis] != b.shape[b_axis]:
        raise ShapeError(
            f"{name} cannot sum over axis {a_axis} of {a.shape} and axis {b_axis} of {b.shape}: "
            f"{a.shape[a_axis]} != {b.shape[b_axis]}"
        )


def tensordot(x1: TensorLike, x2: TensorLike, /, axes: int | Sequence[ShapeLike] = 2) -> Tensor:
    """Sum over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    a, b = on_one_device((x1, x2))
    if not isinstance(axes, Sequence):
        number = int(integer(axes, "the axes of tensordot"))
        if not 0 <= number <= min(a.ndim, b.ndim):
            raise AxisError(f"tensordot cannot sum over {number} axes of {a.shape} and {b.shape}")
        axes = range(-number, 0), range(number)
    if len(axes) != 2:
        raise AxisError(f"tensordot takes a number of axes or two lists of them, not {axes}")
    first, second = (
        parse_axes(axes[0], a._dims, "tensordot"),
        parse_axes(axes[1], b._dims, "tensordot"),
    )
    if len(first) != len(second):
        raise AxisError(f"tensordot cannot pair the axes {axes[0]} with {axes[1]}")
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(first, second, strict=True):
        _require_equal(a, i, b, j, "tensordot")
        right[j] = i
    output = [label for label in (*left, *right) if label not in first]
    return _contracted((a, b), (left, right), output, "tensordot")


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """Dot products along one axis, broadcast over the others."""
    a, b = on_one_device((x1, x2))
    first, second = (parse_axis(axis, x._dims, "vecdot") for x in (a, b))
    _require_equal(a, first, b, second, "vecdot")
    left, right = list(range(1 - a.ndim, 0)), list(range(1 - b.ndim, 0))
    output = range(1 - max(a.ndim, b.ndim), 0)
    left.insert(first, 0)
    right.insert(second, 0)
    return _contracted((a, b), (left, right), output, "vecdot")


def dot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """NumPy's `dot`: the last axis of `x1` with the second to last of `x2`, or its only one."""
    a, b = on_one_device((x1, x2))
    if a.ndim == 0 or b.ndim == 0:
        return multiply(x1, x2)
    _require_equal(a, a.ndim - 1, b, max(b.ndim - 2, 0), "dot")
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)))
