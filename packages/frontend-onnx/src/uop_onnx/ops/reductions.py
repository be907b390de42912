"""Reductions and running reductions. A result has its input's dtype, and halves are widened."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import uop
from uop import Tensor
from uop_onnx.ops.shapes import along, axis_of
from uop_onnx.registry import operator
from uop_onnx.scalars import scalar
from uop_tensor.nn.functional.precision import wide

Axes = tuple[int, ...]
Reducer = Callable[[Tensor, Axes], Tensor]
"""It keeps the axes that it reduces."""


def _reduction(name: str) -> Callable[[Reducer], Reducer]:
    def register(reducer: Reducer) -> Reducer:
        @operator(name, known=["axes"])
        def rule(
            x: Tensor,
            axes: Sequence[int] | int | None = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Tensor:
            given = [axes] if isinstance(axes, int) else axes
            if not given:
                given = () if noop_with_empty_axes else range(x.ndim)
            chosen = tuple({axis_of(x, axis) for axis in given})
            result = reducer(wide(x) if x.dtype.is_float else x, chosen)
            result = result.astype(x.dtype, copy=False)
            return result if keepdims else result.squeeze(chosen)

        return reducer

    return register


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else x.astype(uop.float64)


@_reduction("ReduceSum")
def _sum(x: Tensor, axes: Axes) -> Tensor:
    return x.sum(axes, keepdims=True)


@_reduction("ReduceProd")
def _product(x: Tensor, axes: Axes) -> Tensor:
    return x.prod(axes, keepdims=True)


@_reduction("ReduceMean")
def _mean(x: Tensor, axes: Axes) -> Tensor:
    if x.dtype.is_float:
        return x.mean(axes, keepdims=True)
    return uop.trunc_divide(_sum(x, axes), math.prod(x.shape[axis] for axis in axes))


def _of_nothing(x: Tensor, axes: Axes, *, is_max: bool) -> Tensor | None:
    """The identity of a maximum or a minimum, if that is what the reduction gives."""
    if all(x.shape[axis] for axis in axes):
        return None
    low, high = (-math.inf, math.inf) if x.dtype.is_float else (x.dtype.min, x.dtype.max)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return uop.full(shape, low if is_max else high, x.dtype, device=x.device)


@_reduction("ReduceMax")
def _max(x: Tensor, axes: Axes) -> Tensor:
    empty = _of_nothing(x, axes, is_max=True)
    return x.max(axes, keepdims=True) if empty is None else empty


@_reduction("ReduceMin")
def _min(x: Tensor, axes: Axes) -> Tensor:
    empty = _of_nothing(x, axes, is_max=False)
    return x.min(axes, keepdims=True) if empty is None else empty


@_reduction("ReduceL1")
def _l1(x: Tensor, axes: Axes) -> Tensor:
    return _sum(abs(x), axes)


@_reduction("ReduceSumSquare")
def _sum_of_squares(x: Tensor, axes: Axes) -> Tensor:
    return _sum(x * x, axes)


@_reduction("ReduceL2")
def _l2(x: Tensor, axes: Axes) -> Tensor:
    return uop.sqrt(_sum_of_squares(_real(x), axes))


@_reduction("ReduceLogSum")
def _log_sum(x: Tensor, axes: Axes) -> Tensor:
    return uop.log(_sum(_real(x), axes))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    peak = _max(x := _real(x), axes).detach()
    shift = uop.where(uop.isfinite(peak), peak, 0)
    return _log_sum(uop.exp(x - shift), axes) + shift


def _position(
    find: Callable[..., Tensor], x: Tensor, axis: int, keepdims: int, is_last: int
) -> Tensor:
    if not is_last:
        return find(x, axis=axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - find(uop.flip(x, axis), axis=axis, keepdims=bool(keepdims))


@operator("ArgMax")
def arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _position(uop.argmax, x, axis, keepdims, select_last_index)


@operator("ArgMin")
def arg_min(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _position(uop.argmin, x, axis, keepdims, select_last_index)


def _running(
    scan: Callable[..., Tensor], x: Tensor, axis: int | list[int], exclusive: int, reverse: int
) -> Tensor:
    line = scalar(axis)
    x = uop.flip(x, line) if reverse else x
    result = scan(x, axis=line, dtype=x.dtype, include_initial=bool(exclusive))
    result = along(result, line, slice(x.shape[line]))
    return uop.flip(result, line) if reverse else result


@operator("CumSum", known=["axis"])
def cumulative_sum(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(uop.cumulative_sum, x, axis, exclusive, reverse)


@operator("CumProd", known=["axis"])
def cumulative_product(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(uop.cumulative_prod, x, axis, exclusive, reverse)
