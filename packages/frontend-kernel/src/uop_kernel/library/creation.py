"""NumPy's functions that make arrays, and its dtypes as casts."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DTypeError
from uop_kernel.library import python
from uop_kernel.library.rules import Rule, define, stands_for
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays, indexing
from uop_kernel.translate.builder import MAX_UNROLLED, Builder
from uop_kernel.translate.sequences import spell_out
from uop_kernel.translate.values import Number, Value, View, describe, is_scalar


def dtype_from(builder: Builder, spec: Value, default: DType | None = None) -> DType:
    if spec is None or spec is float:
        return (default if spec is None else None) or builder.scalars.float.dtype
    try:
        return dtypes.as_dtype(spec)
    except DTypeError:
        raise RefusalError(
            f"{describe(spec)} is not a dtype of uop", "Use one such as `np.float32`."
        ) from None


def _dtype_of(builder: Builder, x: Value) -> DType:
    if isinstance(x, View):
        return x.place.dtype
    return arrays.stored(builder.scalars.type_of(x).dtype)


@stands_for(np.full)
def _full(builder: Builder, shape: Value, fill_value: Value, dtype: Value = None) -> View:
    sizes = shape if type(shape) is tuple else (shape,)
    dims = tuple(indexing.as_integer(builder, size, "a size") for size in sizes)
    default = None if fill_value is None else _dtype_of(builder, fill_value)
    return arrays.new_array(builder, dtype_from(builder, dtype, default), dims, fill_value)


@stands_for(np.full_like)
def _full_like(builder: Builder, a: Value, fill_value: Value, dtype: Value = None) -> View:
    chosen = dtype_from(builder, dtype, _dtype_of(builder, a))
    return arrays.new_array(builder, chosen, a.shape if isinstance(a, View) else (), fill_value)


def _filled(fill: float | None, builder: Builder, shape: Value, dtype: Value = None) -> View:
    return _full(builder, shape, fill, dtype_from(builder, dtype))


def _filled_like(fill: float | None, builder: Builder, a: Value, dtype: Value = None) -> View:
    return _full_like(builder, a, fill, dtype)


for _name, _fill in (("empty", None), ("zeros", 0), ("ones", 1)):
    define(getattr(np, _name), partial(_filled, _fill))
    define(getattr(np, f"{_name}_like"), partial(_filled_like, _fill))


@stands_for(np.eye, np.identity)
def _eye(builder: Builder, n: Value, *, dtype: Value = None) -> View:
    problem = f"an identity matrix must have a constant size of at most {math.isqrt(MAX_UNROLLED)}"
    advice = "Fill `np.zeros` in a loop."
    (size,) = builder.constants([indexing.as_integer(builder, n, "a size")], problem, advice)
    if not 0 <= size <= math.isqrt(MAX_UNROLLED):
        raise RefusalError(problem, advice)
    elements = arrays.Elements((size, size), [i == j for i, j in arrays.points((size, size))])
    return arrays.small_array(builder, dtype_from(builder, dtype), elements)


@stands_for(np.array, "astype")
def array(builder: Builder, x: Value, dtype: Value = None) -> Value:
    """A copy."""
    if isinstance(x, View) and not arrays.is_small(x):
        return arrays.copy_of(builder, x, dtype_from(builder, dtype, x.place.dtype))
    elements = arrays.elements_of(builder, x)
    if is_scalar(x):
        return Number(builder.scalars.node(x, dtype_from(builder, dtype, _dtype_of(builder, x))))
    if dtype is None and not isinstance(x, View):
        return arrays.from_elements(builder, elements)
    default = x.place.dtype if isinstance(x, View) else None
    return arrays.small_array(builder, dtype_from(builder, dtype, default), elements)


@stands_for(np.stack)
def _stack(builder: Builder, rows: Value, /) -> Value:
    return array(builder, rows)


@stands_for(np.arange)
def _arange(builder: Builder, *bounds: Value, dtype: Value = int) -> Value:
    items = Rule("arange", python.make_range).call(builder, bounds, {})
    return array(builder, tuple(spell_out(builder, items)), dtype)


@stands_for(np.copy, "copy")
def _copy(builder: Builder, x: Value) -> Value:
    return array(builder, x)


@stands_for(np.asarray)
def _asarray(builder: Builder, x: Value, dtype: Value = None) -> Value:
    if isinstance(x, View) and dtype_from(builder, dtype, x.place.dtype) is x.place.dtype:
        return x
    return array(builder, x, dtype)


@stands_for("fill")
def _fill_in(builder: Builder, x: Value, value: Value) -> None:
    if not isinstance(x, View):
        raise RefusalError(f"cannot fill {describe(x)}", "Assign to it instead.")
    indexing.assign(builder, x, value)


@stands_for("view")
def _view(builder: Builder, x: Value, dtype: Value) -> Number:
    target = dtype_from(builder, dtype)
    source = _dtype_of(builder, x)
    if not is_scalar(x) or source.bits != target.bits or dtypes.bool_ in (source, target):
        raise RefusalError(
            f"cannot view {describe(x)} as {target}", "View one number, as a dtype of its width."
        )
    return Number(builder.scalars.node(x, source).bitcast(target))


def _cast(dtype: DType, builder: Builder, x: Value = 0, /) -> Value:
    return _asarray(builder, float(x) if x in ("inf", "-inf", "nan") else x, dtype)


def _limits(describe_dtype: Any, builder: Builder, dtype: Value, /) -> Any:
    try:
        return describe_dtype(dtype_from(builder, dtype).numpy)
    except ValueError as error:
        raise RefusalError(
            str(error), "Use `np.finfo` for floats, `np.iinfo` for integers."
        ) from None


for _dtype in dtypes.TENSOR_DTYPES:
    define(_dtype.numpy.type, partial(_cast, _dtype))
define(np.finfo, partial(_limits, np.finfo))
define(np.iinfo, partial(_limits, np.iinfo))
