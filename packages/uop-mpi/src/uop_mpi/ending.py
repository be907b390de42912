"""How a rank ends. One that fails ends the whole job, and one that is done leaves none waiting."""

from __future__ import annotations

import atexit
import contextlib
import os
import socket
import sys
import time
from collections.abc import Callable
from types import TracebackType

from mpi4py import MPI

from uop_mpi.witness import Witness

_TIME_TO_FORWARD = 0.2
"""Seconds for the launcher to pass on a message, which an abort would cut off."""


class Ending:
    def __init__(self, leave: Callable[[], None], finalize: Callable[[], None] | None) -> None:
        """`leave` returns once all ranks have called it. Then `finalize` stops MPI."""
        self._leave, self._finalize, self._process = leave, finalize, os.getpid()
        world = MPI.COMM_WORLD
        self._name = (
            f"rank {world.rank} of {world.size} (process {self._process} on {socket.gethostname()})"
        )
        self._witness = Witness(self._name)
        self._has_ended = False
        self._print_exception = sys.excepthook
        sys.excepthook = self._on_exception
        atexit.register(self._on_exit)
        # MPI deletes this first when a program calls MPI.Finalize itself.
        key = MPI.Comm.Create_keyval(delete_fn=lambda *_: self._end())
        MPI.COMM_SELF.Set_attr(key, True)

    def _is_rank(self) -> bool:
        return os.getpid() == self._process and not MPI.Is_finalized()

    def _on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            self._print_exception(kind, error, trace)
        finally:
            if self._is_rank():
                self._abort(error)

    def fail(self, error: BaseException) -> None:
        """End the job for an error that the program must not catch."""
        self._on_exception(type(error), error, error.__traceback__)

    def _on_exit(self) -> None:
        if not self._is_rank():
            return
        self._end()
        if self._finalize:
            self._finalize()

    def _end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            _flush()
            self._leave()
            self._witness.dismiss()

    def _abort(self, error: BaseException) -> None:
        try:
            sys.stderr.write(f"uop: {self._name} raised {type(error).__name__}. Ending the job.\n")
            _flush()
            self._witness.dismiss()
            time.sleep(_TIME_TO_FORWARD)
        finally:
            MPI.COMM_WORLD.Abort(1)
            os._exit(1)  # MPICH only asks its launcher, and returns.


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
