"""Checks each argument against its parameter, and says what kind of argument it is."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.errors import DTypeError, ShapeError
from uop_kernel.annotations import Annotation, Array, Const
from uop_kernel.captures import snapshot
from uop_kernel.definition import Definition
from uop_kernel.program import Program
from uop_kernel.specialisation import NARROW, SMALL, ConstantKind, Kind, Measure, ScalarKind
from uop_kernel.translate.values import is_array

FindProgram = Callable[[Sequence[Kind], Mapping[Measure, int]], Program]
_NUMBERS = (bool, int, float)


class Parameter(NamedTuple):
    kernel: str
    name: str
    annotation: Annotation
    default_float: DType

    def __str__(self) -> str:
        return f"{self.kernel}(): `{self.name}`"

    def takes_as_array(self, value: object) -> bool:
        return is_array(value) and not isinstance(self.annotation, Const)

    def as_numpy(self, value: Any) -> NDArray[Any]:
        """The same memory as a plain array of a dtype that uop has."""
        if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
            raise DTypeError(f"{self} is a masked array. Pass `.data` and `.mask` apart.")
        array = np.asarray(value) if isinstance(value, np.ndarray) else np.from_dlpack(value)
        try:
            dtypes.as_dtype(array.dtype)
        except DTypeError as error:
            raise DTypeError(f"{self} is an array of {array.dtype}: {error}") from None
        return array

    def check_array(self, dtype: DType, ndim: int) -> None:
        wanted, found = self.annotation, f"a {ndim}-d array of {dtype}"
        if isinstance(wanted, Array) and not wanted.admits(dtype, ndim):
            error = ShapeError if wanted.dtype in (None, dtype) else DTypeError
            raise error(f"{self} must be {wanted}, but is {found}")
        if not isinstance(wanted, Array | None) and (ndim or _loses(dtype, self._dtype(wanted))):
            raise DTypeError(f"{self} must be one {_name(wanted)}, but is {found}")

    def kind_of(self, value: Any) -> ScalarKind | ConstantKind:
        """The kind of an argument that is not an array."""
        wanted = self.annotation
        if isinstance(wanted, Const):
            return self._constant(value, wanted.kind)
        own = _number_type(value)
        if wanted is None and own is None and not isinstance(value, list | dict | set | complex):
            return ConstantKind(snapshot(value), value)
        if own is None or isinstance(wanted, Array | tuple):
            need = "an array or a number" if wanted is None else str(wanted)
            need = need if isinstance(wanted, Array | None) else f"one {_name(wanted)}"
            raise DTypeError(f"{self} must be {need}, but is {type(value).__name__} {value!r:.40}")
        dtype = self._dtype(own if wanted is None else wanted)
        if _loses(self._dtype(own), dtype):
            raise DTypeError(f"{self} must be one {_name(wanted)}, but is {_name(own)} {value!r}")
        is_weak = not isinstance(own if wanted is None else wanted, DType)
        if is_weak and dtype.is_integer and own is int and 0 <= value <= NARROW:
            return ScalarKind(dtypes.index, weak=True, is_natural=True)
        return ScalarKind(dtype, is_weak)

    def _dtype(self, kind: Any) -> DType:
        return {bool: dtypes.bool_, int: dtypes.int64, float: self.default_float}.get(kind, kind)

    def _constant(self, value: Any, kind: type) -> ConstantKind:
        if kind in _NUMBERS and (own := _number_type(value)) is not None:
            given = self._dtype(own)
            if _NUMBERS.index(kind) >= (2 if given.is_float else given.is_integer):
                value = kind(value)
        if not isinstance(value, kind):
            found = f"{type(value).__name__} {value!r:.40}"
            raise DTypeError(f"{self} must be a constant {kind.__name__}, but is {found}")
        return ConstantKind(snapshot(value), value)

    def converter(self, kind: ScalarKind, value: object) -> Callable[[Any], Scalar] | None:
        """From arguments of this one's type to Python numbers of a dtype. `None` if they are."""
        dtype = kind.dtype
        if (kind.is_natural and type(value) is int) or (
            dtype is dtypes.float64 and type(value) is float
        ):
            return None
        if dtype.is_integer:
            return partial(self._integer, dtype)
        if dtype is dtypes.float32:
            return lambda value: ctypes.c_float(float(value)).value
        return bool if dtype.is_bool else lambda value: dtype.convert(float(value))

    def _integer(self, dtype: DType, value: Any) -> int:
        number = int(value) if isinstance(value, np.bool_) else operator.index(value)
        if not dtype.min <= number <= dtype.max:
            raise OverflowError(f"{self} is {number}, which is out of range for {dtype}")
        return number


def parameters_of(definition: Definition) -> list[Parameter]:
    assert definition.settings is not None
    kernel, default_float = definition.source.code.co_name, definition.settings.default_float
    return [
        Parameter(kernel, name, definition.annotations.get(name), default_float)
        for name in definition.signature.parameters
    ]


def compiled_sizes(shape: Sequence[object]) -> tuple[int | None, ...]:
    return tuple(
        size if axis and isinstance(size, int) and 0 < size <= SMALL else None
        for axis, size in enumerate(shape)
    )


def _loses(given: DType, wanted: DType) -> bool:
    """Whether it is of a higher kind: a float for an integer, or either for a bool."""
    return (given.is_float, given.is_integer) > (wanted.is_float, wanted.is_integer)


def _number_type(value: object) -> DType | type | None:
    if isinstance(value, np.generic):
        return next((x for x in dtypes.TENSOR_DTYPES if x.numpy == value.dtype), None)
    return next((kind for kind in _NUMBERS if isinstance(value, kind)), None)


def _name(kind: object) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind)
