"""Python numbers that stay symbolic while `jit` traces.

Arithmetic gives symbols. Whatever needs the value gets it, and leaves a guard, so a trace is only
replayed for numbers with which Python would have done the same. Outside its trace, a symbol is the
number that it was traced with.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, UOp
from uop.ir.algebra import simplify
from uop_tensor.tracing.scalars import Kind, Scalars, kind_of
from uop_tensor.tracing.trace import ACTIVE

Function = Callable[..., Any]
MAX_NODES = 64
"""A longer expression is left to Python, so that a chain of them is traced in linear time."""
_COMPARISONS = frozenset({operator.lt, operator.le, operator.gt, operator.ge, operator.eq})
_ARITHMETIC = frozenset({operator.add, operator.sub, operator.mul, operator.neg, operator.abs})
_DIVISIONS = frozenset({operator.floordiv, operator.mod})


def _unary(function: Function) -> Callable[[Symbol], Any]:
    return lambda self: _compute(function, self)


def _binary(function: Function) -> Callable[..., Any]:
    """Only `pow` may be given a third operand."""
    return lambda self, *others: _compute(function, self, *others)


def _reflected(function: Function) -> Callable[[Symbol, Any], Any]:
    return lambda self, other: _compute(function, other, self)


class Symbol:
    """A number, as a node over the variables of a trace."""

    __slots__ = ("__weakref__", "node", "scalars")

    def __init__(self, node: UOp, scalars: Scalars) -> None:
        self.node = node
        self.scalars = scalars
        scalars.symbols.append(weakref.ref(self))

    @property
    def is_live(self) -> bool:
        trace = ACTIVE.get()
        return trace is not None and trace.scalars is self.scalars

    def force(self) -> Any:
        """The Python number, guarded."""
        if self.is_live:
            self.scalars.fix(self.node)
        return self.scalars.peek(self.node)

    def cast(self, dtype: DType) -> UOp:
        """A 0-d node. A float is narrowed by the host, so the device needs no float64."""
        if not self.is_live:
            return UOp.const(self.force(), dtype)
        if self.node.dtype.is_float and dtype.is_float and dtype is not self.node.dtype:
            narrowed: UOp = self.scalars.derive(dtype.convert, self.node, dtype=dtype)
            return narrowed
        return self.node.cast(dtype)

    __uop_scalar__ = cast

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(n, int)` take the branch that it takes without `jit`."""
        return float if self.node.dtype.is_float else int

    __add__, __radd__ = _binary(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _binary(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _binary(operator.mod), _reflected(operator.mod)
    __pow__, __rpow__ = _binary(pow), _reflected(pow)
    __and__, __rand__ = _binary(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _binary(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor), _reflected(operator.xor)
    __lshift__, __rlshift__ = _binary(operator.lshift), _reflected(operator.lshift)
    __rshift__, __rrshift__ = _binary(operator.rshift), _reflected(operator.rshift)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(operator.abs), _unary(operator.invert)
    __floor__, __ceil__, __trunc__ = _unary(math.floor), _unary(math.ceil), _unary(math.trunc)

    def __eq__(self, other: object) -> Any:
        return _compute(operator.eq, self, other)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        return _compute(round, self) if digits is None else _compute(round, self, digits)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        return int(self.force())

    def __float__(self) -> float:
        return float(self.force())

    def __hash__(self) -> int:
        return hash(self.force())

    def __repr__(self) -> str:
        return repr(self.force())

    def __format__(self, spec: str) -> str:
        return format(self.force(), spec)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__class__, (self.force(),)

    def __getattr__(self, name: str) -> Any:
        """The number's own methods, such as `bit_length`."""
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(self.force(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.force(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        return getattr(ufunc, method)(*map(forced, inputs), **keywords)


class IntegerSymbol(Symbol):
    __slots__ = ()

    def __index__(self) -> int:
        return int(self.force())


def symbol(node: UOp, scalars: Scalars) -> Any:
    """The number that a scalar node stands for."""
    if node.op is Ops.CONST:
        return node.arg
    return (Symbol if node.dtype.is_float else IntegerSymbol)(node, scalars)


def forced(value: Any) -> Any:
    return value.force() if isinstance(value, Symbol) else value


def _compute(function: Function, *operands: Any) -> Any:
    if any(isinstance(x, np.generic) for x in operands):
        return function(*map(forced, operands))
    if not all(isinstance(x, int | float) for x in operands):
        return NotImplemented
    nodes = [node for x in operands if (node := _as_node(x)) is not None]
    if len(nodes) < len(operands):
        if function in _COMPARISONS and _is_integer_beside_a_wider_one(*operands):
            return function(0, operands[1])
        return function(*map(forced, operands))
    scalars = next(x.scalars for x in operands if isinstance(x, Symbol))
    if all(node.dtype is dtypes.index for node in nodes):
        if function in _COMPARISONS:
            test = nodes[0].eq(nodes[1]) if function is operator.eq else function(*nodes)
            small = all(map(_is_small, nodes))
            return bool(scalars.guard(simplify(test) if small else test))
        if function in _ARITHMETIC or (function in _DIVISIONS and operands[1] != 0):
            result = function(*nodes)
            if all(map(_is_small, (result, *nodes))) and len(result.toposort()) <= MAX_NODES:
                return symbol(simplify(result), scalars)
    result = scalars.derive(function, *nodes)
    return symbol(result, scalars) if isinstance(result, UOp) else result


def _is_integer_beside_a_wider_one(a: Any, b: Any) -> bool:
    """Every value of such a symbol compares alike, as when it is held against a dtype's limits."""
    return type(a) is IntegerSymbol and type(b) is int and not -(2**63) <= b < 2**63


def _as_node(number: Any) -> UOp | None:
    if isinstance(number, Symbol):
        return number.node if number.is_live else None
    kind = kind_of(number)
    return UOp.const(number, kind.dtype) if isinstance(kind, Kind) else None


def _is_small(node: UOp) -> bool:
    """Whether the node is so far from wrapping that the algebra may rearrange it."""
    return bool(node.bounds.low >= -(2**62) and node.bounds.high <= 2**62)
