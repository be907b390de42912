"""A bounded cache that any thread, and a forked child, may use."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from uop.runtime.locks import ProcessLock

Value = TypeVar("Value")

_lock = ProcessLock()


class MemoryCache(Generic[Value]):
    """Forgets the entry that was used least recently."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable) -> Value | None:
        with _lock.held:
            value = self._entries.get(key)
            if value is not None:
                self._entries.move_to_end(key)
            return value

    def add(self, key: Hashable, value: Value) -> Value:
        """Returns the value that the cache holds, which is another thread's if that was first."""
        with _lock.held:
            value = self._entries.setdefault(key, value)
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
            return value
