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
from uop.runtime.buffers import Contents, duplicate, new_buffer
from uop.runtime.capture import Capture
from uop.runtime.jobs import Job, Result, contents_of
from uop.runtime.programs import Program, find_program
from uop.runtime.pure_runs import PureRun, Type
from uop.runtime.realization import realize
from uop.runtime.scalars import canonical_values
from uop.runtime.storage import Storage
from uop.runtime.updating_runs import UpdatingRun
from uop.settings import Options, current_options


class _Found(NamedTuple):
    options: Options
    fingerprint: str
    program: Program
    lifted: dict[str, Scalar]
    again: UpdatingRun | None


def _is_current(found: _Found, options: Options) -> bool:
    return found.options is options and found.fingerprint == registry.fingerprint()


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
        self._origins = capture.origins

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
        self._found: _Found | None = None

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
        found = self._found
        if found and found.again and _is_current(found, options):
            values = canonical_values(self._variables, scalars) | found.lifted
            if (results := found.again.run(arguments, values, targets, options)) is not None:
                return results
        job, versions = self._prepare(arguments, scalars, targets, options)
        if job is not None:
            versions.update(zip(self._computed, job.run(options), strict=True))
        written = [(targets[number], versions[number]) for number in self._passed]
        for target, version in written:
            if target is not None:
                target.version = version
        if shared := [target for target, _ in written if target is not None and target.is_shared]:
            realize(shared)
        return [
            Storage(versions[number], self._devices[number]) if target is None else target
            for number, target in enumerate(targets)
        ]

    def pure_run(self, arguments: Sequence[Storage]) -> PureRun | None:
        """A quicker way to repeat the last run, if it has no targets and is simple enough."""
        found = self._found
        if found is None or self._variables or self._symbolic or self._passed:
            return None
        if not PureRun.suits(found.program):
            return None
        given, results = self._types_of(arguments)
        return PureRun(
            found.program,
            found.lifted,
            found.options,
            given,
            self._constants,
            self._inputs,
            results,
        )

    def _types_of(self, arguments: Sequence[Storage]) -> tuple[list[Type], list[Type]]:
        """Those of the arguments, and of the results."""
        given = [Type(x.version.dtype, x.version.shape, x.device) for x in arguments]
        return given, [Type(*t, place) for t, place in zip(self._types, self._devices, strict=True)]

    def _updating_run(self, program: Program, arguments: Sequence[Storage]) -> UpdatingRun | None:
        if self._symbolic or self._passed or not program.plan.overwritten:
            return None
        given, results = self._types_of(arguments)
        run = UpdatingRun(program, given, self._constants, self._inputs, results, self._origins)
        return run if run.is_possible else None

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
        found = self._found
        if not found or not _is_current(found, options):
            program, lifted = find_program(
                self._template, self._numbers, self._variables, values, options
            )
            again = self._updating_run(program, arguments)
            found = self._found = _Found(options, registry.fingerprint(), program, lifted, again)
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
