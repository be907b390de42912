"""The device `cpu`, and its parts `cpu:N`, which run side by side when a tensor is sharded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from random import Random

import numpy as np
from numpy.typing import NDArray

from uop.dtypes import DType
from uop.errors import DeviceError
from uop.ir import UOp
from uop.plugins.registry import get_device
from uop.runtime.description import Description
from uop.runtime.device import MOST_PARTS, Binary, Device, HostFunction, Invocation
from uop.runtime.locks import after_fork
from uop.settings import Options
from uop_codegen.linearize import linearize
from uop_llvm import jit
from uop_llvm.allocator import Allocator
from uop_llvm.memory import HostMemory
from uop_llvm.pool import PARALLEL, crash_labels, start_pool, the_pool
from uop_llvm.queue import Batch, CpuQueue, Program
from uop_llvm.render.kernel import KERNEL, NEED, render
from uop_llvm.target import host_target, narrow


class CpuDevice(Device):
    queue: CpuQueue

    def __init__(self, index: int = 0) -> None:
        if index >= MOST_PARTS:
            raise DeviceError(f"there is no cpu:{index}: the last is cpu:{MOST_PARTS - 1}")
        self.name, self._index = f"cpu:{index}" if index else "cpu", index
        self._host = host_target()
        start_pool()
        self.base = base = get_device("cpu") if index else None
        self._allocator: Allocator = base._allocator if isinstance(base, CpuDevice) else Allocator()
        self.queue = CpuQueue(self._allocator)
        after_fork(self._allocator.empty)  # Idle blocks would be copied when either process wrote.

    def default_threads(self) -> int:
        return the_pool().cores

    def can_read(self, other: Device) -> bool:
        return isinstance(other, CpuDevice)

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

    def begin_compile(self, kernel: UOp, options: Options) -> Callable[[], Binary]:
        target, name = narrow(self._host, options.target), kernel.arg.name
        source = render(linearize(kernel), target)
        code = jit.begin_object(source, target)
        return lambda: Binary(name, source, code())

    def load(self, binary: Binary) -> Program:
        needs_scratch = NEED.encode() in binary.code
        exports = (KERNEL, NEED) if needs_scratch else (KERNEL,)
        library = jit.link(binary.code, exports, {PARALLEL: the_pool(self._index).parallel})
        # The kernel's function comes first in its code, which is shorter than the whole object.
        crash_labels().add(binary.name, library, library[KERNEL], len(binary.code))
        return Program(library[KERNEL], library[NEED] if needs_scratch else 0, library)

    def prepare(self, invocations: Sequence[Invocation]) -> Batch:
        return Batch(invocations, the_pool(self._index))

    def host_function(
        self, program: Program, writes: Sequence[bool], scalars: Sequence[DType]
    ) -> HostFunction:
        if any(dtype.is_half for dtype in scalars):  # `struct` cannot pack every half type.
            return super().host_function(program, writes, scalars)
        launch = Invocation(program, tuple(range(len(writes))), tuple(range(len(scalars))))
        return self.queue.host_function(self.prepare([launch]), scalars)
