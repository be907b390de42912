"""The lazy tensor: a cell, which it shares with its views, and the view through which it sees it.

An operation checks its arguments and builds a graph at once, and computes nothing. A write gives
the cell a new version, so whatever was built before it keeps the old contents.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.ir import Ops, Transfer, UOp
from uop.ir.operators import Operators
from uop.plugins.registry import get_device
from uop.runtime.arrays import Location
from uop_tensor import host, shapes, views
from uop_tensor.cells import Cell, TracedCell, common_device, new_cell, realized_together
from uop_tensor.gradients.history import Leaf
from uop_tensor.graphs import arithmetic, contraction, indexing, joining, selection, updates
from uop_tensor.graphs.promotion import WEAK_TYPES, Operand, convert, default_dtype
from uop_tensor.numpy_methods import NumpyMethods
from uop_tensor.reading import realize
from uop_tensor.sharding import Sharding, mesh_over
from uop_tensor.torch_methods import TorchMethods
from uop_tensor.view_methods import Movements
from uop_tensor.views import View

_ARRAY_LIKE = (np.ndarray, np.generic, list, tuple, range, int, float, complex)


def _in_place(op: Ops) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: self._update(partial(arithmetic.binary, op), other)


class Tensor(Operators, Movements, NumpyMethods, TorchMethods, Sharding):
    """An array whose value is computed when it is first needed. Make one with `uop.asarray`."""

    __slots__ = ("__weakref__",)
    __array_ufunc__ = None  # So that `ndarray + tensor` comes here, and stays lazy.
    __hash__ = object.__hash__

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("Tensor is not called directly. Use uop.asarray(data).")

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

    def __len__(self) -> int:
        if not self._dims:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return isinstance(value, (Tensor, *_ARRAY_LIKE)) and bool(self.eq(value).any())

    def apply(self, op: Ops, *operands: Any) -> Tensor:
        if len(operands) == 1:
            return self._map(partial(arithmetic.unary, op))
        return _operator(partial(arithmetic.binary, op), *operands)

    def _map(self, build: Callable[..., UOp], *arguments: Any) -> Tensor:
        cell = self._cell.current()
        result = build(views.apply(cell.operand, self._view), *arguments)
        return from_cell(new_cell(result, cell.device, (cell,)))

    def _over(self, cell: Cell, view: View) -> Tensor:
        return from_cell(cell, view)

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return self.eq(other)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return self.ne(other)

    def __pos__(self) -> Tensor:
        return self.copy()

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __matmul__(self, other: Any) -> Tensor:
        return _operator(contraction.matmul, self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return _operator(contraction.matmul, other, self)

    # Conversions.

    def astype(self, dtype: object, *, copy: bool = True) -> Tensor:
        """`uop.astype` of this tensor."""
        target = dtypes.as_dtype(dtype)
        return self._map(UOp.cast, target) if copy or target is not self.dtype else self

    def copy(self) -> Tensor:
        """The same value, which later writes do not share. Gradients pass through it."""
        return self._map(lambda x: x)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Tensor:
        """The copy of a leaf is a new leaf, with a copy of its gradient."""
        if not isinstance(self._cell.current().gradient, Leaf):
            return self.copy()
        leaf = self.detach().requires_grad_()
        leaf.grad = None if self.grad is None else self.grad.detach()
        return leaf

    def __reduce__(self) -> tuple[Any, ...]:
        axis = None if (placement := self.placement) is None else placement.axis
        return _unpickled, (self.numpy(), self.device, self.requires_grad, axis)

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        """The Array API's name for `to`."""
        if stream is not None:
            raise ValueError(f"uop orders its own work, and takes no stream such as {stream!r}")
        return self.to(device)

    def to(self, device: str) -> Tensor:
        """This tensor if it is on the device, and else a copy there."""
        cell, target = self._cell.current(), device_named(device)
        if target == cell.device:
            return self
        moved = UOp(Ops.COPY, self.dtype, (self.uop,), Transfer(cell.device, target))
        return from_cell(new_cell(moved, target, (cell,)))

    def contiguous(self) -> Tensor:
        """A copy that the scheduler gives memory, instead of fusing it into its readers."""
        return self._map(_hinted, Ops.CONTIGUOUS)

    def fuse(self) -> Tensor:
        """A copy that the scheduler computes again for each reader, instead of storing it."""
        return self._map(_hinted, Ops.FUSE)

    def detach(self) -> Tensor:
        """A copy that passes no gradient."""
        return self._map(_hinted, Ops.DETACH)

    # Indexing and writes.

    def _parse(self, key: Any) -> tuple[indexing.Key, indexing.Picked | None, list[Cell]]:
        """What a key selects, and the cells that were read to know it."""
        cells = [self._cell.current()]
        items: list[Any] = []
        for item in key if isinstance(key, tuple) else (key,):
            if isinstance(item, Tensor) or host.holds_graphs(item):
                tensor = as_tensor(item, self.device)
                is_mask = tensor.dtype.is_bool
                given = true_positions(tensor, "a boolean index") if is_mask else tensor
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

    def __getitem__(self, key: Any) -> Tensor:
        parsed, picked, cells = self._parse(key)
        if picked is None and not parsed.is_element:
            return self._moved(*parsed.view)
        x = views.apply(self.uop, parsed.view)
        x = x if picked is None else indexing.gather(x, picked)
        return from_cell(new_cell(x, self.device, cells))

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(value, Tensor) and type(value) not in WEAK_TYPES:
            value = as_tensor(value, self.device, self.dtype)
        if self._write_masked(key if isinstance(key, tuple) else (key,), value):
            return
        parsed, picked, cells = self._parse(key)
        cell, view = self._writable(), self._view + parsed.view
        if (
            picked is None
            and isinstance(value, Tensor)
            and (value._cell, value._view) == (cell, view)
        ):
            return  # The second half of `x[key] += y`, whose first half has written through.
        (new,), sources = _gather_operands([self._unaliased(value)], self.device)
        cells += sources
        common_device(cells)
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
        if not isinstance(mask, Tensor) or not mask.dtype.is_bool:
            return False
        items = indexing.mask_items(mask.shape, UOp.const(0))
        parsed = indexing.parse_key(self._dims, [*key[: found[0]], *items, *key[found[0] + 1 :]])
        target, axes = self._moved(*parsed.view), list(parsed.arrays)
        shape = value._dims if isinstance(value, Tensor) else ()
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
        if isinstance(value, Tensor) and value._cell.is_shared and self._cell.is_shared:
            return value if value._cell is self._cell else value.copy()
        return value

    def _update(self, build: Callable[..., UOp], *others: Any) -> Tensor:
        cell = self._writable()
        operands, cells = _gather_operands([self, *map(self._unaliased, others)], cell.device)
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

    def __imatmul__(self, other: Any) -> Tensor:
        return self._update(contraction.matmul, other)

    # The protocol of `uop.runtime.arrays`.

    def __uop_assign__(self, value: UOp) -> None:
        self.__uop_commit__((), [(self, value)], ())

    def __uop_wrap__(self, value: UOp) -> Tensor:
        return self.__uop_commit__((), (), [value])[0]

    def __uop_base__(self) -> object:
        return self._cell

    def __uop_locate__(self) -> Location:
        offset, _, strides = views.layout_of(self._cell.version.shape, self._view)
        return Location(self._over(self._cell, ()), offset, strides)

    def __uop_commit__(
        self, reads: Sequence[Tensor], writes: Sequence[tuple[Tensor, UOp]], results: Sequence[UOp]
    ) -> list[Tensor]:
        """Apply all that one operation did, so that it runs once, and at once on shared memory."""
        targets = [tensor._writable() for tensor, _ in writes]
        sources = [*(tensor._cell.current() for tensor in (self, *reads)), *targets]
        device = common_device(sources)
        with realized_together():
            for cell, (tensor, value) in zip(targets, writes, strict=True):
                # A graph over the old version, as a kernel's result is, needs no write around it.
                view = tensor._view
                version = updates.assign(cell.operand, view, value, cell.device) if view else value
                cell.write(version, sources)
            return [from_cell(new_cell(value, device, sources)) for value in results]


