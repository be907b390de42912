"""Random numbers that are functions of a key and a counter, and so of no order of a loop."""

from __future__ import annotations

import math

from uop import dtypes
from uop.ir import Ops, UOp
from uop.ir.formulas import sqrt
from uop_kernel import intrinsics
from uop_kernel.library.creation import dtype_from
from uop_kernel.library.python import as_scalar
from uop_kernel.library.rules import stands_for
from uop_kernel.source import RefusalError
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.values import Number, ScalarType, Value, describe, is_constant


def _word(builder: Builder, value: Value) -> UOp:
    value = as_scalar(builder, value)
    if not builder.scalars.type_of(value).dtype.is_integer:
        raise RefusalError(
            f"a key or a counter must be an integer, not {describe(value)}", "Use `int(x)`."
        )
    return UOp.const(value, dtypes.uint64) if is_constant(value) else value.node.cast(dtypes.uint64)


def _float_type(builder: Builder, dtype: Value) -> ScalarType:
    if dtype is float:
        return builder.scalars.float
    chosen = dtype_from(builder, dtype)
    if chosen not in (dtypes.float32, dtypes.float64):
        raise RefusalError(f"cannot draw numbers of {chosen}", "Use np.float32 or np.float64.")
    return ScalarType(chosen)


@stands_for(intrinsics.random_bits)
def _bits(builder: Builder, key: Value, counter: Value) -> Number:
    word = _word(builder, counter)
    return Number(word.apply(Ops.THREEFRY, word, _word(builder, key)))


@stands_for(intrinsics.random_uniform)
def _uniform(builder: Builder, key: Value, counter: Value, dtype: Value = float) -> Number:
    kind = _float_type(builder, dtype)
    digits = intrinsics.DIGITS[kind.dtype.bits]
    whole = (_bits(builder, key, counter).node >> 64 - digits).cast(dtypes.signed(kind.dtype.bits))
    return Number(whole.cast(kind.dtype) * 2.0**-digits, kind.weak)


@stands_for(intrinsics.random_normal)
def _normal(builder: Builder, key: Value, counter: Value, dtype: Value = float) -> Number:
    kind, bits = _float_type(builder, dtype), _bits(builder, key, counter).node
    high, low = (half.cast(dtypes.uint32).cast(kind.dtype) for half in (bits >> 32, bits))
    chance, angle = (high + 0.5) * 2.0**-32, low * (math.tau * 2.0**-32)
    radius = sqrt(chance.apply(Ops.LOG, chance) * -2.0)
    return Number(radius * angle.apply(Ops.COS, angle), kind.weak)
