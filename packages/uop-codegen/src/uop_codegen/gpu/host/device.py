"""The part of the device protocol that all GPU backends share."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from uop.ir import UOp
from uop.runtime.description import Description
from uop.runtime.device import Binary, Device, Invocation, Memory, Queue
from uop.settings import Options
from uop_codegen.gpu.host.launches import Launch, bind, follow
from uop_codegen.gpu.host.layout import Layout, pack, unpack
from uop_codegen.gpu.phases import cut_phases


class Program(NamedTuple):
    layout: Layout
    entries: Mapping[str, Any]
    """The driver's function for each phase."""


class GridDevice(Device):
    """Compiles a kernel as phases. A backend supplies the language and the driver."""

    @abstractmethod
    def render(self, kernels: Sequence[UOp], description: Description) -> str:
        """One source, with an entry point named as each kernel is."""

    @abstractmethod
    def build(self, name: str, source: str, options: Options) -> bytes: ...

    @abstractmethod
    def load_entries(self, code: bytes, entries: Sequence[str]) -> Mapping[str, Any]:
        """The driver's functions, from what `build` made. They keep their module alive."""

    def compile(self, kernel: UOp, options: Options) -> Binary:
        description, name = self.describe(options), kernel.arg.name
        kernels, layout = cut_phases(kernel, description)
        if not kernels:
            return Binary(name, "", pack(layout, b""))
        source = self.render(kernels, description)
        return Binary(name, source, pack(layout, self.build(name, source, options)))

    def load(self, binary: Binary) -> Program:
        layout, code = unpack(binary.code)
        return Program(layout, self.load_entries(code, layout.entries) if layout.entries else {})


class GridQueue(Queue):
    """Submits a batch, as `Device.prepare` makes it by default, one launch at a time."""

    def __init__(self, device: Device) -> None:
        self.device = device

    @abstractmethod
    def launch(self, function: Any, launch: Launch) -> None:
        """Enqueue one of a program's `entries`."""

    @abstractmethod
    def timed_launch(self, function: Any, launch: Launch) -> Callable[[], float]:
        """The same. What is returned waits for the launch, and gives its seconds."""

    def submit(
        self,
        batch: Sequence[Invocation],
        buffers: Sequence[Memory | None],
        scalars: Sequence[int],
        options: Options,
        times: list[float] | None = None,
    ) -> None:
        calls = batch_launches(batch, buffers, scalars, self.device)
        if times is None:
            for program, pending in calls:
                for launch in pending:
                    self.launch(program.entries[launch.entry], launch)
            return
        clocks = [
            [self.timed_launch(program.entries[launch.entry], launch) for launch in pending]
            for program, pending in calls
        ]
        times += [sum((seconds() for seconds in phases), 0.0) for phases in clocks]


def batch_launches(
    batch: Sequence[Invocation],
    buffers: Sequence[Memory | None],
    scalars: Sequence[int],
    device: Device,
) -> list[tuple[Program, Iterator[Launch]]]:
    """The launches of each invocation. They run in order, so they share their scratch.

    It is all allocated first, so that a `MemoryError` comes before any write.
    """
    bound = [bind(call.program.layout, [scalars[n] for n in call.scalars]) for call in batch]
    needs = [
        call.program.layout.scratch_bytes(variables)
        for call, variables in zip(batch, bound, strict=True)
    ]
    scratch = [device.allocate(max(sizes)) for sizes in itertools.zip_longest(*needs, fillvalue=0)]
    return [
        (program, follow(program.layout, [*[buffers[n] for n in slots], *scratch], values, device))
        for (program, slots, _), values in zip(batch, bound, strict=True)
    ]
