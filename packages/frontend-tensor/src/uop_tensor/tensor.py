"""The lazy tensor, which gathers the groups of methods, and the functions that make one.

An operation checks its arguments and builds a graph at once, and computes nothing.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.errors import DeviceError
from uop.ir import Ops, UOp
from uop.ir.operators import Operators
from uop.runtime.arrays import Location
from uop_tensor import views
from uop_tensor.cells import (
    Cell,
    TracedCell,
    common_device,
    new_cell,
    realized_together,
    require_apart,
)
from uop_tensor.gradients.history import Leaf
from uop_tensor.graphs import arithmetic, contraction, updates
from uop_tensor.indexing_methods import Indexing
from uop_tensor.numpy_methods import NumpyMethods
from uop_tensor.operands import cell_of, device_named, gather_operands, moved
from uop_tensor.sharding import Sharding, mesh_over
from uop_tensor.torch_methods import TorchMethods
from uop_tensor.views import View

_ARRAY_LIKE = (np.ndarray, np.generic, list, tuple, range, int, float, complex)


class Tensor(Operators, Indexing, NumpyMethods, TorchMethods, Sharding):
    """An array whose value is computed when it is first needed. Make one with `uop.asarray`."""

    __slots__ = ("__weakref__",)
    __array_ufunc__ = None  # So that `ndarray + tensor` comes here, and stays lazy.
    __hash__ = object.__hash__

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("Tensor is not called directly. Use uop.asarray(data).")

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
        if isinstance(device, DType):
            raise DeviceError(f"to takes a device, not a dtype. Use x.astype(uop.{device}).")
        cell, target = self._cell.current(), device_named(device)
        if target == cell.device:
            return self
        return from_cell(new_cell(moved(self.uop, cell.device, target), target, (cell,)))

    def contiguous(self) -> Tensor:
        """A copy that the scheduler gives memory, instead of fusing it into its readers."""
        return self._map(_hinted, Ops.CONTIGUOUS)

    def fuse(self) -> Tensor:
        """A copy that the scheduler computes again for each reader, instead of storing it."""
        return self._map(_hinted, Ops.FUSE)

    def detach(self) -> Tensor:
        """A copy that passes no gradient."""
        return self._map(_hinted, Ops.DETACH)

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
        require_apart(targets, sources, "a kernel")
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
    return data if isinstance(data, Tensor) else from_cell(cell_of(data, device, dtype))


def compute(build: Callable[..., UOp], *values: Any) -> Tensor:
    """A new tensor, from the graphs of tensors, arrays and weak numbers."""
    operands, cells = gather_operands(values)
    if not cells:
        return compute(build, as_tensor(values[0]), *values[1:])
    return from_cell(new_cell(build(*operands), common_device(cells), cells))


def _unpickled(array: NDArray[Any], device: str, requires_grad: bool, axis: int | None) -> Tensor:
    if axis is None:
        return as_tensor(array, device).requires_grad_(requires_grad)
    mesh = mesh_over(device)
    return as_tensor(array, mesh.home.name).shard(mesh.names, axis).requires_grad_(requires_grad)


def _operator(build: Callable[..., UOp], a: Any, b: Any) -> Tensor:
    other = b if isinstance(a, Tensor) else a
    is_known = isinstance(other, (Tensor, *_ARRAY_LIKE))
    return compute(build, a, b) if is_known else cast(Tensor, NotImplemented)