TensorLike = Tensor | NDArray[Any] | np.generic | Sequence[Any] | Scalar


def _hinted(x: UOp, hint: Ops) -> UOp:
    return UOp(hint, x.dtype, (x,))


def device_named(device: str | None) -> str:
    return get_device(device).name


def device_among(values: Iterable[object]) -> str | None:
    """That of the first tensor, which is where the host's data beside it goes."""
    return next((value.device for value in values if isinstance(value, Tensor)), None)


def from_cell(cell: Cell, view: View = ()) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._cell, tensor._view = cell, view
    if type(cell) is TracedCell:
        cell.trace.tensors.append(weakref.ref(tensor))
    return tensor


def from_graph(version: UOp, device: str | None) -> Tensor:
    """A tensor whose graph reads no other tensor."""
    return from_cell(new_cell(version, device_named(device)))


def as_tensor(data: Any, device: str | None = None, dtype: DType | None = None) -> Tensor:
    """A tensor as it is, or a copy of anything else on the device."""
    if isinstance(data, Tensor):
        return data
    if type(data) in WEAK_TYPES:
        return from_graph(convert(data, dtype or default_dtype(data)), device)
    if not host.holds_graphs(data):
        return from_cell(host.copy_in(host.to_numpy(data, dtype), device_named(device)))
    device = device or device_among(data)
    items = [x if type(x) in WEAK_TYPES else as_tensor(x, device, dtype) for x in data]
    numbers: list[Any] = [item for item in items if not isinstance(item, Tensor)]
    if len(numbers) == len(items):
        return from_graph(joining.assemble(dtype, *numbers), device)
    moved = [x.to(device) if device and isinstance(x, Tensor) else x for x in items]
    return compute(partial(joining.assemble, dtype), *moved)


