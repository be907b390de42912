"""Reads a model's file and its tensors, and trusts neither.

Every declared size is compared with the bytes that exist before anything is allocated, and
external data is read only from the model's own folder.
"""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, TensorProto, helper, numpy_helper

from uop.errors import FileFormatError
from uop_onnx.values import Array, is_narrow

_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_MOST_IN_A_BYTE = 4


def read_model(path: Path) -> ModelProto:
    model = ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except DecodeError:
        raise FileFormatError(f"{path} is truncated, or is not an ONNX model") from None
    # The operator sets are stored after the graph, so a file that is cut between fields lacks them.
    if not (model.HasField("graph") and model.opset_import):
        raise FileFormatError(f"{path} is truncated, or is not an ONNX model")
    return model


def read_tensor(tensor: TensorProto, model: Path | None) -> Array:
    """The elements of a tensor of a supported type. `model` is the file that it came from."""
    shape = tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise FileFormatError(f"the tensor {tensor.name!r} declares the shape {shape}")
    if tensor.data_location == TensorProto.EXTERNAL:
        data = _external_bytes(tensor, model)
        if not is_narrow(tensor.data_type):
            return _unpacked(tensor, data)
        tensor = TensorProto(
            name=tensor.name, dims=shape, data_type=tensor.data_type, raw_data=data
        )
    stored = len(tensor.raw_data) + sum(len(getattr(tensor, field)) for field in _FIELDS)
    if math.prod(shape) > stored * _MOST_IN_A_BYTE:
        raise _wrong_size(tensor)
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        raise _wrong_size(tensor) from None


def _wrong_size(tensor: TensorProto) -> FileFormatError:
    return FileFormatError(
        f"the tensor {tensor.name!r} declares the shape {tuple(tensor.dims)}, which is not the "
        "size of its data. The file is damaged."
    )


def _unpacked(tensor: TensorProto, data: bytes) -> Array:
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    try:
        return np.frombuffer(data, dtype).reshape(tuple(tensor.dims))
    except ValueError:
        raise _wrong_size(tensor) from None


def _external_bytes(tensor: TensorProto, model: Path | None) -> bytes:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    path = _locate(tensor.name, fields.get("location", ""), model)
    bits = _bits(tensor.data_type)
    needed = -(-math.prod(tensor.dims) * bits // 8)
    try:
        offset, length = int(fields.get("offset", 0)), int(fields.get("length", needed))
    except ValueError:
        raise FileFormatError(
            f"the external data of {tensor.name!r} has an offset or a length that is no integer"
        ) from None
    if length != needed:
        raise _wrong_size(tensor)
    size = path.stat().st_size
    if not 0 <= offset <= size - length:
        raise FileFormatError(
            f"the tensor {tensor.name!r} declares {length} bytes from offset {offset} of {path}, "
            f"which has {size}. That file is truncated, or belongs to another model."
        )
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def _bits(code: int) -> int:
    if is_narrow(code):  # The first digit of its name, as in FLOAT4E2M1.
        return int(next(filter(str.isdigit, TensorProto.DataType.Name(code))))
    return int(8 * helper.tensor_dtype_to_np_dtype(code).itemsize)


def _locate(name: str, location: str, model: Path | None) -> Path:
    if model is None:
        raise FileFormatError(f"the tensor {name!r} has external data: load its model by its path")
    if not isinstance(location, str) or "\0" in location:
        raise FileFormatError(f"the external data of {name!r} has the location {location!r}")
    folder = model.parent.resolve()
    named = Path(os.path.normpath(folder / location))
    real = Path(os.path.realpath(named))
    # A hub's cache links the model and its data to files that lie side by side elsewhere.
    is_inside = real.is_relative_to(folder) or real.parent == model.resolve().parent
    if os.path.isabs(location) or not (named.is_relative_to(folder) and is_inside):
        raise FileFormatError(
            f"the external data of {name!r} is at {location!r}, outside the model's folder "
            f"{folder}. It was not read."
        )
    if not os.path.isfile(real):
        raise FileFormatError(
            f"the external data of {name!r} is missing: put {location!r} in the folder {folder}"
        )
    return real
