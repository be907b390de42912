"""Elementwise operations with NumPy's promotion, broadcasting and edge cases."""

from __future__ import annotations

import math
from collections.abc import Callable

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DTypeError
from uop.ir import Fault, Group, Math, Ops, UOp, tensors
from uop.runtime.origins import user_origin
from uop.settings import current_options
from uop_tensor.graphs.promotion import Operand, common_dtype, convert, fits, floating, widened
from uop_tensor.shapes import broadcast
from uop_tensor.tracing.symbols import Symbol

_MODES = {"default": None, "strict": Math.STRICT, "fast": Math.FAST}
_BITWISE = frozenset({Ops.NOT, Ops.AND, Ops.OR, Ops.XOR, Ops.SHL, Ops.SHR})
_ON_BOOLEANS = {
    **dict.fromkeys((Ops.ADD, Ops.MAX, Ops.OR), Ops.OR),
    **dict.fromkeys((Ops.MUL, Ops.MIN, Ops.AND), Ops.AND),
    Ops.XOR: Ops.XOR,
}
_NAMES = {
    **{op: op.name.lower() for op in Group.ELEMENTWISE},
    **dict.fromkeys(Group.COMPARISON, "a comparison"),
    **{op: f"bitwise_{op.name.lower()}" for op in (Ops.AND, Ops.OR, Ops.XOR)},
    Ops.NOT: "bitwise_invert",
    Ops.SHL: "bitwise_left_shift",
    Ops.SHR: "bitwise_right_shift",
    Ops.SUB: "subtract",
    Ops.MUL: "multiply",
    Ops.DIV: "divide",
    Ops.FLOORDIV: "floor_divide",
    Ops.MOD: "remainder",
    Ops.TRUNCDIV: "trunc_divide",
    Ops.REM: "fmod",
    Ops.MAX: "maximum",
    Ops.MIN: "minimum",
}


def build(op: Ops, first: UOp, *others: Operand) -> UOp:
    """An op on operands that already agree, in the current math mode."""
    dtype = first.dtype
    src = (first, *[x if isinstance(x, UOp) else UOp.const(x, dtype) for x in others])
    return UOp(op, dtype, src, _MODES[current_options().math] if dtype.is_float else None)


def checked(x: UOp, ok: UOp, fault: Fault, detail: str = "") -> UOp:
    """`x`, whose readers raise `fault` on the user's line unless all of `ok` is true."""
    if ok.bounds.low:
        return x
    node = tensors.check(x, tensors.reduce(ok, Ops.AND, range(len(ok.shape))), fault)
    # Afresh, since an equal node may have been built on another line.
    node.origin = user_origin()._replace(detail=detail)
    return node


def unary(op: Ops, x: UOp) -> UOp:
    dtype = x.dtype
    if op is Ops.NOT:
        _require_bits(op, dtype)
    elif op is Ops.NEG:
        if dtype.is_bool:
            raise DTypeError("negative does not take bool. Use ~x, or logical_not.")
    elif op is Ops.ABS:
        if dtype.is_bool or dtype.is_unsigned:
            return x
    elif not dtype.is_float:
        return x if op in Group.ROUNDING else build(op, x.cast(dtypes.float32))
    return build(op, x)


def binary(op: Ops, a: Operand, b: Operand) -> UOp:
    dtype = common_dtype((a, b))
    if op in Group.COMPARISON:
        return _compare(op, a, b, dtype)
    if op in _BITWISE:
        _require_bits(op, dtype)
    elif op is Ops.DIV:
        dtype = floating(dtype)
    if dtype.is_bool and op not in _ON_BOOLEANS:
        if op is Ops.SUB:
            raise DTypeError("subtract does not take two bool operands. Use ^, or logical_xor.")
        dtype = dtypes.int8
    x, y = convert(a, dtype), convert(b, dtype)
    if x.shape != y.shape:
        x, y = broadcast((x, y), _NAMES[op])
    if op is Ops.POW:
        return _float_power(x, y) if dtype.is_float else _integer_power(x, y, b)
    if dtype.is_float and op in _FLOAT_DIVISIONS:
        wide = widened(dtype)
        return _FLOAT_DIVISIONS[op](x.cast(wide), y.cast(wide)).cast(dtype)
    return build(_ON_BOOLEANS[op] if dtype.is_bool else op, x, y)


def select(condition: Operand, a: Operand, b: Operand) -> UOp:
    dtype = common_dtype((a, b))
    operands = (convert(condition, dtypes.bool_), convert(a, dtype), convert(b, dtype))
    return UOp(Ops.WHERE, dtype, tuple(broadcast(operands, "where")))


def _require_bits(op: Ops, dtype: DType) -> None:
    if dtype.is_float:
        raise DTypeError(f"{_NAMES[op]} takes integers or booleans, but its operands give {dtype}")


