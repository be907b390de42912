"""The device `c`: memory is NumPy arrays, and a kernel is a shared library run on one thread."""

import ctypes
import os
import platform
import shutil
import subprocess
import weakref
from pathlib import Path
from tempfile import NamedTemporaryFile, mkdtemp
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop import CompileError, DeviceError, Options
from uop.dtypes import TENSOR_DTYPES
from uop.ir import Stage, UOp
from uop.runtime.description import Description
from uop.runtime.device import Binary, Device, Memory
from uop.runtime.immediate import ArrayMemory, ImmediateQueue
from uop_example_c.render import NATIVE, render

# In uop integers wrap, a product is rounded before it is added, and arguments may overlap.
FLAGS = ("-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno", "-O1")


class CQueue(ImmediateQueue):
    def run(self, program: Any, buffers: list[NDArray[np.uint8]], scalars: list[int]) -> None:
        words = [array.ctypes.data for array in buffers] + scalars
        if program.kernel((ctypes.c_uint64 * len(words))(*words)):
            raise MemoryError("c has no memory left for a kernel's local arrays")


class CDevice(Device):
    def __init__(self, index: int) -> None:
        if index != 0:
            raise DeviceError(f"there is no device c:{index}. The only one is 'c'.")
        wanted = os.environ.get("CC", "cc")
        if (compiler := shutil.which(wanted)) is None:
            raise DeviceError(f"c found no compiler {wanted!r}. Install GCC or Clang, or set CC.")
        self.name, self.queue, self._compiler = "c", CQueue(), compiler
        target = f"{platform.machine()} {compiler}"
        self._description = Description(
            target, Stage.LOOPS, frozenset(TENSOR_DTYPES), NATIVE, local_memory=256 << 10
        )

    def describe(self, options: Options) -> Description:
        return self._description

    def allocate(self, nbytes: int) -> Memory:
        return ArrayMemory(np.empty(nbytes, np.uint8))

    def adopt(self, array: NDArray[np.uint8]) -> Memory:
        return ArrayMemory(array)

    def compile(self, kernel: UOp, options: Options) -> Binary:
        source, folder = render(kernel), Path(mkdtemp(prefix="uop-c-"))
        (folder / "kernel.c").write_text(source)
        command = [self._compiler, *FLAGS, "-shared", "-fPIC", "kernel.c", "-o", "kernel.so"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise CompileError(f"c could not compile {folder / 'kernel.c'}:\n{done.stderr}")
        code = (folder / "kernel.so").read_bytes()
        shutil.rmtree(folder)
        return Binary(kernel.arg.name, source, code)

    def load(self, binary: Binary) -> ctypes.CDLL:
        with NamedTemporaryFile(suffix=".so") as file:
            Path(file.name).write_bytes(binary.code)
            library = ctypes.CDLL(file.name)
        weakref.finalize(library, ctypes.CDLL(None).dlclose, ctypes.c_void_p(library._handle))
        return library
