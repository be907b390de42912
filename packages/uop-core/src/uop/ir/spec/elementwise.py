"""The spec of what every level shares: constants, variables and elementwise ops."""

from __future__ import annotations

from collections.abc import Callable
from types import NoneType
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir.args import Math, Variable
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.spec.forms import ELEMENT, Form, Problems, Role, expect_dtype


class _Domain(NamedTuple):
    name: str
    holds: Callable[[DType], bool]


_ANY = _Domain("any dtype", lambda _: True)
_NUMBERS = _Domain("numbers", lambda dtype: not dtype.is_bool)
_FLOATS = _Domain("floats", lambda dtype: dtype.is_float)
_INTEGERS = _Domain("integers", lambda dtype: dtype.is_integer)
_BITS = _Domain("integers or bool", lambda dtype: not dtype.is_float)

_DOMAINS: dict[Ops, _Domain] = {
    **dict.fromkeys((Ops.CAST, Ops.EQ, Ops.NE, Ops.WHERE), _ANY),
    **dict.fromkeys((Ops.BITCAST, Ops.NEG, Ops.ABS, Ops.ADD, Ops.SUB, Ops.MUL), _NUMBERS),
    **dict.fromkeys((Ops.MAX, Ops.MIN, Ops.REM, Ops.LT, Ops.LE), _NUMBERS),
    **dict.fromkeys(Group.ROUNDING | Group.TRANSCENDENTAL, _FLOATS),
    **dict.fromkeys((Ops.DIV, Ops.SQRT, Ops.MULADD), _FLOATS),
    **dict.fromkeys((Ops.FLOORDIV, Ops.MOD, Ops.TRUNCDIV, Ops.MULHI, Ops.SHL, Ops.SHR), _INTEGERS),
    **dict.fromkeys((Ops.NOT, Ops.AND, Ops.OR, Ops.XOR), _BITS),
    Ops.THREEFRY: _Domain("uint64", lambda dtype: dtype.scalar is dtypes.uint64),
}


def check_domain(op: Ops, dtype: DType) -> Problems:
    if not _DOMAINS[op].holds(dtype):
        yield f"{op.name} takes {_DOMAINS[op].name}, not {dtype}"


def check_reduction(op: Ops, dtype: DType) -> Problems:
    if op not in Group.REDUCTION:
        names = ", ".join(reduction.name for reduction in sorted(Group.REDUCTION))
        yield f"it combines with one of {names}, not {op!r}"
    yield from check_domain(op, dtype)


def combines_elements(node: UOp) -> Problems:
    """For a node whose argument is an op that combines its first source's elements, or `None`."""
    if node.arg is not None:
        yield from check_reduction(node.arg, node.src[0].dtype.scalar)


def reduces_elements(node: UOp) -> Problems:
    """For a node whose argument is a `Reduction`."""
    return check_reduction(node.arg.op, node.dtype)


def _constant(node: UOp) -> Problems:
    held = node.dtype.scalar.convert(node.arg)
    if type(held) is not type(node.arg) or (held != node.arg and held == held):
        yield f"its value must be one that {node.dtype} holds, such as {held!r}"


def _variable(node: UOp) -> Problems:
    _, low, high = node.arg
    if not node.dtype.min <= low <= high <= node.dtype.max:
        yield f"its bounds must be in order and within {node.dtype}, but are [{low}, {high}]"


def _operands(node: UOp) -> Problems:
    op, operand = node.op, node.src[-1].dtype
    for slot, source in enumerate(node.src):
        if op is Ops.WHERE and slot == 0:
            yield from expect_dtype("its condition", source.dtype, dtypes.bool_.vec(operand.lanes))
        elif source.dtype is not operand:
            yield f"its operands must have one dtype, but have {source.dtype} and {operand}"
    yield from check_domain(op, operand)
    if node.arg is not None and not (operand.is_float or node.dtype.is_float):
        yield f"only a float op has a math mode, but this one on {operand} has {node.arg!r}"


def _result(node: UOp) -> Problems:
    op, operand = node.op, node.src[-1].dtype
    if op in Group.CONVERSION:
        wanted = node.dtype.vec(operand.lanes)
    else:
        wanted = dtypes.bool_.vec(operand.lanes) if op in Group.COMPARISON else operand
    yield from expect_dtype("its dtype", node.dtype, wanted)
    if op is Ops.BITCAST and (node.dtype.is_bool or node.dtype.bits != operand.bits):
        yield f"it needs numbers of equal widths, but goes from {operand} to {node.dtype}"


def shared_forms(value: Role, *rules: Callable[[UOp], Problems]) -> dict[Ops, Form]:
    """The forms for a level whose operands are `value`s, with its own further `rules` for them."""
    forms = {
        Ops.CONST: Form(value, arg=(bool, int, float), rules=(_constant,)),
        Ops.VARIABLE: Form(ELEMENT, arg=(Variable,), rules=(_variable,)),
    }
    for op in Group.ELEMENTWISE:
        arity = 3 if op in Group.TERNARY else 2 if op in Group.BINARY else 1
        forms[op] = Form(
            value, (value,) * arity, arg=(NoneType, Math), rules=(_operands, _result, *rules)
        )
    return forms
