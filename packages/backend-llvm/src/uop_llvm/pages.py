"""Memory from the system, on huge pages wherever that wastes little.

A CPU's prefetcher and its table of pages both start afresh at each small page, so a model whose
matrices are smaller than a huge page would be read slowly. Such blocks lie side by side in a slab.
Each block still goes back to the system by itself, when its last reference goes.
"""

from __future__ import annotations

import mmap
import threading
from typing import NamedTuple

import numpy as np

HUGE_PAGE = 2 << 20
MOST_IN_A_SLAB = 8 << 20
"""A larger block has a mapping of its own, where only its tail is on small pages."""
_SLAB = 64 << 20


class Block(NamedTuple):
    address: int
    size: int
    backing: object
    """Frees the bytes when the last reference goes."""


class _Mapping:
    """Pages that are never touched cost nothing, so neither does the slack that aligns these."""

    def __init__(self, size: int, huge: int) -> None:
        self.pages = mmap.mmap(-1, size + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        start = np.frombuffer(self.pages, np.uint8).ctypes.data
        self._slack = -start % HUGE_PAGE
        self.address = start + self._slack
        self.advise(getattr(mmap, "MADV_HUGEPAGE", None), 0, huge)

    def advise(self, advice: int | None, offset: int, size: int) -> None:
        if advice is None or not size:
            return
        try:  # noqa: SIM105 - at shutdown, the name `contextlib` may be gone
            self.pages.madvise(advice, self._slack + offset, size)
        except OSError:
            pass  # The system may have been built without huge pages.


class _Part:
    """Of a slab. Its addresses are never used again."""

    # Or the system would in time fill the gap again, to make a huge page of what is left around it.
    _FAREWELL = (getattr(mmap, "MADV_NOHUGEPAGE", None), mmap.MADV_DONTNEED)

    def __init__(self, slab: _Mapping, offset: int, size: int) -> None:
        self.slab, self.offset, self.size = slab, offset, size

    def __del__(self) -> None:
        for advice in self._FAREWELL:
            self.slab.advise(advice, self.offset, self.size)


class Pages:
    """Never waits for its lock, since a finalizer or a signal may allocate in the middle of it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slab: _Mapping | None = None
        self._used = 0

    def take(self, nbytes: int, size: int) -> Block:
        """A block of `size` bytes, of which the first request will fill `nbytes`."""
        if size <= MOST_IN_A_SLAB and self._lock.acquire(blocking=False):
            try:
                return self._carve(size)
            finally:
                self._lock.release()
        # A huge page is resident as a whole, so the part that only the tail would use stays small.
        mapping = _Mapping(size, nbytes & -HUGE_PAGE)
        return Block(mapping.address, size, mapping)

    def _carve(self, size: int) -> Block:
        room = size + mmap.PAGESIZE - 1 & -mmap.PAGESIZE
        if self._slab is None or self._used + room > _SLAB:
            self._slab, self._used = _Mapping(_SLAB, _SLAB), 0
        offset, self._used = self._used, self._used + room
        return Block(self._slab.address + offset, size, _Part(self._slab, offset, room))
