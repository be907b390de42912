"""Builds a kernel statement by statement, and threads every memory through the control flow.

A memory is named by its first version. What comes out is a draft for `finish`: a carry's number is
not yet its slot, and a carry that its loop does not list stands for its initial value.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import TypeVar

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, UOp, loops
from uop.ir.loops import TRUE, Branch, Loop
from uop_autodiff.kernels.structure import is_free

Key = TypeVar("Key")
Side = Callable[[], Mapping[Key, UOp]]


class Builder:
    def __init__(self) -> None:
        self.versions: dict[UOp, UOp] = {}
        """The current version of each memory that may be written."""
        self.scopes: list[UOp] = []
        self._entries: list[tuple[dict[UOp, UOp], dict[UOp, UOp]]] = []
        """For each open scope, the versions before it, and those at its start."""
        self._numbers = itertools.count()

    def alloc(self, dtype: DType, size: UOp) -> UOp:
        memory = loops.alloc(dtypes.stored(dtype), size, *self.scopes)
        self.versions[memory] = memory
        return memory

    def _current(self, memory: UOp) -> UOp:
        """Pinned, so that no access leaves the scopes that make it safe."""
        version = self.versions.get(memory, memory)
        missing = [scope for scope in self.scopes if scope not in version.scopes]
        return loops.after(version, *missing) if missing else version

    def load(self, memory: UOp, position: UOp, gate: UOp = TRUE) -> UOp:
        return loops.load(self._current(memory), position, gate)

    def store(self, memory: UOp, position: UOp, value: UOp, gate: UOp = TRUE) -> None:
        value = value.cast(memory.dtype.scalar)
        self.versions[memory] = loops.store(self._current(memory), position, value, gate)

    def combine(self, memory: UOp, position: UOp, value: UOp, op: Ops, gate: UOp = TRUE) -> None:
        """Update an element: atomically, if the iterations of a free loop share its memory."""
        value = value.cast(memory.dtype.scalar)
        if not any(is_free(scope) and scope not in memory.scopes for scope in self.scopes):
            old = self.load(memory, position, gate)
            self.store(memory, position, old.apply(op, old, value), gate)
            return

        def atomically() -> None:
            self.versions[memory], _ = loops.atomic(self._current(memory), position, value, op)

        self.when(gate, atomically)

    def when(self, condition: UOp, body: Callable[[], None]) -> None:
        def side() -> dict[None, UOp]:
            body()
            return {}

        if condition is TRUE:
            body()
        else:
            self.branch(condition, side, dict)

    def branch(self, condition: UOp, yes: Side[Key], no: Side[Key]) -> dict[Key, UOp]:
        """An `IF`. A value that one side does not give is zero there."""
        scopes = loops.new_scope(), loops.new_scope()
        before, given, versions = self.versions, [], []
        for scope, side in zip(scopes, (yes, no), strict=True):
            self.versions = dict(before)
            self.scopes.append(scope)
            given.append(side())
            self.scopes.pop()
            versions.append(self.versions)
        values = {**given[0], **given[1]}
        changed = [m for m in before if any(side[m] is not before[m] for side in versions)]
        sides = [
            (
                *[side.get(key, UOp.const(0, value.dtype)) for key, value in values.items()],
                *[after[memory] for memory in changed],
            )
            for side, after in zip(given, versions, strict=True)
        ]
        chosen = loops.results(Branch(condition, *scopes, sides[0], sides[1]).node())
        self.versions = before | dict(zip(changed, chosen[len(values) :], strict=True))
        return dict(zip(values, chosen, strict=False))

    def open_loop(self, scope: UOp) -> None:
        before, pinned = self.versions, list(map(self._current, self.versions))
        self.scopes.append(scope)
        self.versions = dict(zip(before, map(self.carry, pinned), strict=True))
        self._entries.append((before, dict(self.versions)))

    def carry(self, initial: UOp) -> UOp:
        """A value of the innermost loop, which needs an update when that loop is closed."""
        return loops.carry(self.scopes[-1], initial, next(self._numbers))

    def close_loop(self, updates: Mapping[UOp, UOp], running: UOp = TRUE) -> dict[UOp, UOp]:
        """The last value of each carry."""
        before, at_start = self._entries.pop()
        changed = [memory for memory in before if self.versions[memory] is not at_start[memory]]
        updates = {**updates, **{at_start[m]: self.versions[m] for m in changed}}
        node = Loop(self.scopes.pop(), running, tuple(updates), tuple(updates.values())).node()
        last = dict(zip(updates, loops.results(node), strict=True))
        self.versions = before | {memory: last[at_start[memory]] for memory in changed}
        return last


def within(memory: UOp, position: UOp, gate: UOp = TRUE) -> UOp:
    """`gate`, and that the position lies in the memory."""
    inside = (position >= 0) & (position < memory.src[0])
    return inside if gate is TRUE else gate & inside
