"""Finds the devices of every OpenCL platform, and numbers them."""

from __future__ import annotations

import sys
from functools import cache

import pyopencl as cl

from uop.errors import DeviceError
from uop.runtime.device import MOST_PARTS
from uop_codegen.gpu.host.fork_guard import ForkGuard

_FLOATS = cl.device_fp_config.ROUND_TO_NEAREST | cl.device_fp_config.INF_NAN
"""The embedded profile promises neither."""


@cache
def driver_guard() -> ForkGuard:
    """One for all devices, since listing the platforms starts every driver."""
    return ForkGuard("opencl")


def find_device(index: int) -> cl.Device:
    """GPUs come first, then accelerators, then CPUs. Each kind is in the driver's order.

    If the only device is a CPU, the numbers after 0 are more queues on it, as `cpu:N` are.
    """
    driver_guard().check()
    devices = sorted(_all_devices(), key=_rank)
    if not devices:
        raise DeviceError(
            "opencl found no platform with a usable device, of OpenCL 1.2 or later. Install your "
            "GPU's OpenCL driver, or PoCL to run on the CPU (on Debian and Ubuntu: apt install "
            "pocl-opencl-icd). PoCL also needs a folder that it can write: set POCL_CACHE_DIR if "
            "your home is read-only."
        )
    if len(devices) == 1 and devices[0].type & cl.device_type.CPU and 0 <= index < MOST_PARTS:
        return devices[0]
    if not 0 <= index < len(devices):
        choices = "; ".join(
            f"opencl:{number} is {device.name.strip()} on {device.platform.name.strip()}"
            for number, device in enumerate(devices)
        )
        raise DeviceError(f"there is no opencl:{index}. Choose from: {choices}.")
    return devices[index]


def _all_devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # The loader reports having no platform as an error.
        return []
    devices = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:  # A driver whose hardware is absent must not hide the others.
            continue
    return list(filter(_is_usable, devices))


def _is_usable(device: cl.Device) -> bool:
    """Before 1.2 a driver lacks calls that the queue makes. Indices need 64-bit integers."""
    is_old = device.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
    has_int64 = device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions.split()
    is_like_host = bool(device.endian_little) == (sys.byteorder == "little")
    has_floats = device.single_fp_config & _FLOATS == _FLOATS
    is_ready = bool(device.available and device.compiler_available)
    return is_ready and has_int64 and has_floats and is_like_host and not is_old


def _rank(device: cl.Device) -> tuple[bool, bool]:
    return not device.type & cl.device_type.GPU, not device.type & cl.device_type.ACCELERATOR
