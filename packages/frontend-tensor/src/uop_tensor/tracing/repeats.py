"""Repeats a run on arguments that are just like the last ones, with as little Python as can be.

A `Job` gives each result a new node. Here a node that nothing else holds is used again, for nothing
could tell: that of an argument which is updated in place, and that of a small result of an earlier
run. Whatever is not that simple is declined, with nothing done.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from sys import getrefcount
from typing import Any, NamedTuple

from uop.dtypes import DType, Scalar
from uop.ir.args import Origin
from uop.ir.node import Dim, UOp
from uop.ir.ops import Ops
from uop.plugins.registry import fingerprint, get_device
from uop.runtime.lookup.programs import Found
from uop.runtime.running.buffers import LOST, OWNERSHIP, BufferMaker, Contents, Filling
from uop.runtime.running.faults import Failure
from uop.runtime.running.jobs import mark_failures
from uop.runtime.running.plan import Allocate, Frame, Run, execute, resume
from uop.runtime.running.scalars import canonical_values
from uop.runtime.storage import Storage
from uop.settings import Options

SPARE_BYTES = 1 << 20
"""A run that allocates no more than this keeps its memory for a later one."""
_SPARES = 2
"""A caller still holds the last result while it asks for the next."""
_BUFFER, _RESHAPE = Ops.BUFFER, Ops.RESHAPE

_Spare = tuple[list[UOp], list[Any]]
"""The new versions of an earlier run, and all that it allocated."""


def _references_of_a_lone_node() -> int:
    """That of its one holder, that of a local variable, and any that counting takes."""
    holder = [object()]
    node = holder[0]
    return getrefcount(node)


_LONE = _references_of_a_lone_node()


class Type(NamedTuple):
    dtype: DType
    shape: tuple[Dim, ...]
    device: str


class Binding(NamedTuple):
    """How a graph's inputs are found in a call."""

    constants: Sequence[UOp]
    inputs: Sequence[int]
    """The place of each input of the plan, in the arguments and then the constants."""
    variables: Sequence[UOp]
    origins: Sequence[Origin | None]


