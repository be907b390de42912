"""The methods of a tensor that index it and write to it.

A write gives the cell a new version, so whatever was built before it keeps the old contents.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, UOp
from uop.runtime.device import MESH_JOINER
from uop_tensor import host, views
from uop_tensor.cells import Cell, common_device, new_cell
from uop_tensor.graphs import arithmetic, contraction, indexing, selection, updates
from uop_tensor.graphs.promotion import WEAK_TYPES
from uop_tensor.operands import cell_of, gather_operands, moved
from uop_tensor.reading import realize
from uop_tensor.view_methods import Movements

Written = TypeVar("Written", bound="Indexing")


def _in_place(op: Ops) -> Callable[[Written, Any], Written]:
    return lambda self, other: self._update(partial(arithmetic.binary, op), other)


class Indexing(Movements):
    __slots__ = ()

    def _beside(self, data: Any, dtype: DType | None = None) -> Indexing:
        """A tensor as it is, or a copy of anything else on this one's device."""
        if isinstance(data, Indexing):
            return data
        return self._over(cell_of(data, self.device, dtype), ())

    def _true_positions(self, name: str) -> Self:
        """The row-major positions at which booleans are true. Their number is read at once."""
        self._decide_shape(name)
        total, positions = self._map(selection.true_count), self._map(selection.true_first)
        realize(total, positions)
        return positions[: total.item()]._map(UOp.cast, dtypes.int64)

    def _parse(self, key: Any) -> tuple[indexing.Key, indexing.Picked | None, list[Cell]]:
        """What a key selects, and the cells that were read to know it."""
        cells = [self._cell.current()]
        items: list[Any] = []
        for item in key if isinstance(key, tuple) else (key,):
            if isinstance(item, Indexing) or host.holds_graphs(item):
                tensor = self._beside(item)
                is_mask = tensor.dtype.is_bool
                given = tensor._true_positions("a boolean index") if is_mask else tensor
                cells.append(given._cell.current())
                items += indexing.mask_items(tensor.shape, given.uop) if is_mask else [given.uop]
            else:
                items.extend(indexing.host_items(item))
        device = common_device(cells)
        parsed = indexing.parse_key(self._dims, items)
        if not parsed.arrays:
            return parsed, None, cells
        trusted = [axis for axis, array in parsed.arrays.items() if not isinstance(array, UOp)]
        arrays = parsed.arrays | {
            i: host.copy_in(parsed.arrays[i], device).version for i in trusted
        }
        shape = parsed.view[-1].shape if parsed.view else self._dims
        return parsed, indexing.pick(shape, arrays, parsed.place, trusted), cells

    def __getitem__(self, key: Any) -> Self:
        parsed, picked, cells = self._parse(key)
        if picked is None and not parsed.is_element:
            return self._moved(*parsed.view)
        x = views.apply(self.uop, parsed.view)
        x = x if picked is None else indexing.gather(x, picked)
        return self._over(new_cell(x, common_device(cells), cells), ())

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(value) not in WEAK_TYPES:
            value = self._beside(value, self.dtype)
        if self._write_masked(key if isinstance(key, tuple) else (key,), value):
            return
        parsed, picked, cells = self._parse(key)
        cell, view = self._writable(), self._view + parsed.view
        if (
            picked is None
            and isinstance(value, Indexing)
            and (value._cell, value._view) == (cell, view)
        ):
            return  # The second half of `x[key] += y`, whose first half has written through.
        (new,), sources = gather_operands([self._unaliased(value)])
        cells += sources
        common_device(cells)
        if isinstance(new, UOp) and MESH_JOINER in value.device and MESH_JOINER not in cell.device:
            new = moved(new, value.device, cell.device)
        if picked is None:
            shape = view[-1].shape if view else cell.version.shape
            new = updates.fit(new, self.dtype, shape)
            version = updates.assign(cell.operand, view, new, cell.device)
        else:
            version = updates.scatter(cell.operand, view, picked, new, is_shared=cell.is_shared)
        cell.write(version, cells)

    def _write_masked(self, key: tuple[Any, ...], value: Any) -> bool:
        """Write one value wherever a lone mask is true, so that no shape depends on its data."""
        found = [n for n, item in enumerate(key) if not indexing.is_basic(item)]
        mask = key[found[0]] if len(found) == 1 else None
        if not isinstance(mask, Indexing) or not mask.dtype.is_bool:
            return False
        items = indexing.mask_items(mask.shape, UOp.const(0))
        parsed = indexing.parse_key(self._dims, [*key[: found[0]], *items, *key[found[0] + 1 :]])
        target, axes = self._moved(*parsed.view), list(parsed.arrays)
        shape = value._dims if isinstance(value, Indexing) else ()
        if not updates.is_one_value(shape, target.ndim - len(axes) - parsed.place):
            return False
        target._update(partial(updates.masked, axes, parsed.place), mask, value)
        return True

    def _writable(self) -> Cell:
        cell = self._cell.current()
        if views.is_broadcast(self._view):
            raise ValueError(f"a broadcast view, here of shape {self.shape}, is read-only: copy it")
        if not cell.is_writable:
            raise ValueError(f"the array behind this tensor of shape {self.shape} is read-only")
        return cell

    def _unaliased(self, value: Any) -> Any:
        """Two cells of shared memory may overlap, so one is read before the other changes."""
        if isinstance(value, Indexing) and value._cell.is_shared and self._cell.is_shared:
            return value if value._cell is self._cell else value._map(lambda x: x)
        return value

    def _update(self, build: Callable[..., UOp], *others: Any) -> Self:
        cell = self._writable()
        operands, cells = gather_operands([self, *map(self._unaliased, others)])
        common_device(cells)
        old, result = self.uop, build(*operands)
        updates.require_in_place(old, result)
        value = updates.fit(result, old.dtype, old.shape)
        cell.write(updates.assign(cell.operand, self._view, value, cell.device), cells)
        return self

    __iadd__, __isub__, __imul__ = _in_place(Ops.ADD), _in_place(Ops.SUB), _in_place(Ops.MUL)
    __itruediv__, __ifloordiv__ = _in_place(Ops.DIV), _in_place(Ops.FLOORDIV)
    __imod__, __ipow__ = _in_place(Ops.MOD), _in_place(Ops.POW)
    __iand__, __ior__, __ixor__ = _in_place(Ops.AND), _in_place(Ops.OR), _in_place(Ops.XOR)
    __ilshift__, __irshift__ = _in_place(Ops.SHL), _in_place(Ops.SHR)

    def __imatmul__(self, other: Any) -> Self:
        return self._update(contraction.matmul, other)
