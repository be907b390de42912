"""The numbers of a trace: its variables, how each is computed, and what was assumed of them.

Integer arithmetic that cannot overflow stays in the graph, where the algebra can see it. All other
arithmetic is repeated by Python at each replay, so it means exactly what it means without `jit`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.ir import Ops, UOp
from uop.ir.evaluate import compile_scalars, evaluate


class Kind(NamedTuple):
    """The numbers that one variable stands for."""

    dtype: DType
    low: int | None = None
    high: int | None = None


class Exactly(NamedTuple):
    """The kind of one value. The type tells apart values that are equal, such as 1 and True."""

    type: type
    value: Any


def exactly(value: Any) -> Exactly:
    """Unequal also for the two zeros, and for containers of values that it tells apart."""
    kind = type(value)
    if issubclass(kind, np.generic):
        return Exactly(kind, (value.dtype, value.tobytes()))
    if issubclass(kind, float):
        return Exactly(kind, value.hex())
    if issubclass(kind, tuple | frozenset):
        return Exactly(kind, tuple(map(exactly, value)))
    return Exactly(kind, value)


# Narrow bounds settle most comparisons, and show that a product of two sizes cannot overflow.
_NATURAL = Kind(dtypes.index, 0, 2**31 - 1)
_NEGATIVE = Kind(dtypes.index, -(2**31), -1)
_WIDE = Kind(dtypes.index)
_FLOAT = Kind(dtypes.float64)


def kind_of(value: Any) -> Kind | Exactly:
    """A `Kind` if a variable can hold the value. Any other value is a kind of its own."""
    if type(value) is float:
        return _FLOAT
    if type(value) is int and -(2**63) <= value < 2**63:
        return _NATURAL if 0 <= value < 2**31 else _NEGATIVE if -(2**31) <= value < 0 else _WIDE
    return Exactly(type(value), value)


def variable_name(number: int) -> str:
    """Variables are numbered in the order that a trace makes them."""
    return f"traced{number}"


class _Derivation(NamedTuple):
    name: str
    function: Callable[..., Any]
    operands: Callable[[Mapping[str, Scalar]], tuple[Scalar, ...]]
    kind: Hashable


class Scalars:
    def __init__(self) -> None:
        self.values: dict[str, Scalar] = {}
        self._guards: dict[UOp, Scalar] = {}
        self._derivations: list[_Derivation] = []
        self._derived: dict[Hashable, Any] = {}
        self.symbols: list[weakref.ref[Any]] = []
        """Every symbol over these variables."""

    def variable(self, value: Scalar, kind: Kind) -> UOp:
        name = variable_name(len(self.values))
        self.values[name] = value
        return UOp.variable(name, kind.low, kind.high, kind.dtype)

    def peek(self, node: UOp) -> Any:
        """The value during this trace. Nothing that is traced may depend on it."""
        return node.arg if node.op is Ops.CONST else evaluate(node, self.values)

    def guard(self, node: UOp) -> Any:
        """The value of an integer or a condition, which every replay must give it too."""
        value = self.peek(node)
        if node.bounds.low != node.bounds.high:
            self._guards[node] = value
        return value

    def fix(self, node: UOp) -> None:
        """Make every replay give a number of any dtype the value that it has now."""
        if node.dtype.is_float:
            self.derive(float.hex, node)  # Tells -0.0 from 0.0, and NaN equals NaN.
        else:
            self.guard(node)

    def derive(
        self, function: Callable[..., Any], *operands: UOp, dtype: DType | None = None
    ) -> Any:
        """A variable for what `function` returns, or the guarded value if none can hold it."""
        key = (function, operands)
        if key not in self._derived:
            value = function(*map(self.peek, operands))
            kind = kind_of(value)
            name = ""
            if isinstance(kind, Kind):
                value = self.variable(value, kind if dtype is None else Kind(dtype))
                name = value.arg.name
            self._derivations.append(_Derivation(name, function, compile_scalars(operands), kind))
            self._derived[key] = value
        return self._derived[key]

    @property
    def are_none(self) -> bool:
        """Whether nothing is derived from the variables or assumed of them."""
        return not self._guards and not self._derivations

    def checker(self) -> Callable[[dict[str, Scalar]], bool]:
        """A function that adds the derived variables to the given ones, and tests the guards."""
        derivations = tuple(self._derivations)
        guards, expected = compile_scalars(list(self._guards)), tuple(self._guards.values())

        def holds(values: dict[str, Scalar]) -> bool:
            for name, function, operands, kind in derivations:
                try:
                    value = function(*operands(values))
                except (ArithmeticError, LookupError, TypeError, ValueError):
                    return False  # A new trace raises it again, on the user's line.
                if kind_of(value) != kind:
                    return False
                if name:
                    values[name] = value
            return guards(values) == expected

        return holds