class Repeat:
    """`targets` has, for each result, the place of the argument that takes it, if one does."""

    def __init__(
        self,
        found: Found,
        options: Options,
        binding: Binding,
        arguments: Sequence[Type],
        results: Sequence[Type],
        targets: Sequence[int | None],
    ) -> None:
        program, self._lifted, self._usage = found
        plan, self._is_own = program.plan, self._usage.is_own
        self._program, self._options, self._fingerprint = program, options, fingerprint()
        self._constants, self._inputs, self._variables, self._origins = binding
        self._types = [(place, *each) for place, each in enumerate(arguments)]
        self._is_in_order = list(self._inputs) == list(range(len(arguments)))
        self._unallocated = [None] * (plan.slots - len(self._inputs))
        self.targets = list(targets)
        overwritten = set(plan.overwritten)
        self._updates = [n for n, slot in enumerate(program.slots) if slot in overwritten]
        """The results that take over an argument's memory."""
        self._updated = [self._inputs[program.slots[number]] for number in self._updates]
        self._new = [n for n, slot in enumerate(program.slots) if slot not in overwritten]
        self._makers = [(program.slots[n], BufferMaker(*results[n])) for n in self._new]
        self._takers = [targets[number] for number in self._new]
        self._rebound = [place for place in self._takers if place is not None]
        self.devices = [results[n].device for n in self._new if targets[n] is None]
        """Of each version that `run` gives."""
        self.is_possible = (
            len(set(program.slots)) == len(program.slots)
            and len(self._updates) == len(overwritten)
            and all(slot >= len(self._inputs) for slot, _ in self._makers)
            and [targets[number] for number in self._updates] == self._updated
            and [results[n] for n in self._updates] == [arguments[n] for n in self._updated]
        )
        self._spares: deque[_Spare | None] = deque([None] * _SPARES, _SPARES)
        self._launch = None if self._rebound else self._small_launch()

    def _small_launch(self) -> Callable[[Frame], object] | None:
        """All that there is to a run but its allocations, if those are small and never change."""
        steps = self._program.plan.steps
        if len(steps) != 2 or type(steps[0]) is not Allocate or type(steps[1]) is not Run:
            return None
        sizes = [*steps[0].kept.values(), *steps[0].temporary.values()]
        is_fixed = all(size.op is Ops.CONST for size in sizes)
        is_small = is_fixed and sum(size.arg for size in sizes) <= SPARE_BYTES
        return steps[1].perform if is_small else None

    def run(
        self, arguments: Sequence[Storage], scalars: Mapping[str, Scalar], options: Options
    ) -> list[UOp] | None:
        """The results that no argument takes, or `None`. Each line here is paid at every call."""
        usage = self._usage
        if options is not self._options or fingerprint() != self._fingerprint:
            return None
        if usage.calls + 1 >= usage.due or usage.is_own is not self._is_own:
            return None
        buffers = []  # While they are held, no other thread can overwrite them.
        memories = []
        is_shared = False
        for place, dtype, shape, device in self._types:
            storage = arguments[place]
            node = storage._version
            if node.dtype is not dtype or node.shape != shape or storage.device != device:
                return None
            if node.op is _RESHAPE:
                node = node.src[0]
            contents = node.payload
            if node.op is not _BUFFER or contents is None or contents.filling or contents.failure:
                return None
            if contents.shared or storage.pinned is not None:
                if contents.memory is not storage.pinned:
                    return None
                is_shared = True
            buffers.append(node)
            memories.append(contents.memory)
        if is_shared and any(arguments[n].is_shared for n in (*self._updated, *self._rebound)):
            return None
        for node in self._constants:
            contents = node.payload
            if contents.filling or contents.failure or contents.shared:
                return None
            memories.append(contents.memory)
        if not self._is_in_order:
            memories = list(map(memories.__getitem__, self._inputs))
        variables = self._lifted.copy()
        if self._variables:
            variables.update(canonical_values(self._variables, scalars))
        frame = Frame(memories, variables, options)
        if self._updated:
            node = None  # type: ignore[assignment]
            versions = self._update(frame, arguments, buffers)
            if versions is None:
                return None
        else:
            versions = self._fill(frame, arguments, ())
        usage.calls += 1
        if is_shared:  # Another library may write that memory as soon as control returns to it.
            for device in {storage.device for storage in arguments if storage.is_shared}:
                get_device(device).queue.record().wait()
        return versions

    def _hand_over(self, versions: Sequence[UOp], arguments: Sequence[Storage]) -> list[UOp]:
        results = []
        for version, place in zip(versions, self._takers, strict=True):
            if place is None:
                results.append(version)
            else:
                arguments[place].version = version
        return results

    def _update(
        self, frame: Frame, arguments: Sequence[Storage], buffers: list[UOp]
    ) -> list[UOp] | None:
        updated = [buffers[place].payload for place in self._updated]
        filling = Filling()
        with filling.running:
            try:
                with OWNERSHIP.held:
                    for contents in updated:
                        if contents.filling or contents.failure or not contents.exclusive:
                            return None
                        contents.filling = filling  # From here on, a thread that finds it waits.
                for place in self._updated:
                    node = arguments[place]._version
                    if node.op is _RESHAPE:
                        if getrefcount(node) > _LONE:
                            return None
                        node = node.src[0]
                    if node is not buffers[place] or getrefcount(node) > _LONE + 1:  # `buffers`.
                        return None
                return self._fill(frame, arguments, updated)
            except BaseException as error:
                if frame.last_write:
                    self._finish(frame, arguments, updated, error)
                raise
            finally:
                for contents in updated:
                    if contents.filling is filling:
                        contents.filling = None

    def _finish(
        self,
        frame: Frame,
        arguments: Sequence[Storage],
        updated: Sequence[Contents],
        error: BaseException,
    ) -> None:
        """The arguments end up with all of a run that was cut short, or are marked as lost."""
        for contents in updated:
            contents.failure = Failure(LOST)
        if resume(self._program.plan.steps, frame, error):
            versions = [maker.make(Contents(frame.memories[slot])) for slot, maker in self._makers]
            for contents in updated:
                contents.failure = None
            self._mark_failures(frame, versions, updated)
            self._hand_over(versions, arguments)

    def _fill(
        self, frame: Frame, arguments: Sequence[Storage], updated: Sequence[Contents]
    ) -> list[UOp]:
        """Run the plan, and give the version of each result that no argument takes."""
        program, launch = self._program, self._launch
        if launch and (spare := self._free_spare()):
            frame.memories += spare[1]
            launch(frame)
        else:
            frame.memories += self._unallocated
            execute(program.plan.steps, frame)
            made = [maker.make(Contents(frame.memories[slot])) for slot, maker in self._makers]
            spare = made, frame.memories[len(self._inputs) :]
        versions = spare[0].copy()  # It holds the nodes before another thread can find them unused.
        if program.flags:
            self._mark_failures(frame, versions, updated)
        if launch:
            self._spares.append(spare)
        if not self._rebound:
            return versions
        try:
            return self._hand_over(versions, arguments)
        except BaseException:  # All of the arguments get their results, or none does.
            self._hand_over(versions, arguments)
            raise

    def _free_spare(self) -> _Spare | None:
        """Take the oldest, which is dropped unless every result of it has been."""
        try:
            spare = self._spares.popleft()
        except IndexError:  # Other threads have them all.
            return None
        if spare is None:
            return None
        for node in spare[0]:
            if getrefcount(node) > _LONE:
                return None
            if node.op is _RESHAPE:
                node = node.src[0]  # noqa: PLW2901
                if getrefcount(node) > _LONE:
                    return None
            if node.payload.failure or not node.payload.exclusive:
                return None
        return spare

    def _mark_failures(
        self, frame: Frame, versions: Sequence[UOp], updated: Sequence[Contents]
    ) -> None:
        made = [(x.src[0] if x.op is _RESHAPE else x).payload for x in versions]
        every = dict(zip(self._new + self._updates, [*made, *updated], strict=True))
        results = [every[number] for number in range(len(every))]
        mark_failures(self._program, frame, (), results, self._origins)
