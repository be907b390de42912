"""The state of the trace that this thread or task is recording, if any."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

from uop.errors import TraceError
from uop_tensor.gradients.history import RECORDING
from uop_tensor.tracing.guards import Reads
from uop_tensor.tracing.scalars import Scalars

if TYPE_CHECKING:
    from uop_tensor.cells import Cell, TracedCell
    from uop_tensor.tensor import Tensor

MAX_OPERATIONS = 200_000
"""A trace holds them all at once, and compiling takes some minutes for this many."""


class Trace:
    """One that begins inside another has that one's numbers, and its cells as parameters."""

    def __init__(self, transform: str = "jit", keeps_history: bool = False) -> None:
        self.transform = transform
        self.keeps_history = keeps_history
        """Whether histories from outside go on through it, so that it cannot be compiled."""
        parent = self.parent = ACTIVE.get()
        self.scalars: Scalars = parent.scalars if parent else Scalars()
        self.reads: Reads = parent.reads if parent else Reads()
        self.parameters: dict[Cell, TracedCell] = {}
        """What stands for each cell from outside, in the order that they were first touched."""
        self.captured: set[Cell] = set()
        """The cells that the function reached without an argument."""
        self.tensors: list[weakref.ref[Tensor]] = parent.tensors if parent else []
        """Every tensor that was made during the trace."""
        self.operations: Iterator[int] = parent.operations if parent else itertools.count(1)
        self.is_recording = RECORDING.get()
        """Whether gradients were being recorded when it began."""
        self.has_differentiated = False

    @property
    def root(self) -> Trace:
        return self.parent.root if self.parent else self

    def too_long(self) -> TraceError:
        return TraceError(
            f"{self.transform} has traced over {MAX_OPERATIONS:,} operations, since it holds every "
            "trip of a Python loop. Trace one trip and loop outside, or loop in a kernel."
        )

    def release(self) -> None:
        """Let go of the cells from outside. In a cycle, their memory would await a collection."""
        self.parameters.clear()
        self.captured.clear()
        self.reads = Reads()


ACTIVE: ContextVar[Trace | None] = ContextVar("uop_tensor.trace", default=None)
