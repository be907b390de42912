"""The meaning of the elementwise ops on Python numbers.

Integer ops, conversions and the IEEE 754 ops are exact, and nothing traps. `MULADD` rounds once.
Transcendentals are computed in float64 and then rounded, so a device may differ in the last place.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops

_WORD = 0xFFFFFFFF
_THREEFRY_PARITY = 0x1BD11BDA
_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def _threefry(counter: int, key: int) -> int:
    keys = (key & _WORD, key >> 32, (key ^ key >> 32 ^ _THREEFRY_PARITY) & _WORD)
    low, high = (counter + keys[0]) & _WORD, ((counter >> 32) + keys[1]) & _WORD
    for group in range(5):
        for rotation in _THREEFRY_ROTATIONS[group % 2]:
            low = (low + high) & _WORD
            high = ((high << rotation | high >> 32 - rotation) & _WORD) ^ low
        low = (low + keys[(group + 1) % 3]) & _WORD
        high = (high + keys[(group + 2) % 3] + group + 1) & _WORD
    return high << 32 | low


def _truncating_divide(a: int, b: int) -> int:
    if b == 0:
        return 0
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _multiply_add(a: float, b: float, c: float) -> Fraction | float:
    """The exact result, or a float where a fraction cannot hold it: NaN, infinity or a zero."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    return Fraction(a) * Fraction(b) + Fraction(c) or a * b + c


def _quietly(function: Callable[..., Any]) -> Callable[..., float]:
    """NumPy returns NaN and infinity as C does, where `math` raises."""

    def call(*values: float) -> float:
        with np.errstate(all="ignore"):
            return float(function(*values))

    return call


_ANY_TYPE: dict[Ops, Callable[..., Any]] = {
    Ops.CAST: lambda a: a,
    Ops.NEG: operator.neg,
    Ops.ABS: abs,
    Ops.ADD: operator.add,
    Ops.SUB: operator.sub,
    Ops.MUL: operator.mul,
    Ops.MAX: lambda a, b: a if a >= b or a != a else b,
    Ops.MIN: lambda a, b: a if a <= b or a != a else b,
    Ops.LT: operator.lt,
    Ops.LE: operator.le,
    Ops.EQ: operator.eq,
    Ops.NE: operator.ne,
    Ops.WHERE: lambda condition, yes, no: yes if condition else no,
}

_INTEGER: dict[Ops, Callable[..., Any]] = {
    **_ANY_TYPE,
    Ops.FLOORDIV: lambda a, b: a // b if b else 0,
    Ops.MOD: lambda a, b: a % b if b else 0,
    Ops.TRUNCDIV: _truncating_divide,
    Ops.REM: lambda a, b: a - b * _truncating_divide(a, b) if b else 0,
    Ops.NOT: operator.invert,
    Ops.AND: operator.and_,
    Ops.OR: operator.or_,
    Ops.XOR: operator.xor,
    # A count between the type's width and 64 needs no care: the result is wrapped to that width.
    Ops.SHL: lambda a, count: a << count if 0 <= count < 64 else 0,
    Ops.SHR: lambda a, count: a >> (count if 0 <= count < 64 else 64),
    Ops.THREEFRY: _threefry,
}

# float64 has more than twice the digits of each narrower type, so for the IEEE ops, rounding to
# float64 first and to the type afterwards gives what rounding once gives.
_FLOAT: dict[Ops, Callable[..., Any]] = {
    **_ANY_TYPE,
    Ops.MULADD: _multiply_add,
    Ops.DIV: _quietly(np.divide),
    Ops.REM: _quietly(np.fmod),
    Ops.SQRT: _quietly(np.sqrt),
    Ops.FLOOR: _quietly(np.floor),
    Ops.CEIL: _quietly(np.ceil),
    Ops.TRUNC: _quietly(np.trunc),
    Ops.ROUND: _quietly(np.rint),
    Ops.EXP: _quietly(np.exp),
    Ops.EXP2: _quietly(np.exp2),
    Ops.LOG: _quietly(np.log),
    Ops.LOG2: _quietly(np.log2),
    Ops.SIN: _quietly(np.sin),
    Ops.COS: _quietly(np.cos),
    Ops.TANH: _quietly(np.tanh),
    Ops.ERF: math.erf,
    # Unlike `power`, this takes no short cut through `sqrt`, which differs at -0.0 and -inf.
    Ops.POW: _quietly(np.float_power),
}


