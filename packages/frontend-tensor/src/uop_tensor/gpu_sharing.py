"""Shares a GPU's memory with other libraries, by DLPack and by `__cuda_array_interface__`.

A tensor is handed over only once all work on it is done, so any stream of the consumer may use it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.plugins.registry import get_device
from uop.runtime.device import Sharing
from uop.runtime.storage import Storage
from uop_tensor import dlpack, host, views
from uop_tensor.cells import Cell, StoredCell
from uop_tensor.dlpack import Region
from uop_tensor.views import Layout, View

_CUDA, _CUDA_MANAGED = 2, 13
"""DLPack's types of device."""
_BFLOAT = "<V2"
"""How PyTorch and others spell bfloat16 in the array interface, which has no code for it."""


def is_on_gpu(obj: Any) -> bool:
    if hasattr(type(obj), "__dlpack_device__"):
        return obj.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
    return hasattr(obj, "__cuda_array_interface__")


def share_in(obj: Any) -> tuple[Cell, View]:
    """A cell over all the memory between the array's ends, and the view that is the array."""
    device, region = _by_dlpack(obj) if hasattr(obj, "__dlpack_device__") else _by_interface(obj)
    address, dtype, shape, strides, is_writable, owner = region
    if 0 in shape:
        return host.copy_in(np.empty(shape, dtype.numpy), device), ()
    if any(offset % dtype.itemsize for offset in (address, *strides)):
        raise BufferError(
            f"elements of {dtype} at {address:#x} with strides of {strides} bytes are not aligned. "
            "Make a contiguous copy in the library that owns them."
        )
    layout = Layout(0, shape, tuple(stride // dtype.itemsize for stride in strides))
    low, high = layout.reach
    # Kernels count on aligned buffers. The bytes before a slice are in the same allocation.
    sharing = _sharing(device)
    low -= (address + low * dtype.itemsize) % sharing.alignment // dtype.itemsize
    span = high - low + 1
    memory = sharing.adopt(address + low * dtype.itemsize, span * dtype.itemsize, owner)
    is_plain = low == 0 and layout.strides == views.row_major(shape)
    base = shape if is_plain else (span,)
    storage = Storage.from_memory(memory, dtype, base, device, shared=True)
    cell = StoredCell(storage, is_writable=is_writable and not host.may_repeat(layout))
    return cell.current(), () if is_plain else views.with_layout(base, layout._replace(offset=-low))


def _by_dlpack(obj: Any) -> tuple[str, Region]:
    device = get_device(f"cuda:{obj.__dlpack_device__()[1]}").name
    sharing = _sharing(device)
    with sharing.current():  # PyTorch refuses to export from any other GPU.
        return device, dlpack.to_region(obj, sharing.stream)


def _by_interface(obj: Any) -> tuple[str, Region]:
    interface = obj.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise BufferError("a tensor cannot share a masked array: pass its data and its mask apart")
    dtype, shape = _dtype_of(interface["typestr"]), tuple(interface["shape"])
    address, is_read_only = interface["data"]
    strides = interface.get("strides") or [n * dtype.itemsize for n in views.row_major(shape)]
    index = 0 if 0 in shape else _sharing("cuda").index_of(address)
    device = get_device(f"cuda:{index}").name
    if interface.get("stream") is not None:
        _sharing(device).wait_for_stream(interface["stream"])
    return device, Region(address, dtype, shape, tuple(strides), not is_read_only, obj)


def _dtype_of(code: str) -> DType:
    if code[1:] == _BFLOAT[1:]:
        return dtypes.bfloat16
    if not np.dtype(code).isnative:
        raise BufferError(f"a tensor cannot share elements of {code}, in the other byte order")
    return dtypes.as_dtype(np.dtype(code))


def to_capsule(cell: StoredCell, view: View, max_version: tuple[int, int] | None) -> Any:
    sharing, region = _sharing(cell.device), _share_out(cell, view)
    # The consumer may let go of it while its own stream is still at work there.
    region = region._replace(owner=sharing.until_idle(region.owner))
    return dlpack.region_to_capsule(region, sharing.dlpack_device, max_version)


def has_interface(device: str) -> bool:
    sharing = get_device(device).sharing
    return sharing is not None and sharing.dlpack_device[0] == _CUDA


def to_interface(cell: StoredCell, view: View) -> dict[str, Any]:
    address, dtype, shape, strides, is_writable, _ = _share_out(cell, view)
    is_plain = strides == tuple(n * dtype.itemsize for n in views.row_major(shape))
    return {
        "version": 3,
        "typestr": _BFLOAT if dtype is dtypes.bfloat16 else dtype.numpy.str,
        "shape": shape,
        "strides": None if is_plain else strides,
        "data": (0 if 0 in shape else address, not is_writable),
        "stream": None,
    }


def _share_out(cell: StoredCell, view: View) -> Region:
    memory = cell.storage.share()
    start, dtype = memory.device_address(), cell.version.dtype
    assert start is not None
    offset, shape, strides = views.layout_of(cell.version.shape, view)
    strides = tuple(stride * dtype.itemsize for stride in strides)
    is_writable = cell.is_writable and not views.is_broadcast(view)
    return Region(start + offset * dtype.itemsize, dtype, shape, strides, is_writable, memory)


def _sharing(device: str) -> Sharing:
    sharing = get_device(device).sharing
    if sharing is None:
        raise BufferError(f"{device} cannot share its memory with another library")
    return sharing
