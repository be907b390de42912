"""Python's operators, written once for nodes, patterns and tensors."""

from __future__ import annotations

from typing import Any, Self

from uop.ir.ops import Ops


class Operators:
    """Spells every operator as a call of `apply`.

    `==` is left alone, since nodes compare by identity: use `eq` and `ne`.
    """

    __slots__ = ()

    def apply(self, op: Ops, *operands: Any) -> Self:
        """Build `op` on `operands`, of which `self` is one and the rest may be Python numbers."""
        raise NotImplementedError

    def __add__(self, other: Any) -> Self:
        return self.apply(Ops.ADD, self, other)

    def __radd__(self, other: Any) -> Self:
        return self.apply(Ops.ADD, other, self)

    def __sub__(self, other: Any) -> Self:
        return self.apply(Ops.SUB, self, other)

    def __rsub__(self, other: Any) -> Self:
        return self.apply(Ops.SUB, other, self)

    def __mul__(self, other: Any) -> Self:
        return self.apply(Ops.MUL, self, other)

    def __rmul__(self, other: Any) -> Self:
        return self.apply(Ops.MUL, other, self)

    def __truediv__(self, other: Any) -> Self:
        return self.apply(Ops.DIV, self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self.apply(Ops.DIV, other, self)

    def __floordiv__(self, other: Any) -> Self:
        return self.apply(Ops.FLOORDIV, self, other)

    def __rfloordiv__(self, other: Any) -> Self:
        return self.apply(Ops.FLOORDIV, other, self)

    def __mod__(self, other: Any) -> Self:
        return self.apply(Ops.MOD, self, other)

    def __rmod__(self, other: Any) -> Self:
        return self.apply(Ops.MOD, other, self)

    def __pow__(self, other: Any) -> Self:
        return self.apply(Ops.POW, self, other)

    def __rpow__(self, other: Any) -> Self:
        return self.apply(Ops.POW, other, self)

    def __and__(self, other: Any) -> Self:
        return self.apply(Ops.AND, self, other)

    def __rand__(self, other: Any) -> Self:
        return self.apply(Ops.AND, other, self)

    def __or__(self, other: Any) -> Self:
        return self.apply(Ops.OR, self, other)

    def __ror__(self, other: Any) -> Self:
        return self.apply(Ops.OR, other, self)

    def __xor__(self, other: Any) -> Self:
        return self.apply(Ops.XOR, self, other)

    def __rxor__(self, other: Any) -> Self:
        return self.apply(Ops.XOR, other, self)

    def __lshift__(self, other: Any) -> Self:
        return self.apply(Ops.SHL, self, other)

    def __rlshift__(self, other: Any) -> Self:
        return self.apply(Ops.SHL, other, self)

    def __rshift__(self, other: Any) -> Self:
        return self.apply(Ops.SHR, self, other)

    def __rrshift__(self, other: Any) -> Self:
        return self.apply(Ops.SHR, other, self)

    def __lt__(self, other: Any) -> Self:
        return self.apply(Ops.LT, self, other)

    def __le__(self, other: Any) -> Self:
        return self.apply(Ops.LE, self, other)

    def __gt__(self, other: Any) -> Self:
        return self.apply(Ops.LT, other, self)

    def __ge__(self, other: Any) -> Self:
        return self.apply(Ops.LE, other, self)

    def eq(self, other: Any) -> Self:
        """Whether each element equals `other`'s."""
        return self.apply(Ops.EQ, self, other)

    def ne(self, other: Any) -> Self:
        """Whether each element differs from `other`'s."""
        return self.apply(Ops.NE, self, other)

    def maximum(self, other: Any) -> Self:
        """The larger of each pair of elements."""
        return self.apply(Ops.MAX, self, other)

    def minimum(self, other: Any) -> Self:
        """The smaller of each pair of elements."""
        return self.apply(Ops.MIN, self, other)

    def __neg__(self) -> Self:
        return self.apply(Ops.NEG, self)

    def __invert__(self) -> Self:
        return self.apply(Ops.NOT, self)

    def __abs__(self) -> Self:
        return self.apply(Ops.ABS, self)
