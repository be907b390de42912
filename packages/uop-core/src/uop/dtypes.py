"""Element types, their vector and memory forms, and promotion.

Dtypes are interned, so they compare by identity. One also equals NumPy's spellings of it.
"""

from __future__ import annotations

import math
from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np

from uop.errors import DTypeError

__all__ = [
    "FLOATS",
    "INTEGERS",
    "TENSOR_DTYPES",
    "bfloat16",
    "bool_",
    "float16",
    "float32",
    "float64",
    "index",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "void",
]

Scalar = bool | int | float


class Kind(StrEnum):
    """Each is NumPy's letter, since array code tests `dtype.kind in "iu"`."""

    VOID = "V"
    BOOL = "b"
    SIGNED = "i"
    UNSIGNED = "u"
    FLOAT = "f"


class DType:
    """The type of a node: a scalar, a vector of `lanes` scalars, or a version of a memory."""

    def __init__(
        self,
        name: str,
        kind: Kind,
        numpy: Any,
        *,
        scalar: DType | None = None,
        lanes: int = 1,
        is_memory: bool = False,
    ) -> None:
        self.name = name
        self.kind = kind
        self.numpy: np.dtype[Any] = np.dtype(numpy)
        self.scalar: DType = scalar or self
        self.lanes = lanes
        self.is_memory = is_memory
        self.itemsize: int = self.numpy.itemsize
        """Bytes in one scalar."""
        self.bits: int = 8 * self.itemsize
        self.is_bool = kind is Kind.BOOL
        self.is_float = kind is Kind.FLOAT
        self.is_signed = kind is Kind.SIGNED
        self.is_unsigned = kind is Kind.UNSIGNED
        self.is_integer = self.is_signed or self.is_unsigned
        self.is_half = self.is_float and self.bits == 16
        self.min, self.max = _limits(kind, self.bits)
        self._forms: dict[tuple[int, bool], DType] = {(1, False): self}

    def vec(self, lanes: int) -> DType:
        """This element type with the given number of lanes."""
        return self.scalar._forms.get((lanes, False)) or self.scalar._new_form(lanes, False)

    @property
    def memory(self) -> DType:
        """The type of a version of a memory that holds these scalars."""
        return self.scalar._forms.get((1, True)) or self.scalar._new_form(1, True)

    def _new_form(self, lanes: int, is_memory: bool) -> DType:
        if lanes < 1:
            raise DTypeError(f"a vector of {self} needs at least 1 lane, not {lanes}")
        name = f"{self}.memory" if is_memory else f"{self}.vec({lanes})"
        new = DType(name, self.kind, self.numpy, scalar=self, lanes=lanes, is_memory=is_memory)
        return self._forms.setdefault((lanes, is_memory), new)  # Another thread may be first.

    def convert(self, value: Scalar) -> Scalar:
        """The Python number that a `CAST` of `value` to this type gives."""
        if isinstance(value, np.generic):
            value = value.item()
        if self.is_bool:
            return bool(value)
        if self.is_float:
            return _round_to_float(value, self)
        if isinstance(value, float):
            return 0 if math.isnan(value) else int(min(max(value, self.min), self.max))
        low = int(self.min)
        return (int(value) - low) % (1 << self.bits) + low

    @property
    def dtype(self) -> np.dtype[Any]:
        """What NumPy reads when it is given this as a dtype."""
        return self.numpy

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        return self is _find(other) if isinstance(other, type | str | np.dtype) else NotImplemented

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.scalar.name, self.lanes, self.is_memory)


def _limits(kind: Kind, bits: int) -> tuple[int | float, int | float]:
    if kind is Kind.SIGNED:
        return -(1 << bits - 1), (1 << bits - 1) - 1
    if kind is Kind.UNSIGNED:
        return 0, (1 << bits) - 1
    return (0, 1) if kind is Kind.BOOL else (-math.inf, math.inf)


def _round_to_float(value: Scalar, dtype: DType) -> float:
    """Round once, to nearest even, in exact arithmetic."""
    if isinstance(value, float) and (dtype.bits == 64 or value == 0 or not math.isfinite(value)):
        return float(value)
    digits, lowest, largest = _FLOAT_FORMATS[dtype.scalar.name]
    numerator, denominator = abs(value).as_integer_ratio()
    shift = 1 - denominator.bit_length()
    excess = max(numerator.bit_length() - digits, lowest - shift)
    if excess > 0:
        numerator = (numerator + (1 << excess - 1) - 1 + (numerator >> excess & 1)) >> excess
        shift += excess
    overflows = numerator.bit_length() + shift > largest
    magnitude = math.inf if overflows else math.ldexp(numerator, shift)
    return -magnitude if value < 0 else magnitude


