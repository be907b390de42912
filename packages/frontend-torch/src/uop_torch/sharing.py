"""Passes memory between PyTorch and uop, without a copy.

An argument is lent by its address, for one call, so uop keeps no tensor alive and assumes nothing
about its contents. A result goes to PyTorch through DLPack, and returns to uop's pool when it dies.
"""

from __future__ import annotations

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from uop import dtypes
from uop.dtypes import DType
from uop.runtime.device import Device, Memory
from uop_tensor import dlpack

DTYPES: dict[torch.dtype, DType] = {getattr(torch, x.name): x for x in dtypes.TENSOR_DTYPES}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}


class _Bytes:
    """Shows NumPy some bytes that it does not own."""

    __slots__ = ("__array_interface__",)

    def __init__(self, address: int, nbytes: int) -> None:
        data = (address, False)
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (nbytes,),
            "data": data,
        }


def require_memory(x: torch.Tensor) -> None:
    """Sharded training releases a parameter by resizing its storage to nothing."""
    if x.numel() and not x._is_zerotensor() and not x.untyped_storage().nbytes():
        raise RuntimeError(
            f"a tensor of shape {tuple(x.shape)} has no memory. Resize its storage before the call."
        )


def borrow(address: int, nbytes: int, device: Device) -> Memory:
    """PyTorch gives no memory to a tensor that it knows to be all zeros."""
    array = np.asarray(_Bytes(address, nbytes)) if address else np.zeros(nbytes, np.uint8)
    return device.adopt(array)


def give(memory: Memory, dtype: DType) -> torch.Tensor:
    """A 1-D tensor that owns the memory."""
    array = memory.host_array()
    assert array is not None
    return from_dlpack(dlpack.to_capsule(array.view(dtype.numpy)))
