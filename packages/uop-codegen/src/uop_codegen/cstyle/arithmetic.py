"""Elementwise ops, with uop's meanings where C leaves them undefined.

Integers wrap, nothing traps, and casts saturate. An op is left bare where its operands' bounds show
that C agrees, and is otherwise a call of a helper that is named after what it does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from uop import dtypes
from uop.dtypes import DType
from uop.errors import CompileError
from uop.ir import Group, Ops, UOp
from uop_codegen.cstyle.code import Code
from uop_codegen.cstyle.expressions import Expr, Level, held, in_c, infix, opaque, prefix

_SYMBOLS = {
    Ops.ADD: "+",
    Ops.SUB: "-",
    Ops.MUL: "*",
    Ops.DIV: "/",
    Ops.TRUNCDIV: "/",
    Ops.REM: "%",
    Ops.AND: "&",
    Ops.OR: "|",
    Ops.XOR: "^",
    Ops.SHL: "<<",
    Ops.SHR: ">>",
    Ops.LT: "<",
    Ops.LE: "<=",
    Ops.EQ: "==",
    Ops.NE: "!=",
    Ops.FLOORDIV: "/",
    Ops.MOD: "%",
}
_ON_BOOLS = {Ops.AND: "&&", Ops.OR: "||", Ops.XOR: "!="}
_AS_LOGIC = {Ops.ADD: Ops.OR, Ops.MAX: Ops.OR, Ops.MUL: Ops.AND, Ops.MIN: Ops.AND}
_WRAPPING = frozenset({Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG, Ops.SHL})


def elementwise(code: Code, node: UOp, operands: Sequence[Expr]) -> Expr:
    """One piece of a node's value, from the same piece of each of its sources."""
    op, dtype, result = node.op, node.src[-1].dtype.scalar, held(node)
    if op is Ops.CAST:
        return code.cast(convert(code, operands[0], dtype, node.dtype.scalar, result), result)
    if op is Ops.BITCAST:
        return code.bitcast(code.cast(operands[0], in_c(dtype)), result)
    if op is Ops.WHERE:
        return code.select(operands[0], *[code.cast(x, result) for x in operands[1:]])
    if dtype is dtypes.index:
        types = {result, *(x.dtype.scalar for x in operands)}
        counts_bits = op is Ops.MULHI or (op in (Ops.SHL, Ops.SHR) and node.src[1].bounds.high > 31)
        dtype = dtypes.int64 if counts_bits or dtypes.int64 in types else dtypes.int32
        operands = [code.cast(x, dtype) for x in operands]
    is_plain = _is_plain(node, dtype)
    piece = code.cast(apply(code, op, dtype, *operands, is_plain=is_plain), result)
    if op is Ops.ADD and dtype.is_integer and is_plain and _are_offsets(operands, piece):
        return piece._replace(lanes=tuple(map(_add, operands[0].lanes, operands[1].lanes)))
    return piece


def _are_offsets(terms: Sequence[Expr], total: Expr) -> bool:
    """Whether a sum is of simple scalars. So are the positions of a gather with a stride."""
    a, b = terms
    is_simple = all(lane.level <= Level.UNARY for lane in (*a.lanes, *b.lanes))
    return bool(a.lanes and b.lanes) and is_simple and a.dtype is total.dtype and a.dtype.bits >= 32


def _add(a: Expr, b: Expr) -> Expr:
    return a if b.constant == 0 else infix(a, "+", b)


def _is_plain(node: UOp, dtype: DType) -> bool:
    """Whether C's own operator is defined for all the operands that an integer op may have."""
    if not dtype.is_integer or node.op in Group.COMPARISON:
        return True
    (low, _), (least, most) = node.src[0].bounds, node.src[-1].bounds
    if node.op in (Ops.SHL, Ops.SHR):
        return bool(least >= 0 and most < dtype.bits)
    if node.op in (Ops.FLOORDIV, Ops.MOD):
        return bool(low >= 0 and least > 0)
    if node.op in Group.DIVISION:
        return bool(least > 0 or most < -1)
    if node.dtype.scalar is dtypes.index:  # Its bounds stop at the limits, even if it does not.
        return bool(dtypes.index.min < node.bounds.low and node.bounds.high < dtypes.index.max)
    return node.bounds != (dtype.min, dtype.max)


