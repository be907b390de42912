"""Records of what was launched, compiled and moved. Every `start` is a `time.perf_counter()`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter

__all__ = ["Profile", "Record", "Transfer", "profile"]


@dataclass(frozen=True)
class Record:
    """One launch of a kernel, or its compilation."""

    name: str
    device: str
    time: float
    """Seconds that the launch, or the lowering and compiling, took."""
    flops: int
    """Floating-point operations in one launch."""
    bytes: int
    """Bytes that one launch reads and writes."""
    source: str = field(repr=False)
    start: float = field(default=math.nan, repr=False)
    """If it is not given, the work has just ended."""

    def __post_init__(self) -> None:
        if math.isnan(self.start):
            object.__setattr__(self, "start", perf_counter() - self.time)


@dataclass(frozen=True)
class Transfer:
    """Data that moved between devices or processes."""

    kind: str
    """Such as `copy`, `halo`, `all-reduce`, `all-gather`, `reduce-scatter` or `gather`."""
    source: str
    target: str
    bytes: int
    start: float = field(repr=False)
    time: float


@dataclass(eq=False)
class Profile:
    """What a `profile` block saw. Printing it gives a table."""

    launches: list[Record] = field(default_factory=list)
    compiles: list[Record] = field(default_factory=list)
    """Kernels that were compiled. Those found in a cache are not listed."""
    transfers: list[Transfer] = field(default_factory=list)

    def table(self, rows: int | None = 20) -> str:
        """The `rows` kernels that took longest, the transfers, and the time spent compiling."""
        from uop.runtime.profile_reports import table  # noqa: PLC0415

        return table(self, rows)

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON that Perfetto and `chrome://tracing` open."""
        from uop.runtime.profile_reports import write_chrome_trace  # noqa: PLC0415

        write_chrome_trace(self, path)


ACTIVE: ContextVar[tuple[Profile, ...]] = ContextVar("uop.profiles", default=())


@contextmanager
def profile() -> Iterator[Profile]:
    """Record what this thread or task does in a block. An outer block sees an inner one's too."""
    records = Profile()
    token = ACTIVE.set((*ACTIVE.get(), records))
    try:
        yield records
    finally:
        ACTIVE.reset(token)


def record_transfer(kind: str, source: str, target: str, nbytes: int, start: float) -> None:
    """Tell the active profiles of a transfer that has just ended."""
    if profiles := ACTIVE.get():
        transfer = Transfer(kind, source, target, nbytes, start, perf_counter() - start)
        for records in profiles:
            records.transfers.append(transfer)
