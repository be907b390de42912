"""What lets other libraries use a GPU's memory in place, and this one theirs."""

from __future__ import annotations

from cuda.bindings import driver

from uop.runtime.device import Memory, Sharing
from uop_cuda.context import Context, Owned
from uop_cuda.memory import CudaMemory
from uop_cuda.target import VECTOR_BYTES

_DLPACK_CUDA = 2


class CudaSharing(Sharing):
    alignment = VECTOR_BYTES

    def __init__(self, context: Context, index: int, stream: int) -> None:
        self._context = context
        self.dlpack_device, self.stream = (_DLPACK_CUDA, index), stream

    def current(self) -> Context:
        return self._context

    def index_of(self, address: int) -> int:
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        with self._context:
            status, index = driver.cuPointerGetAttribute(ordinal, address)
        if status:
            raise BufferError(f"the address {address:#x} is on no CUDA device ({status.name})")
        return int(index)

    def wait_for_stream(self, stream: int) -> None:
        with self._context:
            self._context.call(driver.cuStreamSynchronize, stream)

    def adopt(self, address: int, nbytes: int, owner: object) -> Memory:
        return CudaMemory(address, nbytes, self.until_idle(owner))

    def until_idle(self, owner: object) -> object:
        finish = self._context.pycuda.Context.synchronize
        return Owned(self._context, owner, lambda _: finish())
