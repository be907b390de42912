"""The device `cpu`."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

import numpy as np
from numpy.typing import NDArray

from uop.dtypes import DType
from uop.errors import DeviceError
from uop.ir import UOp
from uop.runtime.description import Description
from uop.runtime.device import Binary, Device, HostFunction, Invocation
from uop.settings import Options, current_options
from uop_codegen.linearize import linearize
from uop_llvm import jit
from uop_llvm.allocator import Allocator
from uop_llvm.memory import HostMemory
from uop_llvm.pool import PARALLEL, start_pool, the_pool
from uop_llvm.queue import Batch, CpuQueue, Program
from uop_llvm.render.kernel import KERNEL, NEED, render
from uop_llvm.target import host_target, narrow

__all__ = ["CpuDevice", "assembly"]


class CpuDevice(Device):
    queue: CpuQueue

    def __init__(self, index: int = 0) -> None:
        if index != 0:
            raise DeviceError(f"there is no cpu:{index}: all the cores are one device, 'cpu'")
        self.name = "cpu"
        self._host = host_target()
        start_pool()
        self._allocator = Allocator()
        self.queue = CpuQueue(self._allocator)

    def describe(self, options: Options) -> Description:
        return narrow(self._host, options.target).description

    def allocate(self, nbytes: int) -> HostMemory:
        return self._allocator.allocate(nbytes)

    def adopt(self, array: NDArray[np.uint8]) -> HostMemory:
        if not array.flags.c_contiguous:
            raise DeviceError(f"cpu shares only contiguous memory, not strides {array.strides}")
        return HostMemory(array.ctypes.data, array.nbytes, array)

    def compile(self, kernel: UOp, options: Options, order: Random | None = None) -> Binary:
        """With `order`, the statements are emitted in a random legal order, for tests."""
        target = narrow(self._host, options.target)
        source = render(linearize(kernel, order), target)
        return Binary(kernel.arg.name, source, jit.emit_object(source, target))

    def load(self, binary: Binary) -> Program:
        needs_scratch = NEED.encode() in binary.code
        exports = (KERNEL, NEED) if needs_scratch else (KERNEL,)
        library = jit.link(binary.code, exports, {PARALLEL: the_pool().parallel})
        return Program(library[KERNEL], library[NEED] if needs_scratch else 0, library)

    def prepare(self, invocations: Sequence[Invocation]) -> Batch:
        return Batch(invocations)

    def host_function(
        self, program: Program, writes: Sequence[bool], scalars: Sequence[DType]
    ) -> HostFunction:
        if any(dtype.is_half for dtype in scalars):  # `struct` cannot pack every half type.
            return super().host_function(program, writes, scalars)
        return self.queue.host_function(program, len(writes), scalars)


def assembly(source: str, options: Options | None = None) -> str:
    """The machine code for a kernel's source, such as a profile records, as text."""
    return jit.emit_assembly(source, narrow(host_target(), (options or current_options()).target))
