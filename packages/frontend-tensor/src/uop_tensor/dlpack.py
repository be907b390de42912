"""DLPack capsules, which NumPy makes and consumes.

NumPy knows no bfloat16, so such data passes through it as uint16, and the capsule is relabelled.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop import dtypes

HOST = (1, 0)
"""DLPack's type and index of the device for the host's memory."""

_UNSIGNED, _BFLOAT = 1, 4
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: object) -> ctypes.c_uint8:
    name = _capsule_name(capsule)
    if name not in _TYPE_CODE_OFFSETS:
        raise BufferError(f"__dlpack__ gave a capsule named {name!r}, which is no unused tensor")
    return ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _TYPE_CODE_OFFSETS[name])


def to_capsule(array: NDArray[Any], **protocol: Any) -> Any:
    if array.dtype != dtypes.bfloat16.numpy:
        return array.__dlpack__(**protocol)
    capsule = array.view(np.uint16).__dlpack__(**protocol)
    _type_code(capsule).value = _BFLOAT
    return capsule


class _Relabelled:
    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.is_bfloat = False

    def __dlpack__(self, **protocol: Any) -> Any:
        capsule = self._producer.__dlpack__(**protocol)
        code = _type_code(capsule)
        if code.value == _BFLOAT:
            self.is_bfloat, code.value = True, _UNSIGNED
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
