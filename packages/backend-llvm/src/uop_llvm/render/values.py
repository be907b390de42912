"""How dtypes and constants are spelled in LLVM IR.

A bool is `i1` in a register and a byte in memory. The half types have no arithmetic, and are held
as their bits.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from functools import cache

import numpy as np

from uop import dtypes
from uop.dtypes import DType, Scalar


def lanes_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def type_of(dtype: DType) -> str:
    if dtype.is_memory:
        return "ptr"
    if dtype.is_float and not dtype.is_half:
        return lanes_of("float" if dtype.bits == 32 else "double", dtype.lanes)
    return lanes_of("i1" if dtype.is_bool else f"i{dtype.bits}", dtype.lanes)


def stored_as(dtype: DType) -> DType:
    return dtypes.uint8.vec(dtype.lanes) if dtype.is_bool else dtype


def mask_of(dtype: DType) -> DType:
    return dtypes.bool_.vec(dtype.lanes)


def literal(value: Scalar, dtype: DType) -> str:
    """A number that `dtype` holds exactly, in every lane."""
    if dtype.is_bool:
        text = "true" if value else "false"
    elif dtype.is_half:
        text = str(np.array(value, dtype.numpy).view(np.int16))
    elif dtype.is_float:
        text = "0x" + struct.pack(">d", math.nan if value != value else value).hex()
    else:
        text = str(int(value))
    return text if dtype.lanes == 1 else f"splat ({type_of(dtype.scalar)} {text})"


def vector_literal(element: str, items: Iterable[object]) -> str:
    return "<" + ", ".join([f"{element} {item}" for item in items]) + ">"


def is_literal(operand: str) -> bool:
    return not operand.startswith("%")
