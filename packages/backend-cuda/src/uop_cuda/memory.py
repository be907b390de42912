"""Bytes on a GPU, as the device protocol's `Memory`."""

from __future__ import annotations

from uop.runtime.device import Memory, check_part
from uop_cuda.context import Context, Owned


class Block(Owned):
    """One allocation of the driver."""

    __slots__ = ("address",)

    def __init__(self, context: Context, allocation: object, address: int) -> None:
        super().__init__(context, allocation)
        self.address = address


def new_block(context: Context, nbytes: int) -> Block:
    with context as pycuda:
        allocation = pycuda.mem_alloc(nbytes)
        return Block(context, allocation, int(allocation))


class CudaMemory(Memory):
    """`nbytes` at `address`, which are valid for as long as `owner` lives."""

    __slots__ = ("address", "nbytes", "owner")

    def __init__(self, address: int, nbytes: int, owner: object) -> None:
        self.address, self.nbytes, self.owner = address, nbytes, owner

    def view(self, offset: int, nbytes: int) -> CudaMemory:
        check_part(self, offset, nbytes)
        return CudaMemory(self.address + offset, nbytes, self.owner)

    def device_address(self) -> int:
        return self.address