def _compare(op: Ops, a: Operand, b: Operand, dtype: DType) -> UOp:
    """Integers compare by value, even where no dtype holds both."""
    if isinstance(a, UOp) and isinstance(b, UOp):
        if dtype.is_float and a.dtype.is_integer and b.dtype.is_integer:
            a, b = broadcast((a, b), _NAMES[op])
            signed = a if a.dtype.is_signed else b
            if_negative = _outcome(op, first_is_less=signed is a)
            as_unsigned = _compare(op, a.cast(dtypes.uint64), b.cast(dtypes.uint64), dtypes.uint64)
            return (signed < 0).where(if_negative, as_unsigned)
    else:
        tensor, weak = (a, b) if isinstance(a, UOp) else (b, a)
        assert isinstance(tensor, UOp) and not isinstance(weak, UOp)
        if not fits(weak, dtype):
            outcome = _outcome(op, first_is_less=(weak > 0) == (tensor is a))
            return tensors.expand(UOp.const(outcome, dtypes.bool_), tensor.shape)
    if dtype.is_bool and op in (Ops.LT, Ops.LE):
        dtype = dtypes.uint8
    return UOp(
        op, dtypes.bool_, tuple(broadcast((convert(a, dtype), convert(b, dtype)), _NAMES[op]))
    )


def _outcome(op: Ops, *, first_is_less: bool) -> bool:
    """A comparison of operands that are known to differ."""
    return op is Ops.NE or (op is not Ops.EQ and first_is_less)


def sign_bit(x: UOp) -> UOp:
    x = x.cast(floating(x.dtype))
    return x.bitcast(dtypes.signed(x.dtype.bits)) < 0


def copy_sign(a: Operand, b: Operand) -> UOp:
    dtype = floating(common_dtype((a, b)))
    x, y = broadcast((convert(a, dtype), convert(b, dtype)), "copysign")
    return sign_bit(x).ne(sign_bit(y)).where(-x, x)  # No gradient would pass through the bits.


def _rounds_up(rest: UOp, y: UOp) -> UOp:
    """Whether truncation, which left `rest`, gave a quotient above the floor."""
    return rest.ne(0.0) & (rest < 0.0).ne(y < 0.0)


def _float_remainder(x: UOp, y: UOp) -> UOp:
    rest = build(Ops.REM, x, y)
    rest = _rounds_up(rest, y).where(build(Ops.ADD, rest, y), rest)
    return (y < 0.0).where(-(0.0 - rest), rest + 0.0)  # A zero takes the sign of y.


def _float_quotient(x: UOp, y: UOp, *, floor: bool) -> UOp:
    """From the exact remainder, since the rounded `x / y` may lie across an integer."""
    rest, plain = build(Ops.REM, x, y), build(Ops.DIV, x, y)
    near = build(Ops.DIV, build(Ops.SUB, x, rest), y)
    if not floor:
        return rest.ne(rest).where(plain, copy_sign(build(Ops.ROUND, near), plain))
    near = _rounds_up(rest, y).where(build(Ops.SUB, near, 1.0), near)
    whole = build(Ops.FLOOR, near)
    whole = (build(Ops.SUB, near, whole) > 0.5).where(build(Ops.ADD, whole, 1.0), whole)
    return y.eq(0.0).where(plain, copy_sign(whole, plain))


_FLOAT_DIVISIONS: dict[Ops, Callable[[UOp, UOp], UOp]] = {
    Ops.MOD: _float_remainder,
    Ops.FLOORDIV: lambda x, y: _float_quotient(x, y, floor=True),
    Ops.TRUNCDIV: lambda x, y: _float_quotient(x, y, floor=False),
}


def _float_power(x: UOp, y: UOp) -> UOp:
    """Exponents whose short form stays within the error of `POW` get that form."""
    if y.op is not Ops.CONST or y.arg not in (0, 1, 2, 3, 4, -1, 0.5, -0.5):
        return build(Ops.POW, x, y)
    base = x.cast(widened(x.dtype))
    if abs(y.arg) == 0.5:
        # Unlike sqrt, pow gives 0.0 for -0.0, and infinity for -infinity.
        result = base.eq(-math.inf).where(math.inf, build(Ops.ABS, build(Ops.SQRT, base)))
    else:
        result = _repeated_product(base, int(abs(y.arg)))
    if y.arg < 0:
        result = build(Ops.DIV, UOp.const(1.0, base.dtype), result)
    return result.cast(x.dtype)


def _repeated_product(x: UOp, exponent: int) -> UOp:
    if exponent == 0:
        return tensors.expand(UOp.const(1, x.dtype), x.shape)
    result = x
    for bit in f"{exponent:b}"[1:]:
        result = build(Ops.MUL, result, result)
        result = build(Ops.MUL, result, x) if bit == "1" else result
    return result


def _integer_power(x: UOp, y: UOp, given: Operand) -> UOp:
    message = "an integer cannot be raised to a negative integer power: cast it to a float first"
    if not isinstance(given, UOp) and given < 0:
        raise ValueError(f"{message} (the exponent is {given})")
    # A larger exponent stays a number in the graph, so that one that changes can be lifted.
    if y.op is Ops.CONST and 0 <= y.arg <= 4:
        return _repeated_product(x, y.arg)
    result, square = UOp.const(1, x.dtype), x
    for bit in range(min(int(y.bounds.high).bit_length() | 7, y.dtype.bits - y.dtype.is_signed)):
        result = (y & 1 << bit).ne(0).where(result * square, result)
        square = square * square
    if isinstance(given, Symbol):
        return result
    return checked(result, y >= 0, Fault("ValueError", message))
