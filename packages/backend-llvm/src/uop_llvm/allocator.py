"""A pooling allocator. Filling fresh pages takes some thirty times as long as filling used ones.

Memory is 64-byte aligned and private to the process. It comes back through `__del__`, which may
run in any thread and in the middle of any line here, and Ctrl-C may end any line. So there is no
lock. An idle block is in one list, and belongs to whoever pops it.
"""

from __future__ import annotations

import itertools
from collections import defaultdict, deque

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
        try:
            allocator = self.allocator
        except AttributeError:  # Ctrl-C came as it was made. Its block is freed instead.
            return
        allocator.release(self.owner)


class Allocator:
    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = host.memory_capacity() if capacity is None else capacity
        self.idle_limit = min(self.capacity // 8, _IDLE_LIMIT)
        """The most bytes kept in large blocks that nobody uses."""
        self._small: dict[int, list[Block]] = {}
        self._large: defaultdict[int, deque[tuple[int, Block]]] = defaultdict(deque)
        """By size, each after the number of its release. The longest idle is first."""
        self._releases = itertools.count()
        self._pages = Pages()
        self.idle_bytes = 0
        """In large blocks. A race or an interrupt can leave it off, until `_trim` counts again."""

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
        size = block.size
        if size <= large:
            idle = self._small.setdefault(size, [])
            if len(idle) * size < limit:
                idle.append(block)
        elif size <= self.idle_limit:
            self.idle_bytes += size
            self._large[size].append((next(self._releases), block))
            if self.idle_bytes > self.idle_limit:
                self._trim()

    def empty(self) -> None:
        """Give all idle memory back to the system."""
        self._small.clear()
        self._large.clear()
        self.idle_bytes = 0

    def _reuse_small(self, size: int) -> Block | None:
        try:
            return self._small[size].pop()  # One step, so no other thread gets the same block.
        except (KeyError, IndexError):
            return None

    def _reuse_large(self, size: int) -> Block | None:
        try:
            _, block = self._large[size].pop()  # The last one returned is most likely in cache.
        except IndexError:
            return None
        self.idle_bytes -= size
        return block

    def _trim(self) -> None:
        """Free the blocks that have been idle longest, down to the limit."""
        while True:
            lists = {size: idle for size, idle in self._large.copy().items() if idle}
            self.idle_bytes = total = sum(size * len(idle) for size, idle in lists.items())
            if total <= self.idle_limit:
                return
            try:
                min(lists.values(), key=lambda idle: idle[0][0]).popleft()
            except IndexError:  # Another thread was first.
                continue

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
