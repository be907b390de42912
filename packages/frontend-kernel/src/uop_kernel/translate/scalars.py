"""Arithmetic on scalars, with NumPy's promotion and edge cases.

Types form one chain, so that inference by joining ends: bool, `int`, the integer dtypes, `float`,
the float dtypes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Group, Ops, UOp, formulas, loops
from uop_kernel.source import RefusalError
from uop_kernel.translate.values import (
    BOOL,
    INT,
    Number,
    ScalarType,
    Value,
    describe,
    identity,
    is_constant,
    number,
)
from uop_kernel.translate.wrapping import apply_wrapping

MAX_CONSTANT_BITS = 8192
ON_BOOLEANS = {
    **dict.fromkeys((Ops.ADD, Ops.MAX, Ops.OR), Ops.OR),
    **dict.fromkeys((Ops.MUL, Ops.MIN, Ops.AND), Ops.AND),
    Ops.XOR: Ops.XOR,
}
_BITWISE = frozenset({Ops.AND, Ops.OR, Ops.XOR, Ops.SHL, Ops.SHR})
_IN_PYTHON: dict[Ops, Callable[[Any, Any], Any]] = {
    Ops.ADD: operator.add,
    Ops.SUB: operator.sub,
    Ops.MUL: operator.mul,
    Ops.POW: operator.pow,
    Ops.DIV: operator.truediv,
    Ops.FLOORDIV: operator.floordiv,
    Ops.MOD: operator.mod,
    Ops.AND: operator.and_,
    Ops.OR: operator.or_,
    Ops.XOR: operator.xor,
    Ops.SHL: operator.lshift,
    Ops.SHR: operator.rshift,
    Ops.MAX: max,
    Ops.MIN: min,
    Ops.LT: operator.lt,
    Ops.LE: operator.le,
    Ops.EQ: operator.eq,
    Ops.NE: operator.ne,
}


def join(a: ScalarType, b: ScalarType) -> ScalarType:
    if _rank(a) != _rank(b):
        return max(a, b, key=_rank)
    return ScalarType(dtypes.promote(a.dtype, b.dtype), a.weak)


def _rank(kind: ScalarType) -> tuple[bool, bool, bool]:
    return kind.dtype.is_float, kind.dtype.is_integer, not kind.weak


class Scalars:
    def __init__(self, default_float: DType, check: Callable[[UOp, str, str], object]) -> None:
        self.float = ScalarType(default_float, weak=True)
        self._check = check

    def type_of(self, value: Value) -> ScalarType:
        if isinstance(value, Number):
            return ScalarType(value.node.dtype, value.weak)
        if not is_constant(value):
            raise RefusalError(f"a number is needed, not {describe(value)}", "Give one number.")
        return {bool: BOOL, int: INT, float: self.float}[type(value)]

    def common(self, values: Iterable[Value]) -> ScalarType:
        return reduce(join, map(self.type_of, values))

    def node(self, value: Value, dtype: DType) -> UOp:
        """The value in a dtype. A Python integer must fit it."""
        self.type_of(value)
        if isinstance(value, Number):
            if value.node.op is not Ops.CONST:
                return value.node.cast(dtype)
            value = value.node.arg
        elif dtype.is_integer and type(value) is int and not dtype.min <= value <= dtype.max:
            name = "a 64-bit int" if dtype is dtypes.index else dtype.name
            raise RefusalError(
                f"the Python integer {value} is out of range for {name}",
                "Cast the other numbers to a dtype that holds it, as in `np.uint64(x)`.",
            )
        return UOp.const(value, dtype)

    def convert(self, value: Value, kind: ScalarType) -> Value:
        if is_constant(value) and kind.weak:
            if kind.dtype.is_float:
                return dtypes.float64.convert(value)
            if type(value) is not float:
                return bool(value) if kind.dtype.is_bool else int(value)
        return number(self.node(value, kind.dtype), kind.weak)

    def floating(self, *values: Value) -> ScalarType:
        kind = self.common(values)
        return kind if kind.dtype.is_float else self.float

    def negate(self, value: Value) -> Value:
        kind = self.type_of(value)
        if is_constant(value):
            return -value
        if kind.dtype.is_bool and not kind.weak:
            raise RefusalError("`-` does not take a NumPy bool", "Use `not`, or `int(x)`.")
        kind = INT if kind == BOOL else kind
        return Number(apply_wrapping(Ops.NEG, self.node(value, kind.dtype)), kind.weak)

    def invert(self, value: Value) -> Value:
        kind = self.type_of(value)
        _require_bits(kind)
        if is_constant(value):
            return ~int(value)
        kind = INT if kind == BOOL else kind
        return Number(~self.node(value, kind.dtype), kind.weak)

    def binary(self, op: Ops, a: Value, b: Value) -> Value:
        kind = self.common((a, b))
        if op in _BITWISE:
            _require_bits(kind)
        if is_constant(a) and is_constant(b) and (folded := _fold(op, a, b)) is not None:
            return self.convert(folded, kind) if op in (Ops.MAX, Ops.MIN) else folded
        if op in Group.COMPARISON:
            weak = self.type_of(a).weak and self.type_of(b).weak
            return number(self._compare(op, a, b, kind.dtype), weak)
        kind = self._result_type(op, a, b, kind)
        x, y = self.node(a, kind.dtype), self.node(b, kind.dtype)
        if op is Ops.POW:
            result = formulas.power(x, y) if kind.dtype.is_float else self._integer_power(x, y)
        elif kind.dtype.is_float and op in (Ops.FLOORDIV, Ops.MOD):
            wide = dtypes.widened(kind.dtype)
            result = formulas.DIVISIONS[op](x.cast(wide), y.cast(wide)).cast(kind.dtype)
        else:
            result = combine(ON_BOOLEANS[op] if kind.dtype.is_bool else op, x, y)
        return number(result, kind.weak)

    def _result_type(self, op: Ops, a: Value, b: Value, kind: ScalarType) -> ScalarType:
        if op is Ops.DIV or (op is Ops.POW and kind.weak and is_constant(b) and b < 0):
            return self.floating(a, b)
        if kind == BOOL and op not in (Ops.AND, Ops.OR, Ops.XOR, Ops.MAX, Ops.MIN):
            return INT
        if kind.dtype.is_bool and op not in ON_BOOLEANS:
            if op is Ops.SUB:
                raise RefusalError("`-` does not take two NumPy bools", "Use `^`, or `int(x)`.")
            return ScalarType(dtypes.int8)
        if kind == INT and ScalarType(dtypes.bool_) in (self.type_of(a), self.type_of(b)):
            return ScalarType(dtypes.int64)
        return kind

    def _compare(self, op: Ops, a: Value, b: Value, dtype: DType) -> UOp:
        """Integers compare by value, even where no dtype holds both."""
        kinds = self.type_of(a), self.type_of(b)
        if not any(kind.dtype.is_float for kind in kinds):
            spans = [(x, x) if is_constant(x) else x.node.bounds for x in (a, b)]
            if spans[0][1] < spans[1][0] or spans[1][1] < spans[0][0]:
                return UOp.const(_IN_PYTHON[op](spans[0][0], spans[1][0]), dtypes.bool_)
            low, high = min(span[0] for span in spans), max(span[1] for span in spans)
            if low < 0 and high > dtypes.int64.max:
                first_is_signed = spans[0][0] < 0
                x, y = self.node(a, dtypes.uint64), self.node(b, dtypes.uint64)
                if_negative = _IN_PYTHON[op](*((0, 1) if first_is_signed else (1, 0)))
                is_negative = (x if first_is_signed else y).cast(dtypes.int64) < 0
                return is_negative.where(if_negative, x.apply(op, x, y))
            if dtype.is_bool or dtype.is_float or low < dtype.min or high > dtype.max:
                dtype = dtypes.uint64 if high > dtypes.int64.max else dtypes.index
        x, y = self.node(a, dtype), self.node(b, dtype)
        return x.apply(op, x, y)

    def _integer_power(self, x: UOp, y: UOp) -> UOp:
        self._check(y >= 0, "ValueError", "an integer cannot be raised to a negative integer power")
        if y.op is Ops.CONST:
            return formulas.repeated_product(x, max(y.arg, 0), partial(combine, Ops.MUL))

        def step(running: UOp, result: UOp, square: UOp, rest: UOp) -> tuple[UOp, ...]:
            result = (rest & 1).ne(0).where(combine(Ops.MUL, result, square), result)
            return rest > 1, result, combine(Ops.MUL, square, square), rest >> 1

        return loops.loop(loops.new_scope(), (y > 0, UOp.const(1, x.dtype), x, y), step, 0)[1]


def combine(op: Ops, x: UOp, y: UOp) -> UOp:
    """A binary op on nodes of one dtype."""
    if op in Group.REDUCTION and (unit := identity(op, x.dtype)) in (x, y):
        return y if x is unit else x
    return apply_wrapping(op, x, y)


def _fold(op: Ops, a: Any, b: Any) -> Any:
    """What Python gives, unless it raises or leaves the real numbers."""
    if a != a or b != b:
        return None
    if type(a) is int and type(b) is int and a and _least_bits(op, a, b) > MAX_CONSTANT_BITS:
        raise RefusalError(
            f"this Python integer has over {MAX_CONSTANT_BITS:,} bits",
            "Cast a number to a dtype, as in `np.uint64(x)`, for arithmetic that wraps.",
        )
    try:
        result = _IN_PYTHON[op](a, b)
    except (ArithmeticError, ValueError):
        return None
    return result if is_constant(result) else None


def _least_bits(op: Ops, a: int, b: int) -> int:
    """Of the result of an op that can make an integer far longer than its operands."""
    bits = a.bit_length() - 1
    return {Ops.POW: bits * b, Ops.SHL: bits + b, Ops.MUL: bits + b.bit_length()}.get(op, 0)


def _require_bits(kind: ScalarType) -> None:
    if kind.dtype.is_float:
        raise RefusalError(
            f"a bitwise operator takes integers or booleans, but its operands give {kind}",
            "Cast them to one integer dtype first, as in `np.int64(x)`.",
        )
