"""Conversions between element types, by value and by bits."""

from __future__ import annotations

import uop
from uop import Tensor
from uop.errors import UnsupportedError
from uop_onnx import narrow
from uop_onnx.narrow import RoundMode
from uop_onnx.registry import Call, operator
from uop_onnx.values import Narrow, dtype_of, is_narrow, type_name, typed


@operator("Cast", since=6)
def cast(
    x: Tensor, *, to: int, saturate: int = 1, round_mode: RoundMode = "up", call: Call
) -> Tensor | Narrow:
    if is_narrow(to) and to != call.types[0]:
        x = narrow.cast(x, to, bool(saturate), round_mode, call.version)
    return typed(x, to)


@operator("CastLike")
def cast_like(
    x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: RoundMode = "up", call: Call
) -> Tensor | Narrow:
    return cast(x, to=call.types[1], saturate=saturate, round_mode=round_mode, call=call)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int, call: Call) -> Tensor:
    if is_narrow(to) or is_narrow(call.types[0]):
        raise UnsupportedError(
            f"the bits of {type_name(call.types[0])} cannot be read as {type_name(to)}, since "
            "uop holds narrow types by value. Use Cast."
        )
    dtype = dtype_of(to)
    if x.dtype.is_bool:
        x = x.astype(uop.uint8)
    return uop.bitcast(x, uop.uint8) != 0 if dtype.is_bool else uop.bitcast(x, dtype)
