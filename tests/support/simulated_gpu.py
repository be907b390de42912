"""The device `simulated`: a small GPU whose phases the interpreter runs, as late as it may.

Nothing happens until a read or an event forces it, and the host cannot address its memory, so a
runtime that counts on either gets wrong answers here.
"""

import contextlib
import json
import threading
from collections import deque
from dataclasses import replace

import numpy as np

import uop
from support.fast_loops import shrink_the_cuts
from support.grid_descriptions import UNLIKE_A_CPU
from uop import dtypes
from uop.errors import DeviceError
from uop.ir import AxisKind, Group, Ops, Stage, verify
from uop.ir.blocks import blocks_of, touching_memory
from uop.ir.printers import from_table, to_table
from uop.plugins import hookimpl, registry
from uop.runtime.description import Grid
from uop.runtime.device import Event, Memory
from uop_codegen.gpu import GridDevice, GridQueue
from uop_codegen.gpu.host.fork_guard import ForkGuard
from uop_codegen.gpu.host.pool import Pool
from uop_codegen.gpu.loops import mapping
from uop_codegen.gpu.phases import spilling
from uop_interp.device import DESCRIPTION
from uop_interp.program import Program

CAPACITY = 1 << 24
GRIDS = (Grid(threads=4, groups=1000, units=1), Grid(4, groups=5, units=1, lockstep=False))
"""Of `simulated:0` and `simulated:1`."""


class SimulatedMemory(Memory):
    def __init__(self, lease, data):
        self.lease, self.data, self.nbytes = lease, data, data.size

    def view(self, offset, nbytes):
        assert offset % 256 == 0 and offset + nbytes <= self.nbytes
        return SimulatedMemory(self.lease, self.data[offset : offset + nbytes])


class Point(Event):
    def __init__(self, queue):
        self.queue = queue

    def wait(self):
        self.queue.finish()


class LateQueue(GridQueue):
    """Pending work holds bytes but no lease, so their block may be handed out again meanwhile."""

    def __init__(self, device):
        super().__init__(device)
        self.pending, self.launched, self.reads = deque(), [], 0
        self._running, self._guard = threading.RLock(), ForkGuard(device.name)

    def finish(self):
        self._guard.check()
        with self._running:
            while self.pending:
                function, *arguments = self.pending.popleft()
                function(*arguments)

    def write(self, target, source):
        self.pending.append((np.copyto, target.data[: source.size], source.copy()))

    def read(self, target, source):
        self.reads += 1
        self.finish()
        target[:] = source.data[: target.size]

    def copy(self, target, source):
        self.pending.append((np.copyto, target.data[: source.nbytes], source.data))

    def record(self):
        return Point(self)

    def launch(self, function, launch):
        grid = self.device.description.grid
        assert 1 <= launch.groups <= grid.groups and 1 <= launch.threads <= grid.threads
        self.launched.append(launch._replace(buffers=()))
        arrays = [
            _elements(memory.data, function.buffer_dtypes.get(slot))
            for slot, memory in enumerate(launch.buffers)
        ]
        scalars = [
            value.view(function.scalar_dtypes[name].numpy).item()
            for name, value in zip(function.signature.scalars, launch.scalars, strict=True)
        ]
        self.pending.append((function.run, arrays, scalars))

    def timed_launch(self, function, launch):
        self.launch(function, launch)
        return lambda: 1.0


def _elements(data, dtype):
    if dtype is None:
        return np.empty(0)
    return data[: data.size - data.size % dtype.itemsize].view(dtype.numpy)


class SimulatedGpu(GridDevice):
    def __init__(self, index):
        if index >= len(GRIDS):
            raise DeviceError(f"there is no simulated:{index}")
        self.name = f"simulated:{index}" if index else "simulated"
        changes = {"accepts": Stage.LOOPS, "local_memory": 64, "grid": GRIDS[index]}
        self.description = replace(DESCRIPTION, target=self.name, **UNLIKE_A_CPU, **changes)
        self.queue = LateQueue(self)
        self.pool = Pool(
            self.name, lambda n: np.full(n, 0x7F, np.uint8), self.queue.finish, CAPACITY
        )
        self.phases = {}
        """All that were compiled, by name."""

    def describe(self, options):
        return self.description

    def allocate(self, nbytes):
        lease = self.pool.take(nbytes)
        return SimulatedMemory(lease, lease.block[:nbytes])

    def render(self, kernels, description):
        for kernel in kernels:
            check_phase(kernel)
            self.phases[kernel.arg.name] = kernel
        return json.dumps(to_table(kernels))

    def build(self, name, source, options):
        return source.encode()

    def load_entries(self, code, entries):
        return {kernel.arg.name: Program(kernel) for kernel in from_table(json.loads(code))}


def check_phase(kernel):
    """It has the form that a renderer is promised."""
    verify(kernel, Stage.LOOPS)
    root = blocks_of(kernel)
    impure, ops = touching_memory(kernel.toposort()), Group.CONTROL | Group.WRITE | {Ops.ALLOC}
    busy = [x for x in root.statements if x.node.op in ops and x.node in impure]
    assert [_kind(x.node) for x in busy] == [AxisKind.GROUP]
    for node, blocks in busy[0].blocks[0].walk():
        assert _kind(node) is not AxisKind.GROUP
        assert node.op is not Ops.ALLOC or node.src[0].op is Ops.CONST
        if _kind(node) is AxisKind.THREAD:
            assert all(_kind(x.node) is not AxisKind.THREAD for x in blocks[0].walk())


def _kind(node):
    return node.src[0].arg.kind if node.op is Ops.FOR else None


class _Plugin:
    @hookimpl
    def uop_devices(self):
        return {"simulated": SimulatedGpu}


def shrink_the_limits(monkeypatch):
    """Arrays that the interpreter can afford then reach every form of the mapping."""
    shrink_the_cuts(monkeypatch)
    for name, value in {"LEAST_WORK": 0, "LONG_ROW": 5, "FEW_PARTS": 5}.items():
        monkeypatch.setattr(mapping, name, value)
    for module in (mapping, spilling):
        monkeypatch.setattr(module, "PRIVATE_BYTES", 64)


@contextlib.contextmanager
def simulated_gpu(index=0):
    with registry.plugged(_Plugin()), uop.options(device=f"simulated:{index}"):
        yield registry.get_device()


def run_in_phases(kernel, gpu):
    """A function that runs a loop-level kernel on arrays, with no pass before it is cut."""
    options = uop.current_options()
    program = gpu.load(gpu.compile(kernel, options))
    variables = {x.arg.name: x.dtype for x in kernel.toposort() if x.op is Ops.VARIABLE}
    scalars = [variables.get(name, dtypes.int64) for name in kernel.arg.scalars]
    function = gpu.host_function(program, [True] * kernel.arg.buffers, scalars)

    def run(arrays, values=()):
        function([x.ctypes.data for x in arrays], [x.nbytes for x in arrays], values, options, None)

    return run
