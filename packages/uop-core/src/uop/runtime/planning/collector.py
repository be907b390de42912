"""Holds off Python's cycle collector while the compiler runs.

Graphs have no cycles, so their nodes are freed without it. A pass makes so many of them that the
collector would scan all of the process's objects again and again, and find nothing.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from uop.runtime.locks import after_fork

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_holders: list[None] = []


def collector_paused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Only a caller that found the collector on turns it on again, so uses may nest or overlap.

    This is a decorator alone: Ctrl-C could land in a context manager's `__exit__`, before its work.
    """

    @functools.wraps(function)
    def paused(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not gc.isenabled():
            return function(*args, **kwargs)
        try:
            _holders.append(None)
            gc.disable()
            return function(*args, **kwargs)
        finally:
            del _holders[:]  # Not a call, after which Python would look for a signal.
            gc.enable()

    return paused


def _resume() -> None:
    if _holders:
        _holders.clear()
        gc.enable()


after_fork(_resume)
