"""The dtype that operands have in common, and their conversion to it.

Python's numbers are weak, as in NumPy 2: one takes a tensor's dtype unless its kind is higher.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.ir import UOp
from uop_tensor.tracing.symbols import IntegerSymbol, Symbol

Operand = UOp | Scalar
WEAK_TYPES = frozenset({bool, int, float, Symbol, IntegerSymbol})


def default_dtype(number: Scalar) -> DType:
    if isinstance(number, float):
        return dtypes.float32
    return dtypes.bool_ if isinstance(number, bool) else dtypes.int64


def common_dtype(operands: Iterable[Operand | DType]) -> DType:
    strong: DType | None = None
    weak = dtypes.bool_
    for x in operands:
        if isinstance(x, UOp | DType):
            dtype = x.dtype if isinstance(x, UOp) else x
            strong = dtype if strong is None else dtypes.promote(strong, dtype)
        elif not weak.is_float and not isinstance(x, bool):
            weak = default_dtype(x)
    if strong is None or strong.is_bool or (weak.is_float and not strong.is_float):
        return weak
    return strong


def floating(dtype: DType) -> DType:
    return dtype if dtype.is_float else dtypes.float32


def fits(number: Scalar, dtype: DType) -> bool:
    """Whether converting the number to this dtype would not wrap."""
    return not dtype.is_integer or dtype.min - 1 < number < dtype.max + 1


def convert(x: Operand, dtype: DType) -> UOp:
    if isinstance(x, UOp):
        return x if x.dtype is dtype else x.cast(dtype)
    if not fits(x, dtype):
        error = ValueError if isinstance(x, float) and math.isnan(x) else OverflowError
        raise error(f"the Python number {x} is out of range for {dtype}")
    return x.cast(dtype) if isinstance(x, Symbol) else UOp.const(x, dtype)
