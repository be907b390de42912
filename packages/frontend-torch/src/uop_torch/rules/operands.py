"""The graphs that rules take: their dtypes, their axes as ATen names them, and their views."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from uop.dtypes import DType, Scalar, widened
from uop.ir import Ops, UOp, tensors
from uop.runtime.driver import placeholder
from uop_autodiff import vjp
from uop_tensor.shapes import broadcast

Operand = UOp | Scalar
Dims = int | Sequence[int] | None


def sizes(x: UOp) -> tuple[int, ...]:
    """Every size is a plain number, since a graph is lowered for one signature."""
    return cast(tuple[int, ...], x.shape)


def typed(x: Operand, dtype: DType) -> UOp:
    return x.cast(dtype) if isinstance(x, UOp) else UOp.const(x, dtype)


def wide(x: UOp) -> UOp:
    return x.cast(widened(x.dtype))


def together(dtype: DType, *operands: Operand) -> Sequence[UOp]:
    """Operands in one dtype, each in their common shape or 0-d."""
    return broadcast([typed(x, dtype) for x in operands], "an ATen op")


def axis_of(x: UOp, dim: int) -> int:
    return dim % max(len(x.shape), 1)


def axes_of(x: UOp, dims: Dims) -> tuple[int, ...]:
    """No axes stand for all of them, and a 0-d tensor takes the axis 0 without having it."""
    given = [dims] if isinstance(dims, int) else dims
    if not given or not x.shape:
        return tuple(range(len(x.shape)))
    return tuple(sorted(axis_of(x, dim) for dim in given))


def spread(reduced: UOp, axes: Sequence[int], like: UOp) -> UOp:
    """A value that lacks some axes of `like`, or has them with the size 1, repeated over them."""
    kept = [1 if axis in axes else size for axis, size in enumerate(like.shape)]
    return tensors.expand(tensors.reshape(reduced, kept), like.shape)


def total(x: UOp, axes: Sequence[int]) -> UOp:
    return tensors.reduce(x, Ops.ADD, axes)


def all_of(flags: UOp) -> UOp:
    return tensors.reduce(flags, Ops.AND, range(len(flags.shape)))


def permuted(x: UOp, order: Sequence[int]) -> UOp:
    """Permutations are merged, and one that moves only axes of size 1 is a reshape."""
    if x.op is Ops.PERMUTE:
        x, order = x.src[0], [x.arg[axis] for axis in order]
    long = [axis for axis in order if x.shape[axis] != 1]
    if long == sorted(long):
        return tensors.reshape(x, [x.shape[axis] for axis in order])
    return tensors.permute(x, order)


def swapped(x: UOp, first: int = -2, second: int = -1) -> UOp:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return permuted(x, order)


def at_least_1d(x: UOp) -> UOp:
    return x if x.shape else tensors.reshape(x, (1,))


def wanted(gradients: Sequence[UOp], mask: Sequence[bool]) -> list[UOp | None]:
    return [x if is_wanted else None for x, is_wanted in zip(gradients, mask, strict=True)]


def transposed(linear: Callable[[UOp], UOp], x: UOp, grad: UOp) -> UOp:
    """The gradient of a linear function, which needs only the shape of its argument."""
    grad = wide(grad)
    unknown = placeholder(grad.dtype, [tensors.product(x.shape)], "cpu")
    (found,) = vjp([linear(tensors.reshape(unknown, x.shape))], [grad], [unknown])
    assert found is not None
    return tensors.reshape(found, x.shape)
