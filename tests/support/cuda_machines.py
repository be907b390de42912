"""Two ways to test the CUDA backend with no GPU: only compile, or run on an emulated machine."""

import contextlib
import os
import re
import subprocess
import sys
from types import SimpleNamespace
from typing import NamedTuple

import uop
from support.manuals import CHECKOUT
from uop.plugins import hookimpl, registry
from uop.runtime.device import Queue
from uop_cuda import nvrtc
from uop_cuda.compiler import CudaCompiler
from uop_cuda.memory import CudaMemory

FOLDER = CHECKOUT / "tests" / "cuda"


class Compiled(NamedTuple):
    source: str
    log: str

    def figures(self, what):
        """One for each entry point, as in `figures("registers")`."""
        return [int(number) for number in re.findall(rf"(\d+) {what}", self.log)]


class _IdleQueue(Queue):
    def _nothing(self, *arguments):
        return self

    write = copy = submit = record = wait = _nothing

    def read(self, target, source):
        target[:] = 1  # So every check of a tensor holds.


class _CompilingDevice(CudaCompiler):
    def __init__(self, capability, compiled):
        super().__init__(capability, 132, 50 << 20)
        self.name, self.queue, self._compiled = "compiling", _IdleQueue(), compiled

    def build(self, name, source, options):
        cubin, log = nvrtc.build(name, source, self.capability)
        self._compiled.append(Compiled(source, log))
        return cubin

    def allocate(self, nbytes):
        return CudaMemory(0, nbytes, None)

    def load_entries(self, code, entries):
        return {}


@contextlib.contextmanager
def compiling_for(capability):
    """Gives the list of what is compiled. Tensors of any size take no memory, and nothing runs."""
    compiled = []
    device = _CompilingDevice(capability, compiled)

    def open_device(index):
        if index:
            raise uop.DeviceError("there is one such device")
        return device

    @hookimpl
    def uop_devices():
        return {device.name: open_device}

    plugin = SimpleNamespace(uop_devices=uop_devices)
    with registry.plugged(plugin), uop.options(device=device.name, cache_dir=""):
        yield compiled


def run_emulated(folder, *arguments):
    """Python in a process of its own, in which `emulator` can be imported. Gives its output."""
    path = os.pathsep.join(filter(None, [str(FOLDER), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "CUDA_EMULATOR_FOLDER": str(folder)}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment,
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
