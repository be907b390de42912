"""Runs a graph on memory that another library owns, and only lends for the call.

No storage or node stands for that memory, so a run costs almost nothing for each argument. An
argument is written only if an output is declared to replace it, and every other output has memory
of its own. A failed check is raised by the run itself.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import Scalar
from uop.ir import tensors
from uop.ir.args import Fault
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.plugins import registry
from uop.runtime.device import Memory
from uop.runtime.lookup.capture import Capture
from uop.runtime.lookup.programs import Program, find_program
from uop.runtime.lookup.variants import Usage
from uop.runtime.running.buffers import duplicate
from uop.runtime.running.faults import Failure
from uop.runtime.running.plan import Frame, execute, read_scalar
from uop.settings import Options, current_options


class _Found(NamedTuple):
    options: Options
    fingerprint: str
    program: Program
    lifted: dict[str, Scalar]
    usage: Usage
    is_own: bool
    in_place: frozenset[int]
    """The slots of the arguments that the plan turns into their replacements."""
    repeated: list[int]
    """The computed outputs, by their order, whose slot belongs to another."""

    def serves(self, options: Options) -> bool:
        """Not once the sizes have been run so often that they deserve code of their own."""
        is_due = self.usage.calls + 1 >= self.usage.due or self.usage.is_own is not self.is_own
        return self.options is options and self.fingerprint == registry.fingerprint() and not is_due


class BorrowedRun:
    """Outputs of constant sizes, over placeholders alone.

    `replaces` has, for the number of an output, that of the argument whose new contents it is. The
    run returns that very argument if it has written it, and else the caller must copy.
    """

    def __init__(
        self,
        outputs: Sequence[UOp],
        parameters: Sequence[UOp],
        device: str,
        replaces: Mapping[int, int],
    ) -> None:
        self._device = registry.get_device(device)
        places = {tensors.unshaped(node): place for place, node in enumerate(parameters)}
        roots = [tensors.unshaped(output) for output in outputs]
        self._passed = [(n, places[root]) for n, root in enumerate(roots) if root in places]
        self._computed = [n for n, root in enumerate(roots) if root.op is not Ops.BUFFER]
        computed = [roots[number] for number in self._computed]
        capture = Capture(computed)
        self._template = capture.finish(computed, [device] * len(computed))
        self._numbers, self._origins = tuple(capture.numbers), capture.origins
        self._work = capture.work()
        self._inputs = [places[buffer] for buffer in capture.inputs]
        self._replaces = replaces
        self._found: _Found | None = None

    def run(self, arguments: Sequence[Memory], overlapping: Collection[int] = ()) -> list[Memory]:
        """The arguments in `overlapping` share bytes with others, so they are never written."""
        device = self._device
        results = {number: duplicate(arguments[place], device) for number, place in self._passed}
        if self._computed:
            results.update(zip(self._computed, self._compute(arguments, overlapping), strict=True))
        device.queue.record().wait()
        return [results[number] for number in range(len(results))]

    def _compute(self, arguments: Sequence[Memory], overlapping: Collection[int]) -> list[Memory]:
        options, found, device = current_options(), self._found, self._device
        if found and found.serves(options):
            found.usage.calls += 1
        else:
            found = self._found = self._find(options)
        program = found.program
        memories = list(map(arguments.__getitem__, self._inputs))
        for slot in program.plan.overwritten:
            if slot not in found.in_place or self._inputs[slot] in overlapping:
                memories[slot] = duplicate(memories[slot], device)
        unallocated = [None] * (program.plan.slots - len(memories))
        frame = Frame([*memories, *unallocated], found.lifted.copy(), options)
        execute(program.plan.steps, frame)
        for number, check, slot in program.flags:
            dtype = dtypes.bool_ if isinstance(check.faults, Fault) else dtypes.int32
            flag = read_scalar(device, frame.memories[slot], dtype)
            if (fault := tensors.fault_of(check.faults, flag)) is not None:
                raise Failure(fault, self._origins[number]).report()
        results = [frame.memories[slot] for slot in program.slots]
        for position in found.repeated:
            results[position] = duplicate(results[position], device)
        return results

    def _find(self, options: Options) -> _Found:
        program, lifted, usage = find_program(
            self._template, self._numbers, (), {}, options, lambda: self._work
        )
        written = program.plan.overwritten
        owners = {
            slot: position
            for position, slot in enumerate(program.slots)
            if slot in written
            and self._replaces.get(self._computed[position]) == self._inputs[slot]
        }
        in_place = frozenset(owners)
        repeated = [
            position
            for position, slot in enumerate(program.slots)
            if owners.setdefault(slot, position) != position
            or (slot < len(self._inputs) and slot not in written)
        ]
        return _Found(
            options,
            registry.fingerprint(),
            program,
            lifted,
            usage,
            usage.is_own,
            in_place,
            repeated,
        )
