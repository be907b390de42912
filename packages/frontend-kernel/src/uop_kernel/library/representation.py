"""The functions of `math` that take a float apart or step to its neighbour. All are exact."""

from __future__ import annotations

import math

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, UOp
from uop.ir.formulas import next_after, sign_bit
from uop_kernel.library.python import as_scalar
from uop_kernel.library.rules import stands_for
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.indexing import as_integer
from uop_kernel.translate.values import ScalarType, Value, number

_LAYOUTS = {32: (23, 127), 64: (52, 1023)}
"""For each width, the bits of the fraction and the bias of the exponent."""


def _floats(builder: Builder, *values: Value) -> tuple[ScalarType, list[UOp]]:
    scalars = [as_scalar(builder, x) for x in values]
    kind = builder.scalars.floating(*scalars)
    return kind, [builder.scalars.node(x, kind.dtype) for x in scalars]


def _widened(x: UOp) -> UOp:
    return x.cast(dtypes.widened(x.dtype))


def _bits(x: UOp) -> UOp:
    return x.bitcast(dtypes.signed(x.dtype.bits))


def _power_of_two(exponent: UOp, dtype: DType) -> UOp:
    fraction, bias = _LAYOUTS[dtype.bits]
    return ((exponent + bias) << fraction).bitcast(dtype)


def _scaled(x: UOp, exponent: UOp) -> UOp:
    """In two steps, since the power of two alone may be out of range."""
    half = exponent >> 1
    return x * _power_of_two(half, x.dtype) * _power_of_two(exponent - half, x.dtype)


def _split(x: UOp) -> tuple[UOp, UOp]:
    fraction, bias = _LAYOUTS[x.dtype.bits]
    size = abs(x)
    is_subnormal = size < 2.0 ** (1 - bias)
    exponent = (_bits(is_subnormal.where(size * 2.0**fraction, size)) >> fraction) - (bias - 1)
    exponent = is_subnormal.where(exponent - fraction, exponent)
    exponent = ((size > 0.0) & (size < math.inf)).where(exponent, 0)
    return _scaled(x, -exponent), exponent


@stands_for(math.frexp)
def _frexp(builder: Builder, x: Value, /) -> Value:
    kind, (node,) = _floats(builder, x)
    mantissa, exponent = _split(_widened(node))
    return number(mantissa.cast(kind.dtype), kind.weak), number(exponent.cast(dtypes.index), True)


@stands_for(math.ldexp)
def _ldexp(builder: Builder, x: Value, i: Value, /) -> Value:
    """From the mantissa, only the last step can round."""
    kind, (node,) = _floats(builder, x)
    mantissa, exponent = _split(_widened(node))
    _, bias = _LAYOUTS[mantissa.dtype.bits]
    shift = UOp.const(4 * bias).minimum(as_integer(builder, i, "the exponent of `ldexp`"))
    total = exponent + shift.maximum(-4 * bias).cast(exponent.dtype)
    limit = bias + bias // 2
    result = _scaled(mantissa, total.minimum(limit).maximum(-limit))
    return number(result.cast(kind.dtype), kind.weak)


def _stepped(x: UOp, steps: int) -> UOp:
    """The float that is so many steps further from 0."""
    return (_bits(x) + steps).bitcast(x.dtype)


@stands_for(math.nextafter)
def _nextafter(builder: Builder, x: Value, y: Value, /) -> Value:
    kind, (start, goal) = _floats(builder, x, y)
    return number(next_after(start, goal), kind.weak)


@stands_for(math.ulp)
def _ulp(builder: Builder, x: Value, /) -> Value:
    kind, (node,) = _floats(builder, x)
    size = abs(node)
    above = _stepped(size, 1)
    gap = above.eq(math.inf).where(size - _stepped(size, -1), above - size)
    return number((size < math.inf).where(gap, size), kind.weak)


@stands_for(math.remainder)
def _remainder(builder: Builder, x: Value, y: Value, /) -> Value:
    """Within two periods, the quotient is 0, 1 or 2, and a tie goes to an even one."""
    kind, nodes = _floats(builder, x, y)
    dividend, period = _widened(nodes[0]), abs(_widened(nodes[1]))
    rest = dividend.apply(Ops.REM, abs(dividend), period + period)
    once = rest - period
    rest = (rest + rest > period).where((once + once >= period).where(once - period, once), rest)
    return number(sign_bit(dividend).where(-rest, rest).cast(kind.dtype), kind.weak)
