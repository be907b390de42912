"""Holds off Python's cycle collector while the compiler runs.

Graphs have no cycles, so their nodes are freed without it. A pass makes so many of them that the
collector would scan all of the process's objects again and again, and find nothing.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from uop.runtime.locks import after_fork

_holders: list[None] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    """Only a caller that found the collector on turns it on again, so uses may nest or overlap."""
    if not gc.isenabled():
        yield
        return
    try:
        _holders.append(None)
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    if _holders:
        _holders.clear()
        gc.enable()


after_fork(_resume)
