"""Turns what an operation is given (tensors, arrays, lists and numbers) into graphs and cells.

The host's data goes to the device of the tensors beside it. Python's floats become float32, unless
they are to meet a float64, which would show that rounding.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, Transfer, UOp
from uop.plugins.registry import get_device
from uop_tensor import host, views
from uop_tensor.base import TensorBase
from uop_tensor.cells import Cell, new_cell
from uop_tensor.graphs import joining
from uop_tensor.graphs.promotion import WEAK_TYPES, Operand, convert, default_dtype


def device_named(device: str | None) -> str:
    return get_device(device).name


def device_among(values: Iterable[object]) -> str | None:
    """That of the first tensor."""
    return next((value.device for value in values if isinstance(value, TensorBase)), None)


def moved(x: UOp, source: str, target: str) -> UOp:
    return x if source == target else UOp(Ops.COPY, x.dtype, (x,), Transfer(source, target))


def _leaves(data: Any) -> Iterator[Any]:
    pending = [data]
    while pending:
        if isinstance(item := pending.pop(), list | tuple):
            pending.extend(reversed(item))
        else:
            yield item


def dtype_beside(data: Any, others: Iterable[object]) -> DType | None:
    """float64, if `data` holds Python's floats and one of the others has that dtype."""
    is_wide = any(dtypes.float64 == getattr(other, "dtype", False) for other in others)
    has_floats = is_wide and any(isinstance(leaf, float) for leaf in _leaves(data))
    return dtypes.float64 if has_floats else None


def cell_of(data: Any, device: str | None = None, dtype: DType | None = None) -> Cell:
    """A copy of anything but a tensor."""
    if type(data) in WEAK_TYPES:
        return new_cell(convert(data, dtype or default_dtype(data)), device_named(device))
    if not host.holds_graphs(data):
        return host.copy_in(host.to_numpy(data, dtype), device_named(device))
    device = device_named(device or device_among(_leaves(data)))
    cells: list[Cell] = []
    graph = _assembled(data, device, dtype or dtype_beside(data, _leaves(data)), cells)
    return new_cell(graph, device, cells)


def _assembled(items: Sequence[Any], device: str, dtype: DType | None, cells: list[Cell]) -> UOp:
    """Nested lists that hold tensors or symbols. The cells that it reads are added to `cells`."""
    parts: list[Operand] = []
    for item in items:
        if type(item) in WEAK_TYPES:
            parts.append(item)
        elif isinstance(item, TensorBase):
            cells.append(item._cell.current())
            parts.append(moved(item.uop, item.device, device))
        elif host.holds_graphs(item):
            parts.append(_assembled(item, device, dtype, cells))
        else:
            cells.append(cell_of(item, device, dtype))
            parts.append(cells[-1].operand)
    return joining.assemble(dtype, *parts)


def gather_operands(values: Sequence[Any]) -> tuple[list[Operand], list[Cell]]:
    """Graphs for tensors and arrays, with Python's numbers left weak, and the cells they read."""
    operands: list[Operand] = []
    cells = []
    for value in values:
        if type(value) in WEAK_TYPES:
            operands.append(value)
            continue
        if isinstance(value, TensorBase):
            cell, view = value._cell.current(), value._view
        else:
            cell, view = cell_of(value, device_among(values), dtype_beside(value, values)), ()
        cells.append(cell)
        operands.append(views.apply(cell.operand, view) if view else cell.operand)
    return operands, cells
