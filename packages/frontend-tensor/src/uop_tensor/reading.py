"""The methods of a tensor that compute it and hand its data to Python or to another library."""

from __future__ import annotations

from contextvars import copy_context
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uop.errors import DTypeError, ShapeError
from uop.ir import Ops
from uop.plugins.registry import get_device
from uop.runtime import driver
from uop.runtime.storage import Storage
from uop_tensor import dlpack, gpu_sharing, host, views
from uop_tensor.base import TensorBase
from uop_tensor.cells import StoredCell
from uop_tensor.shapes import shown
from uop_tensor.tracing.trace import ACTIVE

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


class Reading(TensorBase):
    __slots__ = ()

    def realize(self) -> Self:
        """Compute the tensor now. Under `jit`, give it memory of its own."""
        cell = self._cell
        if type(cell) is not StoredCell or ACTIVE.get() or not cell.storage.is_realized:
            realize(self)
        return self

    def numpy(self) -> NDArray[Any]:
        """A snapshot of the value."""
        return self._read("numpy()")

    def _read(self, action: str) -> NDArray[Any]:
        cell = self._cell.stored(action)
        if all(step.op is Ops.RESHAPE for step in self._view):
            return cell.storage.to_array().reshape(shown(self._dims))
        driver.realize([cell.storage])  # Or each of its views would compute it again.
        part = Storage(views.apply(cell.version, self._view), cell.device)
        return copy_context().run(part.to_array)  # It ages nothing, for one rank may read alone.

    def _element(self, action: str) -> Any:
        shape = shown(self._dims)
        if any(size != 1 for size in shape):
            hint = " Use .any() or .all()." if action.startswith("a truth") else ""
            raise ShapeError(f"{action} needs a tensor of one element, not of shape {shape}.{hint}")
        return self._read(action).item()

    def _decide_shape(self, name: str) -> None:
        """Refuse, under `jit`, to let this tensor's data decide the shape of a result."""
        self._cell.stored(f"{name} gives a shape that depends on data, so it")

    def item(self) -> Any:
        """The one element, as a Python number."""
        return self._element("item()")

    def tolist(self) -> Any:
        """The value, as nested lists of Python numbers."""
        return self._read("tolist()").tolist()

    def __bool__(self) -> bool:
        return bool(self._element("a truth value"))

    def __int__(self) -> int:
        return int(self._element("int()"))

    def __float__(self) -> float:
        return float(self._element("float()"))

    def __complex__(self) -> complex:
        return complex(self._element("complex()"))

    def __index__(self) -> int:
        dtype = self._cell.version.dtype
        if not dtype.is_integer or self._dims:
            raise DTypeError(
                f"only a 0-d integer tensor is an integer, not {dtype} of shape {shown(self._dims)}"
            )
        return int(self._element("a size or the end of a slice"))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            known = ", ".join(API_VERSIONS)
            raise ValueError(f"uop follows the Array API {known}, not {api_version!r}")
        return import_module("uop")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            shared = host.share_out(self._cell.stored("numpy.asarray"), self._view)
            return np.asarray(shared, dtype, copy=False)
        return np.asarray(self._read("numpy.asarray"), dtype)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        cell = self._cell.stored("DLPack")
        sharing = get_device(cell.device).sharing
        if sharing is not None and (dl_device is None or tuple(dl_device) == sharing.dlpack_device):
            if not copy:
                return gpu_sharing.to_capsule(cell, self._view, max_version)
            own = Storage(views.apply(cell.version, self._view), cell.device)
            return dlpack.marked_as_copy(gpu_sharing.to_capsule(StoredCell(own), (), max_version))
        protocol = {"max_version": max_version, "dl_device": dl_device}
        if copy or (copy is None and dl_device is not None and not host.can_address(cell.device)):
            return dlpack.marked_as_copy(dlpack.to_capsule(self.numpy(), **protocol))
        return dlpack.to_capsule(host.share_out(cell, self._view), stream=stream, **protocol)

    def __dlpack_device__(self) -> tuple[int, int]:
        if (sharing := get_device(self._cell.device).sharing) is not None:
            return sharing.dlpack_device
        if not host.can_address(self._cell.device):
            raise BufferError(f"the host cannot address the memory of {self._cell.device}")
        return dlpack.HOST

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not gpu_sharing.has_interface(self._cell.device):
            raise AttributeError(f"a tensor on {self._cell.device} has no __cuda_array_interface__")
        return gpu_sharing.to_interface(self._cell.stored("__cuda_array_interface__"), self._view)

    def __format__(self, spec: str) -> str:
        return format(self._element("a format"), spec) if spec else str(self)

    def __str__(self) -> str:
        has_data = isinstance(self._cell, StoredCell) and ACTIVE.get() is None
        return str(self.numpy()) if has_data else repr(self)

    def __repr__(self) -> str:
        cell = self._cell
        details = f"dtype={cell.version.dtype}, device={cell.device!r}"
        if not isinstance(cell, StoredCell) or ACTIVE.get() is not None:
            dims = self._view[-1].shape if self._view else cell.version.shape
            sizes = ", ".join(str(size) if isinstance(size, int) else "?" for size in dims)
            return f"Tensor(traced, shape=({sizes}), {details})"
        array = self.numpy()
        if array.size == 0 or array.size > np.get_printoptions()["threshold"]:
            details = f"shape={array.shape}, {details}"
        return f"Tensor({np.array2string(array, separator=', ', prefix='Tensor(')}, {details})"


def realize(*tensors: Reading) -> None:
    """Compute tensors together, so that they can share kernels."""
    storages = []
    for tensor in tensors:
        if not isinstance(tensor, Reading):
            raise TypeError(
                f"realize takes tensors, each as an argument, not {type(tensor).__name__}"
            )
        cell = tensor._cell.current()
        if not isinstance(cell, StoredCell):
            cell.materialize()
        elif not cell.storage.is_realized:
            storages.append(cell.storage)
    if storages:
        driver.realize(storages)
