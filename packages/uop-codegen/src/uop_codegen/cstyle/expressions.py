"""C expressions with their types, and the operators on them that mean what they seem to.

An expression's dtype is one that C has: never a half, and never `index`. A vector of bools is a
vector of int32 whose lanes are 0 or -1.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.ir import UOp


class Level(IntEnum):
    """How loosely an expression binds."""

    NAME = 0
    """A variable or a literal, which costs nothing to repeat."""
    UNARY = 1
    PRODUCT = 2
    SUM = 3
    COMPARISON = 4
    LOGICAL = 5
    BITWISE = 6
    CHOICE = 7


class Expr(NamedTuple):
    text: str
    dtype: DType
    level: Level = Level.NAME
    constant: Scalar | None = None
    lanes: tuple[Expr, ...] = ()
    """A vector's lanes as scalars, where those cost less than taking it apart."""
    cast_from: Expr | None = None
    """The integer that this one was cast from, so that casts do not pile up."""

    def within(self, level: Level) -> str:
        return self.text if self.level <= level else f"({self.text})"


Value = tuple[Expr, ...]
"""A node's value, as pieces of equal width. A scalar is one piece."""

# Each operator's level, and the loosest that its left and right operands may have. Some
# parentheses that C does not need are kept, since few readers know that it does not.
_OPERATORS = {
    **dict.fromkeys(("*", "/", "%"), (Level.PRODUCT, Level.PRODUCT, Level.UNARY)),
    **dict.fromkeys(("+", "-"), (Level.SUM, Level.SUM, Level.PRODUCT)),
    **dict.fromkeys(("<", "<=", "==", "!="), (Level.COMPARISON, Level.SUM, Level.SUM)),
    **dict.fromkeys(("&&", "||"), (Level.LOGICAL, Level.COMPARISON, Level.COMPARISON)),
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), (Level.BITWISE, Level.UNARY, Level.UNARY)),
}


def infix(a: Expr, symbol: str, b: Expr, dtype: DType | None = None) -> Expr:
    level, left, right = _OPERATORS[symbol]
    return Expr(f"{a.within(left)} {symbol} {b.within(right)}", dtype or a.dtype, level)


def prefix(symbol: str, x: Expr, dtype: DType | None = None) -> Expr:
    operand = f"({x.text})" if x.text[0] == symbol == "-" else x.within(Level.UNARY)
    return Expr(symbol + operand, dtype or x.dtype, Level.UNARY)


def both(a: Expr, b: Expr) -> Expr:
    return a if b.constant else infix(a, "&&" if a.dtype.lanes == 1 else "&", b)


def opaque(text: str, dtype: DType) -> Expr:
    """What a dialect gave, or a call."""
    return Expr(text, dtype, Level.UNARY)


def in_c(dtype: DType) -> DType:
    """The type that stands for this one."""
    scalar = dtypes.uint16 if dtype.is_half else dtypes.stored(dtype.scalar)
    return scalar.vec(dtype.lanes)


def in_memory(dtype: DType) -> DType:
    """The same for an element of an array, or a parameter."""
    return dtypes.uint8.vec(dtype.lanes) if dtype.is_bool else in_c(dtype)


def held(node: UOp) -> DType:
    """The element type of a node's value. A GPU's registers have 32 bits, as most indices need."""
    if node.dtype.scalar is dtypes.index:
        low, high = node.bounds
        if dtypes.int32.min < low and high <= dtypes.int32.max:
            return dtypes.int32
    return in_c(node.dtype.scalar)
