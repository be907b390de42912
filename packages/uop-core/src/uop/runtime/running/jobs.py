"""One run of a program: which memory it may overwrite, and what its results become.

An input is overwritten only if its `BUFFER` node dies once the storages have their new versions and
the graph is dropped, for then nothing can read it again. Otherwise the plan runs on a copy. So a
reference to a node that is left in a local variable here costs a copy, but never a wrong answer.

A run that is cut short is undone if it has overwritten nothing, and else finished if it can be.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.errors import TraceError
from uop.ir import tensors
from uop.ir.args import Fault, Origin
from uop.ir.node import Dim, UOp
from uop.ir.ops import Ops
from uop.plugins.registry import get_device
from uop.runtime.device import Memory
from uop.runtime.lookup.programs import Program
from uop.runtime.running.buffers import LOST, OWNERSHIP, Contents, Filling, duplicate, new_buffer
from uop.runtime.running.faults import Failure
from uop.runtime.running.plan import Frame, execute, read_scalar, resume
from uop.settings import Options

if TYPE_CHECKING:
    from uop.runtime.storage import Storage


class Result(NamedTuple):
    storage: Storage | None
    dtype: DType
    shape: Sequence[Dim]


def contents_of(buffers: Sequence[UOp]) -> list[Contents]:
    contents: list[Any] = [node.payload for node in buffers]
    if None in contents:
        raise TraceError(
            "this value depends on a buffer that has no data, such as an argument of a function "
            "that is being traced. Return the value from the function, and read it outside."
        )
    return contents


@dataclass(slots=True)
class Job:
    program: Program
    variables: dict[str, Scalar]
    inputs: list[Any]
    """`BUFFER` nodes, in a list that the job may empty. Holding one keeps it from being written."""
    origins: Sequence[Origin | None]
    results: Sequence[Result]
    expected: list[UOp]
    """If not empty, a storage gets its result only if this is still its version."""
    former_versions: Callable[[list[UOp]], Sequence[UOp | None]]
    """Builds, from the inputs, what the storages held before. It must not keep the inputs alive."""
    _contents: list[Contents] = field(default_factory=list)
    is_done: bool = False
    """Every storage has its result, even if the run then raised."""
    _has_copied_back: bool = False

    def run(self, options: Options) -> list[UOp]:
        """Returns each result's version, which its storage has by then."""
        plan = self.program.plan
        sources = contents_of(self.inputs)
        memories: list[Memory | None] = [
            c.memory if c.filling is None and c.memory is not None else c.filled() for c in sources
        ]
        frame = Frame(memories + [None] * (plan.slots - len(memories)), self.variables, options)
        versions = self._new_versions()
        if plan.overwritten or any(contents.shared for contents in self._contents):
            self._run_in_place(frame, sources, versions)
        else:
            execute(plan.steps, frame)
            self._collect(frame, sources)
            try:
                self._publish(versions)
            except BaseException:  # All of the storages get their results, or none does.
                self._publish(versions)
                raise
            finally:
                self.is_done = True
        self.expected.clear()
        return versions

    def _new_versions(self) -> list[UOp]:
        program = self.program
        made: dict[object, tuple[Contents, UOp]] = {}
        versions = []
        for (storage, dtype, shape), identity, slot, device in zip(
            self.results, program.identities, program.slots, program.devices, strict=True
        ):
            if storage is not None and storage.pinned is not None:
                contents = Contents(storage.pinned, shared=True)
                version = new_buffer(contents, dtype, shape, device)
            elif identity in made:
                contents, version = made[identity]
                version = tensors.reshape(version, shape)
            else:
                contents = Contents(None, exclusive=program.buffers_in_slot[slot] == 1)
                version = new_buffer(contents, dtype, shape, device)
                made[identity] = contents, version
            self._contents.append(contents)
            versions.append(version)
        return versions

    def _publish(self, versions: Sequence[UOp]) -> None:
        for number, (result, version) in enumerate(zip(self.results, versions, strict=True)):
            if result.storage is not None and self.expected:
                result.storage.exchange(self.expected[number], version)
            elif result.storage is not None:
                result.storage.version = version

    def _run_in_place(self, frame: Frame, sources: list[Contents], versions: list[UOp]) -> None:
        overwritten = self.program.plan.overwritten
        remains = {slot: _fields(self.inputs[slot]) for slot in overwritten}
        filling, is_destructive = Filling(), False
        with filling.running:
            try:
                for contents in self._contents:
                    contents.filling = filling
                with OWNERSHIP.held:
                    self._publish(versions)
                    self.expected.clear()
                    kept = [slot for slot in overwritten if not self._take(slot, sources)]
                is_destructive = len(kept) < len(overwritten)
                for slot in kept:
                    device = get_device(self.inputs[slot].arg.device)
                    frame.memories[slot] = duplicate(frame.memories[slot], device)
                execute(self.program.plan.steps, frame)
                self._collect(frame, sources)
                self.is_done = True
            except BaseException as error:
                for contents in self._contents:
                    contents.failure = Failure(LOST)
                if not (self._has_copied_back or (is_destructive and frame.last_write)):
                    for slot, fields in remains.items():
                        self.inputs[slot] = UOp(Ops.BUFFER, *fields)
                        self.inputs[slot].payload = sources[slot]
                    self._take_back(versions)
                elif resume(self.program.plan.steps, frame, error):
                    for contents in self._contents:
                        contents.failure = None
                    self._collect(frame, sources)
                    self.is_done = True
                raise
            finally:
                for contents in self._contents:
                    contents.filling = None

    def _take(self, slot: int, sources: list[Contents]) -> bool:
        """Whether the plan may write this input's own memory."""
        source = sources[slot]
        if source.shared:
            return self._is_own_update(slot, sources)
        if not source.exclusive:
            return False
        watch = weakref.ref(self.inputs[slot])
        self.inputs[slot] = None
        self.inputs[slot] = watch()
        return self.inputs[slot] is None

    def _is_own_update(self, slot: int, sources: list[Contents]) -> bool:
        """Shared memory is written only for its own storage, and only if no input overlaps it."""
        memory = sources[slot].filled()
        takers = [c for c, s in zip(self._contents, self.program.slots, strict=True) if s == slot]
        others = [c.filled() for s, c in enumerate(sources) if c.shared and s != slot]
        return (
            len(takers) == 1
            and takers[0].memory is memory
            and not any(memory.may_overlap(other) for other in others)
        )

    def _take_back(self, versions: Sequence[UOp]) -> None:
        formers = self.former_versions(self.inputs)
        for result, version, former in zip(self.results, versions, formers, strict=True):
            if result.storage is not None and former is not None:
                result.storage.exchange(version, former)

    def _collect(self, frame: Frame, sources: list[Contents]) -> None:
        """Give the results their memory and their faults. Doing so twice does no harm."""
        program = self.program
        mark_failures(program, frame, sources, self._contents, self.origins)
        for contents, slot, device in zip(
            self._contents, program.slots, program.devices, strict=True
        ):
            memory = frame.memories[slot]
            if not contents.shared or contents.memory is None:
                contents.memory = memory
            elif memory is not contents.memory and memory.nbytes:
                self._has_copied_back = True
                get_device(device).queue.copy(contents.memory, memory)
        # Another library may touch shared memory as soon as control returns to it.
        shared = {self.inputs[slot].arg.device for slot, c in enumerate(sources) if c.shared}
        shared.update(d for d, c in zip(program.devices, self._contents, strict=True) if c.shared)
        for device in shared:
            get_device(device).queue.record().wait()


def mark_failures(
    program: Program,
    frame: Frame,
    sources: Sequence[Contents],
    results: Sequence[Contents],
    origins: Sequence[Origin | None],
) -> None:
    """A result takes the earliest failure that it depends on, since later ones may follow."""
    inherited = [(n, c.failure) for n, c in enumerate(sources) if c.failure is not None]
    found = []
    for number, check, slot in program.flags:
        dtype = dtypes.bool_ if isinstance(check.faults, Fault) else dtypes.int32
        flag = read_scalar(get_device(check.device), frame.memories[slot], dtype)
        if (fault := tensors.fault_of(check.faults, flag)) is not None:
            found.append((number, Failure(fault, origins[number])))
    if not inherited and not found:
        return
    for contents, needs in zip(results, program.dependencies, strict=True):
        causes = [failure for number, failure in inherited if needs.inputs >> number & 1]
        causes += [failure for number, failure in found if needs.checks >> number & 1]
        contents.failure = causes[0] if causes else None
    for _, failure in found:
        if any(contents.failure is failure for contents in results):
            failure.announce()


def _fields(buffer: UOp) -> tuple[Any, ...]:
    return buffer.dtype, buffer.src, buffer.arg, buffer.tag
