"""Keeps collectives moving while kernels run.

MPI advances a non-blocking collective only inside its own calls. Kernels run without the GIL, so a
thread can make those calls. It sleeps whenever no collective is in flight.
"""

from __future__ import annotations

import threading
import time

from mpi4py import MPI

_PERIOD = 0.0002
_CALLS = 8
"""In each period. One call moves at most one step of a collective."""


class Progress:
    def __init__(self, communicator: MPI.Intracomm) -> None:
        self._communicator = communicator
        self._in_flight = 0
        self._wanted = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = threading.Thread(target=self._run, name="uop: MPI's progress", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        thread, self._thread = self._thread, None
        if thread is not None:
            self._wanted.set()
            thread.join()

    def add(self, collectives: int) -> None:
        """Count those that have started, or with a negative number, those being waited for."""
        if self._thread is None:
            return
        self._in_flight += collectives
        if self._in_flight:
            self._wanted.set()
        else:
            self._wanted.clear()

    def _run(self) -> None:
        while self._wanted.wait() and self._thread is not None:
            for _ in range(_CALLS):
                self._communicator.Iprobe()  # It touches no request, which another thread may hold.
            time.sleep(_PERIOD)
