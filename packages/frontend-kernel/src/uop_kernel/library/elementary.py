"""The functions of `math`, and NumPy's elementwise functions, on numbers and on small arrays."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from uop import dtypes
from uop.ir import Ops, UOp, formulas
from uop_kernel.library import special
from uop_kernel.library.python import as_scalar, to_int
from uop_kernel.library.rules import define, stands_for
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.scalars import join
from uop_kernel.translate.values import BOOL, Number, Value, describe, is_constant, number
from uop_kernel.translate.wrapping import apply_wrapping

Formula = Callable[..., UOp]


def _native(op: Ops) -> Formula:
    return lambda *operands: operands[0].apply(op, *operands)


_UNARY: dict[str, Formula] = {
    **{op.name.lower(): _native(op) for op in (Ops.SQRT, Ops.EXP, Ops.EXP2, Ops.LOG, Ops.LOG2)},
    **{op.name.lower(): _native(op) for op in (Ops.SIN, Ops.COS, Ops.TANH, Ops.ERF)},
    **formulas.UNARY,
    **special.UNARY,
    "fabs": _native(Ops.ABS),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: abs(x).eq(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
}
_BINARY: dict[str, Formula] = {**formulas.BINARY, "copysign": formulas.copy_sign}
_OPERATORS: dict[object, Ops] = {
    np.add: Ops.ADD,
    np.subtract: Ops.SUB,
    np.multiply: Ops.MUL,
    np.divide: Ops.DIV,
    np.minimum: Ops.MIN,
    np.maximum: Ops.MAX,
    np.power: Ops.POW,
    np.floor_divide: Ops.FLOORDIV,
    np.mod: Ops.MOD,
}


def on_floats(builder: Builder, formula: Formula, name: str, *operands: Value) -> Value:
    """A function of floats keeps their type. Of constants, it is what Python gives."""
    if all(map(is_constant, operands)):
        with contextlib.suppress(AttributeError, ArithmeticError, ValueError):
            return getattr(math, name)(*operands)
    kind = builder.scalars.floating(*operands)
    wide = dtypes.widened(kind.dtype)
    result = formula(*(builder.scalars.node(x, kind.dtype).cast(wide) for x in operands))
    if result.dtype.is_bool:
        return number(result, weak=True)
    return number(result.cast(kind.dtype), kind.weak)


def _unary(name: str, builder: Builder, x: Value, /) -> Value:
    return arrays.elementwise(builder, partial(on_floats, builder, _UNARY[name], name), x)


def _binary(name: str, builder: Builder, x: Value, y: Value, /) -> Value:
    return arrays.elementwise(builder, partial(on_floats, builder, _BINARY[name], name), x, y)


def operator(op: Ops, builder: Builder, x: Value, y: Value, /) -> Value:
    return arrays.elementwise(builder, partial(builder.scalars.binary, op), x, y)


for _name in (*_UNARY, *_BINARY):
    for _module in (math, np):
        if hasattr(_module, _name):
            define(getattr(_module, _name), partial(_unary if _name in _UNARY else _binary, _name))
for _function, _op in _OPERATORS.items():
    define(_function, partial(operator, _op))

sqrt = partial(_unary, "sqrt")


@stands_for(math.log)
def _log(builder: Builder, x: Value, base: Value = None, /) -> Value:
    natural = _unary("log", builder, x)
    return natural if base is None else operator(Ops.DIV, builder, natural, _log(builder, base))


@stands_for(math.hypot)
def _hypot(builder: Builder, x: Value, /, *others: Value) -> Value:
    for other in others or (0,):
        x = _binary("hypot", builder, x, other)
    return x


@stands_for(math.pow)
def _pow(builder: Builder, x: Value, y: Value, /) -> Value:
    x, y = as_scalar(builder, x), as_scalar(builder, y)
    base = builder.scalars.convert(x, builder.scalars.floating(x, y))
    return builder.scalars.binary(Ops.POW, base, y)


@stands_for(math.fmod)
def _fmod(builder: Builder, x: Value, y: Value, /) -> Value:
    return arrays.elementwise(builder, partial(on_floats, builder, _native(Ops.REM), "fmod"), x, y)


@stands_for(np.fmod)
def _truncated_remainder(builder: Builder, x: Value, y: Value, /) -> Value:
    def one(x: Value, y: Value) -> Value:
        dtype = arrays.stored(builder.scalars.common((x, y)).dtype)
        if not dtype.is_integer:
            return _fmod(builder, x, y)
        return Number(_native(Ops.REM)(*(builder.scalars.node(n, dtype) for n in (x, y))))

    return arrays.elementwise(builder, one, x, y)


def _rounded(op: Ops, builder: Builder, x: Value, /) -> Value:
    def one(x: Value) -> Value:
        kind = builder.scalars.type_of(x)
        if not kind.dtype.is_float:
            return x
        if is_constant(x):
            return float(
                {Ops.FLOOR: np.floor, Ops.CEIL: np.ceil, Ops.TRUNC: np.trunc}.get(op, np.rint)(x)
            )
        return Number(x.node.apply(op, x.node), kind.weak)

    return arrays.elementwise(builder, one, x)


def _rounded_to_int(op: Ops, builder: Builder, x: Value, /) -> Value:
    return to_int(builder, x if op is Ops.TRUNC else _rounded(op, builder, x))


for _op in (Ops.FLOOR, Ops.CEIL, Ops.TRUNC):
    define(getattr(math, _op.name.lower()), partial(_rounded_to_int, _op))
    define(getattr(np, _op.name.lower()), partial(_rounded, _op))
define(np.rint, partial(_rounded, Ops.ROUND))


@stands_for(round)
def _round(builder: Builder, x: Value, /, ndigits: Value = None) -> Value:
    if ndigits is None:
        return _rounded_to_int(Ops.ROUND, builder, x)
    return _round_to_decimals(builder, as_scalar(builder, x), ndigits)


@stands_for(np.round)
def _round_to_decimals(builder: Builder, a: Value, /, decimals: Value = 0) -> Value:
    """As NumPy does it: scale, round to an integer, and scale back."""
    if type(decimals) is not int or abs(decimals) > 300:
        raise RefusalError(
            f"the number of digits must be a constant from -300 to 300, not {describe(decimals)}",
            "Write `round(x * scale) / scale`.",
        )
    binary, scale = builder.scalars.binary, 10.0 ** abs(decimals)
    there, back = (Ops.MUL, Ops.DIV) if decimals > 0 else (Ops.DIV, Ops.MUL)

    def one(x: Value) -> Value:
        kind = builder.scalars.type_of(x)
        if decimals == 0 or (decimals > 0 and not kind.dtype.is_float):
            return _rounded(Ops.ROUND, builder, x)
        whole = _rounded(Ops.ROUND, builder, binary(there, x, scale))
        return builder.scalars.convert(binary(back, whole, scale), kind)

    return arrays.elementwise(builder, one, a)


@stands_for(abs, np.abs)
def absolute(builder: Builder, x: Value, /) -> Value:
    def one(x: Value) -> Value:
        dtype = builder.scalars.type_of(x).dtype
        if is_constant(x):
            return abs(x)
        if dtype.is_bool or dtype.is_unsigned:
            return x
        return Number(apply_wrapping(Ops.ABS, x.node), x.weak)

    return arrays.elementwise(builder, one, x)


@stands_for(np.where)
def where(builder: Builder, condition: Value, x: Value, y: Value, /) -> Value:
    scalars = builder.scalars

    def one(condition: Value, x: Value, y: Value) -> Value:
        kind = join(scalars.type_of(x), scalars.type_of(y))
        choices = scalars.node(x, kind.dtype), scalars.node(y, kind.dtype)
        return Number(scalars.node(condition, BOOL.dtype).where(*choices), kind.weak)

    return arrays.elementwise(builder, one, condition, x, y)


@stands_for(np.clip, "clip")
def _clip(builder: Builder, a: Value, low: Value, high: Value, /) -> Value:
    a = a if low is None else operator(Ops.MAX, builder, a, low)
    return a if high is None else operator(Ops.MIN, builder, a, high)


@stands_for(np.square)
def _square(builder: Builder, x: Value, /) -> Value:
    return operator(Ops.MUL, builder, x, x)


@stands_for(np.sign)
def _sign(builder: Builder, x: Value, /) -> Value:
    def one(x: Value) -> Value:
        kind = builder.scalars.type_of(x)
        node = builder.scalars.node(x, kind.dtype)
        if kind.dtype.is_bool or kind.dtype.is_unsigned:
            return Number(node.ne(0).cast(kind.dtype), kind.weak)
        return Number((node > 0).where(1, (node < 0).where(-1, abs(node))), kind.weak)

    return arrays.elementwise(builder, one, x)
