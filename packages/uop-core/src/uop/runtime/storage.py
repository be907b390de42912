"""The mutable cell behind an array.

A storage holds one version at a time, and a version is an immutable graph. Two storages may hold
one `BUFFER`: it is overwritten only when nothing else names it. Shared storage is the exception.
Its memory never moves, and no other storage ever holds it.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop.dtypes import DType, as_dtype
from uop.errors import ShapeError
from uop.ir.evaluate import evaluate
from uop.ir.node import Dim, UOp
from uop.ir.ops import Ops
from uop.ir.tensors import unshaped
from uop.plugins.registry import get_device
from uop.runtime.device import Memory
from uop.runtime.planning.planner import require_dtypes
from uop.runtime.running.buffers import OWNERSHIP, Contents, duplicate, new_buffer
from uop.runtime.running.pending import writes_of
from uop.runtime.running.realization import realize
from uop.settings import current_options

_BUFFER, _RESHAPE = Ops.BUFFER, Ops.RESHAPE


class Storage:
    __slots__ = ("__weakref__", "_version", "device", "pinned")

    def __init__(self, version: UOp, device: str) -> None:
        self.device = device
        self.pinned: Memory | None = None
        """The memory of a shared storage."""
        self.version = version

    @classmethod
    def of_buffer(cls, version: UOp, device: str) -> Storage:
        """For a version that is a new buffer, of which there is nothing to check or to link."""
        storage = cls.__new__(cls)
        storage.device, storage.pinned, storage._version = device, None, version
        return storage

    @classmethod
    def from_array(cls, array: NDArray[Any], device: str) -> Storage:
        """A copy of the array."""
        owner, dtype = get_device(device), as_dtype(array.dtype)
        require_dtypes([dtype], owner.name, owner.describe(current_options()))
        memory = owner.allocate(array.nbytes)
        if array.nbytes:
            owner.queue.write(memory, _bytes_of(np.ascontiguousarray(array, dtype.numpy)))
        return cls.from_memory(memory, dtype, array.shape, owner.name)

    @classmethod
    def from_memory(
        cls, memory: Memory, dtype: DType, shape: Sequence[int], device: str, shared: bool = False
    ) -> Storage:
        """Unless it is `shared`, the caller gives the memory up."""
        _require_fit(memory, dtype, shape)
        storage = cls(new_buffer(Contents(memory, shared), dtype, shape, device), device)
        storage.pinned = memory if shared else None
        return storage

    @property
    def version(self) -> UOp:
        return self._version

    @version.setter
    def version(self, version: UOp) -> None:
        if self.pinned is not None:
            _require_fit(self.pinned, version.dtype, _concrete(version.shape))
        self._link(version)
        self._version = version

    def exchange(self, expected: UOp, version: UOp) -> None:
        """Replace a version by one of the same value, unless another thread has written since."""
        self._link(version)
        if self._version is expected:
            self._version = version

    def _link(self, version: UOp) -> None:
        """Let whoever realizes a reader of this write find the storage, and update it as well."""
        for node in writes_of(version):
            others = [link for link in node.payload or () if link() not in (None, self)]
            node.payload = [*others, weakref.ref(self)]

    @property
    def is_shared(self) -> bool:
        return self.pinned is not None

    @property
    def is_realized(self) -> bool:
        return self.buffer_of(self._version) is not None

    def buffer_of(self, version: UOp) -> UOp | None:
        """A version's `BUFFER`, if it is one, in memory that this storage may call its own."""
        node = unshaped(version) if version.op is _RESHAPE else version
        if node.op is not _BUFFER or (contents := node.payload) is None:
            return None
        is_own = not contents.shared if self.pinned is None else contents.memory is self.pinned
        return node if is_own else None

    def realized(self) -> UOp:
        """The version, once it is a buffer."""
        while self.buffer_of(version := self._version) is None:
            del version  # It would keep the inputs from being updated in place.
            realize([self])
        return version

    def to_array(self) -> NDArray[Any]:
        """A snapshot, in the version's shape. Raises any fault that the value depends on."""
        version = self.realized()
        memory = unshaped(version).payload.checked()
        array = np.empty(_concrete(version.shape), version.dtype.numpy)
        if array.nbytes:
            get_device(self.device).queue.read(_bytes_of(array), memory)
        return array

    def share(self) -> Memory:
        """Make the memory this storage's alone and pin it for good, for another library to use."""
        unshaped(self.realized()).payload.checked()
        with OWNERSHIP.held:
            memory = self._pin() if self.pinned is None else self.pinned
        get_device(self.device).queue.record().wait()
        return memory

    def _pin(self) -> Memory:
        dtype, shape = self._version.dtype, self._version.shape
        watch = weakref.ref(unshaped(self._version))
        contents: Contents = unshaped(self._version).payload
        # A node of its own on the same memory: if the old one dies, nothing else could read it.
        self._version = new_buffer(contents, dtype, shape, self.device)
        memory = contents.filled()
        if watch() is not None or not contents.exclusive:
            contents.exclusive = False  # Two nodes have it now, should the copy fail.
            memory = duplicate(memory, get_device(self.device))
        pinned = new_buffer(Contents(memory, shared=True), dtype, shape, self.device)
        self._version, self.pinned = pinned, memory
        return memory


def _concrete(shape: Sequence[Dim]) -> list[int]:
    return [int(evaluate(size, {})) if isinstance(size, UOp) else size for size in shape]


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _require_fit(memory: Memory, dtype: DType, shape: Sequence[int]) -> None:
    needed = math.prod(shape) * dtype.itemsize
    if needed != memory.nbytes:
        raise ShapeError(
            f"{dtype} of shape {tuple(shape)} takes {needed} bytes, "
            f"but the memory has {memory.nbytes}"
        )
