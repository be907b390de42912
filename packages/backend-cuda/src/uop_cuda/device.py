"""The devices `cuda` and `cuda:N`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from uop.errors import UnusableDeviceError
from uop.runtime.device import Invocation
from uop_codegen.gpu.host.pool import Pool
from uop_cuda import nvrtc
from uop_cuda.compiler import CudaCompiler
from uop_cuda.context import Context
from uop_cuda.driver import Driver
from uop_cuda.graphs import Batch
from uop_cuda.memory import CudaMemory, new_block
from uop_cuda.modules import Entry, Module
from uop_cuda.queue import CudaQueue
from uop_cuda.sharing import CudaSharing


class CudaDevice(CudaCompiler):
    queue: CudaQueue

    def __init__(self, driver: Driver, index: int) -> None:
        self.name = f"cuda:{index}" if index else "cuda"
        gpu, attributes = driver.pycuda.Device(index), driver.pycuda.device_attribute
        self.model: str = gpu.name()
        super().__init__(
            self._capability_for(*gpu.compute_capability()),
            gpu.get_attribute(attributes.MULTIPROCESSOR_COUNT),
            gpu.get_attribute(attributes.L2_CACHE_SIZE),
        )
        self._context = Context(driver, gpu, self.name)
        self.queue = queue = CudaQueue(self, self._context)
        self.sharing = CudaSharing(self._context, index, queue.handle)
        create = partial(new_block, self._context)
        self.pool = Pool(self.name, create, lambda: queue.record().wait(), gpu.total_memory())

    def _capability_for(self, major: int, minor: int) -> int:
        """A cubin also runs on the later GPUs of its major version."""
        known = nvrtc.capabilities()
        fitting = [x for x in known if x // 10 == major and x % 10 <= minor]
        if not fitting:
            way_out = (
                "Use another device." if major * 10 < known[0] else "Update nvidia-cuda-nvrtc."
            )
            raise UnusableDeviceError(
                f"{self.name} ({self.model}) is sm_{major}{minor}, but the installed NVRTC "
                f"compiles for sm_{known[0]} to sm_{known[-1]}. {way_out}"
            )
        return fitting[-1]

    def allocate(self, nbytes: int) -> CudaMemory:
        lease = self.pool.take(nbytes)
        return CudaMemory(lease.block.address, nbytes, lease)

    def load_entries(self, code: bytes, entries: Sequence[str]) -> Mapping[str, Entry]:
        try:
            module = Module(self._context, code, entries)
        except MemoryError:
            self.pool.empty()
            module = Module(self._context, code, entries)
        return {name: Entry(module, name) for name in entries}

    def prepare(self, invocations: Sequence[Invocation]) -> Batch:
        return Batch(self, self._context, invocations)
