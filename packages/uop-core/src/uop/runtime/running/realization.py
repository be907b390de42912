"""Computes the lazy versions of storages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING

from uop.ir import tensors
from uop.ir.args import Origin
from uop.ir.node import UOp
from uop.ir.tensors import unshaped
from uop.runtime.locks import ProcessLock
from uop.runtime.lookup.capture import Capture, Template
from uop.runtime.lookup.programs import find_program
from uop.runtime.running.jobs import Job, Result, contents_of
from uop.runtime.running.pending import writes_of
from uop.runtime.running.scalars import canonical_values
from uop.settings import Options, current_options

if TYPE_CHECKING:
    from uop.runtime.storage import Storage

EPOCH: ContextVar[int] = ContextVar("uop.epoch", default=0)
"""How often this thread or task has computed lazy values."""

_sharing = ProcessLock()
"""Shared memory changes under its old version, so two threads must not both apply one update."""


def realize(storages: Iterable[Storage]) -> None:
    """Compute the storages together, and any other whose pending write their graphs read.

    That includes every result of a call that they need, so that it runs once.
    """
    wanted = list(dict.fromkeys(storages))
    if any(storage.pinned is not None for storage in wanted):
        with _sharing.held:
            _realize(wanted)
    else:
        _realize(wanted)


def _realize(storages: Sequence[Storage]) -> None:
    options = current_options()
    # The job is made in a frame of its own, so that no local variable keeps the graph alive.
    job = _job_for(storages, options)
    if job is not None:
        EPOCH.set(EPOCH.get() + 1)
        job.run(options)


def _job_for(storages: Sequence[Storage], options: Options) -> Job | None:
    current = [(storage, storage.version) for storage in storages]
    versions = {s: version for s, version in current if s.buffer_of(version) is None}
    if not versions:
        return None
    capture = Capture([unshaped(version) for version in versions.values()])
    for write in capture.writes:
        for link in tuple(write.payload or ()):
            writer = link()
            if writer is not None and writer.pinned is None:
                version = writer.version
                if writer not in versions and write in writes_of(version):
                    versions[writer] = version
                    capture.walk([unshaped(version)])
    contents_of(capture.inputs)  # A placeholder is refused before anything is compiled.
    outputs = [unshaped(version) for version in versions.values()]
    template = capture.finish(outputs, [storage.device for storage in versions])
    numbers, variables = tuple(capture.numbers), capture.variables
    values = canonical_values(variables, {})
    program, lifted, _ = find_program(template, numbers, variables, values, options, capture.work)
    results = [Result(storage, v.dtype, v.shape) for storage, v in versions.items()]
    rebuild = partial(_rebuild, template, numbers, variables, capture.origins, results)
    expected = list(versions.values())
    return Job(
        program, values | lifted, capture.inputs, capture.origins, results, expected, rebuild
    )


def _rebuild(
    template: Template,
    numbers: Sequence[UOp],
    variables: Sequence[UOp],
    origins: Sequence[Origin | None],
    results: Sequence[Result],
    inputs: list[UOp],
) -> list[UOp]:
    """The graph that was captured, for when its run fails after it has been dropped."""
    lines = iter(origins)

    def with_origin(check: UOp) -> UOp:
        check.origin = next(lines)
        return check

    outputs = template.build(numbers, variables, [n.arg.number for n in inputs], with_origin)
    return [tensors.reshape(n, result.shape) for n, result in zip(outputs, results, strict=True)]
