"""What a graph declares about an input or an output, and the check of a value against that."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

import uop
from uop import DType, Tensor
from uop.errors import DTypeError, ShapeError
from uop_onnx import fixed
from uop_onnx.values import Value, dtype_of, is_narrow, is_supported, type_name
from uop_tensor.tracing.trace import ACTIVE


@dataclass(frozen=True)
class Port:
    """An input or an output of a model. For a sequence, it describes each element."""

    dtype: DType | None
    """`None` if it is not declared."""
    shape: tuple[int | str | None, ...] | None
    """A dynamic size is its name, or `None`. The whole is `None` if the rank is not declared."""
    is_sequence: bool = False
    is_optional: bool = False
    element_type: int = field(default=TensorProto.UNDEFINED, repr=False)
    """The number of the type in `onnx.TensorProto`."""


def read_port(declared: TypeProto) -> Port | str:
    """The port, or the name of what is not supported."""
    if is_optional := declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if is_sequence := declared.HasField("sequence_type"):
        declared = declared.sequence_type.elem_type
    if (kind := declared.WhichOneof("value")) not in (None, "tensor_type"):
        return f"values of {kind}"
    tensor = declared.tensor_type
    code = tensor.elem_type
    if code and not is_supported(code):
        return f"tensors of {type_name(code)}"
    shape = tuple(
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or None
        for size in tensor.shape.dim
    )
    dtype = dtype_of(code) if code else None
    return Port(dtype, shape if tensor.HasField("shape") else None, is_sequence, is_optional, code)


def accept(name: str, port: Port, given: Any, device: str) -> Value:
    """What the caller gave for an input, as tensors that fit the port."""
    if given is None and port.is_optional:
        return None
    if not port.is_sequence:
        return _accept_tensor(name, port, given, device)
    if not isinstance(given, list | tuple):
        raise DTypeError(f"the input {name!r} is a list of arrays, not a {type(given).__name__}")
    return [_accept_tensor(name, port, item, device) for item in given]


def _accept_tensor(name: str, port: Port, given: Any, device: str) -> Tensor:
    if isinstance(given, Tensor):
        if port.dtype not in (None, given.dtype):
            raise DTypeError(
                f"the input {name!r} must be {port.dtype}, not {given.dtype}. Convert it with "
                "astype."
            )
        tensor = given.to(device)
    else:
        # The caller's own trace holds an array as a constant, so a shape may depend on it.
        array = _converted(name, port, given)
        tensor = (
            fixed.from_array(array, device) if ACTIVE.get() else uop.asarray(array, device=device)
        )
    if port.shape is not None and not _fits(tensor.shape, port.shape):
        raise ShapeError(f"the input {name!r} must have the shape {port.shape}, not {tensor.shape}")
    return tensor


def _fits(shape: tuple[int, ...], declared: tuple[int | str | None, ...]) -> bool:
    """Sizes of one name may differ, since exporters reuse names for sizes that are unrelated."""
    return len(shape) == len(declared) and all(
        size == wanted or not isinstance(wanted, int)
        for size, wanted in zip(shape, declared, strict=True)
    )


def _converted(name: str, port: Port, given: Any) -> Any:
    """The host's data in the port's dtype. Floats may be rounded, and nothing else may change."""
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ShapeError(f"the input {name!r} is not an array: {error}") from None
    if port.dtype is None or array.dtype == port.dtype.numpy:
        return array
    is_number = np.can_cast(array.dtype, np.float64, "same_kind")
    is_whole = array.dtype.kind in "biu" or (is_number and is_narrow(port.element_type))
    if is_whole or (is_number and (port.dtype.is_float or not array.size)):
        converted = array.astype(port.dtype.numpy)
        if port.dtype.is_float or np.array_equal(converted, array):
            return converted
        raise DTypeError(f"the input {name!r} has values that do not fit its dtype, {port.dtype}")
    raise DTypeError(f"the input {name!r} must be {port.dtype}, not {array.dtype}")
