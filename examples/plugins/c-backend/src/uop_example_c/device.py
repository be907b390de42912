"""The device `c`: memory is NumPy arrays, and a kernel is a shared library run on one thread."""

import ctypes
import os
import platform
import shutil
import subprocess
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile, mkdtemp
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop import CompileError, DeviceError, Options
from uop.dtypes import TENSOR_DTYPES
from uop.ir import Stage, UOp
from uop.runtime.description import Description
from uop.runtime.device import Binary, Device, Event, Invocation, Memory, Queue
from uop_example_c.render import NATIVE, render

# In uop integers wrap, a product is rounded before it is added, and arguments may overlap.
FLAGS = ("-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno", "-O1")


class Bytes(Memory):
    def __init__(self, array: NDArray[np.uint8]) -> None:
        self.array, self.nbytes = array, array.size

    def view(self, offset: int, nbytes: int) -> Memory:
        return Bytes(self.array[offset : offset + nbytes])

    def host_array(self) -> NDArray[np.uint8]:
        return self.array


class Immediate(Queue, Event):
    """Work is done when it is submitted, so the queue is its own event."""

    def write(self, target: Any, source: NDArray[np.uint8]) -> None:
        target.array[: source.size] = source

    def read(self, target: NDArray[np.uint8], source: Any) -> None:
        target[:] = source.array[: target.size]

    def copy(self, target: Any, source: Any) -> None:
        self.write(target, source.array)

    def submit(
        self,
        batch: Sequence[Invocation],
        buffers: Sequence[Any],
        scalars: Sequence[int],
        options: Options,
        times: list[float] | None = None,
    ) -> None:
        for library, buffer_places, scalar_places in batch:
            words = [buffers[place].array.ctypes.data for place in buffer_places]
            words += [scalars[place] for place in scalar_places]
            start = time.perf_counter()
            if library.kernel((ctypes.c_uint64 * len(words))(*words)):
                raise MemoryError("c has no memory left for a kernel's local arrays")
            if times is not None:
                times.append(time.perf_counter() - start)

    def record(self) -> Event:
        return self

    def wait(self) -> None:
        """Nothing is ever pending."""


class CDevice(Device):
    def __init__(self, index: int) -> None:
        if index != 0:
            raise DeviceError(f"there is no device c:{index}. The only one is 'c'.")
        wanted = os.environ.get("CC", "cc")
        if (compiler := shutil.which(wanted)) is None:
            raise DeviceError(f"c found no compiler {wanted!r}. Install GCC or Clang, or set CC.")
        self.name, self.queue, self._compiler = "c", Immediate(), compiler
        target = f"{platform.machine()} {compiler}"
        self._description = Description(
            target, Stage.LOOPS, frozenset(TENSOR_DTYPES), NATIVE, local_memory=256 << 10
        )

    def describe(self, options: Options) -> Description:
        return self._description

    def allocate(self, nbytes: int) -> Memory:
        return Bytes(np.empty(nbytes, np.uint8))

    def adopt(self, array: NDArray[np.uint8]) -> Memory:
        return Bytes(array)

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
