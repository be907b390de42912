"""Arithmetic, comparisons and logic, with PyTorch's promotion.

Operands are converted to the result's dtype, and halves then to float32, as PyTorch's kernels do.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch._inductor.inductor_prims  # Defines prims.fma, which Dynamo makes of `addcmul_`.

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, UOp, formulas, tensors
from uop_tensor.graphs.arithmetic import binary, select, unary
from uop_torch.rules.operands import Operand, together, typed
from uop_torch.rules.table import Call, rule
from uop_torch.sharing import DTYPES, TORCH_DTYPES

_UNARY = {
    "abs": Ops.ABS,
    "neg": Ops.NEG,
    "bitwise_not": Ops.NOT,
    "sqrt": Ops.SQRT,
    "erf": Ops.ERF,
    "floor": Ops.FLOOR,
    "ceil": Ops.CEIL,
    "trunc": Ops.TRUNC,
    "round": Ops.ROUND,
    "exp": Ops.EXP,
    "exp2": Ops.EXP2,
    "log": Ops.LOG,
    "log2": Ops.LOG2,
    "sin": Ops.SIN,
    "cos": Ops.COS,
    "tanh": Ops.TANH,
}
_BINARY = {
    "mul.Tensor mul.Scalar": Ops.MUL,
    "div.Tensor div.Scalar": Ops.DIV,
    "maximum clamp_min clamp_min.Tensor": Ops.MAX,
    "minimum clamp_max clamp_max.Tensor": Ops.MIN,
    "bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor": Ops.AND,
    "bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor": Ops.OR,
    "bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor": Ops.XOR,
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": Ops.SHL,
    "bitwise_left_shift.Scalar_Tensor __lshift__.Tensor __lshift__.Scalar": Ops.SHL,
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": Ops.SHR,
    "bitwise_right_shift.Scalar_Tensor __rshift__.Tensor __rshift__.Scalar": Ops.SHR,
}
_FORMULAS = "expm1 log1p log10 tan asin acos atan sinh cosh asinh acosh atanh atan2 hypot logaddexp"


def pointwise(names: str, formula: Callable[..., UOp]) -> None:
    """Register a formula, all of whose arguments are operands."""

    def build(call: Call, *given: Operand) -> UOp:
        operands = together(call.wide, *map(call.factor, given))
        return tensors.expand(formula(*operands), max((x.shape for x in operands), key=len))

    rule(names)(build)


def _sign(x: UOp) -> UOp:
    return x if x.dtype.is_bool else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


for _name, _op in _UNARY.items():
    pointwise(_name, partial(unary, _op))
for _name, _op in _BINARY.items():
    pointwise(_name, partial(binary, _op))
for _name in _FORMULAS.split():
    pointwise(_name, getattr(formulas, _name))
pointwise("sign sgn", _sign)
pointwise("prims::fma", lambda a, b, c: a * b + c)
pointwise("reciprocal", lambda x: 1.0 / x)
pointwise("rsqrt", lambda x: 1.0 / formulas.sqrt(x))
pointwise("copysign.Tensor copysign.Scalar", formulas.copy_sign)


def scaled(x: UOp, factor: Operand) -> UOp:
    is_one = not isinstance(factor, UOp) and factor == 1
    return x if is_one else binary(Ops.MUL, x, typed(factor, x.dtype))


@rule("add.Tensor add.Scalar")
def add(call: Call, a: Operand, b: Operand, alpha: float) -> UOp:
    return binary(Ops.ADD, call.operand(a), scaled(call.operand(b), alpha))


@rule("sub.Tensor sub.Scalar")
def subtract(call: Call, a: Operand, b: Operand, alpha: float) -> UOp:
    return binary(Ops.SUB, call.operand(a), scaled(call.operand(b), alpha))


def _divided(op: Ops, call: Call, a: Operand, b: Operand) -> UOp:
    y = call.operand(b) if op in (Ops.REM, Ops.MOD) else call.factor(b)
    result = binary(op, call.operand(a), y)
    if result.dtype.is_float or 0 in result.shape:
        return result
    return call.checked(result, y.ne(0), "RuntimeError", "ZeroDivisionError")


rule("fmod.Tensor fmod.Scalar")(partial(_divided, Ops.REM))
rule("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(partial(_divided, Ops.MOD))
rule("floor_divide floor_divide.Scalar")(partial(_divided, Ops.FLOORDIV))


@rule("div.Tensor_mode div.Scalar_mode")
def divide(call: Call, a: Operand, b: Operand, mode: str | None) -> UOp:
    if mode == "trunc" and call.dtype.is_float:
        quotient = binary(Ops.DIV, call.operand(a), call.factor(b))
        is_scalar = not (isinstance(b, UOp) and b.shape)
        return unary(Ops.TRUNC, quotient if is_scalar else quotient.cast(call.dtype))
    return _divided({None: Ops.DIV, "floor": Ops.FLOORDIV, "trunc": Ops.TRUNCDIV}[mode], call, a, b)


@rule("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def power(call: Call, a: Operand, b: Operand) -> UOp:
    if call.dtype.is_float and not isinstance(b, UOp) and abs(b) == 0.5:
        root = formulas.sqrt(call.operand(a))  # As PyTorch does, which shows at -inf.
        return root if b > 0 else 1.0 / root
    x, y = together(dtypes.int8 if call.dtype.is_bool else call.wide, *map(call.operand, (a, b)))
    if x.dtype.is_float or y.bounds.low >= 0:
        return binary(Ops.POW, x, y)
    # To a negative power, an integer gives 0 unless it is 1 or -1.
    is_negative = y < 0
    result = binary(Ops.POW, x, is_negative.where(y & 1, y).maximum(0))
    return (is_negative & abs(x).ne(1)).where(0, result)


@rule("round.decimals")
def round_to_decimals(call: Call, x: UOp, decimals: int) -> UOp:
    x, scale = x.cast(call.wide), 10.0 ** abs(decimals)
    if decimals < 0:
        return unary(Ops.ROUND, x / scale) * scale
    return unary(Ops.ROUND, x * scale) / scale if decimals else unary(Ops.ROUND, x)


@rule("clamp clamp.Tensor hardtanh")
def clamp(call: Call, x: UOp, low: Operand | None, high: Operand | None) -> UOp:
    x = x.cast(call.wide)
    for op, limit in ((Ops.MAX, low), (Ops.MIN, high)):
        x = x if limit is None else binary(op, x, typed(limit, call.wide))
    return x


@rule("where.self")
def where(call: Call, condition: UOp, a: Operand, b: Operand) -> UOp:
    return select(condition, typed(a, call.dtype), typed(b, call.dtype))


@rule("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(call: Call, x: UOp, mask: UOp, value: Operand) -> UOp:
    return where(call, mask, value, x)


def _common_dtype(*operands: Operand) -> DType:
    """A 0-d tensor counts for less than one with axes, and a number for less again."""
    a, b = (
        torch.empty((0,) if x.shape else (), dtype=TORCH_DTYPES[x.dtype], device="meta")
        if isinstance(x, UOp)
        else x
        for x in operands
    )
    return DTYPES[torch.result_type(a, b)]


def _compare(op: Ops, is_swapped: bool, call: Call, a: UOp, b: Operand) -> UOp:
    x, y = together(_common_dtype(a, b), a, b)
    return binary(op, y, x) if is_swapped else binary(op, x, y)


for _name, _op in {"eq": Ops.EQ, "ne": Ops.NE, "lt": Ops.LT, "le": Ops.LE}.items():
    rule(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _op, False))
rule("gt.Tensor gt.Scalar")(partial(_compare, Ops.LT, True))
rule("ge.Tensor ge.Scalar")(partial(_compare, Ops.LE, True))

pointwise("logical_and", partial(binary, Ops.AND))
pointwise("logical_or", partial(binary, Ops.OR))
pointwise("logical_xor", partial(binary, Ops.XOR))
pointwise("logical_not", partial(unary, Ops.NOT))


@rule("isnan")
def is_nan(call: Call, x: UOp) -> UOp:
    return x.ne(x)


@rule("isinf")
def is_infinite(call: Call, x: UOp) -> UOp:
    return abs(x).eq(math.inf) if x.dtype.is_float else tensors.full(False, dtypes.bool_, x.shape)


@rule("signbit")
def sign_bit(call: Call, x: UOp) -> UOp:
    return formulas.sign_bit(x) if x.dtype.is_float else binary(Ops.LT, x, 0)


@rule("_to_copy clone lift_fresh_copy prims::convert_element_type")
def convert(call: Call, x: UOp, *_: Any) -> UOp:
    if x.dtype.is_float and call.dtype.is_integer and call.dtype.bits < 32:
        return x.cast(dtypes.int32)  # PyTorch wraps a float that is out of a narrow type's range.
    return x


@rule("copy copy_")
def copy(call: Call, old: UOp, new: UOp, *_: Any) -> UOp:
    return tensors.expand(convert(call, new), old.shape)
