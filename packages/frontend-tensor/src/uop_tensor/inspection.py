"""The Array API's constants, and its questions about dtypes, devices and capabilities."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DTypeError
from uop.plugins.registry import devices, get_device
from uop.settings import current_options
from uop_tensor.elementwise import dtype_of
from uop_tensor.reading import API_VERSIONS

__array_api_version__ = API_VERSIONS[-1]
e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
newaxis = None
complex64, complex128 = np.dtype(np.complex64), np.dtype(np.complex128)
"""Generic code compares dtypes with these. Asking for a tensor of one is an error."""

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: object, /) -> FloatInfo:
    """The limits of a float dtype, or of a tensor's."""
    dtype = dtype_of(type)
    if not dtype.is_float:
        raise DTypeError(f"finfo takes a float dtype, not {dtype}. Integers have iinfo.")
    info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    limits = float(info.eps), float(info.max), float(info.min), float(info.smallest_normal)
    return FloatInfo(dtype.bits, *limits, dtype)


def iinfo(type: object, /) -> IntegerInfo:
    """The limits of an integer dtype, or of a tensor's."""
    dtype = dtype_of(type)
    if not dtype.is_integer:
        raise DTypeError(f"iinfo takes an integer dtype, not {dtype}. Floats have finfo.")
    return IntegerInfo(dtype.bits, int(dtype.max), int(dtype.min), dtype)


def can_cast(from_: object, to: object, /) -> bool:
    """Whether NumPy calls the cast safe."""
    return bool(np.can_cast(dtype_of(from_).numpy, dtypes.as_dtype(to).numpy))


def isdtype(dtype: object, kind: object) -> bool:
    """Whether a dtype is another, is of a kind such as `"integral"`, or is any of a tuple."""
    own = dtypes.as_dtype(dtype)
    if isinstance(kind, tuple):
        return any([isdtype(own, one) for one in kind])  # noqa: C419  Each is checked.
    if not isinstance(kind, str):
        return own == kind
    if kind not in _KINDS:
        raise ValueError(f"{kind!r} is no kind of dtype. Use one of: {', '.join(_KINDS)}.")
    return own.kind in _KINDS[kind]


class __array_namespace_info__:  # noqa: N801
    """What this implementation of the Array API has."""

    def capabilities(self) -> dict[str, bool | int]:
        """Which of the standard's optional features there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        """Where a tensor is made if no device is named."""
        return get_device(None).name

    def default_dtypes(self, *, device: str | None = None) -> dict[str, Any]:
        """The dtype of each kind that a tensor gets if none is named."""
        get_device(device)
        return {
            "real floating": dtypes.float32,
            "complex floating": complex64,
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def devices(self) -> tuple[str, ...]:
        """`uop.devices()`, as a tuple."""
        return tuple(devices())

    def dtypes(self, *, device: str | None = None, kind: object = None) -> dict[str, DType]:
        """The standard's dtypes that the device has. The half types are not among them."""
        held = get_device(device).describe(current_options()).dtypes
        standard = [x for x in dtypes.TENSOR_DTYPES if x in held and not x.is_half]
        return {x.name: x for x in standard if kind is None or isdtype(x, kind)}
