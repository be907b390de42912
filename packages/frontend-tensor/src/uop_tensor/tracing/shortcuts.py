"""Repeats the simplest kind of `jit` call, whose arguments and results are all whole tensors.

It skips taking the arguments apart and looking up a trace, and so declines whatever is not exactly
like the call that it was made from.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from uop.runtime.pure_runs import PureRun
from uop_tensor.cells import StoredCell
from uop_tensor.gradients.history import RECORDING
from uop_tensor.tensor import Tensor, from_cell
from uop_tensor.tracing import trees
from uop_tensor.tracing.guards import Guards
from uop_tensor.tracing.trace import ACTIVE


class Shortcut:
    def __init__(
        self,
        run: PureRun,
        arity: int,
        captured: Sequence[StoredCell],
        results: trees.Structure,
        guards: Guards,
    ) -> None:
        self._guards = guards
        self._run, self._arity, self._captured, self._results = run, arity, captured, results
        self._is_one_tensor = len(results) == 1
        self._is_recording = RECORDING.get()

    def call(self, args: tuple[Any, ...]) -> Any:
        """The function's result, which is never `None`, or else `None` with nothing done."""
        if len(args) != self._arity or ACTIVE.get() or RECORDING.get() != self._is_recording:
            return None
        cells = []
        for tensor in args:
            if type(tensor) is not Tensor or tensor._view or type(tensor._cell) is not StoredCell:
                return None
            cells.append(tensor._cell)
        cells += self._captured
        storages = []
        for cell in cells:
            if cell.gradient is not None:
                return None
            storages.append(cell.storage)
        made = self._run.run(storages) if self._guards.hold() else None
        if made is None:
            return None
        if self._is_one_tensor:
            return from_cell(StoredCell(made[0]))
        return trees.unflatten([from_cell(StoredCell(x)) for x in made], self._results)