def apply(code: Code, op: Ops, dtype: DType, *operands: Expr, is_plain: bool = False) -> Expr:
    """An op on operands whose elements stand for `dtype`."""
    if dtype.is_half:
        wide = [convert(code, x, dtype, dtypes.float32) for x in operands]
        result = apply(code, op, dtypes.float32, *wide)
        return result if op in Group.COMPARISON else convert(code, result, dtypes.float32, dtype)
    if op in Group.COMPARISON:
        return code.compare(operands[0], _SYMBOLS[op], operands[1])
    if dtype.is_bool:
        return _logic(_AS_LOGIC.get(op, op), *operands)
    if op is Ops.MAX or op is Ops.MIN:
        name = "maximum" if op is Ops.MAX else "minimum"
        return code.call(name, partial(_extreme, op), operands[0].dtype, *operands)
    if dtype.is_float:
        return _on_floats(code, op, *operands)
    if op in _WRAPPING and (op is not Ops.SHL or is_plain):
        return _wrapping(code, op, operands, may_wrap=op is Ops.SHL or not is_plain)
    if op in (Ops.NOT, Ops.AND, Ops.OR, Ops.XOR) or (is_plain and op in _SYMBOLS):
        return _narrowed(code, _operator(op, *operands))
    if op is Ops.MULHI:
        return _multiply_high(code, *operands)
    if op not in _HELPERS:
        raise CompileError(f"{op.name} on {dtype} has no form in C: `decompose` must replace it")
    name, body = _HELPERS[op]
    return code.call(name, body, operands[0].dtype, *operands)


def _operator(op: Ops, a: Expr, b: Expr | None = None) -> Expr:
    return prefix("-" if op is Ops.NEG else "~", a) if b is None else infix(a, _SYMBOLS[op], b)


def _logic(op: Ops, a: Expr, b: Expr | None = None) -> Expr:
    if a.dtype.lanes > 1:
        return _operator(op, a, b)
    return prefix("!", a) if b is None else infix(a, _ON_BOOLS[op], b)


def _extreme(op: Ops, code: Code, a: Expr, b: Expr) -> Expr:
    wins = code.compare(b, "<", a) if op is Ops.MAX else code.compare(a, "<", b)
    if a.dtype.is_float:
        wins = _logic(Ops.OR, wins, code.compare(a, "!=", a))
    return code.select(wins, a, b)


def _on_floats(code: Code, op: Ops, *operands: Expr) -> Expr:
    if op in (Ops.NEG, Ops.ADD, Ops.SUB, Ops.MUL, Ops.DIV):
        return _operator(op, *operands)
    return _library(code, op, *operands)


def _library(code: Code, op: Ops, *operands: Expr) -> Expr:
    dtype, arguments = operands[0].dtype, ", ".join(x.text for x in operands)
    return opaque(f"{code.dialect.function(op, dtype)}({arguments})", dtype)


# Integers.


def _narrowed(code: Code, x: Expr) -> Expr:
    """C computes scalars of 8 and 16 bits as ints."""
    if x.dtype.lanes > 1 or x.dtype.bits >= 32:
        return x
    return code.cast(x._replace(dtype=dtypes.int32), x.dtype)


def _wrapping(code: Code, op: Ops, operands: Sequence[Expr], *, may_wrap: bool) -> Expr:
    dtype = operands[0].dtype
    if not may_wrap:
        return _narrowed(code, _operator(op, *operands))
    word = dtypes.unsigned(dtype.bits if dtype.lanes > 1 else max(dtype.bits, 32))
    return code.cast(_operator(op, *[code.cast(x, word) for x in operands]), dtype.scalar)


def _multiply_high(code: Code, a: Expr, b: Expr) -> Expr:
    dtype = a.dtype
    if dtype.bits >= 32:
        return _library(code, Ops.MULHI, a, b)
    wide = dtypes.int32 if dtype.is_signed else dtypes.uint32
    product = infix(code.cast(a, wide), "*", code.cast(b, wide))
    return code.cast(infix(product, ">>", code.literal(dtype.bits, product.dtype)), dtype.scalar)


def _absolute(code: Code, a: Expr) -> Expr:
    negative = code.compare(a, "<", code.literal(0, a.dtype))
    return code.select(negative, apply(code, Ops.NEG, a.dtype.scalar, a), a)


