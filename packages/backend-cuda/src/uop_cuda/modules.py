"""Loaded cubins, their entry points, and the layout of a launch's arguments."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cuda.bindings import driver

from uop.errors import DeviceError
from uop_codegen.cstyle import entry_name
from uop_codegen.gpu import Launch
from uop_cuda.context import Context, Owned


class Module:
    """It is unloaded once it is dropped and the work before that is done."""

    def __init__(self, context: Context, cubin: bytes, names: Sequence[str]) -> None:
        self.context, self._cubin = context, cubin
        with context as pycuda:
            module, finish = pycuda.module_from_buffer(cubin), pycuda.Context.synchronize
            # Each function keeps the module alive, so only the `Owned` may hold them.
            functions = {name: module.get_function(entry_name(name)) for name in names}
            self.functions = Owned(context, functions, lambda _: finish())

    @cached_property
    def for_graphs(self) -> Owned:
        """A second copy, since pycuda does not tell the handles that a graph's nodes need."""
        context = self.context

        def unload(handle: Any) -> None:
            context.pycuda.Context.synchronize()
            context.call(driver.cuModuleUnload, handle)

        with context:
            return Owned(context, context.call(driver.cuModuleLoadData, self._cubin), unload)


class Entry:
    """Use it inside its context."""

    def __init__(self, module: Module, name: str) -> None:
        self._module, self._name = module, name

    def launch(self, launch: Launch, stream: Any) -> None:
        grid, block, arguments = (launch.groups,), (launch.threads,), pack_arguments(launch)
        module = self._module
        try:
            module.functions.thing[self._name]._launch_kernel(grid, block, arguments, 0, stream)
        except module.context.pycuda.MemoryError as error:
            # The threads' stacks are allocated only now. A MemoryError would promise that the
            # launches before this one have written nothing.
            raise DeviceError(
                f"{module.context.name} has no memory left to launch {self._name} ({error}). "
                "Drop some tensors."
            ) from error

    @cached_property
    def handle(self) -> Any:
        find, module = driver.cuModuleGetFunction, self._module
        return module.context.call(find, module.for_graphs.thing, entry_name(self._name).encode())


def pack_arguments(launch: Launch) -> bytes:
    """As a kernel's parameters lie in memory: each aligned to its size, with no padding after."""
    data = struct.pack(f"{len(launch.buffers)}Q", *[memory.address for memory in launch.buffers])
    for scalar in launch.scalars:
        data += bytes(-len(data) % scalar.itemsize) + scalar.tobytes()
    return data
