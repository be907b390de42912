"""The ops that the renderer writes in any dialect. A backend's description may add to them."""

from __future__ import annotations

from collections.abc import Iterable

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Group, Ops

_BITWISE = {Ops.NOT, Ops.AND, Ops.OR, Ops.XOR}
_ARITHMETIC = {Ops.NEG, Ops.ABS, Ops.ADD, Ops.SUB, Ops.MUL, Ops.MAX, Ops.MIN} | Group.COMPARISON
_INTEGER_OPS = _ARITHMETIC | _BITWISE | {Ops.TRUNCDIV, Ops.REM, Ops.SHL, Ops.SHR}
# Transcendentals are left to `decompose`: a vendor's may have more error than uop allows.
_FLOAT_OPS = _ARITHMETIC | Group.ROUNDING | {Ops.DIV, Ops.SQRT}


def common_ops(floats: Iterable[DType]) -> set[tuple[Ops, DType]]:
    """On bools, integers, and the floats that the device computes in."""
    native = {(op, dtypes.bool_) for op in _BITWISE | {Ops.EQ, Ops.NE}}
    native |= {(op, dtype) for dtype in (*dtypes.INTEGERS, dtypes.index) for op in _INTEGER_OPS}
    return native | {(op, dtype) for dtype in floats for op in _FLOAT_OPS}
