"""Makes a native crash print the name of the kernel, if it is in one, and the Python stack.

`crashes.ll` finds the kernel by the address of the faulting instruction, so a launch pays nothing
and any thread is covered. It then hands the signal to whoever had it before. The stack comes from
`faulthandler`, which is turned on only if the program handles none of its signals by itself.
"""

from __future__ import annotations

import ctypes
import faulthandler
import signal
import struct
import sys
from functools import partial
from itertools import count
from pathlib import Path

from uop_llvm.finalizers import when_dropped
from uop_llvm.jit import Library
from uop_llvm.target import Target

EXPORTS = _HANDLER, _PREVIOUS, _TABLE = "uop.on_crash", "uop.previous_actions", "uop.labels"
_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_STDERR = 2
_ROWS = 1 << 16
_ROW = struct.Struct("QQ111sx")
"""The first address of a kernel's code, its most bytes, and its name."""

# Linux's `struct sigaction`: the handler, a mask, flags and a restorer.
_ACTION = struct.Struct("Q128xi12x")
_SA_SIGINFO, _SA_ONSTACK = 0x4, 0x0800_0000
_PC_IN_CONTEXT = {"x86": 168, "arm": 440}


def source(target: Target) -> str:
    offset = _PC_IN_CONTEXT["x86" if target.is_x86 else "arm"]
    text = Path(__file__).with_suffix(".ll").read_text()
    return f"{text}\n@pc_in_context = internal constant i64 {offset}"


class Labels:
    """The table that the handler reads. Its memory is never freed, and costs nothing until used."""

    def __init__(self, address: int) -> None:
        self._rows = memoryview((ctypes.c_char * (_ROWS * _ROW.size)).from_address(address))
        self._free: list[int] = []
        self._unused = count()

    def add(self, name: str, library: Library, start: int, nbytes: int) -> None:
        """Name some of a library's code, for as long as it is loaded."""
        try:
            row = self._free.pop()
        except IndexError:
            row = next(self._unused)
        if row < _ROWS:
            when_dropped(library, partial(self._remove, row))
            text = name.encode(errors="replace")
            _ROW.pack_into(self._rows, row * _ROW.size, start, nbytes, text)

    def _remove(self, row: int) -> None:
        _ROW.pack_into(self._rows, row * _ROW.size, 0, 0, b"")
        self._free.append(row)


def watch(library: Library) -> Labels:
    """Install the handler that a library holds, on Linux. Calling this again changes nothing."""
    libc, table = ctypes.CDLL(None), (ctypes.c_size_t * 2).from_address(library[_TABLE])
    libc.calloc.restype = ctypes.c_void_p
    if not table[0]:
        table[:] = [libc.calloc(_ROWS, _ROW.size), _ROWS]

    def handler_of(number: int) -> int:
        action = ctypes.create_string_buffer(_ACTION.size)
        libc.sigaction(number, None, action)
        return int(_ACTION.unpack(action)[0])

    if all(handler_of(number) == signal.SIG_DFL for number in (*_SIGNALS, signal.SIGABRT)):
        faulthandler.enable(_STDERR)
    ours = _ACTION.pack(library[_HANDLER], _SA_SIGINFO | _SA_ONSTACK)
    for number in _SIGNALS if sys.platform == "linux" else ():
        if handler_of(number) != library[_HANDLER]:
            previous = ctypes.c_void_p(library[_PREVIOUS] + number * _ACTION.size)
            libc.sigaction(number, ours, previous)
    return Labels(table[0])
