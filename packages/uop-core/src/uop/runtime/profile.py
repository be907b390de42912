"""Records of what was launched and compiled."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

__all__ = ["Profile", "Record", "profile"]


@dataclass(frozen=True)
class Record:
    name: str
    device: str
    time: float
    """Seconds that the launch, or the lowering and compiling, took."""
    flops: int
    """Floating-point operations in one launch."""
    bytes: int
    """Bytes that one launch reads and writes."""
    source: str = field(repr=False)


@dataclass(eq=False)
class Profile:
    launches: list[Record] = field(default_factory=list)
    compiles: list[Record] = field(default_factory=list)
    """Kernels that were compiled. Those found in a cache are not listed."""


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
