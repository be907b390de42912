"""One trace of a function: when it holds, and how its results are put together again.

The trace's parameters are the arguments' cells and then the captured ones. Its outputs are the new
versions of the parameters that were written, and then the cells that the results are views of.
"""

from __future__ import annotations

import gc
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from uop.dtypes import Scalar
from uop.errors import TraceError
from uop.ir import UOp
from uop.ir.evaluate import compile_scalars
from uop_tensor import views
from uop_tensor.cells import Cell, StoredCell, are_apart
from uop_tensor.tensor import Tensor, from_cell
from uop_tensor.tracing import trees
from uop_tensor.tracing.arguments import Arguments
from uop_tensor.tracing.closures import written_by
from uop_tensor.tracing.guards import Guards, put
from uop_tensor.tracing.scalars import variable_name
from uop_tensor.tracing.shortcuts import Shortcut
from uop_tensor.tracing.symbols import Symbol, forced
from uop_tensor.tracing.trace import ACTIVE, Trace
from uop_tensor.tracing.watching import note_counters, require_unchanged
from uop_tensor.views import View


class _Argument(NamedTuple):
    """A result that is an argument itself."""

    position: int


class _Viewed(NamedTuple):
    """A result that is a view of a cell: a parameter, or after those, a new one."""

    slot: int
    view: View


class _Number(NamedTuple):
    node: UOp


class _Frozen(NamedTuple):
    value: Any


_Result = _Argument | _Viewed | _Number | _Frozen


