"""Keeps Ctrl-C from being lost in a finalizer.

Nodes and memory are released by finalizers, so that is where a signal often finds Python, which can
only print what a finalizer raises. Such an interrupt is made pending again, until it reaches code
that can raise it. Anything else goes on to the hook that was there before.
"""

from __future__ import annotations

import _thread
import sys
import weakref
from collections.abc import Callable
from signal import SIGINT
from traceback import walk_stack
from typing import Any

from uop.runtime.origins import is_ours


class _Pending:
    # After a call, Python would raise the signal at once. After a subscript, it does not look.
    __getitem__: Any = staticmethod(_thread.interrupt_main)


pending = _Pending()
"""`pending[SIGINT]` has the signal raised once the current function has returned."""


def keep_interrupts() -> None:
    earlier: Callable[[Any], object] = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        trace = unraisable.exc_traceback
        if unraisable.exc_type is not KeyboardInterrupt or trace is None:
            earlier(unraisable)
            return
        finalizer = trace.tb_frame
        frames = [finalizer, *(frame for frame, _ in walk_stack(sys._getframe().f_back))]
        if not any(is_ours(frame.f_globals.get("__spec__")) for frame in frames):
            earlier(unraisable)
            return
        # A callback that forgets a dead node must still run, or the node's sources would stay.
        first = next(iter(finalizer.f_locals.values()), None)
        if isinstance(first, weakref.ref) and is_ours(finalizer.f_globals.get("__spec__")):
            # Each is a module's function, and newer Pythons leave `unraisable.object` empty.
            finalizer.f_globals[finalizer.f_code.co_name](first)
        pending[SIGINT]

    sys.unraisablehook = hook
