"""Keeps daemon threads out of compilers and drivers while the process ends.

Python does not wait for such a thread, and a library that is torn down under one aborts. So the
exit waits for the threads that are inside `native_calls`, and any that comes later stops there.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable
from threading import get_ident

from uop.runtime.locks import after_fork


class _Gate:
    """Use as `with native_calls:`, which may nest."""

    def __init__(self) -> None:
        self._inside: list[int] = []
        """A thread for each open block. Ctrl-C may leave the main one here, which does no harm."""
        self._closer: int | None = None
        self.when_closed: list[Callable[[], object]] = []
        """Called last of all, when no other thread can give a device more work."""

    def __enter__(self) -> None:
        thread = get_ident()
        self._inside.append(thread)
        if self._closer not in (None, thread) and self._inside.count(thread) == 1:
            self._inside.remove(thread)
            threading.Event().wait()

    def __exit__(self, *_: object) -> None:
        self._inside.remove(get_ident())

    def close(self) -> None:
        self._closer = get_ident()
        while set(self._inside) - {self._closer}:
            time.sleep(0.001)
        for action in self.when_closed:
            action()

    def forget_other_threads(self) -> None:
        self._inside = [thread for thread in self._inside if thread == get_ident()]


class _LastHandler:
    """`atexit` drops its handlers once all have run, and until then one may need a daemon."""

    def __init__(self, action: Callable[[], object]) -> None:
        self._action, self._is_due = action, False

    def __call__(self) -> None:
        self._is_due = True  # `multiprocessing` drops handlers in a new child, and calls none.

    def __del__(self) -> None:
        if self._is_due:
            self._action()


native_calls = _Gate()
after_fork(native_calls.forget_other_threads)
atexit.register(_LastHandler(native_calls.close))
