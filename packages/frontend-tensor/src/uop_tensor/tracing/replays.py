"""The ways to replay a trace: compiled, or, where a gradient is to pass through, as lazy graphs."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from uop.dtypes import Scalar
from uop_tensor.cells import Cell, StoredCell
from uop_tensor.gradients.stand_ins import NeedsHistory, NeedsPython
from uop_tensor.gradients.traced import Effects, kinds_of
from uop_tensor.tracing import trees
from uop_tensor.tracing.arguments import Arguments
from uop_tensor.tracing.closures import close
from uop_tensor.tracing.executable import Executable
from uop_tensor.tracing.recording import Recording
from uop_tensor.tracing.shortcuts import Shortcut, Writer
from uop_tensor.tracing.trace import Trace

_REPLAYS_FOR_SHORTCUT = 2


def record(
    function: Callable[..., Any], arguments: Arguments, structure: trees.Structure
) -> Recording:
    with suppress(NeedsHistory):
        return _Compiled(function, arguments, structure, Trace())
    return _Lazy(function, arguments, structure)


class _Compiled(Recording):
    def _add_results(self, trace: Trace, leaves: list[Any]) -> None:
        self._effects = Effects(trace, leaves)

    def _keep(self, trace: Trace, made: Sequence[Cell]) -> None:
        parameters = list(trace.parameters.values())
        cells = [*(parameters[slot] for slot in self._written), *made]
        self._executable = Executable(
            [cell.version for cell in cells],
            [cell.device for cell in cells],
            [cell.first for cell in parameters],
        )
        self._new, self._scalars = len(made), trace.scalars
        self._replays = 0
        self._shortcut: Shortcut | None = None

    def _suits(self, cells: Sequence[StoredCell]) -> bool:
        return self._effects.holds(cells)

    def can_replay(self, arguments: Arguments) -> bool:
        return not self._effects.needs_python and super().can_replay(arguments)

    def _run(self, cells: list[Any], values: dict[str, Scalar]) -> None:
        self._effects.give_grads(cells)
        storages = [cell.storage for cell in cells]
        targets = [*map(storages.__getitem__, self._written), *(None,) * self._new]
        cells += map(
            StoredCell, self._executable.run(storages, values, targets)[len(self._written) :]
        )

    def _finish(self, cells: Sequence[Cell], leaves: list[Any]) -> None:
        self._effects.apply(cells, leaves)

    def shortcut(self, arguments: Arguments, structure: trees.Structure) -> Shortcut | None:
        self._replays += 1
        is_due = self._replays >= _REPLAYS_FOR_SHORTCUT and self._shortcut is None
        if is_due and self._executable.repeat and Writer.can_write(structure):
            self._shortcut = self._written_out(Writer(arguments, structure, self._captured))
        return self._shortcut

    def _written_out(self, code: Writer) -> Shortcut:
        """`scalars_for` and `replay`, with only the steps that this trace needs."""
        effects, refer = self._effects, code.refer
        for cell, alias in zip(code.cells, self._aliases, strict=True):
            if alias is not None:
                code.require(f"{cell} is {refer(alias)}")
            elif self._reached:
                code.require(f"{cell} not in {refer(self._reached)}")
        if not self._guards.are_none:
            code.require(f"{refer(self._guards.hold)}()")
        if not self._scalars.are_none:
            code.require(f"{refer(self._holds)}(values)")
        returns_made = not effects.changes_anything and self._makes_only(self._new)
        if returns_made and not self._captured and not effects.has_states:
            for cell in code.cells:
                code.require(f"{cell}.gradient is None")
        else:
            code.gather_cells()
            code.require(f"{refer(effects.holds)}(cells)")
        if effects.touches_grads:
            code.require_types()
            code.add(f"{refer(effects.give_grads)}(cells)")
        code.run(self._executable, from_cells=effects.touches_grads)
        if returns_made:
            code.return_made(self._structure, self._new)
        else:
            code.add("cells += map(StoredCell, map(of_buffer, made, repeat.devices))")
            # A copy's, since in a cycle the captured tensors would await a collection.
            results_of = refer(copy.copy(self)._results_of)
            code.add(f"return {results_of}(cells, [{', '.join(code.leaves)}], values)")
        return code.finish()


class _Lazy(Recording):
    """Its results join the caller's graph and history, so `backward` fuses across the call.

    A function that also touches a `.grad` is not replayed. Only what it had met by then is kept.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, structure: trees.Structure
    ) -> None:
        self._needs_python = False

        @functools.wraps(function, updated=())
        def until_a_grad(*args: Any, **kwargs: Any) -> Any:
            with suppress(NeedsPython):
                return function(*args, **kwargs)
            self._needs_python = True
            return None

        super().__init__(until_a_grad, arguments, structure, Trace(keeps_history=True))

    def _keep(self, trace: Trace, made: Sequence[Cell]) -> None:
        self._kinds = kinds_of(list(trace.parameters))
        self._closure = close(trace, made)

    def _suits(self, cells: Sequence[StoredCell]) -> bool:
        return kinds_of(cells) == self._kinds

    def can_replay(self, arguments: Arguments) -> bool:
        return not self._needs_python and super().can_replay(arguments)

    def _run(self, cells: list[Any], values: dict[str, Scalar]) -> None:
        cells += self._closure.apply(cells, values)
