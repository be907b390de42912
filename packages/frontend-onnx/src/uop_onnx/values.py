"""What flows along the edges of a graph, and its conversions.

A value is a `Tensor`, a `Narrow` tensor, a small NumPy array that is known on the host (a shape or
a constant), a list of values (a sequence), or `None` (an empty optional).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

import uop
from uop import DType, Tensor, dtypes
from uop.errors import ModelError, UnsupportedError
from uop_onnx import fixed

Array: TypeAlias = NDArray[Any]

HOST_ELEMENTS = 16
"""The most that a value on the host has: two paddings for each of eight axes."""


@dataclass(frozen=True)
class Narrow:
    """A tensor of an element type that uop lacks: its exact values, in the dtype `dtype_of` it."""

    values: Tensor
    type: int


Value: TypeAlias = "Tensor | Narrow | Array | list[Value] | None"

_PLAIN: dict[int, DType] = {
    TensorProto.BOOL: uop.bool,
    TensorProto.INT8: uop.int8,
    TensorProto.INT16: uop.int16,
    TensorProto.INT32: uop.int32,
    TensorProto.INT64: uop.int64,
    TensorProto.UINT8: uop.uint8,
    TensorProto.UINT16: uop.uint16,
    TensorProto.UINT32: uop.uint32,
    TensorProto.UINT64: uop.uint64,
    TensorProto.FLOAT16: uop.float16,
    TensorProto.BFLOAT16: uop.bfloat16,
    TensorProto.FLOAT: uop.float32,
    TensorProto.DOUBLE: uop.float64,
}
_TYPES = {dtype: code for code, dtype in _PLAIN.items()}
_CARRIERS = {"FLOAT": uop.float32, "INT": uop.int8, "UINT": uop.uint8}
_NARROW: dict[int, DType] = {
    code: carrier
    for name, code in TensorProto.DataType.items()
    for prefix, carrier in _CARRIERS.items()
    if name.startswith(prefix) and code not in _PLAIN
}


def is_narrow(code: int) -> bool:
    return code in _NARROW


def is_supported(code: int) -> bool:
    return code in _PLAIN or code in _NARROW


def type_name(code: int) -> str:
    is_named = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if is_named else str(code)


def dtype_of(code: int) -> DType:
    """The dtype that holds an element type: float32, int8 or uint8 for a narrow one."""
    if (dtype := _PLAIN.get(code) or _NARROW.get(code)) is None:
        raise UnsupportedError(f"tensors of the element type {type_name(code)} are not supported")
    return dtype


def type_of(value: Value) -> int:
    if isinstance(value, Narrow):
        return value.type
    if value is None or isinstance(value, list):
        return TensorProto.UNDEFINED
    return _TYPES[dtypes.as_dtype(value.dtype)]


def typed(values: Tensor, code: int) -> Tensor | Narrow:
    """`values` as the element type `code`. For a narrow one they must be rounded already."""
    values = values.astype(dtype_of(code), copy=False)
    return Narrow(values, code) if is_narrow(code) else values


def from_array(array: Array, device: str) -> Tensor | Narrow:
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return typed(as_tensor(array.astype(dtype_of(code).numpy, copy=False), device), code)


def constant(array: Array, device: str) -> Value:
    """What could be a shape stays on the host, and the rest goes to the device."""
    return array if fits_host(array) else from_array(array, device)


def fits_host(array: Array) -> bool:
    is_plain = array.dtype.kind in "biu" or array.dtype in (np.float32, np.float64)
    return is_plain and array.size <= HOST_ELEMENTS


def _no_tensor(value: list[Value] | None) -> ModelError:
    return ModelError(f"a tensor is needed, not {'nothing' if value is None else 'a sequence'}")


def as_tensor(value: Value, device: str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Narrow):
        return value.values
    if value is None or isinstance(value, list):
        raise _no_tensor(value)
    if value.size == 1:  # A constant in the kernel, and not a buffer.
        return uop.asarray(value.reshape(()), device=device).reshape(value.shape)
    return fixed.from_array(value, device)


def shape_of(value: Value) -> tuple[int, ...]:
    if value is None or isinstance(value, list):
        raise _no_tensor(value)
    return value.values.shape if isinstance(value, Narrow) else value.shape


def read(value: Value) -> Array:
    """A value's elements, now. In a trace it must depend on constants and shapes alone."""
    return value if isinstance(value, np.ndarray) else fixed.read(as_tensor(value, ""))
