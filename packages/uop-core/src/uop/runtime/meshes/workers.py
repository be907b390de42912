"""Threads that let the members of one process run at the same time. Launches release the GIL."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue

from uop.runtime.locks import after_fork

Task = Callable[[], object]
_Order = tuple[Task, "SimpleQueue[BaseException | None]"]

_idle: list[SimpleQueue[_Order]] = []
"""The inbox of each thread that has nothing to do."""
after_fork(_idle.clear)


def run_together(tasks: Sequence[Task]) -> None:
    """The first runs on this thread. Returns, or raises the first error, once all have ended."""
    replies: SimpleQueue[BaseException | None] = SimpleQueue()
    posted, errors = 0, []
    try:
        for task in tasks[1:]:
            _inbox().put((partial(copy_context().run, task), replies))
            posted += 1
        tasks[0]()
    finally:
        errors = [replies.get() for _ in range(posted)]
    for error in filter(None, errors):
        raise error


def _inbox() -> SimpleQueue[_Order]:
    try:
        return _idle.pop()
    except IndexError:
        inbox: SimpleQueue[_Order] = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="uop: a shard", daemon=True).start()
        return inbox


def _serve(inbox: SimpleQueue[_Order]) -> None:
    while True:
        task, replies = inbox.get()
        failure = None
        try:
            task()
        except BaseException as error:  # noqa: BLE001 - it is raised on the caller's thread
            failure = error
        del task  # It holds the memory of a run.
        _idle.append(inbox)
        replies.put(failure)
