"""The gradient's state of a cell that stands in for another during a trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from uop.errors import GradientError
from uop.ir import UOp
from uop_autodiff.marks import mark
from uop_tensor.gradients.history import History, Leaf, State, overwritten, state_of
from uop_tensor.tracing.trace import ACTIVE

if TYPE_CHECKING:
    from uop_tensor.cells import Cell

NewParameter = Callable[["Cell"], "Cell"]
"""Adds to the trace a parameter of a cell's shape, dtype and device."""


class TracedLeaf(Leaf):
    """Notes whether the function depends on the `.grad` from before, and whether it sets it."""

    def __init__(self, outer: Leaf, new_parameter: NewParameter) -> None:
        super().__init__(outer.device)
        self.outer, self._new_parameter = outer, new_parameter
        self.was_read = self.was_set = False
        self.before: Cell | None = None
        """The parameter that takes the `.grad` which each call finds."""

    @property
    def grad(self) -> Cell | None:
        if not self.was_read and not self.was_set:
            self.was_read = True
            if self.outer.grad is not None:
                self._grad = self.before = self._new_parameter(self.outer.grad)
        return self._grad

    @grad.setter
    def grad(self, cell: Cell | None) -> None:
        self._grad, self.was_set = cell, True


class NeedsHistory(BaseException):
    """Ends a trace that meets a history from outside. No handler of the user's should catch it."""


def stand_in_state(cell: Cell, new_parameter: NewParameter, is_recording: bool) -> State:
    state = state_of(cell)
    if isinstance(state, History) and is_recording:
        raise NeedsHistory
    return TracedLeaf(state, new_parameter) if isinstance(state, Leaf) else overwritten(state)


class Borrowed(Leaf):
    """Marks a parameter of a trace that keeps histories. Its gradient belongs to the caller."""

    def __init__(self, device: str, slot: int) -> None:
        super().__init__(device)
        self.slot = slot

    @property
    def grad(self) -> Cell | None:
        raise _refusal()

    @grad.setter
    def grad(self, cell: Cell | None) -> None:
        raise _refusal()


class NeedsPython(BaseException):
    """Ends a trace of `jit` that needs both a history from outside and a `.grad`."""


def _refusal() -> BaseException:
    trace = ACTIVE.get()
    assert trace is not None
    if trace.transform == "jit":
        return NeedsPython()
    return GradientError(
        f"backward and .grad cannot reach a tensor from outside {trace.transform}. Use uop.grad "
        "there, or call backward on the result."
    )


def borrowed_state(cell: Cell, placeholder: UOp, slot: int, is_recording: bool) -> State:
    state, tag = state_of(cell), Borrowed(cell.device, slot)
    if isinstance(state, History):
        return History(mark(placeholder, tag), 0, state.purposes) if is_recording else None
    return tag if isinstance(state, Leaf) else state
