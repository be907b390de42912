"""Locks that a forked child finds free, whatever the threads that it lacks were doing."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from importlib import _bootstrap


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


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "uop" or module.startswith("uop_")


def _abandon_imports() -> None:
    """A first compile imports much. To the child, what another thread was importing has failed."""
    locks = getattr(_bootstrap, "_module_locks", {})
    owners = {name: getattr(link(), "owner", None) for name, link in list(locks.items())}
    abandoned = [name for name, x in owners.items() if x not in (None, threading.get_ident())]
    for name in abandoned if any(map(_is_ours, abandoned)) else ():
        locks.pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


def _free_cached_properties() -> None:
    """Before Python 3.12, each has a lock, which it holds while it computes."""
    modules = [module for name, module in list(sys.modules.items()) if _is_ours(name)]
    classes = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
    for attribute in (x for kind in classes for x in vars(kind).values()):
        if isinstance(attribute, cached_property):
            vars(attribute)["lock"] = threading.RLock()


after_fork(_abandon_imports)
if sys.version_info < (3, 12):
    after_fork(_free_cached_properties)
