"""Reductions, running sums and the matrix product, as functions."""

from __future__ import annotations

from typing import Never

from uop_tensor.graphs import contraction, joining
from uop_tensor.graphs.reductions import running_sum
from uop_tensor.shapes import Axes, parse_axis
from uop_tensor.tensor import Tensor, TensorLike, as_tensor, compute


def sum(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: object = None,
    *,
    keepdims: bool = False,
    **other: Never,
) -> Tensor:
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
    return as_tensor(x).prod(axis, dtype, keepdims=keepdims, **other)


def mean(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Tensor:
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
    return as_tensor(x).std(axis, ddof=other.pop("ddof", correction), keepdims=keepdims, **other)


def max(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Tensor:
    return as_tensor(x).max(axis, keepdims=keepdims, **other)


def min(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Tensor:
    return as_tensor(x).min(axis, keepdims=keepdims, **other)


def argmax(
    x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False, **other: Never
) -> Tensor:
    return as_tensor(x).argmax(axis, keepdims=keepdims, **other)


def argmin(
    x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False, **other: Never
) -> Tensor:
    return as_tensor(x).argmin(axis, keepdims=keepdims, **other)


def any(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Tensor:
    return as_tensor(x).any(axis, keepdims=keepdims, **other)


def all(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Tensor:
    return as_tensor(x).all(axis, keepdims=keepdims, **other)


def cumsum(
    x: TensorLike, /, axis: int | None = None, dtype: object = None, **other: Never
) -> Tensor:
    return as_tensor(x).cumsum(axis, dtype, **other)


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: object = None,
    include_initial: bool = False,
) -> Tensor:
    sums = as_tensor(x)._map(running_sum, axis, dtype, "cumulative_sum")
    if not include_initial:
        return sums
    line = parse_axis(axis or 0, sums._dims, "cumulative_sum")
    return sums._map(joining.pad, 0, [(int(i == line), 0) for i in range(sums.ndim)])


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return compute(contraction.matmul, x1, x2)
