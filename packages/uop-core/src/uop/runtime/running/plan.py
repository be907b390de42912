"""A plan, the steps that it is made of, and their executor.

A plan names buffers by slot and sizes by expression. All that belongs to one run is in a `Frame`,
so any number of threads may execute a plan at once.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from time import perf_counter
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uop.dtypes import DType, Scalar
from uop.ir.evaluate import compile_scalars
from uop.ir.node import UOp
from uop.runtime.device import ALIGNMENT, Binary, Device, Invocation, Memory
from uop.runtime.interrupts import keep_interrupts
from uop.runtime.locks import after_fork
from uop.runtime.profile import ACTIVE, Record, record_transfer
from uop.runtime.running.scalars import encoder, within_bounds
from uop.settings import Options

DEVICES_IN_USE: dict[str, Device] = {}
"""Those that may have work pending. A forked child has given work to none."""
after_fork(DEVICES_IN_USE.clear)
keep_interrupts()


@dataclass(slots=True)
class Frame:
    memories: list[Any]
    """The `Memory` in each slot, or `None` before it is allocated."""
    variables: dict[str, Scalar]
    options: Options
    last_write: Step | _Progress | None = None
    """The latest step that ran and can write an input, or `TORN`."""


class Step(ABC):
    @abstractmethod
    def perform(self, frame: Frame) -> None: ...


class _Progress(Enum):
    TORN = auto()


TORN: Final = _Progress.TORN
"""Stands for a step that may have done only some of its writes."""


class Plan(NamedTuple):
    steps: tuple[Step, ...]
    slots: int
    """How many there are. The inputs come first."""
    outputs: tuple[int, ...]
    overwritten: tuple[int, ...] = ()
    """The inputs that are written in place."""


def execute(steps: Iterable[Step], frame: Frame) -> None:
    for step in steps:
        step.perform(frame)


def resume(steps: Sequence[Step], frame: Frame, error: BaseException) -> bool:
    """Finish a run that `error` cut short, if that can be done, so that no write is left halfway.

    A step that failed would fail again, and other processes may be a step ahead of a mesh.
    """
    if frame.last_write is TORN:
        return False
    rest = steps[steps.index(frame.last_write) + 1 :] if frame.last_write else steps
    is_interrupt = not isinstance(error, Exception)
    if not all(is_interrupt and isinstance(step, Run | Copy | Read) for step in rest):
        return False
    execute(rest, frame)
    return True


class Allocate(Step):
    """Gives slots their bytes: each kept one by itself, and the temporary ones in one arena."""

    def __init__(
        self, device: Device, kept: Mapping[int, UOp], temporary: Mapping[int, UOp]
    ) -> None:
        self.device, self.kept, self.temporary = device, kept, temporary
        self._sizes: Callable[..., Any] = compile_scalars([*kept.values(), *temporary.values()])

    def perform(self, frame: Frame) -> None:
        sizes = self._sizes(frame.variables)
        for slot, size in zip(self.kept, sizes, strict=False):
            frame.memories[slot] = self.device.allocate(size)
        if not self.temporary:
            return
        sizes = sizes[len(self.kept) :]
        padded = [-(-size // ALIGNMENT) * ALIGNMENT for size in sizes]
        arena, offset = self.device.allocate(sum(padded)), 0
        for slot, size, room in zip(self.temporary, sizes, padded, strict=True):
            frame.memories[slot] = arena.view(offset, size)
            offset += room


class Kernel(NamedTuple):
    binary: Binary
    program: Any
    """What `Device.load` made of the binary."""


class Launch(NamedTuple):
    kernel: Kernel
    buffers: tuple[int, ...]
    scalars: tuple[UOp, ...]
    flops: UOp
    bytes_moved: UOp


class Run(Step):
    """Launches on one device, replayed in one call."""

    def __init__(self, device: Device, launches: Sequence[Launch]) -> None:
        self.device, self.launches = device, tuple(launches)
        places: dict[UOp, int] = {}
        invocations = []
        for launch in launches:
            scalars = tuple(places.setdefault(scalar, len(places)) for scalar in launch.scalars)
            invocations.append(Invocation(launch.kernel.program, launch.buffers, scalars))
        self._batch = device.prepare(invocations)
        self._scalars = compile_scalars(list(places))
        self._encoders = [encoder(scalar.dtype) for scalar in places]

    def perform(self, frame: Frame) -> None:
        bits = []
        if self._encoders:
            values = self._scalars(frame.variables)
            bits = [encode(value) for encode, value in zip(self._encoders, values, strict=True)]
        times: list[float] | None = [] if frame.options.debug or ACTIVE.get() else None
        DEVICES_IN_USE[self.device.name] = self.device
        start = 0.0 if times is None else perf_counter()
        earlier, frame.last_write = frame.last_write, TORN
        try:
            self.device.queue.submit(self._batch, frame.memories, bits, frame.options, times)
        except BaseException as error:
            if (has_run := self.device.queue.was_submitted(error)) is not None:
                frame.last_write = self if has_run else earlier
            raise
        frame.last_write = self
        if times is not None:
            self._record(frame, times, start)

    @cached_property
    def _costs(self) -> Callable[..., Any]:
        return compile_scalars(
            [n for call in self.launches for n in (call.flops, call.bytes_moved)]
        )

    def _record(self, frame: Frame, times: list[float], start: float) -> None:
        costs = self._costs(frame.variables)
        for launch, time, flops, moved in zip(
            self.launches, times, costs[::2], costs[1::2], strict=True
        ):
            name, source, _ = launch.kernel.binary
            record = Record(name, self.device.name, time, flops, moved, source, start)
            start += time
            for profile in ACTIVE.get():
                profile.launches.append(record)
            if frame.options.debug:
                rates = [amount / max(time, 1e-9) / 1e9 for amount in (flops, moved)]
                print(
                    f"launch {name:<32} {self.device.name:<8} {time * 1e6:10.1f} us "
                    f"{rates[0]:8.1f} GFLOP/s {rates[1]:8.1f} GB/s",
                    file=sys.stderr,
                )


@dataclass(frozen=True)
class Copy(Step):
    """From a slot to one of the same size, through the host if the devices differ."""

    source_device: Device
    source: int
    target_device: Device
    target: int

    def perform(self, frame: Frame) -> None:
        source, target = frame.memories[self.source], frame.memories[self.target]
        if not source.nbytes:
            return
        DEVICES_IN_USE[self.target_device.name] = self.target_device
        start, ends = perf_counter(), (self.source_device.name, self.target_device.name)
        move(self.source_device, source, self.target_device, target)
        record_transfer("copy", *ends, source.nbytes, start)


def move(source_device: Device, source: Memory, target_device: Device, target: Memory) -> None:
    """Copy all of `source`, through the host if the devices differ."""
    if not source.nbytes:
        return
    if source_device is target_device:
        target_device.queue.copy(target, source)
        return
    target_device.queue.write(target, on_host(source_device, source))


def on_host(device: Device, memory: Memory) -> NDArray[np.uint8]:
    """Its bytes, once they have been computed. They are a copy only if the host has no view."""
    array = memory.host_array()
    if array is None:
        array = np.empty(memory.nbytes, np.uint8)
        device.queue.read(array, memory)
    else:
        device.queue.record().wait()
    return array


def read_scalar(device: Device, memory: Memory, dtype: DType) -> Scalar:
    """The one element of a memory, once it has been computed."""
    array = np.empty(dtype.itemsize, np.uint8)
    device.queue.read(array, memory)
    value: Scalar = array.view(dtype.numpy).item()
    return value


@dataclass(frozen=True)
class Read(Step):
    """Sets a variable to the one element of a slot. Later sizes may use it."""

    device: Device
    slot: int
    variable: UOp

    def perform(self, frame: Frame) -> None:
        value = read_scalar(self.device, frame.memories[self.slot], self.variable.dtype)
        frame.variables[self.variable.arg.name] = within_bounds(self.variable, value)
