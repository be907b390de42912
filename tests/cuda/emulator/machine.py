"""The state of an emulated machine: GPUs, their memory, and streams of work.

Work runs as late as it can, when something waits for it, so that a missing wait gives a wrong
answer. Whatever the real driver would refuse, or would turn into corruption, is a `violation`.
"""

import ctypes
import hashlib
import itertools
import os
import struct
import threading
from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from emulator import kernels

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE = 1, 2, 3, 100
NOT_FOUND, NOT_READY, ILLEGAL_ADDRESS = 500, 600, 700
_FENCE = 256
_GARBAGE = 0xCD


class RefusedError(Exception):
    """A call that fails with an error that the caller has to expect."""


class ViolationError(Exception):
    """A call that a right program never makes."""


def require(condition, message):
    if not condition:
        raise ViolationError(message)


class Allocation:
    """Garbage, between two fences that nothing may write."""

    def __init__(self, nbytes):
        self._array = np.full(nbytes + 3 * _FENCE, _GARBAGE, np.uint8)
        self._start = _FENCE + -self._array.ctypes.data % _FENCE
        self.address, self.nbytes = self._array.ctypes.data + self._start, nbytes

    def holds(self, address, nbytes):
        return self.address <= address <= self.address + self.nbytes - nbytes

    def is_intact(self):
        outside = self._array[: self._start], self._array[self._start + self.nbytes :]
        return all((part == _GARBAGE).all() for part in outside)


@dataclass(eq=False)
class Gpu:
    index: int
    capability: int
    capacity: int = 4 << 30
    multiprocessors: int = 4
    allocations: dict = field(default_factory=dict)
    streams: list = field(default_factory=list)
    error: int = 0
    """Once a kernel has faulted, everything fails."""

    def allocation_of(self, address, nbytes=0):
        known = self.allocations.get(address)
        for allocation in [known] if known else self.allocations.values():
            if allocation.holds(address, nbytes):
                return allocation
        raise ViolationError(
            f"{nbytes} bytes at {address:#x} are not allocated on GPU {self.index}"
        )

    def finish(self):
        for stream in self.streams:
            stream.run_until(stream.submitted)


class Stream:
    def __init__(self, gpu):
        self.gpu, self.submitted, self.pending = gpu, 0, deque()
        gpu.streams.append(self)

    def add(self, work):
        self.submitted += 1
        self.pending.append(work)

    def run_until(self, count):
        while self.submitted - len(self.pending) < count:
            self.pending.popleft()()
        if self.gpu.error:
            raise RefusedError(self.gpu.error)


@dataclass(eq=False)
class Event:
    gpu: Gpu
    is_timed: bool
    stream: Stream | None = None
    count: int = 0


@dataclass(eq=False)
class Module:
    gpu: Gpu
    code: kernels.Module
    is_loaded: bool = True


@dataclass(eq=False)
class Function:
    gpu: Gpu
    module: Module
    code: kernels.Function


@dataclass(eq=False)
class Node:
    gpu: Gpu
    function: Function
    blocks: int
    threads: int
    arguments: bytes

    def run(self):
        code = self.function.code
        require(self.function.module.is_loaded, f"{code.name} ran after its module was unloaded")
        pointers = code.pointers(self.arguments)
        allocations = [self.gpu.allocation_of(address) for address in pointers]
        fault = code.run(self.arguments, self.blocks, self.threads)
        require(fault is None, fault)
        require(all(x.is_intact() for x in allocations), f"{code.name} wrote outside its buffers")


@dataclass(eq=False)
class Graph:
    gpu: Gpu
    nodes: dict = field(default_factory=dict)
    """By handle, in order."""


@dataclass(eq=False)
class Executable:
    gpu: Gpu
    template: int
    nodes: dict


class Machine:
    def __init__(self):
        self.gpus = [Gpu(0, 90), Gpu(1, 80)]
        self.start_error, self.version, self.process = 0, 13_000, None
        self.objects, self.pinned = {}, {}
        self.violations, self.calls = [], Counter()
        self.refusals = {}
        """For a function of the driver, the errors of its next calls. A call with 0 is made."""
        self._handles = itertools.count(0x1000, 0x10)
        self._threads = threading.local()

    @property
    def stack(self):
        """This thread's contexts."""
        return self._threads.__dict__.setdefault("stack", [])

    @property
    def gpu(self):
        require(self.stack, "no context is current")
        if self.stack[-1].error:
            raise RefusedError(self.stack[-1].error)
        return self.stack[-1]

    def new(self, thing):
        self.objects[handle := next(self._handles)] = thing
        return handle

    def find(self, handle, kind, anywhere=False):
        thing = self.objects.get(handle)
        require(isinstance(thing, kind), f"{handle} is no live {kind.__name__}")
        require(anywhere or thing.gpu is self.gpu, f"the {kind.__name__} is another context's")
        return thing

    def count(self, kind):
        return sum(isinstance(thing, kind) for thing in list(self.objects.values()))

    def require_started(self):
        require(self.process is not None, "the driver is not initialised")
        require(self.process == os.getpid(), "the driver was called after a fork")


def _file_for(address):
    """An ELF file ends with one of its two tables of headers."""
    header = struct.unpack_from("<QQ6xHHHH", ctypes.string_at(address, 64), 32)
    programs, sections, program_size, program_count, section_size, section_count = header
    size = max(programs + program_size * program_count, sections + section_size * section_count)
    return kernels.folder() / f"{hashlib.sha256(ctypes.string_at(address, size)).hexdigest()}.cu"


def remember(cubin, source, capability):
    """The emulator runs source, so it is told which source each cubin came from."""
    path = _file_for(np.frombuffer(cubin, np.uint8).ctypes.data)
    partial = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
    partial.write_text(f"{capability} {source}", encoding="utf-8")
    partial.replace(path)


def recall(address):
    require(ctypes.string_at(address, 4) == b"\x7fELF", "the image is no cubin")
    capability, source = _file_for(address).read_text(encoding="utf-8").split(" ", 1)
    return source, int(capability)
