"""Repeats a run that updates its arguments in place, as a training step does, with little Python.

A `Job` gives each result a new node. Here an argument whose node nothing else holds keeps it, for
nothing could tell. Whatever is not that simple is declined, with nothing done.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from operator import attrgetter, is_
from typing import Any

from uop.dtypes import Scalar
from uop.ir.args import Origin
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.runtime.buffers import LOST, OWNERSHIP, BufferMaker, Contents, Filling
from uop.runtime.faults import Failure
from uop.runtime.jobs import mark_failures
from uop.runtime.plan import Frame, execute
from uop.runtime.programs import Program
from uop.runtime.pure_runs import Type
from uop.runtime.storage import Storage
from uop.settings import Options

_BUFFER, _RESHAPE = Ops.BUFFER, Ops.RESHAPE
_type_of = attrgetter("_version.dtype", "_version.shape", "device")
_version_of, _is_pinned = attrgetter("_version"), attrgetter("pinned")
_contents_of, _memory_of = attrgetter("payload"), attrgetter("memory")
_state_of, _is_exclusive = attrgetter("shared", "filling", "failure"), attrgetter("exclusive")
_AT_REST = {(False, None, None)}


def _most_references(items: Iterable[object]) -> int:
    return max(map(sys.getrefcount, items), default=0)


def _references_of_a_lone_node() -> int:
    """Its owner's, that of one list here, and those that counting takes."""
    owner = [object()]
    return _most_references(owner.copy())


_LONE = _references_of_a_lone_node()


class UpdatingRun:
    """`inputs` has the place of each input of the plan, in the arguments and then `constants`."""

    def __init__(
        self,
        program: Program,
        arguments: Sequence[Type],
        constants: Sequence[UOp],
        inputs: Sequence[int],
        results: Sequence[Type],
        origins: Sequence[Origin | None],
    ) -> None:
        self._program, self._origins = program, origins
        self._arguments, self._constants, self._inputs = list(arguments), constants, inputs
        self._unallocated = [None] * (program.plan.slots - len(inputs))
        overwritten = set(program.plan.overwritten)
        self._updates = [n for n, slot in enumerate(program.slots) if slot in overwritten]
        """The results that take over an argument's memory."""
        self._updated = [inputs[program.slots[number]] for number in self._updates]
        self._new = [
            (number, slot, BufferMaker(*results[number]))
            for number, slot in enumerate(program.slots)
            if slot not in overwritten
        ]
        self.is_possible = (
            len(set(program.slots)) == len(program.slots)
            and len(self._updates) == len(overwritten) > 0
            and max(self._updated) < len(arguments)
            and [results[n] for n in self._updates] == [arguments[n] for n in self._updated]
        )

    def run(
        self,
        arguments: Sequence[Storage],
        variables: dict[str, Scalar],
        targets: Sequence[Storage | None],
        options: Options,
    ) -> list[Storage] | None:
        """As `Executable.run`, or `None`."""
        owners = list(map(arguments.__getitem__, self._updated))
        if (
            not all(map(is_, owners, map(targets.__getitem__, self._updates)))
            or list(map(_type_of, arguments)) != self._arguments
            or any(map(_is_pinned, filter(None, (*arguments, *targets))))
        ):
            return None
        # While they are held, no other thread can overwrite them.
        buffers = [x.src[0] if x.op is _RESHAPE else x for x in map(_version_of, arguments)]
        if set(map(attrgetter("op"), buffers)) != {_BUFFER}:
            return None
        buffers += self._constants
        contents = list(map(_contents_of, buffers))
        updated = list(map(contents.__getitem__, self._updated))
        filling = Filling()
        with OWNERSHIP.held:
            if not all(contents) or set(map(_state_of, contents)) != _AT_REST:
                return None
            for each in updated:  # From here on, a thread that finds one of them waits.
                each.filling = filling
        try:
            shaped = [x for x in map(_version_of, owners) if x.op is _RESHAPE]
            holders = map(buffers.__getitem__, self._updated)
            if max(_most_references(shaped), _most_references(holders)) > _LONE:
                return None
            if not all(map(_is_exclusive, updated)):
                return None
            sources = list(map(contents.__getitem__, self._inputs))
            frame = Frame([*map(_memory_of, sources), *self._unallocated], variables, options)
            return self._fill(frame, sources, updated, targets)
        finally:
            for each in updated:
                each.filling = None
            filling.finish()

    def _fill(
        self,
        frame: Frame,
        sources: list[Contents],
        updated: list[Contents],
        targets: Sequence[Storage | None],
    ) -> list[Storage]:
        program = self._program
        try:
            execute(program.plan.steps, frame)
            made = {number: Contents(frame.memories[slot]) for number, slot, _ in self._new}
            if program.flags:
                every = made | dict(zip(self._updates, updated, strict=True))
                results = [every[number] for number in range(len(targets))]
                mark_failures(program, frame, sources, results, self._origins)
        except BaseException:
            for each in updated if frame.has_written else ():
                each.failure = Failure(LOST)
            raise
        storages: list[Any] = list(targets)
        for number, _, maker in self._new:
            version = maker.make(made[number])
            if storages[number] is None:
                storages[number] = Storage.of_buffer(version, program.devices[number])
            else:
                storages[number].version = version
        return storages
