"""Elementwise functions, casts and bitcasts."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DTypeError
from uop.ir import Ops, UOp, formulas, tensors
from uop_tensor.graphs import arithmetic
from uop_tensor.graphs.promotion import WEAK_TYPES, common_dtype
from uop_tensor.shapes import integer
from uop_tensor.tensor import Tensor, TensorLike, as_tensor, compute


class Unary(Protocol):
    def __call__(self, x: TensorLike, /) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x1: TensorLike, x2: TensorLike, /) -> Tensor: ...


def _builder(
    name: str, op: Ops | Callable[..., UOp], apply: Callable[..., UOp]
) -> Callable[..., UOp]:
    """`op` is one of the IR's, or a formula on floats."""
    return partial(apply, op) if isinstance(op, Ops) else partial(arithmetic.on_floats, op, name)


def _unary(name: str, op: Ops | Callable[[UOp], UOp]) -> Unary:
    build = _builder(name, op, arithmetic.unary)

    def function(x: TensorLike, /) -> Tensor:
        return as_tensor(x)._map(build)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each element."
    return function


def _binary(name: str, op: Ops | Callable[[UOp, UOp], UOp], *, swapped: bool = False) -> Binary:
    build = _builder(name, op, arithmetic.binary)

    def function(x1: TensorLike, x2: TensorLike, /) -> Tensor:
        return compute(build, x2, x1) if swapped else compute(build, x1, x2)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each pair of elements, after broadcasting."
    return function


abs = _unary("abs", Ops.ABS)
negative = _unary("negative", Ops.NEG)
bitwise_invert = _unary("bitwise_invert", Ops.NOT)
ceil = _unary("ceil", Ops.CEIL)
floor = _unary("floor", Ops.FLOOR)
trunc = _unary("trunc", Ops.TRUNC)
sqrt = _unary("sqrt", Ops.SQRT)
exp = _unary("exp", Ops.EXP)
exp2 = _unary("exp2", Ops.EXP2)
log = _unary("log", Ops.LOG)
log2 = _unary("log2", Ops.LOG2)
sin = _unary("sin", Ops.SIN)
cos = _unary("cos", Ops.COS)
tanh = _unary("tanh", Ops.TANH)
erf = _unary("erf", Ops.ERF)
expm1 = _unary("expm1", formulas.expm1)
log1p = _unary("log1p", formulas.log1p)
log10 = _unary("log10", formulas.log10)
tan = _unary("tan", formulas.tan)
asin = _unary("asin", formulas.asin)
acos = _unary("acos", formulas.acos)
atan = _unary("atan", formulas.atan)
sinh = _unary("sinh", formulas.sinh)
cosh = _unary("cosh", formulas.cosh)
asinh = _unary("asinh", formulas.asinh)
acosh = _unary("acosh", formulas.acosh)
atanh = _unary("atanh", formulas.atanh)

add = _binary("add", Ops.ADD)
subtract = _binary("subtract", Ops.SUB)
multiply = _binary("multiply", Ops.MUL)
divide = _binary("divide", Ops.DIV)
floor_divide = _binary("floor_divide", Ops.FLOORDIV)
remainder = _binary("remainder", Ops.MOD)
trunc_divide = _binary("trunc_divide", Ops.TRUNCDIV)
fmod = _binary("fmod", Ops.REM)
pow = _binary("pow", Ops.POW)
maximum = _binary("maximum", Ops.MAX)
minimum = _binary("minimum", Ops.MIN)
atan2 = _binary("atan2", formulas.atan2)
hypot = _binary("hypot", formulas.hypot)
logaddexp = _binary("logaddexp", formulas.logaddexp)
bitwise_and = _binary("bitwise_and", Ops.AND)
bitwise_or = _binary("bitwise_or", Ops.OR)
bitwise_xor = _binary("bitwise_xor", Ops.XOR)
bitwise_left_shift = _binary("bitwise_left_shift", Ops.SHL)
bitwise_right_shift = _binary("bitwise_right_shift", Ops.SHR)
equal = _binary("equal", Ops.EQ)
not_equal = _binary("not_equal", Ops.NE)
less = _binary("less", Ops.LT)
less_equal = _binary("less_equal", Ops.LE)
greater = _binary("greater", Ops.LT, swapped=True)
greater_equal = _binary("greater_equal", Ops.LE, swapped=True)


def _truth(x: TensorLike) -> TensorLike:
    return x != 0 if type(x) in WEAK_TYPES else as_tensor(x).astype(dtypes.bool_, copy=False)


def logical_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether neither element is 0."""
    return bitwise_and(_truth(x1), _truth(x2))


def logical_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether either element is not 0."""
    return bitwise_or(_truth(x1), _truth(x2))


