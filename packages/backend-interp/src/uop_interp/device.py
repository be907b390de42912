"""The device `interp`: memory is NumPy arrays, and work is done as soon as it is submitted."""

from __future__ import annotations

import itertools
import json
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.errors import DeviceError
from uop.ir import Group, Stage, UOp
from uop.ir.printers import from_table, listing, to_table
from uop.runtime.description import Description
from uop.runtime.device import Binary, Device, Event, Invocation, Memory, Queue
from uop.settings import Options
from uop_interp.memory import POISON
from uop_interp.program import Program

DESCRIPTION = Description(
    target="interp",
    accepts=Stage.KERNEL,
    dtypes=frozenset(dtypes.TENSOR_DTYPES),
    native=frozenset(itertools.product(Group.ELEMENTWISE, (*dtypes.TENSOR_DTYPES, dtypes.index))),
    local_memory=256 << 10,
    phases=True,
)


class HostMemory(Memory):
    __slots__ = ("__weakref__", "_bytes", "nbytes")

    def __init__(self, array: NDArray[np.uint8]) -> None:
        self._bytes, self.nbytes = array, array.size

    def view(self, offset: int, nbytes: int) -> HostMemory:
        if not 0 <= offset <= offset + nbytes <= self.nbytes:
            raise ValueError(f"{nbytes} bytes at {offset} are not within {self.nbytes} bytes")
        return HostMemory(self._bytes[offset : offset + nbytes])

    def host_array(self) -> NDArray[np.uint8]:
        return self._bytes


class Finished(Event):
    def wait(self) -> None:
        """All that was submitted is done already."""


class InterpQueue(Queue):
    def write(self, target: Memory, source: NDArray[np.uint8]) -> None:
        _bytes_of(target)[: source.size] = source

    def read(self, target: NDArray[np.uint8], source: Memory) -> None:
        target[:] = _bytes_of(source)[: target.size]

    def copy(self, target: Memory, source: Memory) -> None:
        self.write(target, _bytes_of(source))

    def submit(
        self,
        batch: Sequence[Invocation],
        buffers: Sequence[Memory | None],
        scalars: Sequence[int],
        options: Options,
        times: list[float] | None = None,
    ) -> None:
        for program, buffer_places, scalar_places in batch:
            start = time.perf_counter()
            arrays = [
                _elements(buffers[place], program.buffer_dtypes.get(slot))
                for slot, place in enumerate(buffer_places)
            ]
            numbers = [
                _number(scalars[place], program.scalar_dtypes.get(name, dtypes.uint64))
                for name, place in zip(program.signature.scalars, scalar_places, strict=True)
            ]
            program.run(arrays, numbers)
            if times is not None:
                times.append(time.perf_counter() - start)

    def record(self) -> Event:
        return Finished()


class InterpDevice(Device):
    def __init__(self, index: int = 0) -> None:
        if index != 0:
            raise DeviceError(f"there is no device interp:{index}. The only one is 'interp'.")
        self.name, self.queue = "interp", InterpQueue()

    def describe(self, options: Options) -> Description:
        return DESCRIPTION

    def allocate(self, nbytes: int) -> HostMemory:
        # Poison touches every page, so a system that overcommits would kill the process instead.
        if nbytes > _physical_memory():
            raise MemoryError(
                f"interp cannot allocate {nbytes} bytes: the machine has {_physical_memory()}"
            )
        return HostMemory(np.full(nbytes, POISON, np.uint8))

    def adopt(self, array: NDArray[np.uint8]) -> HostMemory:
        return HostMemory(array)

    def compile(self, kernel: UOp, options: Options) -> Binary:
        return Binary(kernel.arg.name, listing(kernel), json.dumps(to_table([kernel])).encode())

    def load(self, binary: Binary) -> Program:
        (kernel,) = from_table(json.loads(binary.code))
        return Program(kernel)


def _physical_memory() -> int:
    if not hasattr(os, "sysconf"):
        return sys.maxsize
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _bytes_of(memory: Memory | None) -> NDArray[np.uint8]:
    if not isinstance(memory, HostMemory):
        raise DeviceError(f"interp was given {memory!r}, which is not its own memory")
    return memory.host_array()


def _elements(memory: Memory | None, dtype: DType | None) -> NDArray[Any]:
    """A buffer as the kernel sees it. One that the kernel never names has no dtype."""
    if dtype is None:
        return np.empty(0)
    data = _bytes_of(memory)
    return data[: data.size - data.size % dtype.itemsize].view(dtype.numpy)


def _number(bits: int, dtype: DType) -> Scalar:
    number: Scalar = np.array(bits, f"u{dtype.itemsize}").view(dtype.numpy).item()
    return number
