"""What a trace assumes of gradients, and what its replay does to them.

A compiled replay records no history. A step, which takes its own gradient and uses it up, is one,
so what it computes has lost its history. What may be differentiated later is not compiled.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import attrgetter
from types import NoneType
from typing import Any

from uop_tensor.cells import Cell, StoredCell
from uop_tensor.gradients.history import FOR_BACKWARD, History, Leaf, Lost, State, state_of
from uop_tensor.gradients.stand_ins import NeedsHistory, TracedLeaf
from uop_tensor.tensor import Tensor, from_cell
from uop_tensor.tracing.trace import Trace

_REPLAYED = Lost("it came out of a jit function that is a training step", FOR_BACKWARD)
_LASTING = frozenset({NoneType, Leaf})
_state = attrgetter("gradient")


def kinds_of(cells: Sequence[Cell]) -> list[type[State]]:
    return [type(cell.gradient and state_of(cell)) for cell in cells]


def _leaf(cell: Cell) -> Leaf:
    assert isinstance(cell.gradient, Leaf)
    return cell.gradient


class Effects:
    """Cells are numbered as the trace's parameters are. It holds nothing of the trace."""

    def __init__(self, trace: Trace, results: list[Any]) -> None:
        """Appends to the function's `results` each `.grad` that it has left."""
        made = {n: x._cell.current() for n, x in enumerate(results) if isinstance(x, Tensor)}
        outer = list(trace.parameters)
        inner: dict[Cell, int] = {cell: n for n, cell in enumerate(trace.parameters.values())}
        self._kinds = kinds_of(outer)
        self._count = len(results)
        self._found: dict[int, int | None] = {}
        """For each leaf whose `.grad` was read: the parameter that takes it, if there was one."""
        self._left: dict[int, int | None] = {}
        """For each leaf whose `.grad` was set: the result that it was set to, if any."""
        self._states: dict[int, State] = {}
        self.needs_python = False
        for slot, cell in enumerate(trace.parameters.values()):
            state = state_of(cell)
            if isinstance(state, TracedLeaf):
                self._note_leaf(slot, state, inner, results)
                # Two parameters would be one memory.
                self.needs_python |= state.was_read and state.outer.grad in trace.parameters
            elif cell.version is not cell.first and (state or outer[slot].gradient):
                self._states[slot] = _REPLAYED if isinstance(state, History) else state
        self._lost = [n for n, cell in made.items() if cell not in inner and state_of(cell)]
        if (self._lost or _REPLAYED in self._states.values()) and not self._is_step(trace):
            raise NeedsHistory

    def _is_step(self, trace: Trace) -> bool:
        """Not if it only returns a gradient, through which the caller's leaves can get theirs."""
        leaves = [x for x in trace.parameters.values() if isinstance(x.gradient, TracedLeaf)]
        writes_leaf = any(leaf.version is not leaf.first for leaf in leaves)
        writes_history = _REPLAYED in self._states.values()
        is_spent = self.touches_grads or writes_leaf or writes_history
        return trace.has_differentiated and (is_spent or not leaves)

    def _note_leaf(
        self, slot: int, leaf: TracedLeaf, inner: Mapping[Cell, int], results: list[Any]
    ) -> None:
        if leaf.was_read:
            self._found[slot] = None if leaf.before is None else inner[leaf.before]
        if leaf.was_set:
            self._left[slot] = None if leaf.grad is None else len(results)
            results += [] if leaf.grad is None else [from_cell(leaf.grad)]

    @property
    def has_states(self) -> bool:
        """Whether a parameter had anything to do with a gradient."""
        return any(kind is not NoneType for kind in self._kinds)

    @property
    def touches_grads(self) -> bool:
        return bool(self._left or self._found)

    @property
    def changes_anything(self) -> bool:
        return bool(self.touches_grads or self._states or self._lost)

    def holds(self, cells: Sequence[Cell]) -> bool:
        # Only a history can have lapsed, so without one the states are as they stand.
        kinds = list(map(type, map(_state, cells)))
        if (kinds if _LASTING.issuperset(kinds) else kinds_of(cells)) != self._kinds:
            return False
        if not self._found:
            return True
        grads = [_leaf(cells[slot]).grad for slot in self._found]
        if [x is None for x in grads] != [place is None for place in self._found.values()]:
            return False
        return self.needs_python or not any(grads) or set(grads).isdisjoint(cells)

    def give_grads(self, cells: list[StoredCell]) -> None:
        """Put each `.grad` that the function reads in its place among the parameters."""
        for slot, place in self._found.items():
            if place is not None and isinstance(found := _leaf(cells[slot]).grad, StoredCell):
                cells[place] = found
        for slot in self._left:
            if slot not in self._found:
                _leaf(cells[slot]).grad = None  # Its memory can serve the new one.

    def apply(self, cells: Sequence[Cell], results: list[Any]) -> None:
        """After a replay. Takes from the `results` what was appended to them."""
        for slot, place in self._left.items():
            _leaf(cells[slot]).grad = None if place is None else results[place]._cell
        for slot, state in self._states.items():
            cells[slot].gradient = state
        for place in self._lost:
            results[place]._cell.gradient = _REPLAYED
        del results[self._count :]
