"""The devices `opencl` and `opencl:N`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pyopencl as cl

from uop import dtypes
from uop.errors import DeviceError, DTypeError, UnusableDeviceError
from uop.ir import UOp
from uop.plugins.registry import get_device
from uop.runtime.description import Description
from uop.runtime.device import Binary
from uop.settings import Options
from uop_codegen.cstyle import compiler_failure, entry_name, render
from uop_codegen.gpu import GridDevice
from uop_codegen.gpu.host.pool import Pool
from uop_opencl.description import compiler_options, describe, is_gpu
from uop_opencl.dialect import OpenClDialect
from uop_opencl.memory import OpenClMemory
from uop_opencl.platforms import find_device
from uop_opencl.queue import OpenClQueue, driver_calls

_NO_CACHE: Any = False
"""pyopencl would keep a second copy of each binary, where `cache_dir` has no say."""
_SOURCE = b"// OpenCL C\n"
"""Starts code that is a source, and not a binary."""


class OpenClDevice(GridDevice):
    queue: OpenClQueue

    def __init__(self, index: int = 0) -> None:
        self.name = f"opencl:{index}" if index else "opencl"
        self._device = device = find_device(index)
        self.base = get_device("opencl") if index and device == find_device(0) else None
        try:
            with driver_calls(self.name):
                self._context = cl.Context([device])
        except DeviceError as error:
            raise UnusableDeviceError(f"{error}. Another process may hold it.") from error
        with driver_calls(self.name):
            self.queue = OpenClQueue(self, self._context)
            self._own = describe(device, as_gpu=is_gpu(device))
            self._as_gpu = describe(device, as_gpu=True)
            self._flags = compiler_options(device)
            limits = device.global_mem_size, device.max_mem_alloc_size
        self._unloaded: dict[bytes, cl.Program] = {}
        self.pool = Pool(self.name, self.queue.new_buffer, self.queue.finish, *limits)

    def describe(self, options: Options) -> Description:
        """The other targets are instruction sets, which are the driver's to choose."""
        return self._as_gpu if options.target == "gpu" else self._own

    def allocate(self, nbytes: int) -> OpenClMemory:
        return OpenClMemory(self.pool.take(nbytes), 0, nbytes)

    def compile(self, kernel: UOp, options: Options) -> Binary:
        if dtypes.float64 not in self.describe(options).dtypes and any(
            node.dtype.scalar is dtypes.float64 for node in kernel.toposort()
        ):
            raise DTypeError(
                f"{kernel.arg.name} computes in float64, which {self.name} does not have. Use "
                "float32 tensors, and @uop.kernel(default_float=uop.float32) for a kernel."
            )
        return super().compile(kernel, options)

    def render(self, kernels: Sequence[UOp], description: Description) -> str:
        on_cpu = description.grid is not None and not description.grid.lockstep
        return render(kernels, OpenClDialect(calls_are_cheap=on_cpu), description)

    def build(self, name: str, source: str, options: Options) -> bytes:
        """The driver's binary, or the source if none would be kept: PoCL compiles again for one."""
        with driver_calls(self.name):
            try:
                program = self._from_source(source)
            except cl.RuntimeError as error:  # pyopencl puts the log in its message.
                raise compiler_failure(self.name, name, source, ".cl", str(error)) from None
            if options.cache_dir != "":
                return bytes(program.get_info(cl.program_info.BINARIES)[0])
        code = _SOURCE + source.encode()
        self._unloaded[code] = program
        return code

    def _from_source(self, source: str) -> Any:
        return cl.Program(self._context, source).build(self._flags, cache_dir=_NO_CACHE)

    def load_entries(self, code: bytes, entries: Sequence[str]) -> Mapping[str, cl.Kernel]:
        with driver_calls(self.name):
            if code.startswith(_SOURCE):
                program = self._unloaded.pop(code, None) or self._from_source(code.decode())
            else:
                program = cl.Program(self._context, [self._device], [code]).build(self._flags)
            return {name: cl.Kernel(program, entry_name(name)) for name in entries}