def logical_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether just one of the elements is 0."""
    return bitwise_xor(_truth(x1), _truth(x2))


def logical_not(x: TensorLike, /) -> Tensor:
    """Whether each element is 0."""
    return bitwise_invert(_truth(x))


def positive(x: TensorLike, /) -> Tensor:
    """A copy of `x`."""
    return +as_tensor(x)


def round(x: TensorLike, /, decimals: int = 0) -> Tensor:
    """To the nearest multiple of `10 ** -decimals`, with ties to even."""
    x, decimals = as_tensor(x), integer(decimals, "the decimals of round")
    if decimals == 0 or (decimals > 0 and not x.dtype.is_float):
        return x._map(partial(arithmetic.unary, Ops.ROUND))
    wide = x.astype(dtypes.widened(x.dtype) if x.dtype.is_float else dtypes.float64, copy=False)
    scale = 10.0 ** builtins.abs(decimals)
    rounded = round(wide * scale) / scale if decimals > 0 else round(wide / scale) * scale
    return rounded.astype(x.dtype, copy=False)


def square(x: TensorLike, /) -> Tensor:
    """`x * x`."""
    x = as_tensor(x)
    return x.astype(dtypes.int8) if x.dtype.is_bool else x * x


def reciprocal(x: TensorLike, /) -> Tensor:
    """`1 / x`."""
    return 1 / as_tensor(x)


def sign(x: TensorLike, /) -> Tensor:
    """-1, 0 or 1, and NaN for NaN."""
    x = as_tensor(x)
    if x.dtype.is_bool:
        raise DTypeError("sign does not take bool")
    rest = abs(x)  # 0 or NaN.
    return where(x > 0, 1, rest if x.dtype.is_unsigned else where(x < 0, -1, rest))


def signbit(x: TensorLike, /) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    return compute(partial(arithmetic.on_floats, formulas.sign_bit, "signbit", widen=False), x)


def copysign(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`."""
    return compute(partial(arithmetic.on_floats, _copy_sign, "copysign", widen=False), x1, x2)


def _copy_sign(x: UOp, sign: UOp) -> UOp:
    return arithmetic.level_in(formulas.copy_sign(x, sign), sign)


def nextafter(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The float next to `x1`, toward `x2`."""
    build = partial(arithmetic.on_floats, formulas.next_after, "nextafter", widen=False)
    return compute(build, x1, x2)


def real(x: TensorLike, /) -> Tensor:
    """`x` itself, since every dtype is real."""
    return as_tensor(x)


def imag(x: TensorLike, /) -> Tensor:
    """Zeros, since every dtype is real."""
    return as_tensor(x)._map(tensors.zeros_like)


def conj(x: TensorLike, /) -> Tensor:
    """A copy of `x`, since every dtype is real."""
    return as_tensor(x).copy()


def isnan(x: TensorLike, /) -> Tensor:
    """Whether each element is NaN."""
    x = as_tensor(x)
    return x.ne(x)


def isinf(x: TensorLike, /) -> Tensor:
    """Whether each element is an infinity of either sign."""
    return abs(x) == math.inf


def isfinite(x: TensorLike, /) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return abs(x) < math.inf


def where(condition: TensorLike, x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1` where the condition holds, and else `x2`. Only the chosen one gets a gradient."""
    return compute(arithmetic.select, condition, x1, x2)


def clip(x: TensorLike, /, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """Each element brought within the limits that are given."""
    x = as_tensor(x)
    # A Python integer beyond the dtype's range limits nothing.
    if min is not None and not (isinstance(min, int) and x.dtype.is_integer and min <= x.dtype.min):
        x = maximum(x, min)
    if max is not None and not (isinstance(max, int) and x.dtype.is_integer and max >= x.dtype.max):
        x = minimum(x, max)
    return x.copy()


def astype(
    x: TensorLike, dtype: object, /, *, copy: bool = True, device: str | None = None
) -> Tensor:
    """`x` in another dtype. From a float to an integer it saturates, and NaN gives 0."""
    x = as_tensor(x)
    return x.astype(dtype, copy=copy).to(device or x.device)


def bitcast(x: TensorLike, dtype: object, /) -> Tensor:
    """The same bits, read as another dtype of the same width."""
    x, target = as_tensor(x), dtypes.as_dtype(dtype)
    if target.bits != x.dtype.bits or target.is_bool or x.dtype.is_bool:
        raise DTypeError(
            f"bitcast needs two numeric dtypes of one width, not {x.dtype} ({x.dtype.bits} bits) "
            f"and {target} ({target.bits} bits)"
        )
    return x._map(UOp.bitcast, target)


def dtype_of(x: object) -> DType:
    return dtypes.as_dtype(x.dtype if isinstance(x, Tensor | np.ndarray | np.generic) else x)


def result_type(*arrays_and_dtypes: object) -> DType:
    """The dtype that an operation on these tensors, dtypes and Python numbers gives."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one tensor, dtype or number")
    operands: list[Any] = [x if type(x) in WEAK_TYPES else dtype_of(x) for x in arrays_and_dtypes]
    return common_dtype(operands)
