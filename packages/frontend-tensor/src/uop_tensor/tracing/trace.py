"""The state of the trace that this thread or task is recording, if any."""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING

from uop_tensor.gradients.history import RECORDING
from uop_tensor.tracing.guards import Reads
from uop_tensor.tracing.scalars import Scalars

if TYPE_CHECKING:
    from uop_tensor.cells import StoredCell, TracedCell
    from uop_tensor.tensor import Tensor


class Trace:
    def __init__(self) -> None:
        self.scalars = Scalars()
        self.reads = Reads()
        self.parameters: dict[StoredCell, TracedCell] = {}
        """What stands for each cell from outside, in the order that they were first touched."""
        self.captured: set[StoredCell] = set()
        """The cells that the function reached without an argument."""
        self.tensors: list[weakref.ref[Tensor]] = []
        """Every tensor that was made during the trace."""
        self.is_recording = RECORDING.get()
        """Whether gradients were being recorded when it began."""
        self.has_differentiated = False

    def release(self) -> None:
        """Let go of the cells from outside. In a cycle, their memory would await a collection."""
        self.parameters.clear()
        self.captured.clear()
        self.reads = Reads()


ACTIVE: ContextVar[Trace | None] = ContextVar("uop_tensor.trace", default=None)
