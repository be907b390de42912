"""Faults found at run time: every read of an affected value raises one."""

from __future__ import annotations

import builtins
import contextlib
from collections import deque

from uop import errors
from uop.ir.args import Fault, Origin

_unreported: deque[Failure] = deque(maxlen=64)


class Failure:
    """One occurrence of a fault. It keeps no exception, whose traceback would keep memory."""

    __slots__ = ("fault", "origin")

    def __init__(self, fault: Fault, origin: Origin | None = None) -> None:
        self.fault, self.origin = fault, origin

    def announce(self) -> Failure:
        """Have `raise_unreported` raise this, unless a read does so first."""
        _unreported.append(self)
        return self

    def report(self) -> Exception:
        """A new exception to raise."""
        with contextlib.suppress(ValueError):
            _unreported.remove(self)
        name, message = self.fault
        if self.origin is not None:
            message += f'{self.origin.detail}\n  File "{self.origin.file}", line {self.origin.line}'
        kind: type[Exception] = vars(builtins).get(name) or vars(errors).get(name, RuntimeError)
        return kind(message)


def raise_unreported() -> None:
    """Raise the oldest failure that nobody has been told of."""
    if not _unreported:
        return
    try:
        failure = _unreported.popleft()
    except IndexError:  # Another thread was first.
        return
    raise failure.report()
