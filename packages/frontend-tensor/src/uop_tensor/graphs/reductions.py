"""Reductions and running reductions, with NumPy's result dtypes. Halves accumulate in float32."""

from __future__ import annotations

from uop import dtypes
from uop.dtypes import DType
from uop.errors import ShapeError
from uop.ir import Ops, UOp, tensors
from uop.ir.node import as_node
from uop_tensor.gradients import history
from uop_tensor.graphs.arithmetic import ON_BOOLEANS, binary, build
from uop_tensor.graphs.promotion import convert, floating
from uop_tensor.shapes import (
    Axes,
    coordinates,
    count,
    number,
    parse_axes,
    parse_axis,
    shown,
)


def reduce(x: UOp, op: Ops, axes: tuple[int, ...], *, keepdims: bool = False) -> UOp:
    op = ON_BOOLEANS[op] if x.dtype.is_bool else op
    result = tensors.reduce(x.cast(dtypes.widened(x.dtype)), op, axes).cast(x.dtype)
    if not keepdims:
        return result
    return tensors.reshape(result, [1 if i in axes else size for i, size in enumerate(x.shape)])


def _total_dtype(dtype: DType, requested: object) -> DType:
    if requested is not None:
        return dtypes.as_dtype(requested)
    return dtype if dtype.is_float else dtypes.uint64 if dtype.is_unsigned else dtypes.int64


def total(x: UOp, op: Ops, axis: Axes, dtype: object, keepdims: bool) -> UOp:
    axes = parse_axes(axis, x.shape, "sum" if op is Ops.ADD else "prod")
    return reduce(x.cast(_total_dtype(x.dtype, dtype)), op, axes, keepdims=keepdims)


def truth(x: UOp, op: Ops, axis: Axes, keepdims: bool) -> UOp:
    axes = parse_axes(axis, x.shape, "any" if op is Ops.MAX else "all")
    return reduce(x.cast(dtypes.bool_), op, axes, keepdims=keepdims)


def _nonempty_axes(x: UOp, axis: Axes, name: str) -> tuple[int, ...]:
    axes = parse_axes(axis, x.shape, name)
    for position in axes:
        if number(x.shape[position]) == 0:
            raise ShapeError(
                f"{name} of no elements is undefined: axis {position} of {shown(x.shape)} is empty"
            )
    return axes


def extreme(x: UOp, op: Ops, axis: Axes, keepdims: bool) -> UOp:
    return reduce(x, op, _nonempty_axes(x, axis, op.name.lower()), keepdims=keepdims)


def position_of_extreme(x: UOp, op: Ops, axis: int | None, keepdims: bool) -> UOp:
    """The first position that holds the extreme. A NaN is more extreme than any number."""
    name, rank = f"arg{op.name.lower()}", len(x.shape)
    _nonempty_axes(x, axis, name)
    line = 0 if axis is None else parse_axis(axis, x.shape, name)
    x = tensors.flatten(x) if axis is None else x
    found = x.eq(tensors.expand(reduce(x, op, (line,), keepdims=True), x.shape))
    found = found | x.ne(x) if x.dtype.is_float else found
    # Positions as narrow as the values keep a vector's lanes full.
    narrow = as_node(x.shape[line]).bounds.high <= dtypes.int32.max
    dtype = dtypes.int32 if narrow else dtypes.int64
    candidates = found.where(coordinates(x.shape, line).cast(dtype), dtype.max)
    first = reduce(candidates, Ops.MIN, (line,), keepdims=keepdims).cast(dtypes.int64)
    return tensors.reshape(first, (1,) * rank) if keepdims and axis is None else first


def _average(x: UOp, axes: tuple[int, ...], keepdims: bool, correction: float = 0) -> UOp:
    divisor: float = count(x.shape[axis] for axis in axes)
    if correction != 0:
        divisor = max(divisor - correction, 0)
    return build(Ops.DIV, reduce(x, Ops.ADD, axes, keepdims=keepdims), convert(divisor, x.dtype))


def mean(x: UOp, axis: Axes, dtype: object, keepdims: bool) -> UOp:
    result = floating(x.dtype) if dtype is None else dtypes.as_dtype(dtype)
    wide = x.cast(dtypes.widened(result) if result.is_float else dtypes.float64)
    return _average(wide, parse_axes(axis, x.shape, "mean"), keepdims).cast(result)


def spread(x: UOp, axis: Axes, correction: float, keepdims: bool, root: bool) -> UOp:
    """The variance or its root, in two passes, so that a large mean cancels nothing."""
    axes = parse_axes(axis, x.shape, "std" if root else "var")
    dtype = floating(x.dtype)
    x = x.cast(dtypes.widened(dtype))
    deviation = binary(Ops.SUB, x, _average(x, axes, True))
    variance = _average(build(Ops.MUL, deviation, deviation), axes, keepdims, correction)
    result = build(Ops.SQRT, variance) if root else variance
    if root and history.READS:  # Equal elements get a gradient of 0, and not NaN.
        result = variance.eq(0.0).where(0.0, result)
    return result.cast(dtype)


def running(x: UOp, op: Ops, axis: int | None, dtype: object) -> UOp:
    """Running sums or products along an axis, or else along all elements."""
    x = tensors.flatten(x) if axis is None or not x.shape else x
    result = _total_dtype(x.dtype, dtype)
    line = parse_axis(axis or 0, x.shape, "cumsum" if op is Ops.ADD else "cumprod")
    op = ON_BOOLEANS[op] if result.is_bool else op
    return tensors.scan(x.cast(result).cast(dtypes.widened(result)), op, line).cast(result)
