"""One in-order OpenCL queue, which any thread may use. Only a read, or a large write, waits."""

from __future__ import annotations

import atexit
import ctypes
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from uop.errors import DeviceError
from uop.runtime.device import Device, Event, Invocation, Memory, check_part
from uop.runtime.locks import after_fork
from uop.settings import Options
from uop_codegen.gpu import GridQueue, Launch
from uop_opencl.description import is_gpu
from uop_opencl.memory import OpenClMemory
from uop_opencl.platforms import driver_guard

_COPIED_WRITE = 1 << 20
"""Up to this many bytes, copying the host's array costs less than waiting for the queue."""
_PENDING_WRITES = 64
_EXHAUSTED = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
)
_pack_offset = struct.Struct("Q").pack


@contextmanager
def driver_calls(name: str, *, allocates: bool = False) -> Iterator[None]:
    """Refuses a forked child, and gives the driver's errors as uop's.

    Only an allocation gives a `MemoryError`, which promises that a batch has written nothing.
    """
    driver_guard().check()
    try:
        yield
    except cl.Error as error:
        if allocates and error.code in _EXHAUSTED:
            raise MemoryError(f"{name} is out of memory ({error})") from error
        raise DeviceError(f"the driver of {name} reports that {error}") from error


class OpenClEvent(Event):
    def __init__(self, name: str, event: cl.Event) -> None:
        self._name, self._event = name, event

    def wait(self) -> None:
        with driver_calls(self._name):
            self._event.wait()

    def seconds(self) -> float:
        """How long the device took over the command."""
        self.wait()
        return (self._event.profile.end - self._event.profile.start) * 1e-9


class OpenClQueue(GridQueue):
    def __init__(self, device: Device, context: cl.Context) -> None:
        super().__init__(device)
        self._name, self._context = device.name, context
        # PoCL aborts if it runs out of memory later than the call that makes the buffer.
        on_host = not is_gpu(context.devices[0])
        self._flags = cl.mem_flags.ALLOC_HOST_PTR if on_host else cl.mem_flags.READ_WRITE
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(context, properties=profiling)
        self._lock = threading.Lock()
        """A kernel holds its arguments until it is enqueued."""
        self._writes: deque[cl.Event] = deque()
        """Each keeps its host array alive, and waits for its write if it is dropped."""
        # A driver's threads must not be running a kernel while the process unloads it.
        atexit.register(self._finish_at_exit)
        # In a child, releasing the queue would wait for threads that are not there.
        after_fork(lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(self)))

    def _finish_at_exit(self) -> None:
        if not driver_guard().is_forked:
            self.finish()

    def finish(self) -> None:
        with driver_calls(self._name):
            self._queue.finish()

    def new_buffer(self, nbytes: int) -> cl.Buffer:
        """A driver may allocate only at the first use, so there is one now, where it can fail."""
        with driver_calls(self._name, allocates=True):
            buffer = cl.Buffer(self._context, self._flags, nbytes)
            undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
            cl.enqueue_migrate_mem_objects(self._queue, [buffer], undefined)
        return buffer

    def write(self, target: Memory, source: NDArray[np.uint8]) -> None:
        part = _part(target, source.nbytes)
        if not source.nbytes:
            return
        waits = source.nbytes > _COPIED_WRITE
        with driver_calls(self._name):
            host = source if waits else source.copy()
            event = cl.enqueue_copy(
                self._queue, part.buffer, host, dst_offset=part.offset, is_blocking=waits
            )
            if not waits:
                self._keep(event)

    def _keep(self, write: cl.Event) -> None:
        with self._lock:
            self._writes.append(write)
            oldest = self._writes.popleft() if len(self._writes) > _PENDING_WRITES else None
        if oldest is not None:
            oldest.wait()

    def read(self, target: NDArray[np.uint8], source: Memory) -> None:
        part = _part(source, target.nbytes)
        with driver_calls(self._name):
            if target.nbytes:
                cl.enqueue_copy(self._queue, target, part.buffer, src_offset=part.offset)

    def copy(self, target: Memory, source: Memory) -> None:
        to, start = _part(target, source.nbytes), _part(source, source.nbytes)
        with driver_calls(self._name):
            if source.nbytes and (to.buffer, to.offset) != (start.buffer, start.offset):
                offsets: dict[str, Any] = {"src_offset": start.offset, "dst_offset": to.offset}
                cl.enqueue_copy(
                    self._queue, to.buffer, start.buffer, byte_count=source.nbytes, **offsets
                )

    def submit(
        self,
        batch: Sequence[Invocation],
        buffers: Sequence[Memory | None],
        scalars: Sequence[int],
        options: Options,
        times: list[float] | None = None,
    ) -> None:
        with driver_calls(self._name):
            super().submit(batch, buffers, scalars, options, times)
            self._queue.flush()

    def launch(self, function: cl.Kernel, launch: Launch) -> None:
        self._enqueue(function, launch)

    def timed_launch(self, function: cl.Kernel, launch: Launch) -> Callable[[], float]:
        return OpenClEvent(self._name, self._enqueue(function, launch)).seconds

    def _enqueue(self, kernel: cl.Kernel, launch: Launch) -> cl.Event:
        arguments: list[Any] = []
        for memory in launch.buffers:
            arguments += memory.buffer, _pack_offset(memory.offset)
        arguments += [scalar.tobytes() for scalar in launch.scalars]
        threads = launch.threads
        with self._lock:
            for number, argument in enumerate(arguments):
                kernel.set_arg(number, argument)
            return cl.enqueue_nd_range_kernel(
                self._queue, kernel, (launch.groups * threads,), (threads,)
            )

    def record(self) -> OpenClEvent:
        with driver_calls(self._name):
            marker = cl.enqueue_marker(self._queue)
            self._queue.flush()
        return OpenClEvent(self._name, marker)


def _part(memory: Memory, nbytes: int) -> OpenClMemory:
    assert isinstance(memory, OpenClMemory)
    check_part(memory, 0, nbytes)
    return memory
