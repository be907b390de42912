"""A lock that survives `fork`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable


def after_fork(action: Callable[[], None]) -> None:
    """Run `action` in each forked child, for the life of the process."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


class ProcessLock:
    """Use as `with lock.held:`. It is reentrant, and a forked child finds it free."""

    def __init__(self) -> None:
        self._renew()
        after_fork(self._renew)

    def _renew(self) -> None:
        self.held = threading.RLock()
