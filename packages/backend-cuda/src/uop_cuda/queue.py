"""A GPU's stream, which does all its work in order, and the copies to and from the host.

The stream is a blocking one, so it is also ordered with the legacy default stream, on which most
other libraries work. Host arrays pass through two pinned buffers in turn: the host fills or empties
one while the other is on the bus.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uop.runtime.device import Device, Event, Memory, check_part
from uop.settings import Options
from uop_codegen.gpu import GridQueue, Launch
from uop_cuda.context import Context
from uop_cuda.graphs import Batch
from uop_cuda.memory import CudaMemory
from uop_cuda.modules import Entry

PINNED_BYTES = 4 << 20
_PINNED_SLOTS = 2


class CudaEvent(Event):
    """Recorded as it is made, inside the context. The driver's event is used again afterwards."""

    event: Any = None

    def __init__(self, context: Context, stream: Any, idle: list[Any], flags: int) -> None:
        self._context, self._idle = context, idle
        try:
            event = idle.pop()
        except IndexError:
            event = context.keep(context.pycuda.Event(flags))
        self.event = event.record(stream)

    def wait(self) -> None:
        with self._context:
            self.event.synchronize()

    def __del__(self) -> None:
        if self.event is not None:
            self._idle.append(self.event)


class _Pinned(NamedTuple):
    array: NDArray[np.uint8]
    done: Any
    """An event after the last copy that used the array."""


class CudaQueue(GridQueue):
    def __init__(self, device: Device, context: Context) -> None:
        super().__init__(device)
        self._context = context
        with context as pycuda:
            self._stream = context.keep(pycuda.Stream())
            self._untimed = int(pycuda.event_flags.DISABLE_TIMING)
            # Now, since the first read may be between two launches, too late for a MemoryError.
            self._pinned = [
                _Pinned(
                    context.keep(pycuda.pagelocked_empty(PINNED_BYTES, np.uint8)),
                    context.keep(pycuda.Event(self._untimed)),
                )
                for _ in range(_PINNED_SLOTS)
            ]
        self.handle: int = self._stream.handle
        self._idle_marks: list[Any] = []
        self._idle_clocks: list[Any] = []
        self._copying = threading.Lock()
        self._turn = 0

    def _next_pinned(self) -> _Pinned:
        self._turn = (self._turn + 1) % _PINNED_SLOTS
        return self._pinned[self._turn]

    def write(self, target: Memory, source: NDArray[np.uint8]) -> None:
        address = _address(target, source.nbytes)
        with self._context as pycuda, self._copying:
            for start in range(0, source.nbytes, PINNED_BYTES):
                part, (array, done) = source[start : start + PINNED_BYTES], self._next_pinned()
                done.synchronize()
                array[: part.size] = part
                pycuda.memcpy_htod_async(address + start, array[: part.size], self._stream)
                done.record(self._stream)

    def read(self, target: NDArray[np.uint8], source: Memory) -> None:
        address = _address(source, target.nbytes)
        arriving: list[tuple[NDArray[np.uint8], _Pinned]] = []

        def receive() -> None:
            part, (array, done) = arriving.pop(0)
            done.synchronize()
            part[:] = array[: part.size]

        with self._context as pycuda, self._copying:
            for start in range(0, target.nbytes, PINNED_BYTES):
                if len(arriving) == _PINNED_SLOTS:
                    receive()
                part, pinned = target[start : start + PINNED_BYTES], self._next_pinned()
                pycuda.memcpy_dtoh_async(pinned.array[: part.size], address + start, self._stream)
                pinned.done.record(self._stream)
                arriving.append((part, pinned))
            while arriving:
                receive()

    def copy(self, target: Memory, source: Memory) -> None:
        if nbytes := source.nbytes:
            addresses = _address(target, nbytes), _address(source, nbytes)
            with self._context as pycuda:
                pycuda.memcpy_dtod_async(*addresses, nbytes, self._stream)

    def submit(  # type: ignore[override]
        self,
        batch: Batch,
        buffers: Sequence[Memory | None],
        scalars: Sequence[int],
        options: Options,
        times: list[float] | None = None,
    ) -> None:
        if times is not None or not batch.replay(buffers, scalars, self.handle):
            with self._context:
                super().submit(batch.invocations, buffers, scalars, options, times)

    def launch(self, function: Entry, launch: Launch) -> None:
        function.launch(launch, self._stream)

    def timed_launch(self, function: Entry, launch: Launch) -> Callable[[], float]:
        start = CudaEvent(self._context, self._stream, self._idle_clocks, 0)
        function.launch(launch, self._stream)
        end = CudaEvent(self._context, self._stream, self._idle_clocks, 0)
        return lambda: float(end.event.synchronize().time_since(start.event)) / 1e3

    def record(self) -> Event:
        with self._context:
            return CudaEvent(self._context, self._stream, self._idle_marks, self._untimed)

    def wait_for(self, event: Event) -> None:
        if not isinstance(event, CudaEvent):
            event.wait()
            return
        with self._context:
            self._stream.wait_for_event(event.event)


def _address(memory: Memory, nbytes: int) -> int:
    assert isinstance(memory, CudaMemory)
    check_part(memory, 0, nbytes)
    return memory.address
