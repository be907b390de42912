"""How frontends meet: one takes and returns another's arrays without importing it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self, TypeGuard

from uop.dtypes import DType
from uop.ir.node import UOp

__all__ = ["LazyArray"]


class LazyArray(Protocol):
    """An array whose value is a tensor-level graph."""

    @property
    def uop(self) -> UOp:
        """The graph of its current value."""

    @property
    def device(self) -> str: ...

    def __uop_assign__(self, value: UOp) -> None:
        """Give it a new version, of its own shape and dtype. A view writes through."""

    def __uop_wrap__(self, value: UOp) -> Self:
        """A new array of the same kind, on the same device."""

    def __uop_commit__(
        self, reads: Sequence[Self], writes: Sequence[tuple[Self, UOp]], results: Sequence[UOp]
    ) -> list[Self]:
        """Assign and wrap all that one operation gives. `reads` are the arrays that it took."""

    def __uop_base__(self) -> object:
        """One object for all the views of the same elements."""

    def __uop_locate__(self) -> Location: ...


class Location(NamedTuple):
    """Where a view's elements are in the whole array, counted in row-major order."""

    whole: LazyArray
    offset: int
    strides: tuple[int, ...]


class LazyScalar(Protocol):
    """A Python number that a trace keeps symbolic."""

    def __uop_scalar__(self, dtype: DType) -> UOp:
        """Its 0-d graph in a dtype."""


def is_lazy_array(value: object) -> TypeGuard[LazyArray]:
    return hasattr(type(value), "__uop_wrap__")


def is_lazy_scalar(value: object) -> TypeGuard[LazyScalar]:
    return hasattr(type(value), "__uop_scalar__")