# Significant bits, the exponent of the least subnormal, and the exponent that overflows.
_FLOAT_FORMATS = {
    "float16": (11, -24, 16),
    "bfloat16": (8, -133, 128),
    "float32": (24, -149, 128),
    "float64": (53, -1074, 1024),
}

void = DType("void", Kind.VOID, np.uint8)
bool_ = DType("bool", Kind.BOOL, np.bool_)
int8 = DType("int8", Kind.SIGNED, np.int8)
int16 = DType("int16", Kind.SIGNED, np.int16)
int32 = DType("int32", Kind.SIGNED, np.int32)
int64 = DType("int64", Kind.SIGNED, np.int64)
uint8 = DType("uint8", Kind.UNSIGNED, np.uint8)
uint16 = DType("uint16", Kind.UNSIGNED, np.uint16)
uint32 = DType("uint32", Kind.UNSIGNED, np.uint32)
uint64 = DType("uint64", Kind.UNSIGNED, np.uint64)
float16 = DType("float16", Kind.FLOAT, np.float16)
bfloat16 = DType("bfloat16", Kind.FLOAT, ml_dtypes.bfloat16)
float32 = DType("float32", Kind.FLOAT, np.float32)
float64 = DType("float64", Kind.FLOAT, np.float64)
index = DType("index", Kind.SIGNED, np.int64)
"""Sizes and positions: 64 bits that never wrap, so the algebra of the integers holds."""

SIGNED = (int8, int16, int32, int64)
UNSIGNED = (uint8, uint16, uint32, uint64)
INTEGERS = SIGNED + UNSIGNED
FLOATS = (float16, bfloat16, float32, float64)
TENSOR_DTYPES = (bool_, *INTEGERS, *FLOATS)
BY_NAME = {dtype.name: dtype for dtype in (*TENSOR_DTYPES, index, void)}
_BY_NUMPY = {dtype.numpy: dtype for dtype in TENSOR_DTYPES}


def _rebuild(name: str, lanes: int, is_memory: bool) -> DType:
    return BY_NAME[name].memory if is_memory else BY_NAME[name].vec(lanes)


def signed(bits: int) -> DType:
    return BY_NAME[f"int{bits}"]


def unsigned(bits: int) -> DType:
    return BY_NAME[f"uint{bits}"]


def stored(dtype: DType) -> DType:
    """The type in which memory holds values of this one, since `index` is never stored."""
    return int64 if dtype is index else dtype


def widened(dtype: DType) -> DType:
    """The type in which values of this one are computed and accumulated: float32 for halves."""
    return float32 if dtype.is_half else dtype


def _in_numpy(spec: Any) -> np.dtype[Any] | None:
    try:
        return None if spec is None else np.dtype(spec).newbyteorder("=")
    except (TypeError, ValueError):
        return None


def _find(spec: object) -> DType | None:
    return float32 if spec is float else _BY_NUMPY.get(_in_numpy(spec))  # type: ignore[arg-type]


def as_dtype(spec: object) -> DType:
    """The tensor dtype for one of ours, one of NumPy's, a name, or `bool`, `int` or `float`."""
    found = spec if isinstance(spec, DType) else _find(spec)
    if found is not None and _BY_NUMPY.get(found.numpy) is found:
        return found
    names = ", ".join(dtype.name for dtype in TENSOR_DTYPES)
    is_complex = getattr(_in_numpy(spec), "kind", None) == "c"
    reason = ": complex numbers are not supported" if is_complex else ""
    raise DTypeError(f"uop has no dtype {spec!r}{reason}. Use one of: {names}.")


def promote(a: DType, b: DType) -> DType:
    """NumPy's promotion, except that an integer with a float gives the float's dtype."""
    if a is b:
        return a
    if a.is_float and b.is_float:
        return float32 if a.bits == b.bits else max(a, b, key=lambda dtype: dtype.bits)
    if a.is_float or b.is_float:
        return a if a.is_float else b
    return _BY_NUMPY[np.promote_types(a.numpy, b.numpy)]
