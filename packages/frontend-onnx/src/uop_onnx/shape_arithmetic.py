"""Folds arithmetic on shapes, so that a size is known without a kernel.

A fold applies only when every input is a few numbers that are already on the host: a shape or a
constant. It gives what the operator's rule would, and the rule takes whatever it leaves.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from uop_onnx.ops import shapes
from uop_onnx.values import HOST_ELEMENTS, Array, Value, dtype_of, fits_host, is_narrow


def fold(op: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Array | None:
    function = _FOLDS.get(op)
    if function is None or not all(x is None or isinstance(x, np.ndarray) for x in inputs):
        return None
    with np.errstate(all="ignore"):
        result = function(*inputs, **attributes)
    return result if result is not None and fits_host(result := np.asarray(result)) else None


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _cast(x: Array, to: int, **_: object) -> Array | None:
    if is_narrow(to):
        return None
    dtype = dtype_of(to)
    if x.dtype.kind == "f" and dtype.is_integer and not ((x > dtype.min) & (x < dtype.max)).all():
        return None  # NumPy does not saturate.
    return x.astype(dtype.numpy)


def _cast_like(x: Array, like: Array, **_: object) -> Array | None:
    return x.astype(like.dtype) if x.dtype.kind != "f" or like.dtype.kind == "f" else None


def _listed(value: Array | list[int] | None) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def _with_lists(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A rule that uses only what arrays and tensors share, and whose other inputs are lists."""
    return lambda x, *others, **attributes: rule(x, *map(_listed, others), **attributes)


def _expand(x: Array, shape: Array) -> Array | None:
    if math.prod(shape.tolist()) > HOST_ELEMENTS or 0 in shape:
        return None
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, shape.tolist()))


def _constant_of_shape(shape: Array, value: Any = None) -> Array | None:
    if value is None or shape.size > 1:
        return None
    return _expand(value.reshape(()), shape)


def _range(start: Array, limit: Array, delta: Array, **_: object) -> Array | None:
    if start.dtype.kind != "i":
        return None
    numbers = range(start.item(), limit.item(), delta.item())
    return None if numbers[HOST_ELEMENTS:] else np.array(numbers, start.dtype)


def _product(x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
    if x.ndim != 1 or noop_with_empty_axes:
        return None
    return x.prod(tuple(_listed(axes) or [0]), x.dtype, keepdims=bool(keepdims))


_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Min": lambda *xs: functools.reduce(np.minimum, xs),
    "Max": lambda *xs: functools.reduce(np.maximum, xs),
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Where": np.where,
    "Cast": _cast,
    "CastLike": _cast_like,
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Reshape": _with_lists(shapes.reshape),
    "Squeeze": _with_lists(shapes.squeeze),
    "Unsqueeze": _with_lists(shapes.unsqueeze),
    "Slice": _with_lists(shapes.slice_),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Expand": _expand,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "ReduceProd": _product,
}
