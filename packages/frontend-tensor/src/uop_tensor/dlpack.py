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

_ADDRESSABLE = (1, 3, 11, 13)
"""The types of device whose memory the host can read: its own, pinned, and managed."""
_UNSIGNED, _BFLOAT = 1, 4
_IS_COPIED = 2
_VERSIONED, _UNVERSIONED = b"dltensor_versioned", b"dltensor"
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


class _Versioned(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("labels", _Labels),
    )


def _labels(capsule: object) -> _Labels:
    name = _capsule_name(capsule)
    if name == _UNVERSIONED:
        return _Labels.from_address(_capsule_pointer(capsule, name))
    if name != _VERSIONED:
        raise BufferError(f"__dlpack__ gave a capsule named {name!r}, which is no unused tensor")
    header = _Versioned.from_address(_capsule_pointer(capsule, name))
    if (major := header.version[0]) != 1:  # The rest may then be laid out in another way.
        raise BufferError(f"__dlpack__ gave a tensor of DLPack {major}, and uop reads DLPack 1")
    labels: _Labels = header.labels
    return labels


def marked_as_copy(capsule: Any) -> Any:
    """It tells the consumer that nothing else has this memory."""
    if _capsule_name(capsule) == _VERSIONED:
        _Versioned.from_address(_capsule_pointer(capsule, _VERSIONED)).flags |= _IS_COPIED
    return capsule


def to_capsule(array: NDArray[Any], **protocol: Any) -> Any:
    is_bfloat = array.dtype == dtypes.bfloat16.numpy
    capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__(**protocol)
    if is_bfloat:
        _labels(capsule).code = _BFLOAT
    if not array.size:  # DLPack asks that it have no address.
        _labels(capsule).data = None
    return capsule


class _Relabelled:
    def __init__(self, producer: Any, stream: int | None = None) -> None:
        """A stream is given for a producer on a GPU."""
        self._producer, self._stream = producer, stream

    def __dlpack__(self, **protocol: Any) -> Any:
        if self._stream is not None:
            protocol["stream"] = self._stream
        capsule = self._producer.__dlpack__(**protocol)
        self._labels = labels = _labels(capsule)
        self._own = labels.device[:], labels.code
        if labels.code == _BFLOAT:
            labels.code = _UNSIGNED
        if self._stream is not None:
            labels.device[:] = HOST
        return capsule

    def take(self, **request: Any) -> NDArray[Any]:
        """The labels are put back, since they are the producer's, and its deleter may read them."""
        array = np.from_dlpack(self, **request)
        self._labels.device[:], self._labels.code = self._own
        return array.view(dtypes.bfloat16.numpy) if self._labels.code == _BFLOAT else array


def to_array(producer: Any, *, may_move: bool = False) -> NDArray[Any]:
    """An array over the producer's memory. If it `may_move`, a device is asked for a copy."""
    if isinstance(producer, np.ndarray):
        return producer
    if not hasattr(producer, "__dlpack__"):
        raise TypeError(
            f"from_dlpack needs an object with __dlpack__, not {type(producer).__name__}. "
            "Use uop.asarray."
        )
    kind, _ = producer.__dlpack_device__() if hasattr(producer, "__dlpack_device__") else HOST
    if kind in _ADDRESSABLE:
        return _Relabelled(producer).take()
    if not may_move:
        raise BufferError(
            f"uop cannot share memory on a device of DLPack's type {int(kind)}. "
            "For a copy, call uop.from_dlpack with a device, and without copy=False."
        )
    return _Relabelled(producer).take(device="cpu")


class _Unread:
    """Shows a region to NumPy, or hides NumPy's array from all else."""

    def __init__(self, owner: object, **interface: Any) -> None:
        self._owner, self.__array_interface__ = owner, interface


def to_region(producer: Any, stream: int) -> Region:
    """The producer makes `stream` wait for its pending work."""
    owner = _Unread(array := _Relabelled(producer, stream).take())
    (address, is_read_only), kind = array.__array_interface__["data"], array.dtype
    shape, strides = array.shape, array.strides
    del array
    return Region(address, dtypes.as_dtype(kind), shape, strides, not is_read_only, owner)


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
    if 0 in region.shape:
        labels.data = None
    return capsule