class Recording(ABC):
    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        structure: trees.Structure,
        trace: Trace,
    ) -> None:
        name = getattr(function, "__qualname__", type(function).__name__)
        try:
            self._record(function, name, arguments, structure, trace)
            _settle_survivors(trace, name)
            self._names = [variable_name(number) for number in range(len(arguments.numbers))]
            self._guards = Guards(trace.reads, Tensor)
            self._assignments = [(x, key, forced(new)) for x, key, new in trace.reads.assignments]
            self._holds = trace.scalars.checker()
            self._captured: list[Any] = list(trace.parameters)[len(arguments.cells) :]
            self._reached = frozenset(trace.captured)
        finally:
            trace.release()
        self._aliases = [cell if cell in self._reached else None for cell in arguments.cells]
        """For each cell among the arguments: itself, if the function also reached it otherwise."""
        nodes = [result.node for result in self._results if isinstance(result, _Number)]
        steps = [step for r in self._results if isinstance(r, _Viewed) for step in r.view]
        nodes += [dim for s in steps for dim in (*s.shape, *s.offsets) if isinstance(dim, UOp)]
        self._nodes = list(dict.fromkeys(nodes))
        self._evaluate = compile_scalars(self._nodes)

    def _record(
        self,
        function: Callable[..., Any],
        name: str,
        arguments: Arguments,
        structure: trees.Structure,
        trace: Trace,
    ) -> None:
        """Run the function. No tensor of it is kept."""
        stand_ins = arguments.stand_ins(trace)
        args, kwargs = trees.unflatten(stand_ins, structure)
        outer = ACTIVE.get()
        try:
            ACTIVE.set(trace)
            leaves, self._structure = trees.flatten(function(*args, **kwargs))
            after, shape_after = trees.flatten((args, kwargs))
            if shape_after != structure or any(map(operator.is_not, after, stand_ins)):
                raise TraceError(
                    f"{name} changed a list, dict or dataclass that it was given, which jit cannot "
                    "do for the caller. Write into the tensor (x[...] = value), or return the new "
                    "value."
                )
            self._add_results(trace, leaves)
            made = self._note_results(trace, leaves, stand_ins)
            self._written = written_by(trace)
            self._keep(trace, made)
        finally:
            ACTIVE.set(outer)
            note_counters(trace.reads)
            trace.reads.undo()
        require_unchanged(trace.reads)

    def _note_results(self, trace: Trace, leaves: list[Any], stand_ins: list[Any]) -> list[Cell]:
        """The new cells that the results are views of."""
        uses = Counter(leaf._cell.current() for leaf in leaves if isinstance(leaf, Tensor))
        slots: dict[Cell, int] = {cell: n for n, cell in enumerate(trace.parameters.values())}
        positions = {id(leaf): position for position, leaf in enumerate(stand_ins)}
        self._results: list[_Result] = []
        for leaf in leaves:
            if not isinstance(leaf, Tensor):
                is_traced = isinstance(leaf, Symbol) and leaf.scalars is trace.scalars
                self._results.append(_Number(leaf.node) if is_traced else _Frozen(leaf))
            elif id(leaf) in positions:
                self._results.append(_Argument(positions[id(leaf)]))
            else:
                cell, view = leaf._cell.current(), leaf._view
                if view and cell not in slots and uses[cell] == 1 and not views.is_broadcast(view):
                    # Nothing else can see the rest of the cell, so it is never computed.
                    cell, view = leaf.copy()._cell, ()
                self._results.append(_Viewed(slots.setdefault(cell, len(slots)), view))
        return list(slots)[len(trace.parameters) :]

    def _add_results(self, trace: Trace, leaves: list[Any]) -> None:  # noqa: B027
        """Append any tensors that a replay needs beside the function's results."""

    @abstractmethod
    def _keep(self, trace: Trace, made: Sequence[Cell]) -> None:
        """Keep the graphs of the parameters that were written, and of the new cells."""

    @abstractmethod
    def _suits(self, cells: Sequence[StoredCell]) -> bool:
        """Whether the parameters are as they were, in all that concerns gradients."""

    @abstractmethod
    def _run(self, cells: list[Any], values: dict[str, Scalar]) -> None:
        """Write to the parameters, and append the new cells to them."""

    def _finish(self, cells: Sequence[Cell], leaves: list[Any]) -> None:  # noqa: B027
        """Take back from the results what `_add_results` appended."""

    def _makes_only(self, count: int) -> bool:
        """Whether a call assigns no attribute, and returns just this many new tensors, whole."""
        first = len(self._aliases) + len(self._captured)
        return (
            not self._assignments
            and all(isinstance(result, _Viewed) for result in self._results)
            and self._results == [_Viewed(slot, ()) for slot in range(first, first + count)]
        )

    def scalars_for(self, arguments: Arguments) -> dict[str, Scalar] | None:
        """The value of each variable, or `None` if this trace does not hold for the arguments."""
        for cell, alias in zip(arguments.cells, self._aliases, strict=True):
            if (cell if cell in self._reached else None) is not alias:
                return None
        if not self._guards.hold() or not self._suits([*arguments.cells, *self._captured]):
            return None
        values = dict(zip(self._names, arguments.numbers, strict=True))
        return values if self._holds(values) else None

    def can_replay(self, arguments: Arguments) -> bool:
        """Not if a write would change another parameter, through memory that both share."""
        if not self._written:
            return True
        cells = [*arguments.cells, *self._captured]
        return are_apart([cells[slot] for slot in self._written], cells)

    def replay(self, arguments: Arguments, values: dict[str, Scalar]) -> Any:
        cells = [*arguments.cells, *self._captured]
        self._run(cells, values)
        return self._results_of(cells, arguments.leaves, values)

    def _results_of(
        self, cells: Sequence[Cell], given: Sequence[Any], values: dict[str, Scalar]
    ) -> Any:
        """What the function returns, once `cells` has the new ones too."""
        numbers: dict[Any, Any] = dict(zip(self._nodes, self._evaluate(values), strict=True))
        leaves = []
        for result in self._results:
            if isinstance(result, _Viewed):
                view = _with_numbers(result.view, numbers) if numbers else result.view
                leaves.append(from_cell(cells[result.slot], view))
            elif isinstance(result, _Argument):
                leaves.append(given[result.position])
            else:
                leaves.append(numbers[result.node] if isinstance(result, _Number) else result.value)
        self._finish(cells, leaves)
        for assignment in self._assignments:
            put(*assignment)
        return trees.unflatten(leaves, self._structure)

    def shortcut(self, arguments: Arguments, structure: trees.Structure) -> Shortcut | None:
        """After a replay, a quicker way to repeat it, if the call is simple enough."""
        return None


def _with_numbers(view: View, numbers: dict[Any, Any]) -> View:
    return tuple(
        step._replace(
            shape=tuple([numbers.get(dim, dim) for dim in step.shape]),
            offsets=tuple([numbers.get(dim, dim) for dim in step.offsets]),
        )
        for step in view
    )


def _settle_survivors(trace: Trace, name: str) -> None:
    """What is still alive after the trace was stored somewhere, which no replay would do again.

    A tensor is refused. A symbol is guarded, so that what holds it never shows a stale number.
    """
    if any(alive() is not None for alive in (*trace.tensors, *trace.scalars.symbols)):
        gc.collect()  # It may only be garbage in a cycle.
    for number in [reference() for reference in trace.scalars.symbols]:
        if number is not None:
            trace.scalars.fix(number.node)
    for tensor in (reference() for reference in trace.tensors):
        if tensor is not None:
            raise TraceError(
                f"{name} kept a tensor that it made, {tensor!r}, in an attribute, a global or an "
                "object that jit cannot return. A replay would not do that again. Write into the "
                "old tensor (state[...] = value, state += value), or return the new one in a "
                "tuple, list, dict or dataclass."
            )
