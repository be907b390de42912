"""Reductions, running reductions and differences, as functions."""

from __future__ import annotations

from typing import Never

from uop.errors import AxisError
from uop.ir import Ops, tensors
from uop_tensor.elementwise import result_type
from uop_tensor.graphs import joining
from uop_tensor.graphs.promotion import WEAK_TYPES
from uop_tensor.graphs.reductions import running
from uop_tensor.manipulation import concat
from uop_tensor.operands import dtype_beside
from uop_tensor.shapes import Axes, integer, parse_axis, replaced, stretch
from uop_tensor.tensor import Tensor, TensorLike, as_tensor


def sum(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: object = None,
    *,
    keepdims: bool = False,
    **other: Never,
) -> Tensor:
    """The sum over the given axes, or over all. Integers are added in 64 bits."""
    return as_tensor(x).sum(axis, dtype, keepdims=keepdims, **other)


def prod(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: object = None,
    *,
    keepdims: bool = False,
    **other: Never,
) -> Tensor:
    """The product over the given axes, or over all. Integers are multiplied in 64 bits."""
    return as_tensor(x).prod(axis, dtype, keepdims=keepdims, **other)


def mean(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Tensor:
    """The average over the given axes, or over all."""
    return as_tensor(x).mean(axis, keepdims=keepdims, **other)


def var(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    **other: Never,
) -> Tensor:
    """The variance, whose divisor is the number of elements less `correction`."""
    return as_tensor(x).var(axis, ddof=other.pop("ddof", correction), keepdims=keepdims, **other)


def std(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    **other: Never,
) -> Tensor:
    """The square root of `var`."""
    return as_tensor(x).std(axis, ddof=other.pop("ddof", correction), keepdims=keepdims, **other)


def max(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Tensor:
    """The largest element over the given axes, or NaN if there is one."""
    return as_tensor(x).max(axis, keepdims=keepdims, **other)


def min(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Tensor:
    """The smallest element over the given axes, or NaN if there is one."""
    return as_tensor(x).min(axis, keepdims=keepdims, **other)


def argmax(
    x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False, **other: Never
) -> Tensor:
    """The first index of the largest element, along an axis or in the flattened `x`."""
    return as_tensor(x).argmax(axis, keepdims=keepdims, **other)


def argmin(
    x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False, **other: Never
) -> Tensor:
    """The first index of the smallest element, along an axis or in the flattened `x`."""
    return as_tensor(x).argmin(axis, keepdims=keepdims, **other)


def any(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Tensor:
    """Whether some element over the given axes is not 0."""
    return as_tensor(x).any(axis, keepdims=keepdims, **other)


def all(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Tensor:
    """Whether no element over the given axes is 0."""
    return as_tensor(x).all(axis, keepdims=keepdims, **other)


def cumsum(
    x: TensorLike, /, axis: int | None = None, dtype: object = None, **other: Never
) -> Tensor:
    """Running sums along an axis, or along all elements."""
    return as_tensor(x).cumsum(axis, dtype, **other)


def cumprod(
    x: TensorLike, /, axis: int | None = None, dtype: object = None, **other: Never
) -> Tensor:
    """Running products along an axis, or along all elements."""
    return as_tensor(x).cumprod(axis, dtype, **other)


def _cumulative(x: Tensor, op: Ops, axis: int | None, dtype: object, has_initial: bool) -> Tensor:
    name = "cumulative_sum" if op is Ops.ADD else "cumulative_prod"
    if axis is None and x.ndim > 1:
        raise AxisError(f"{name} needs an axis for a tensor of shape {x.shape}")
    line = parse_axis(axis or 0, x._dims or (1,), name)
    totals = x._map(running, op, line, dtype)
    if not has_initial:
        return totals
    widths = [(int(position == line), 0) for position in range(totals.ndim)]
    return totals._map(joining.pad, tensors.identity_of(op, totals.dtype), widths)


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: object = None,
    include_initial: bool = False,
) -> Tensor:
    """Running sums along an axis. `include_initial` puts a 0 before them."""
    return _cumulative(as_tensor(x), Ops.ADD, axis, dtype, include_initial)


def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: object = None,
    include_initial: bool = False,
) -> Tensor:
    """Running products along an axis. `include_initial` puts a 1 before them."""
    return _cumulative(as_tensor(x), Ops.MUL, axis, dtype, include_initial)


def diff(
    x: TensorLike,
    /,
    n: int = 1,
    axis: int = -1,
    *,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """Each element minus the one before it along an axis, `n` times over."""
    x, n = as_tensor(x), integer(n, "the n of diff")
    line = parse_axis(axis, x._dims, "diff")
    if n < 0:
        raise ValueError(f"diff needs an n from 0, not {n}")
    if n == 0:
        return x.copy()

    def edge(given: TensorLike) -> Tensor:
        dtype = result_type(x, given) if type(given) in WEAK_TYPES else dtype_beside(given, [x])
        part = as_tensor(given, x.device, dtype)
        return part if part.ndim else part._map(stretch, replaced(x._dims, line, 1), "diff")

    result = concat([edge(part) for part in (prepend, x, append) if part is not None], line)
    whole = (slice(None),) * line
    for _ in range(n if n == 1 or n < result.shape[line] else result.shape[line]):
        later, earlier = result[(*whole, slice(1, None))], result[(*whole, slice(-1))]
        result = later != earlier if result.dtype.is_bool else later - earlier
    return result
