"""Waits for MPI's requests without holding a core that another rank needs.

MPI's own wait spins, and is deaf to Ctrl-C. Where ranks outnumber cores, a spinning rank keeps the
one that it waits for from running.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable

_PATIENCE = 0.01
"""Seconds after which the others are taken to be busy with something long."""
_NAP = 0.0005


def wait_for_data(is_done: Callable[[], bool]) -> None:
    """Never sleeps, since MPI moves bytes only while it is being called."""
    while not is_done():
        os.sched_yield()


def wait_for_ranks(is_done: Callable[[], bool]) -> None:
    """For a few bytes from ranks that may be far behind."""
    start = time.monotonic()
    while not is_done():
        if time.monotonic() - start < _PATIENCE:
            os.sched_yield()
        else:
            time.sleep(_NAP)
