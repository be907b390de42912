"""DLPack capsules, which NumPy makes and consumes.

NumPy knows no bfloat16, so such data passes through it as uint16, and the capsule is relabelled.
A GPU's memory is relabelled as the host's in the same way. NumPy then holds an array that must
never be read, nor printed in a traceback, so it is no argument and does not leave this module.
"""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import DType

HOST = (1, 0)
"""DLPack's type and index of the device for the host's memory."""

_UNSIGNED, _BFLOAT = 1, 4
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Region(NamedTuple):
    """An array in a GPU's memory, which is valid while `owner` lives. Strides are in bytes."""

    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_writable: bool
    owner: object


class _Labels(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


def _labels(capsule: object) -> _Labels:
    name = _capsule_name(capsule)
    if name not in _TENSOR_OFFSETS:
        raise BufferError(f"__dlpack__ gave a capsule named {name!r}, which is no unused tensor")
    return _Labels.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])


def to_capsule(array: NDArray[Any], **protocol: Any) -> Any:
    if array.dtype != dtypes.bfloat16.numpy:
        return array.__dlpack__(**protocol)
    capsule = array.view(np.uint16).__dlpack__(**protocol)
    _labels(capsule).code = _BFLOAT
    return capsule


class _Relabelled:
    def __init__(self, producer: Any, stream: int | None = None) -> None:
        """A stream is given for a producer on a GPU."""
        self._producer, self._stream = producer, stream
        self.is_bfloat = False

    def __dlpack__(self, **protocol: Any) -> Any:
        if self._stream is not None:
            protocol["stream"] = self._stream
        capsule = self._producer.__dlpack__(**protocol)
        labels = _labels(capsule)
        if labels.code == _BFLOAT:
            self.is_bfloat, labels.code = True, _UNSIGNED
        if self._stream is not None:
            labels.device[:] = HOST
        return capsule


def to_array(producer: Any) -> NDArray[Any]:
    """An array over the producer's memory."""
    if isinstance(producer, np.ndarray):
        return producer
    if not hasattr(producer, "__dlpack__"):
        raise TypeError(
            f"from_dlpack needs an object with __dlpack__, not {type(producer).__name__}. "
            "Use uop.asarray."
        )
    source = _Relabelled(producer)
    array = np.from_dlpack(source)
    return array.view(dtypes.bfloat16.numpy) if source.is_bfloat else array


class _Unread:
    """Shows a region to NumPy, or hides NumPy's array from all else."""

    def __init__(self, owner: object, **interface: Any) -> None:
        self._owner, self.__array_interface__ = owner, interface


def to_region(producer: Any, stream: int) -> Region:
    """The producer makes `stream` wait for its pending work."""
    source = _Relabelled(producer, stream)
    owner = _Unread(array := np.from_dlpack(source))
    interface, strides = array.__array_interface__, array.strides
    del array
    dtype = dtypes.bfloat16 if source.is_bfloat else dtypes.as_dtype(np.dtype(interface["typestr"]))
    address, is_read_only = interface["data"]
    return Region(address, dtype, interface["shape"], strides, not is_read_only, owner)


def region_to_capsule(
    region: Region, device: tuple[int, int], max_version: tuple[int, int] | None
) -> Any:
    is_bfloat = region.dtype is dtypes.bfloat16
    shown = _Unread(
        region.owner,
        version=3,
        typestr=(dtypes.uint16 if is_bfloat else region.dtype).numpy.str,
        shape=region.shape,
        strides=region.strides,
        data=(region.address, not region.is_writable),
    )
    capsule = np.asarray(shown).__dlpack__(max_version=max_version)
    labels = _labels(capsule)
    labels.device[:] = device
    if is_bfloat:
        labels.code = _BFLOAT
    return capsule
