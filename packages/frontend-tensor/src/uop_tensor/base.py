"""What every group of a tensor's methods builds on: a cell, and the view through which it is seen.

Nothing below `tensor.py` names `Tensor`. A method makes a new one through `_over` or `_map`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from uop.dtypes import DType
from uop.ir import UOp
from uop_tensor import shapes, views
from uop_tensor.cells import Cell
from uop_tensor.views import View


class TensorBase:
    __slots__ = ("_cell", "_view")
    _cell: Cell
    _view: View

    def _over(self, cell: Cell, view: View) -> Self:
        """A new tensor, as a view of any cell."""
        raise NotImplementedError

    def _map(self, build: Callable[..., UOp], *arguments: Any) -> Self:
        """A new tensor, from this one's graph and arguments that are no tensors."""
        raise NotImplementedError

    @property
    def _dims(self) -> shapes.Shape:
        return self._view[-1].shape if self._view else self._cell.current().version.shape

    @property
    def uop(self) -> UOp:
        """The graph of the current value."""
        return views.apply(self._cell.current().operand, self._view)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._cell.version.dtype

    @property
    def device(self) -> str:
        """The name of its device, such as `"cpu"`."""
        return self._cell.device

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return shapes.numbers(self._dims)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._dims)

    @property
    def size(self) -> int:
        """The number of elements."""
        return shapes.count(self._dims)
