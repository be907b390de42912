"""Starts the driver, or says why it cannot be used. A machine with none loads nothing more.

pycuda's `init` crashes the process on a stub of the driver, so the first calls go through ctypes.
"""

from __future__ import annotations

import ctypes
import importlib
import sys
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from uop.errors import DeviceError, UnusableDeviceError
from uop_codegen.gpu.host.fork_guard import ForkGuard

if TYPE_CHECKING:
    from uop_cuda.device import CudaDevice

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_OLDEST = 13_000
"""The version of the driver that loads what NVRTC 13 makes."""
_ADVICE = {
    3: "If this process was forked from one that used CUDA, start it with "
    "multiprocessing.get_context('spawn').",
    34: "The library is the toolkit's stub: take its folder out of the library path.",
    100: "It sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES.",
}


class Driver(NamedTuple):
    pycuda: Any
    """The module `pycuda.driver`."""
    guard: ForkGuard


def open_device(index: int) -> CudaDevice:
    driver = _start()
    driver.guard.check()
    if index >= (count := driver.pycuda.Device.count()):
        names = ", ".join(f"cuda:{number}" for number in range(count)) or "no GPU"
        raise DeviceError(f"there is no cuda:{index}: the driver sees {names}")
    from uop_cuda.device import CudaDevice  # noqa: PLC0415

    try:
        return CudaDevice(driver, index)
    except (driver.pycuda.Error, MemoryError) as error:
        raise UnusableDeviceError(
            f"cuda:{index} could not be opened ({error}). Another process may have filled it, or "
            "may hold it exclusively: check nvidia-smi."
        ) from error


@cache
def _start() -> Driver:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise DeviceError(
            f"cuda needs an NVIDIA GPU and its driver, which could not be loaded ({error}). "
            "Install the driver, or use another of uop.devices()."
        ) from None
    if status := library.cuInit(0):
        advice = _ADVICE.get(status, "Check that nvidia-smi works.")
        raise DeviceError(f"the CUDA driver did not start: cuInit gave error {status}. {advice}")
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    if version.value < _OLDEST:
        raise DeviceError(
            f"cuda needs a driver for CUDA {_OLDEST // 1000} or later, but this one is for "
            f"{version.value // 1000}.{version.value % 1000 // 10}. Update the driver."
        )
    try:
        pycuda = importlib.import_module("pycuda.driver")
    except ImportError as error:
        raise DeviceError(
            f"cuda needs pycuda to run kernels, and it could not be imported ({error}). "
            "With a C++ compiler and the CUDA headers at hand, run: pip install pycuda"
        ) from error
    return Driver(pycuda, ForkGuard("cuda"))
