"""A pool of a GPU's memory, which gives back its idle blocks before it reports that none is left.

A block is used again as soon as it is released, even if work on it is pending. That is safe while
one in-order queue does all the work. A block comes back through `__del__`, which may run in any
thread and in the middle of any line here, so nothing waits for a lock.
"""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Generic, TypeVar

from uop_codegen.gpu.host.fork_guard import ForkGuard
from uop_codegen.size_classes import size_class

Block = TypeVar("Block")


class Lease(Generic[Block]):
    """A block of `size` bytes, which goes back to its pool when the last reference goes."""

    __slots__ = ("_pool", "block", "size")

    def __init__(self, pool: Pool[Block], block: Block, size: int) -> None:
        self._pool, self.block, self.size = pool, block, size

    def __del__(self) -> None:
        try:
            pool, block, size = self._pool, self.block, self.size
        except AttributeError:  # Ctrl-C came as it was being made.
            return
        pool.release(block, size)


class Pool(Generic[Block]):
    """`create(nbytes)` gives a block that frees itself when dropped, or raises `MemoryError`.

    `drain()` waits for pending work, which may hold freed memory. `capacity` is the device's
    bytes and `largest` the most in one block. The pool itself refuses to go beyond them, since
    some drivers grant any request and fail at the first use.
    """

    def __init__(
        self,
        name: str,
        create: Callable[[int], Block],
        drain: Callable[[], object],
        capacity: int,
        largest: int | None = None,
    ) -> None:
        self._name, self._create, self._drain = name, create, drain
        self.capacity, self._largest = capacity, min(largest or capacity, capacity)
        self._guard = ForkGuard(name)
        self._idle: dict[int, list[Block]] = {}
        self._held: dict[int, tuple[Block, int]] = {}
        """Every block and its size, by its `id`. If a lease alone held one, the collector would
        finalise both at once, and the pool would get back a block that has been freed."""

    @property
    def idle_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in self._idle.copy().items())

    @property
    def held_bytes(self) -> int:
        """In use or idle."""
        return sum(size for _, size in self._held.copy().values())

    def take(self, nbytes: int) -> Lease[Block]:
        self._guard.check()
        if nbytes < 0:
            raise ValueError(f"{self._name} cannot allocate {nbytes} bytes")
        if nbytes > self._largest:
            raise MemoryError(
                f"{self._name} cannot allocate {nbytes:,} bytes: its largest buffer has "
                f"{self._largest:,}. Work on smaller pieces."
            )
        size = min(size_class(nbytes, 256), self._largest)
        for make_room in (None, self.empty, self._collect):
            if make_room is not None:
                make_room()
            if (lease := self._reuse(size) or self._try_to_create(size)) is not None:
                return lease
        raise MemoryError(
            f"{self._name} is out of memory: it cannot allocate {nbytes:,} bytes while this "
            f"process holds {self.held_bytes:,} of its {self.capacity:,}. "
            "Drop some tensors, or work on smaller pieces."
        )

    def release(self, block: Block, size: int) -> None:
        self._idle.setdefault(size, []).append(block)

    def empty(self) -> None:
        """Give all idle memory back to the driver."""
        self._guard.check()
        self._drain()
        for blocks in self._idle.copy().values():
            while blocks:
                try:
                    del self._held[id(blocks.pop())]
                except IndexError:  # Another thread took the last one.
                    break

    def _collect(self) -> None:
        """Tensors in a cycle, as in a traceback, hold memory that nothing can use."""
        gc.collect()
        self.empty()

    def _reuse(self, size: int) -> Lease[Block] | None:
        try:
            return Lease(self, self._idle[size].pop(), size)
        except (KeyError, IndexError):
            return None

    def _try_to_create(self, size: int) -> Lease[Block] | None:
        held, idle = self.held_bytes, self.idle_bytes
        # Sizes that keep changing would otherwise fill the device with blocks that never fit.
        if held + size > self.capacity or idle > self.capacity // 4:
            return None
        try:
            block = self._create(size)
        except MemoryError:
            return None
        self._held[id(block)] = block, size
        return Lease(self, block, size)