def _divide(op: Ops, code: Code, a: Expr, b: Expr) -> Expr:
    """The two divisors on which a machine may trap are replaced by 1."""
    dtype = a.dtype
    zero, one = code.literal(0, dtype), code.literal(1, dtype)
    is_zero = is_special = code.declare(code.compare(b, "==", zero), "is_zero")
    if dtype.is_signed:
        negates = code.declare(code.compare(b, "==", code.literal(-1, dtype)), "negates")
        is_special = _logic(Ops.OR, is_zero, negates)
    divisor = code.declare(code.select(is_special, one, b), "divisor")
    result = _narrowed(code, _operator(op, a, divisor))
    if op is Ops.REM:
        return result
    if dtype.is_signed:
        result = code.select(negates, apply(code, Ops.NEG, dtype.scalar, a), result)
    return code.select(is_zero, zero, result)


def _floor(op: Ops, code: Code, a: Expr, b: Expr) -> Expr:
    """Flooring is one step from truncating, where the signs of the remainder and `b` differ."""
    dtype, zero = a.dtype.scalar, code.literal(0, a.dtype)
    rest = code.declare(apply(code, Ops.REM, dtype, a, b), "rest")
    opposed = code.compare(apply(code, Ops.XOR, dtype, rest, b), "<", zero)
    steps = _logic(Ops.AND, code.compare(rest, "!=", zero), opposed)
    if op is Ops.MOD:
        return code.select(steps, apply(code, Ops.ADD, dtype, rest, b), rest)
    quotient = apply(code, Ops.TRUNCDIV, dtype, a, b)
    return apply(code, Ops.SUB, dtype, quotient, code.cast(steps, dtype))


def _shift(op: Ops, code: Code, a: Expr, b: Expr) -> Expr:
    dtype, last = a.dtype.scalar, code.literal(a.dtype.bits - 1, a.dtype)
    word = dtypes.unsigned(dtype.bits)
    fits = code.compare(code.cast(b, word), "<=", code.cast(last, word))
    if op is Ops.SHR and dtype.is_signed:
        return apply(code, op, dtype, a, code.select(fits, b, last), is_plain=True)
    return code.select(fits, apply(code, op, dtype, a, b, is_plain=True), code.literal(0, a.dtype))


_HELPERS: dict[Ops, tuple[str, Callable[..., Expr]]] = {
    Ops.ABS: ("absolute", _absolute),
    Ops.TRUNCDIV: ("divide", partial(_divide, Ops.TRUNCDIV)),
    Ops.REM: ("remainder", partial(_divide, Ops.REM)),
    Ops.FLOORDIV: ("floor_divide", partial(_floor, Ops.FLOORDIV)),
    Ops.MOD: ("modulo", partial(_floor, Ops.MOD)),
    Ops.SHL: ("shift_left", partial(_shift, Ops.SHL)),
    Ops.SHR: ("shift_right", partial(_shift, Ops.SHR)),
}


# Casts.


def convert(code: Code, x: Expr, source: DType, target: DType, holder: DType | None = None) -> Expr:
    """A `CAST` between element types. `holder` is a narrower type that the result is known to fit.

    A half goes through float32. `decompose` has replaced the casts which that would round twice.
    """
    lanes = x.dtype.lanes
    if source is target:
        return x
    if source.is_half:
        x = opaque(code.dialect.widen(x.text, source.vec(lanes)), dtypes.float32.vec(lanes))
    if target.is_half:
        half = target.vec(lanes)
        return opaque(code.dialect.narrow(code.cast(x, dtypes.float32).text, half), in_c(half))
    target = holder or in_c(target)
    if x.dtype.is_float and target.is_integer:
        return code.call(f"{target}_from", partial(_saturate, target), target.vec(lanes), x)
    return code.cast(x, target)


def _saturate(target: DType, code: Code, a: Expr) -> Expr:
    def limit(value: float) -> Expr:
        return code.literal(value, target.vec(a.dtype.lanes))

    # Both limits are powers of two, or 0, so floats hold them exactly.
    low = code.literal(float(target.min), a.dtype)
    beyond = code.literal(float(target.max + 1), a.dtype)
    too_high = code.declare(code.compare(beyond, "<=", a), "too_high")
    too_low = code.declare(code.compare(a, "<", low), "too_low")
    is_outside = _logic(Ops.OR, _logic(Ops.OR, too_high, too_low), code.compare(a, "!=", a))
    safe = code.declare(code.select(is_outside, code.literal(0.0, a.dtype), a), "safe")
    clamped = code.select(too_low, limit(target.min), code.cast(safe, target))
    return code.select(too_high, limit(target.max), clamped)
