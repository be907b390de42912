"""The device `interp`: memory is NumPy arrays, and work is done as soon as it is submitted."""

from __future__ import annotations

import itertools
import json
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.errors import DeviceError
from uop.ir import Group, Stage, UOp
from uop.ir.printers import from_table, listing, to_table
from uop.plugins.registry import get_device
from uop.runtime.description import Description
from uop.runtime.device import MOST_PARTS, Binary, Device
from uop.runtime.immediate import ArrayMemory, ImmediateQueue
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
    shuffles=True,
    repeats_writes=True,
)


class InterpQueue(ImmediateQueue):
    def run(self, program: Program, buffers: list[NDArray[np.uint8]], scalars: list[int]) -> None:
        arrays = [
            _elements(data, program.buffer_dtypes.get(slot)) for slot, data in enumerate(buffers)
        ]
        numbers = [
            _number(bits, program.scalar_dtypes.get(name, dtypes.uint64))
            for name, bits in zip(program.signature.scalars, scalars, strict=True)
        ]
        program.run(arrays, numbers)


class InterpDevice(Device):
    def __init__(self, index: int = 0) -> None:
        if index >= MOST_PARTS:
            raise DeviceError(f"there is no device interp:{index}. The last is {MOST_PARTS - 1}.")
        self.name, self.queue = f"interp:{index}" if index else "interp", InterpQueue()
        self.base = get_device("interp") if index else None

    def describe(self, options: Options) -> Description:
        return DESCRIPTION

    def allocate(self, nbytes: int) -> ArrayMemory:
        # Poison touches every page, so a system that overcommits would kill the process instead.
        if nbytes > _physical_memory():
            raise MemoryError(
                f"interp cannot allocate {nbytes} bytes: the machine has {_physical_memory()}"
            )
        return ArrayMemory(np.full(nbytes, POISON, np.uint8))

    def adopt(self, array: NDArray[np.uint8]) -> ArrayMemory:
        return ArrayMemory(array)

    def compile(self, kernel: UOp, options: Options) -> Binary:
        return Binary(kernel.arg.name, listing(kernel), json.dumps(to_table([kernel])).encode())

    def load(self, binary: Binary) -> Program:
        (kernel,) = from_table(json.loads(binary.code))
        return Program(kernel)


def _physical_memory() -> int:
    if not hasattr(os, "sysconf"):
        return sys.maxsize
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _elements(data: NDArray[np.uint8], dtype: DType | None) -> NDArray[Any]:
    """A buffer as the kernel sees it. One that the kernel never names has no dtype."""
    if dtype is None:
        return np.empty(0)
    return data[: data.size - data.size % dtype.itemsize].view(dtype.numpy)


def _number(bits: int, dtype: DType) -> Scalar:
    number: Scalar = np.array(bits, f"u{dtype.itemsize}").view(dtype.numpy).item()
    return number
