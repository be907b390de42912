"""Each library in a process of its own, which is stopped between its turns.

So no library's spinning threads slow another, its memory is its own, and its crash costs one row.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

from timing import turn

from suite.libraries import CONTENDERS, Contender, Job

CHECKED_CALL = 3
"""The call whose result is checked. tinygrad runs once, records once, and then replays."""
PATIENCE = 600
"""Seconds for an answer. `torch.compile` takes minutes over a model that it has not seen."""
STATUS = Path("/proc/self/status")


class WorkerError(Exception):
    """The library raised, crashed or hung."""


class Worker:
    def __init__(self, library: str, variables: Mapping[str, str]) -> None:
        self.connection, theirs = Pipe()
        code = f"from suite.worker import serve; serve({library!r}, {theirs.fileno()})"
        # In a group of its own, the system ends it if we die while it is stopped.
        self.process = subprocess.Popen(
            [sys.executable, "-c", code],
            cwd=Path(__file__).parents[1],
            env=environment(variables),
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            process_group=0,
        )
        theirs.close()

    @property
    def is_alive(self) -> bool:
        return not self.connection.closed

    def ask(self, method: str, *arguments: Any) -> Any:
        """What that method of the worker's `Server` returns."""
        try:
            os.killpg(self.process.pid, signal.SIGCONT)
            self.connection.send((method, arguments))
            if not self.connection.poll(PATIENCE):
                raise TimeoutError(f"no answer in {PATIENCE} s")
            error, value = self.connection.recv()
        except (EOFError, OSError) as ended:
            self.close()
            raise WorkerError(f"ended with status {self.process.returncode}: {ended!r}") from None
        os.killpg(self.process.pid, signal.SIGSTOP)
        if error:
            raise WorkerError(error)
        return value

    def close(self) -> None:
        """With time to finish writing its caches."""
        if not self.is_alive:
            return
        self.connection.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGCONT)
            try:
                self.process.wait(10)
            except subprocess.TimeoutExpired:
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    # Like the installed libraries, a checkout of uop keeps its bytecode.
    return {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}


class Start(NamedTuple):
    first_call: float
    peak: int | None
    """The most resident bytes in the first calls, beyond those that the process held before."""
    answer: list[Any]


class Server:
    def __init__(self, library: str) -> None:
        self.library = library
        self.contender: Contender | None = None

    def start(self, job: Job) -> Start:
        self.contender = call, read = CONTENDERS[self.library](job)
        held = _reset_peak()
        began = time.perf_counter()
        call()
        first_call = time.perf_counter() - began
        for _ in range(CHECKED_CALL - 2):
            call()
        result = call()
        peak = None if held is None else _status("VmHWM") - held
        return Start(first_call, peak, read(result))

    def time(self, seconds: float) -> float:
        assert self.contender is not None
        return turn(self.contender.call, seconds, least=1)

    def limits(self) -> dict[str, float]:
        from uop_tools.limits import measure_limits

        return measure_limits("cpu")._asdict()

    def finish(self) -> None:
        """Memory that is kept for reuse would hide the next row's peak."""
        self.contender = None
        gc.collect()
        if self.library == "uop":
            from uop.plugins.registry import get_device

            get_device("cpu")._allocator.empty()


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", STATUS.read_text())
    assert found is not None
    return int(found[1]) * 1024


def _reset_peak() -> int | None:
    """The bytes that are resident now, or None where the system keeps no peak to reset."""
    try:
        ctypes.CDLL(None).malloc_trim(0)
        STATUS.with_name("clear_refs").write_text("5")
    except (AttributeError, OSError):
        return None
    return _status("VmRSS")


def serve(library: str, descriptor: int) -> None:
    server, connection = Server(library), Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = connection.recv()
            try:
                reply = None, getattr(server, method)(*arguments)
            except Exception as error:  # noqa: BLE001 (whatever a library raises is its result)
                reply = f"{type(error).__name__}: {str(error).strip()[:300]}", None
            connection.send(reply)
            del arguments, reply