def _gather_operands(values: Sequence[Any], device: str | None) -> tuple[list[Operand], list[Cell]]:
    """Graphs for tensors and arrays, with Python's numbers left weak, and the cells they read."""
    operands: list[Operand] = []
    cells = []
    for value in values:
        if type(value) in WEAK_TYPES:
            operands.append(value)
            continue
        is_tensor = isinstance(value, Tensor)
        tensor = value if is_tensor else as_tensor(value, device or device_among(values))
        cell = tensor._cell.current()
        cells.append(cell)
        operands.append(views.apply(cell.operand, tensor._view) if tensor._view else cell.operand)
    return operands, cells


def compute(build: Callable[..., UOp], *values: Any) -> Tensor:
    """A new tensor, from the graphs of tensors, arrays and weak numbers."""
    operands, cells = _gather_operands(values, None)
    if not cells:
        return compute(build, as_tensor(values[0]), *values[1:])
    return from_cell(new_cell(build(*operands), common_device(cells), cells))


def true_positions(mask: Tensor, name: str) -> Tensor:
    """The row-major positions at which a boolean tensor is true. Their number is read at once."""
    mask._decide_shape(name)
    total, positions = mask._map(selection.true_count), mask._map(selection.true_first)
    realize(total, positions)
    return positions[: total.item()].astype(dtypes.int64)


def _unpickled(array: NDArray[Any], device: str, requires_grad: bool, axis: int | None) -> Tensor:
    if axis is None:
        return as_tensor(array, device).requires_grad_(requires_grad)
    mesh = mesh_over(device)
    return as_tensor(array, mesh.home.name).shard(mesh.names, axis).requires_grad_(requires_grad)


def _operator(build: Callable[..., UOp], a: Any, b: Any) -> Tensor:
    other = b if isinstance(a, Tensor) else a
    is_known = isinstance(other, (Tensor, *_ARRAY_LIKE))
    return compute(build, a, b) if is_known else cast(Tensor, NotImplemented)
