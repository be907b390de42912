"""What each elementwise op computes, on NumPy arrays and scalars alike, for all three levels.

Callers silence NumPy's floating-point warnings, since no op of the IR traps.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from uop.dtypes import DType, Scalar
from uop.ir import Group, Ops, UOp
from uop_interp.rounding import Value, cast, multiply_add, narrow, widen

Function = Callable[..., Value]


def constant(value: Scalar, dtype: DType) -> Value:
    """A NumPy scalar, or an array for a vector dtype."""
    element = dtype.numpy.type(dtype.scalar.convert(value))
    return element if dtype.lanes == 1 else np.full(dtype.lanes, element, dtype.numpy)


def function_of(node: UOp) -> Function:
    """The function from the values of an elementwise node's sources to its own."""
    return function_for(node.op, node.dtype.scalar, node.src[-1].dtype.scalar)


@functools.cache
def function_for(op: Ops, result: DType, operand: DType) -> Function:
    if op is Ops.CAST:
        return lambda x: cast(x, operand, result)
    if op is Ops.BITCAST:
        return lambda x: x.view(result.numpy)
    if op is Ops.MULADD:
        return lambda a, b, c: multiply_add(a, b, c, result)
    if op is Ops.REM and operand.is_integer:
        return _remainder
    function = _FUNCTIONS[op]
    if op in Group.TRANSCENDENTAL or (result.is_half and op not in _BIT_EXACT):
        return lambda *operands: narrow(function(*map(widen, operands)), result)
    return function


def _select(condition: Value, yes: Value, no: Value) -> Value:
    if condition.ndim == yes.ndim == no.ndim == 0:
        return yes if condition else no
    return np.where(condition, yes, no)


def _remainder(a: Value, b: Value) -> Value:
    floored = a % b
    return np.where((floored != 0) & ((a < 0) != (b < 0)), floored - b, floored)[()]


def _truncating_divide(a: Value, b: Value) -> Value:
    return (a - _remainder(a, b)) // b


def _multiply_high(a: Value, b: Value) -> Value:
    dtype = a.dtype
    if dtype.itemsize < 8:
        wide = np.dtype(f"{dtype.kind}8")
        return (a.astype(wide) * b.astype(wide) >> 8 * dtype.itemsize).astype(dtype)
    # Schoolbook, on 32-bit digits. The high digits keep the sign; the low ones have none.
    (a_high, a_low), (b_high, b_low) = _words(a), _words(b)
    carry = (a_low.astype(np.uint64) * b_low.astype(np.uint64) >> 32).astype(dtype)
    middle_high, middle_low = _words(a_high * b_low + carry)
    return a_high * b_high + middle_high + (a_low * b_high + middle_low >> 32)


def _words(x: Value) -> tuple[Value, Value]:
    return x >> 32, x & 0xFFFFFFFF


_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA


def _threefry(counter: Value, key: Value) -> Value:
    high, low = (word.astype(np.uint32) for word in _words(counter))
    key_high, key_low = (word.astype(np.uint32) for word in _words(key))
    keys = (key_low, key_high, key_low ^ key_high ^ _KEY_PARITY)
    low, high = low + key_low, high + key_high
    for number in range(20):
        rotation = _ROTATIONS[number % 8]
        low = low + high
        high = (high << rotation | high >> 32 - rotation) ^ low
        if number % 4 == 3:
            injection = number // 4 + 1
            low, high = low + keys[injection % 3], high + keys[(injection + 1) % 3] + injection
    return high.astype(np.uint64) << 32 | low.astype(np.uint64)


_BIT_EXACT = frozenset({Ops.NEG, Ops.ABS, Ops.WHERE})

# NumPy's own division and shifts already have the IR's edge cases.
_FUNCTIONS: dict[Ops, Function] = {
    Ops.NEG: operator.neg,
    Ops.NOT: operator.invert,
    Ops.ABS: np.abs,
    Ops.SQRT: np.sqrt,
    Ops.FLOOR: np.floor,
    Ops.CEIL: np.ceil,
    Ops.TRUNC: np.trunc,
    Ops.ROUND: np.rint,
    Ops.EXP: np.exp,
    Ops.EXP2: np.exp2,
    Ops.LOG: np.log,
    Ops.LOG2: np.log2,
    Ops.SIN: np.sin,
    Ops.COS: np.cos,
    Ops.TANH: np.tanh,
    Ops.ERF: np.vectorize(math.erf, otypes=[np.float64]),
    Ops.ADD: operator.add,
    Ops.SUB: operator.sub,
    Ops.MUL: operator.mul,
    Ops.MULHI: _multiply_high,
    Ops.DIV: operator.truediv,
    Ops.FLOORDIV: operator.floordiv,
    Ops.MOD: operator.mod,
    Ops.TRUNCDIV: _truncating_divide,
    Ops.REM: np.fmod,
    Ops.POW: np.float_power,  # `np.power` takes a square root for 0.5, which differs at -inf.
    Ops.MAX: np.maximum,
    Ops.MIN: np.minimum,
    Ops.AND: operator.and_,
    Ops.OR: operator.or_,
    Ops.XOR: operator.xor,
    Ops.SHL: operator.lshift,
    Ops.SHR: operator.rshift,
    Ops.THREEFRY: _threefry,
    Ops.LT: operator.lt,
    Ops.LE: operator.le,
    Ops.EQ: operator.eq,
    Ops.NE: operator.ne,
    Ops.WHERE: _select,
}
