"""Elementwise operations with NumPy's promotion, broadcasting and edge cases."""

from __future__ import annotations

from collections.abc import Callable

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DTypeError
from uop.ir import Fault, Group, Math, Ops, UOp, formulas, tensors
from uop.runtime.origins import user_origin
from uop.settings import current_options
from uop_tensor.gradients import history
from uop_tensor.graphs.promotion import Operand, common_dtype, convert, fits, floating
from uop_tensor.shapes import broadcast
from uop_tensor.tracing.symbols import Symbol

_MODES = {"default": None, "strict": Math.STRICT, "fast": Math.FAST}
_BITWISE = frozenset({Ops.NOT, Ops.AND, Ops.OR, Ops.XOR, Ops.SHL, Ops.SHR})
ON_BOOLEANS = {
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


def _in_math_mode(result: UOp, *operands: UOp) -> UOp:
    """A formula, with each float op between its operands and its result in the current mode."""
    mode = _MODES[current_options().math]
    if mode is None:
        return result
    new: dict[UOp, UOp] = {}
    for node in result.toposort(lambda node: node not in operands):
        has_mode = node.dtype.is_float and node.op in Group.UNARY | Group.BINARY
        src = [new.get(source, source) for source in node.src]
        new[node] = node.replace(src=src, arg=mode if has_mode else node.arg)
    return new.get(result, result)


def checked(x: UOp, ok: UOp, fault: Fault, detail: str = "") -> UOp:
    """`x`, whose readers raise `fault` on the user's line unless all of `ok` is true."""
    if ok.bounds.low:
        return x
    node = tensors.check(x, tensors.reduce(ok, Ops.AND, range(len(ok.shape))), fault)
    # Afresh, since an equal node may have been built on another line.
    node.origin = user_origin()._replace(detail=detail)
    return node


def level_in(value: UOp, x: UOp) -> UOp:
    """`value`, which does not vary with `x`. As through a rounding, `x` gets a gradient of 0."""
    if not history.READS or not x.dtype.is_float:
        return value
    return UOp.const(True, dtypes.bool_).where(value, x.apply(Ops.FLOOR, x))  # It folds away.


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
    if dtype.is_bool and op not in ON_BOOLEANS:
        if op is Ops.SUB:
            raise DTypeError("subtract does not take two bool operands. Use ^, or logical_xor.")
        dtype = dtypes.int8
    x, y = convert(a, dtype), convert(b, dtype)
    if x.shape != y.shape:
        x, y = broadcast((x, y), _NAMES[op])
    if op is Ops.POW and dtype.is_float:
        power = tensors.expand(_in_math_mode(formulas.power(x, y), x, y), x.shape or y.shape)
        return level_in(power, x) if y.op is Ops.CONST and y.arg == 0 else power
    if op is Ops.POW:
        return _integer_power(x, y, b)
    if dtype.is_float and op in formulas.DIVISIONS:
        return on_floats(formulas.DIVISIONS[op], _NAMES[op], x, y)
    return build(ON_BOOLEANS[op] if dtype.is_bool else op, x, y)


def on_floats(formula: Callable[..., UOp], name: str, *given: Operand, widen: bool = True) -> UOp:
    """A function of floats. Unless it works on their bits, halves are computed in float32."""
    dtype = floating(common_dtype(given))
    operands = broadcast([convert(x, dtype) for x in given], name)
    operands = [x.cast(dtypes.widened(dtype)) for x in operands] if widen else operands
    result = _in_math_mode(formula(*operands), *operands)
    return result.cast(dtype) if result.dtype.is_float else result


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
            return tensors.full(outcome, dtypes.bool_, tensor.shape)
    if dtype.is_bool and op in (Ops.LT, Ops.LE):
        dtype = dtypes.uint8
    return UOp(
        op, dtypes.bool_, tuple(broadcast((convert(a, dtype), convert(b, dtype)), _NAMES[op]))
    )


def _outcome(op: Ops, *, first_is_less: bool) -> bool:
    """A comparison of operands that are known to differ."""
    return op is Ops.NE or (op is not Ops.EQ and first_is_less)


def _repeated_product(x: UOp, exponent: int) -> UOp:
    return tensors.expand(formulas.repeated_product(x, exponent), x.shape)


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
