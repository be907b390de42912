"""How frontends meet: one takes and returns another's arrays without importing it."""

from __future__ import annotations

from typing import Protocol, Self, TypeGuard

from uop.ir.node import UOp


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


def is_lazy_array(value: object) -> TypeGuard[LazyArray]:
    return hasattr(type(value), "__uop_wrap__")
