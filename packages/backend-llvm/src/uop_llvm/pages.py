"""Memory from the system, on huge pages wherever that wastes little.

A CPU's prefetcher and its table of pages both start afresh at each small page, so a model whose
matrices are smaller than a huge page would be read slowly. Such blocks lie side by side in a slab.
Each block still goes back to the system by itself, when its last reference goes.
"""

from __future__ import annotations

import mmap
from collections import deque
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from uop_llvm.finalizers import when_dropped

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
        self._pages = mmap.mmap(-1, size + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        self._bytes = np.frombuffer(self._pages, np.uint8)
        self._slack = -self._bytes.ctypes.data % HUGE_PAGE
        self.address = self._bytes.ctypes.data + self._slack
        self._advise("MADV_HUGEPAGE", 0, huge)

    def part(self, offset: int, size: int) -> object:
        """Stands for pages that go back to the system with it, and are never used again.

        It is an array because the collector ignores those. Any other object in a cycle would count
        as dropped, even as its block went back to the pool and on to another thread.
        """
        part = self._bytes[self._slack + offset :][:size]
        when_dropped(part, partial(self._discard, offset, size))
        return part

    def _discard(self, offset: int, size: int) -> None:
        # Or the system would in time fill the gap, to make a huge page of what is left around it.
        self._advise("MADV_NOHUGEPAGE", offset, size)
        self._advise("MADV_DONTNEED", offset, size)

    def _advise(self, advice: str, offset: int, size: int) -> None:
        if size and hasattr(mmap, advice):
            with suppress(OSError):  # The system may have been built without huge pages.
                self._pages.madvise(getattr(mmap, advice), self._slack + offset, size)


class Pages:
    """Has no lock: whoever carves a slab takes it out first, and anyone else starts another."""

    def __init__(self) -> None:
        self._open: deque[tuple[_Mapping, int]] = deque(maxlen=1)
        """A slab, and how many of its bytes are used."""

    def take(self, nbytes: int, size: int) -> Block:
        """A block of `size` bytes, of which the first request will fill `nbytes`."""
        if size <= MOST_IN_A_SLAB:
            return self._carve(size)
        # A huge page is resident as a whole, so the part that only the tail would use stays small.
        mapping = _Mapping(size, nbytes & -HUGE_PAGE)
        return Block(mapping.address, size, mapping)

    def _carve(self, size: int) -> Block:
        room = size + mmap.PAGESIZE - 1 & -mmap.PAGESIZE
        slab, used = self._slab_with(room)
        self._open.append((slab, used + room))
        return Block(slab.address + used, size, slab.part(used, room))

    def _slab_with(self, room: int) -> tuple[_Mapping, int]:
        with suppress(IndexError):
            slab, used = self._open.pop()
            if used + room <= _SLAB:
                return slab, used
        return _Mapping(_SLAB, _SLAB), 0
