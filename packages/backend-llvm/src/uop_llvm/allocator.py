"""A pooling allocator. Filling fresh pages takes some thirty times as long as filling used ones.

Memory is 64-byte aligned and private to the process. It comes back through `__del__`, which may
run in any thread and in the middle of any line here, so nothing in this module waits for a lock.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque

import numpy as np

from uop_codegen.size_classes import size_class
from uop_llvm import host
from uop_llvm.memory import HostMemory
from uop_llvm.pages import Block, Pages

ALIGNMENT = 64
_LARGE = 128 << 10
"""Blocks above this size take whole pages, so that freeing one returns it to the system."""
_IDLE_PER_SMALL_CLASS = 512 << 10
_IDLE_LIMIT = 512 << 20
_WORTH_CHECKING = 32 << 20
"""From this size, asking the system how much memory is in use costs nothing beside the filling."""


class _Allocation(HostMemory):
    __slots__ = ("allocator",)
    allocator: Allocator

    def __del__(self) -> None:
        self.allocator.release(self.owner)


class Allocator:
    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = host.memory_capacity() if capacity is None else capacity
        self.idle_limit = min(self.capacity // 8, _IDLE_LIMIT)
        """The most bytes kept in large blocks that nobody uses."""
        self._small: dict[int, list[Block]] = {}
        self._forget_large()
        _allocators.add(self)

    def _forget_large(self) -> None:
        self._lock, self._pages = threading.Lock(), Pages()
        self._returned: deque[Block] = deque()  # Not yet filed, since the lock was taken.
        self._by_size: dict[int, deque[Block]] = {}
        self._by_age: dict[int, Block] = {}  # By address, with the longest idle first.
        self.idle_bytes = 0

    def allocate(self, nbytes: int) -> HostMemory:
        if nbytes < 0:
            raise ValueError(f"cpu cannot allocate {nbytes} bytes")
        size = size_class(nbytes, ALIGNMENT)
        block = self._reuse_small(size) if size <= _LARGE else self._reuse_large(size)
        block = block or self._create(nbytes, size)
        memory = _Allocation(block.address, nbytes, block)
        memory.allocator = self
        return memory

    def release(
        self, block: Block, *, large: int = _LARGE, limit: int = _IDLE_PER_SMALL_CLASS
    ) -> None:
        # The constants are bound as defaults, since a module's names may be gone at shutdown.
        if block.size > large:
            self._returned.append(block)
            self._file_returned(self.idle_limit)
            return
        idle = self._small.setdefault(block.size, [])
        if len(idle) * block.size < limit:
            idle.append(block)

    def empty(self) -> None:
        """Give all idle memory back to the system."""
        self._small.clear()
        self._file_returned(0)

    def _reuse_small(self, size: int) -> Block | None:
        try:
            return self._small[size].pop()  # One step, so no other thread gets the same block.
        except (KeyError, IndexError):
            return None

    def _reuse_large(self, size: int) -> Block | None:
        if not self._lock.acquire(blocking=False):
            return None
        try:
            idle = self._by_size.get(size)
            if not idle:
                return None
            block = idle.pop()  # The last one returned is the most likely to be in cache.
            del self._by_age[block.address]
            self.idle_bytes -= size
            return block
        finally:
            self._lock.release()

    def _file_returned(self, limit: int) -> None:
        if not self._lock.acquire(blocking=False):
            return
        try:
            while self._returned:
                block = self._returned.popleft()
                if block.size <= limit:
                    self._by_size.setdefault(block.size, deque()).append(block)
                    self._by_age[block.address] = block
                    self.idle_bytes += block.size
            while self.idle_bytes > limit:
                oldest = self._by_age.pop(next(iter(self._by_age)))
                self._by_size[oldest.size].popleft()
                self.idle_bytes -= oldest.size
        finally:
            self._lock.release()

    def _create(self, nbytes: int, size: int) -> Block:
        block = self._try_to_create(nbytes, size)
        if block is None:
            self.empty()
            block = self._try_to_create(nbytes, size)
        if block is None:
            raise MemoryError(
                f"cpu cannot allocate {nbytes:,} bytes: this process holds "
                f"{host.memory_in_use():,} of the {self.capacity:,} that it may use"
            )
        return block

    def _try_to_create(self, nbytes: int, size: int) -> Block | None:
        # A system that overcommits would grant the request, and kill the process that fills it.
        if nbytes >= _WORTH_CHECKING and nbytes > self.capacity - host.memory_in_use():
            return None
        try:
            return _from_heap(size) if size <= _LARGE else self._pages.take(nbytes, size)
        except (MemoryError, OSError):
            return None


def _from_heap(size: int) -> Block:
    backing = np.empty(size + ALIGNMENT, np.uint8)
    return Block(backing.ctypes.data + ALIGNMENT - 1 & -ALIGNMENT, size, backing)


_allocators: weakref.WeakSet[Allocator] = weakref.WeakSet()


def _after_fork() -> None:
    """Another thread may have been filing blocks. Idle ones would be copied on write anyway."""
    for allocator in _allocators:
        allocator._forget_large()


os.register_at_fork(after_in_child=_after_fork)
