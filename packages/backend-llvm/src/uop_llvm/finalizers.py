"""Gives native resources back when the Python object that stands for them goes.

A `__del__` would also run on an object that Ctrl-C left half made, and the collector may run it
after those of the things that it needs. `weakref.finalize` may run at exit, under a daemon thread.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable

_Waiting = dict[int, tuple[object, Callable[[], object]]]
_waiting: _Waiting = {}


def when_dropped(owner: object, action: Callable[[], object]) -> None:
    """Call `action` at most once, in any thread, and never while the interpreter shuts down."""
    link = weakref.ref(owner, _act)
    _waiting[id(link)] = link, action


def _act(
    link: object,
    waiting: _Waiting = _waiting,
    is_finalizing: Callable[[], bool] = sys.is_finalizing,
) -> None:
    # The defaults outlive the module's names.
    if not is_finalizing() and id(link) in waiting:
        waiting.pop(id(link))[1]()
