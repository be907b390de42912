"""Tells a forked child that it cannot use a driver which its parent started."""

from __future__ import annotations

import os

from uop.errors import DeviceError
from uop.runtime.locks import after_fork

_process = [os.getpid()]
after_fork(lambda: _process.__setitem__(0, os.getpid()))


class ForkGuard:
    """Make one when a driver is first initialised, and `check` it before each use of the driver."""

    def __init__(self, name: str) -> None:
        self._name, self._owner, self._process = name, _process[0], _process

    @property
    def is_forked(self) -> bool:
        return self._process[0] != self._owner

    def check(self) -> None:
        if self._process[0] != self._owner:
            raise DeviceError(
                f"{self._name} was first used in process {self._owner}, and its driver does not "
                "survive a fork. Start processes with multiprocessing.get_context('spawn'), or "
                f"fork before the first use of {self._name}."
            )
