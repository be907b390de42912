"""Importing this puts the process on the emulated machine: `cuda` is sm_90, and `cuda:1` sm_80.

All of uop_cuda is the real one, and so are NVRTC and cuda-bindings. So is pycuda, if it is built.
"""

import importlib
import os
import sys
import types

from emulator import libcuda
from emulator.libcuda import MACHINE
from emulator.machine import remember
from uop_cuda import nvrtc

__all__ = ["MACHINE", "OTHER_CAPABILITIES", "PYCUDA"]

OTHER_CAPABILITIES = []
"""Every kernel must compile for these as well."""
_build = nvrtc.build


def _build_and_remember(name, source, capability):
    built = _build(name, source, capability)
    for other in OTHER_CAPABILITIES:
        _build(name, source, other)
    remember(built.cubin, source, capability)
    return built


nvrtc.build = _build_and_remember
libcuda.install()
_flags = sys.getdlopenflags()
sys.setdlopenflags(os.RTLD_LAZY)  # pycuda names many functions that uop never calls.
try:
    PYCUDA = importlib.import_module("pycuda.driver")
except ImportError:
    sys.modules["pycuda"] = types.ModuleType("pycuda")
    PYCUDA = sys.modules["pycuda.driver"] = importlib.import_module("emulator.pycuda_driver")
sys.setdlopenflags(_flags)
