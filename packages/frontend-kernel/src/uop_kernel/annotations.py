"""`uop.Array` and `uop.Const`, and what the annotations of a kernel ask for."""

from __future__ import annotations

import inspect
import sys
import typing
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DTypeError
from uop_kernel.source import RefusalError, Source

RETURN = "return"


@dataclass(frozen=True)
class Array:
    """An array: `Array[uop.float32, 2]` has that dtype and two dimensions.

    `Array[uop.float32]` has any number of dimensions, and `Array[None, 2]` any dtype.
    """

    dtype: DType | None = None
    ndim: int | None = None

    def __class_getitem__(cls, parameters: Any) -> Array:
        dtype, ndim, *rest = parameters if isinstance(parameters, tuple) else (parameters, None)
        if rest or not (ndim is None or (type(ndim) is int and ndim >= 0)):
            raise TypeError(
                "uop.Array takes a dtype and a number of dimensions, as in "
                f"uop.Array[uop.float32, 2], not {parameters!r}"
            )
        return cls(None if dtype is None else dtypes.as_dtype(dtype), ndim)

    def admits(self, dtype: DType, ndim: int) -> bool:
        return self.dtype in (None, dtype) and self.ndim in (None, ndim)

    def __str__(self) -> str:
        dimensions = "an" if self.ndim is None else f"a {self.ndim}-d"
        return f"{dimensions} array" + (f" of {self.dtype}" if self.dtype else "")


@dataclass(frozen=True)
class Const:
    """A parameter whose value is compiled in: `Const[int]`, or `Const` for any object."""

    kind: type = object

    def __class_getitem__(cls, kind: Any) -> Const:
        kind = typing.get_origin(kind) or kind
        if not isinstance(kind, type):
            raise TypeError(f"uop.Const takes a type, as in uop.Const[int], not {kind!r}")
        return cls(kind)


Annotation = Array | Const | DType | type[bool | int | float] | tuple["Annotation", ...] | None
"""`None` asks for nothing."""


def enclosing_names(function: FunctionType) -> dict[str, Any]:
    """The locals of the running functions that define this one, for annotations that are text."""
    names: dict[str, Any] = {}
    if not any(isinstance(text, str) for text in function.__annotations__.values()):
        return names
    code: CodeType = function.__code__
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            names, code = {**frame.f_locals, **names}, frame.f_code
        frame = frame.f_back
    words = " ".join(map(str, function.__annotations__.values()))
    return {name: value for name, value in names.items() if name in words}


def read_annotations(source: Source, enclosing: dict[str, Any]) -> dict[str, Annotation]:
    found = {}
    for name, annotation in source.function.__annotations__.items():
        try:
            found[name] = _read(annotation, source.function.__globals__, enclosing)
            if isinstance(found[name], tuple) and name != RETURN:
                raise RefusalError("a parameter cannot be a tuple", "Use an array, or `uop.Const`.")
        except RefusalError as refusal:
            definition = source.definition
            arguments = definition.args
            parameters = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
            node = next((x.annotation for x in parameters if x.arg == name), None)
            blamed = node or getattr(definition, "returns", None) or definition
            raise source.error(blamed, refusal.problem, refusal.advice) from None
    return found


def _read(annotation: Any, outer: dict[str, Any], inner: dict[str, Any]) -> Annotation:
    advice = "Use a dtype, `int`, `float`, `bool`, `uop.Array[...]` or `uop.Const[...]`."
    try:
        if isinstance(annotation, str):
            return _read(eval(annotation, outer, inner), outer, inner)
        if type(annotation).__name__ == "TypeAliasType":  # From Python 3.12's statement `type`.
            return _read(annotation.__value__, outer, inner)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise RefusalError(f"cannot evaluate this annotation: {error}", advice) from None
    origin = typing.get_origin(annotation) or annotation
    if annotation is None or annotation is Any:
        return None
    if isinstance(annotation, Array | Const) or any(annotation is x for x in (bool, int, float)):
        return typing.cast(Annotation, annotation)
    if origin is tuple:
        return tuple(_read(item, outer, inner) for item in typing.get_args(annotation)) or None
    if annotation is Const:
        return Const()
    if origin is Array or origin is np.ndarray or hasattr(origin, "__uop_wrap__"):
        return Array()
    try:
        if isinstance(annotation, DType | np.dtype) or inspect.isclass(annotation):
            return dtypes.as_dtype(annotation)
    except DTypeError:
        pass
    raise RefusalError(f"a kernel does not understand the annotation {annotation!r}", advice)
