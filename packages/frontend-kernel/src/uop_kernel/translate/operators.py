"""Python's operators on any values: numbers, small arrays, tuples and constants."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial

from uop import dtypes
from uop.ir import Ops, UOp
from uop_kernel.library import matrices
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.sequences import Items, spell_out
from uop_kernel.translate.values import BOOL, Number, Value, View, describe, is_scalar

OPERATORS: dict[type, Ops] = {
    ast.Add: Ops.ADD,
    ast.Sub: Ops.SUB,
    ast.Mult: Ops.MUL,
    ast.Div: Ops.DIV,
    ast.Pow: Ops.POW,
    ast.FloorDiv: Ops.FLOORDIV,
    ast.Mod: Ops.MOD,
    ast.LShift: Ops.SHL,
    ast.RShift: Ops.SHR,
    ast.BitAnd: Ops.AND,
    ast.BitOr: Ops.OR,
    ast.BitXor: Ops.XOR,
}
_COMPARISONS: dict[type, Ops] = {
    ast.Lt: Ops.LT,
    ast.LtE: Ops.LE,
    ast.Gt: Ops.LT,
    ast.GtE: Ops.LE,
    ast.Eq: Ops.EQ,
    ast.NotEq: Ops.NE,
}


def truth(builder: Builder, value: Value) -> UOp:
    if isinstance(value, View):
        shape = arrays.small_shape(builder, value)
        if any(size != 1 for size in shape):
            raise RefusalError(f"{describe(value)} has no truth value", "Use `any` or `all`.")
        (value,) = arrays.elements_of(builder, value).items
    if isinstance(value, Number):
        return builder.scalars.node(value, dtypes.bool_)
    if isinstance(value, Items):
        raise RefusalError("a range or an iterator has no truth value here", "Test its `len`.")
    return UOp.const(bool(value), dtypes.bool_)


def operate(builder: Builder, operator: ast.operator, a: Value, b: Value) -> Value:
    if isinstance(operator, ast.MatMult):
        return matrices.matmul(builder, a, b)
    if tuple in (type(a), type(b)) and not isinstance(a, View) and not isinstance(b, View):
        kinds = {type(a), type(b)}
        if (type(operator), kinds) in ((ast.Add, {tuple}), (ast.Mult, {tuple, int})):
            return a + b if isinstance(operator, ast.Add) else a * b
        raise RefusalError("a tuple or a list has no arithmetic", "Use `np.array([...])`.")
    function = partial(builder.scalars.binary, OPERATORS[type(operator)])
    return arrays.elementwise(builder, function, a, b)


def compare(builder: Builder, operator: ast.cmpop, a: Value, b: Value) -> Value:
    is_negated = isinstance(operator, ast.IsNot | ast.NotIn | ast.NotEq)
    is_numeric = [is_scalar(x) or isinstance(x, View) for x in (a, b)]
    if isinstance(operator, ast.Is | ast.IsNot):
        if any(isinstance(x, Number | View) for x in (a, b)) and all(is_numeric):
            raise RefusalError("`is` cannot compare values of the run", "Use `==`.")
        return (a is b) != is_negated
    if isinstance(operator, ast.In | ast.NotIn):
        tests = [compare(builder, ast.Eq(), a, item) for item in spell_out(builder, b)]
        return _combine_tests(builder, Ops.OR, tests, is_negated)
    if isinstance(operator, ast.Eq | ast.NotEq):
        if type(a) is tuple and type(b) is tuple:
            tests = list(map(partial(compare, builder, ast.Eq()), a, b))
            return _combine_tests(builder, Ops.AND, [len(a) == len(b), *tests], is_negated)
        if not all(is_numeric) and not (isinstance(a, View) or isinstance(b, View)):
            return (not any(is_numeric) and bool(a == b)) != is_negated
    if not any(is_numeric):
        raise RefusalError(f"cannot order {describe(a)} and {describe(b)}", "Compare numbers.")
    operands = (b, a) if isinstance(operator, ast.Gt | ast.GtE) else (a, b)
    function = partial(builder.scalars.binary, _COMPARISONS[type(operator)])
    return arrays.elementwise(builder, function, *operands)


def _combine_tests(builder: Builder, op: Ops, tests: Sequence[Value], is_negated: bool) -> Value:
    result: Value = op is Ops.AND
    for test in tests:
        result = builder.scalars.binary(op, result, builder.scalars.convert(test, BOOL))
    return builder.scalars.binary(Ops.XOR, result, is_negated)
