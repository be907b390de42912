"""Delivers Ctrl-C at a chosen point of a call, just as the interpreter would.

Python raises a pending signal as a function starts, after a call of native code, and at the end of
a loop's body. A tracer counts those points, and at one of them makes the signal pending.
"""

import dis
import signal
import sys
from typing import NamedTuple

from uop.runtime.interrupts import keep_interrupts, pending

_POINTS = {
    code
    for name, code in dis.opmap.items()
    if name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX") or "JUMP_BACKWARD" in name
}


class Outcome(NamedTuple):
    points: int
    """How many the call passed, up to the chosen one."""
    error: KeyboardInterrupt | None
    """A notebook keeps it, and with it every frame that it passed through."""


def _is_point(code, offset):
    """Newer Pythons call `__enter__` with a CALL, after which only a traced frame looks."""
    return code[offset] in _POINTS and code[offset - 2] != dis.opmap.get("LOAD_SPECIAL")


def interrupt(action, point):
    """Call `action`. A negative point is never reached, and so counts them all."""
    passed, error = 0, None

    def trace(frame, event, _):
        nonlocal passed
        frame.f_trace = trace  # In newer Pythons, only a frame with a tracer can ask for opcodes.
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        if event == "opcode" and _is_point(frame.f_code.co_code, frame.f_lasti):
            passed += 1
            if passed == point + 1:
                sys.settrace(None)
                pending[signal.SIGINT]
        return trace

    tracer, hook = sys.gettrace(), sys.unraisablehook
    keep_interrupts()  # pytest has put its own hook in place of uop's.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys._getframe().f_trace_opcodes = True  # Python 3.12 wants it before the tracer is set.
    try:
        sys.settrace(trace)
        action()
        sys.settrace(tracer)  # A signal that is still pending is raised after this call.
    except KeyboardInterrupt as caught:
        error = caught
    finally:
        sys.settrace(tracer)
        sys.unraisablehook = hook
        signal.signal(signal.SIGINT, handler)
    return Outcome(passed, error)
