"""A graph that is captured once and run many times, on other buffers and scalars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from uop.dtypes import DType, Scalar
from uop.errors import DeviceError, DTypeError, ShapeError
from uop.ir import tensors
from uop.ir.evaluate import compile_scalars
from uop.ir.node import Dim, UOp
from uop.ir.ops import Ops
from uop.ir.tensors import unshaped
from uop.plugins import registry
from uop.runtime.lookup.capture import Capture
from uop.runtime.lookup.programs import Found, find_program
from uop.runtime.running.buffers import Contents, duplicate, new_buffer
from uop.runtime.running.jobs import Job, Result, contents_of
from uop.runtime.running.realization import realize
from uop.runtime.running.scalars import canonical_values
from uop.runtime.storage import Storage
from uop.settings import Options, current_options
from uop_tensor.tracing.repeats import Binding, Repeat, Type


class _Current(NamedTuple):
    options: Options
    fingerprint: str
    found: Found
    is_own: bool


class _Parameter(NamedTuple):
    dtype: DType
    size: Dim
    device: str


class _Input(NamedTuple):
    """Stands for a version that is an input of the run, without keeping that input alive."""

    slot: int
    shape: Sequence[Dim]


class Executable:
    """`parameters` are placeholders. Any other buffer in the graph is kept, and never written."""

    def __init__(
        self, outputs: Sequence[UOp], devices: Sequence[str], parameters: Sequence[UOp]
    ) -> None:
        self._devices = tuple(devices)
        self._types = [(output.dtype, output.shape) for output in outputs]
        buffers = [unshaped(parameter) for parameter in parameters]
        self._parameters = [_Parameter(b.dtype, b.shape[0], b.arg.device) for b in buffers]
        roots = [unshaped(output) for output in outputs]
        self._computed = [n for n, root in enumerate(roots) if root.op is not Ops.BUFFER]
        computed = [roots[number] for number in self._computed]
        capture = Capture(computed)
        self._template = capture.finish(computed, [devices[number] for number in self._computed])
        self._numbers, self._variables = tuple(capture.numbers), capture.variables
        self._origins, self._work = capture.origins, capture.work()

        # A run finds each buffer by its place in the arguments followed by the constants.
        passed = {n: root for n, root in enumerate(roots) if root.op is Ops.BUFFER}
        places = {buffer: place for place, buffer in enumerate(buffers)}
        used = dict.fromkeys([*capture.inputs, *passed.values()])
        self._constants = [buffer for buffer in used if buffer not in places]
        contents_of(self._constants)
        places.update({buffer: len(buffers) + n for n, buffer in enumerate(self._constants)})
        self._inputs = [places[buffer] for buffer in capture.inputs]
        self._passed = {number: places[buffer] for number, buffer in passed.items()}

        sizes = [size for node in (*outputs, *buffers) for size in node.shape]
        self._symbolic = list(dict.fromkeys(size for size in sizes if isinstance(size, UOp)))
        self._evaluate_sizes = compile_scalars(self._symbolic)
        self._current: _Current | None = None
        self.repeat: Repeat | None = None
        """A quicker way to run again with the same targets, if the last run was simple enough."""

    def run(
        self,
        arguments: Sequence[Storage],
        scalars: Mapping[str, Scalar],
        targets: Sequence[Storage | None],
    ) -> list[Storage]:
        """Output `i` becomes the new version of `targets[i]`, or a new storage if that is None."""
        if len(arguments) != len(self._parameters) or len(targets) != len(self._types):
            raise TypeError(
                f"expected {len(self._parameters)} arguments and {len(self._types)} targets, "
                f"not {len(arguments)} and {len(targets)}"
            )
        options = current_options()
        if (repeat := self.repeat) and _are_the_targets(targets, arguments, repeat.targets):
            made = repeat.run(arguments, scalars, options)
            if made is not None:
                new = map(Storage.of_buffer, made, repeat.devices)
                return [next(new) if target is None else target for target in targets]
        job, versions = self._prepare(arguments, scalars, targets, options)
        passed = [(targets[number], versions[number]) for number in self._passed]
        try:
            if job is not None:
                versions.update(zip(self._computed, job.run(options), strict=True))
            _assign(passed)
        except BaseException:  # All of the targets get their results, or none does.
            if job is None or job.is_done:
                _assign(passed)
            raise
        return [
            Storage(versions[number], self._devices[number]) if target is None else target
            for number, target in enumerate(targets)
        ]

    def _find(
        self,
        arguments: Sequence[Storage],
        values: Mapping[str, Scalar],
        targets: Sequence[Storage | None],
        options: Options,
    ) -> Found:
        current, fingerprint = self._current, registry.fingerprint()
        if current and current.options is options and current.fingerprint == fingerprint:
            usage = current.found.usage
            if usage.calls + 1 < usage.due and usage.is_own is current.is_own:
                usage.calls += 1
                return current.found
        found = find_program(
            self._template, self._numbers, self._variables, values, options, lambda: self._work
        )
        self._current = _Current(options, fingerprint, found, found.usage.is_own)
        self.repeat = self._repeat_of(found, arguments, targets, options)
        return found

    def _repeat_of(
        self,
        found: Found,
        arguments: Sequence[Storage],
        targets: Sequence[Storage | None],
        options: Options,
    ) -> Repeat | None:
        places = {storage: place for place, storage in enumerate(arguments)}
        if self._symbolic or self._passed or any(x and x not in places for x in targets):
            return None
        given = [Type(x.version.dtype, x.version.shape, x.device) for x in arguments]
        results = [Type(*t, place) for t, place in zip(self._types, self._devices, strict=True)]
        binding = Binding(self._constants, self._inputs, self._variables, self._origins)
        taking = [None if target is None else places[target] for target in targets]
        repeat = Repeat(found, options, binding, given, results, taking)
        return repeat if repeat.is_possible else None

    def _prepare(
        self,
        arguments: Sequence[Storage],
        scalars: Mapping[str, Scalar],
        targets: Sequence[Storage | None],
        options: Options,
    ) -> tuple[Job | None, dict[int, UOp]]:
        """The job, and the outputs that need none. Its locals must be gone before the job runs."""
        values = canonical_values(self._variables, scalars)
        sizes: dict[Any, Any] = dict(
            zip(self._symbolic, self._evaluate_sizes(scalars), strict=True)
        )
        types = self._types
        if sizes:
            types = [(dtype, tuple([sizes.get(s, s) for s in shape])) for dtype, shape in types]
        buffers = self._buffers_of(arguments, sizes) + self._constants
        passed = {
            number: tensors.reshape(_unshared(buffers[place], targets[number]), types[number][1])
            for number, place in self._passed.items()
        }
        if not self._computed:
            return None, passed
        found = self._find(arguments, values, targets, options)
        inputs = [buffers[place] for place in self._inputs]
        results = [Result(targets[number], *types[number]) for number in self._computed]
        slots = {inputs[slot]: slot for slot in found.program.plan.overwritten}
        formers = [_former_version(result.storage, slots) for result in results]
        values.update(found.lifted)
        restore = partial(_restore, formers)
        return Job(found.program, values, inputs, self._origins, results, [], restore), passed

    def _buffers_of(self, arguments: Sequence[Storage], sizes: Mapping[Any, Any]) -> list[UOp]:
        buffers: list[Any] = [storage.buffer_of(storage.version) for storage in arguments]
        if None in buffers:
            realize(arguments)
            buffers = [unshaped(storage.realized()) for storage in arguments]
        for buffer, (dtype, size, device) in zip(buffers, self._parameters, strict=True):
            if buffer.dtype is not dtype or buffer.shape[0] != size or buffer.arg.device != device:
                _require_match(buffer, _Parameter(dtype, sizes.get(size, size), device))
        return buffers


def _assign(versions: Sequence[tuple[Storage | None, UOp]]) -> None:
    for target, version in versions:
        if target is not None:
            target.version = version
    if shared := [target for target, _ in versions if target is not None and target.is_shared]:
        realize(shared)


def _are_the_targets(
    targets: Sequence[Storage | None], arguments: Sequence[Storage], places: Sequence[int | None]
) -> bool:
    return [None if place is None else arguments[place] for place in places] == list(targets)


def _require_match(buffer: UOp, parameter: _Parameter) -> None:
    """Kernels check nothing, so an argument that does not fit would be read out of bounds."""
    if buffer.dtype is not parameter.dtype:
        raise DTypeError(f"an argument is {buffer.dtype}, but was traced as {parameter.dtype}")
    if registry.get_device(buffer.arg.device) is not registry.get_device(parameter.device):
        raise DeviceError(
            f"an argument is on {buffer.arg.device!r}, but was traced on {parameter.device!r}"
        )
    count = buffer.payload.filled().nbytes // buffer.dtype.itemsize
    if count != parameter.size:
        raise ShapeError(f"an argument has {count} elements, but was traced with {parameter.size}")


def _unshared(buffer: UOp, target: Storage | None) -> UOp:
    """An output that is an input as it stands. Shared memory is copied before it can change."""
    contents: Contents = buffer.payload
    if not contents.shared or (target is not None and target.pinned is contents.memory):
        return buffer
    device = registry.get_device(buffer.arg.device)
    copy = Contents(duplicate(contents.filled(), device))
    copy.failure = contents.failure
    device.queue.record().wait()
    return new_buffer(copy, buffer.dtype, buffer.shape, buffer.arg.device)


def _former_version(storage: Storage | None, slots: Mapping[UOp, int]) -> UOp | _Input | None:
    if storage is None:
        return None
    version = storage.version
    slot = slots.get(unshaped(version))
    return version if slot is None else _Input(slot, version.shape)


def _restore(formers: Sequence[UOp | _Input | None], inputs: list[UOp]) -> list[UOp | None]:
    return [
        tensors.reshape(inputs[former.slot], former.shape) if isinstance(former, _Input) else former
        for former in formers
    ]