def fold(op: Ops, dtype: DType, operand_dtype: DType, values: Iterable[Scalar]) -> Scalar:
    """An elementwise op's result, of type `dtype`, on one lane of each operand."""
    if op is Ops.BITCAST:
        (value,) = values
        return dtype.convert(np.array(value, operand_dtype.numpy).view(dtype.numpy).item())
    if op is Ops.MULHI:
        return int(math.prod(values)) >> dtype.bits
    if op is Ops.NOT and dtype.is_bool:
        return not any(values)
    function = (_FLOAT if operand_dtype.is_float else _INTEGER).get(op)
    if function is None:
        raise ValueError(f"{op.name} is not an elementwise op on {operand_dtype.scalar}")
    return dtype.convert(function(*values))


def _scalar_nodes(roots: Iterable[UOp]) -> list[UOp]:
    """What the roots are computed from, in order. A `BIND` is a leaf."""
    nodes = UOp.sink(*roots).toposort(lambda node: node.op is not Ops.BIND)[:-1]
    for node in nodes:
        if node.op not in Group.ELEMENTWISE and node.op not in (Ops.CONST, Ops.VARIABLE):
            raise ValueError(
                f"cannot evaluate a {node.op.name} node: "
                "only constants, variables and elementwise ops have a value by themselves"
            )
    return nodes


def _unbound(name: str, variables: Mapping[str, Scalar]) -> ValueError:
    return ValueError(f"the variable {name!r} has no value. Those given are {sorted(variables)}.")


def evaluate(u: UOp, variables: Mapping[str, Scalar] | None = None) -> Scalar:
    """The value of a scalar expression. A `BIND` gives its constant."""
    variables = variables or {}
    values: dict[UOp, Scalar] = {}

    def value_of(node: UOp) -> Scalar:
        return node.src[1].arg if node.op is Ops.BIND else values[node]

    for node in _scalar_nodes([u]):
        if node.op is Ops.CONST:
            values[node] = node.arg
        elif node.op is not Ops.VARIABLE:
            values[node] = fold(node.op, node.dtype, node.src[-1].dtype, map(value_of, node.src))
        elif node.arg.name in variables:
            values[node] = node.dtype.convert(variables[node.arg.name])
        else:
            raise _unbound(node.arg.name, variables)
    return value_of(u)


# An index never wraps, so Python's own arithmetic is already right for it.
_INLINE_ON_INDEX = {
    Ops.NEG: "-{0}",
    Ops.ADD: "{0} + {1}",
    Ops.SUB: "{0} - {1}",
    Ops.MUL: "{0} * {1}",
    Ops.FLOORDIV: "{0} // {1} if {1} else 0",
    Ops.MOD: "{0} % {1} if {1} else 0",
    Ops.MAX: "{0} if {0} > {1} else {1}",
    Ops.MIN: "{0} if {0} < {1} else {1}",
    Ops.LT: "{0} < {1}",
    Ops.LE: "{0} <= {1}",
    Ops.WHERE: "{1} if {0} else {2}",
}


def compile_scalars(nodes: Iterable[UOp]) -> Callable[[Mapping[str, Scalar]], tuple[Scalar, ...]]:
    """`evaluate` for several expressions, as straight-line Python that shares their work."""
    roots = tuple(nodes)
    if all(root.op is Ops.CONST for root in roots):
        constants = tuple([root.arg for root in roots])
        return lambda variables: constants

    namespace: dict[str, Any] = {"fold": fold, "unbound": _unbound}
    names: dict[UOp, str] = {}

    def refer(value: object) -> str:
        name = f"c{len(namespace)}"
        namespace[name] = value
        return name

    def name_of(node: UOp) -> str:
        return refer(node.src[1].arg) if node.op is Ops.BIND else names[node]

    lines = ["def run(variables):"]
    for node in _scalar_nodes(roots):
        if node.op is Ops.CONST:
            names[node] = refer(node.arg)
            continue
        operands = [name_of(source) for source in node.src]
        if node.op is Ops.VARIABLE:
            key = refer(node.arg.name)
            lines.append(f" if {key} not in variables: raise unbound({key}, variables)")
            convert = int if node.dtype is dtypes.index else node.dtype.convert
            text = f"{refer(convert)}(variables[{key}])"
        elif node.src[-1].dtype is dtypes.index and node.op in _INLINE_ON_INDEX:
            text = _INLINE_ON_INDEX[node.op].format(*operands)
        else:
            kind = refer((node.op, node.dtype, node.src[-1].dtype))
            text = f"fold(*{kind}, [{', '.join(operands)}])"
        names[node] = f"v{len(names)}"
        lines.append(f" {names[node]} = {text}")
    lines.append(f" return {', '.join(map(name_of, roots))},")
    exec("\n".join(lines), namespace)
    return namespace.pop("run")  # type: ignore[no-any-return]
