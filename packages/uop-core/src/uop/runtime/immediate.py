"""Memory and a queue for a backend that works on the host's bytes, and returns when it is done."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop.errors import DeviceError
from uop.runtime.device import PASSED, Event, Invocation, Memory, Queue, check_part
from uop.settings import Options

__all__ = ["ArrayMemory", "ImmediateQueue"]


class ArrayMemory(Memory):
    """The bytes of a NumPy array."""

    __slots__ = ("__weakref__", "_array", "nbytes")

    def __init__(self, array: NDArray[np.uint8]) -> None:
        self._array, self.nbytes = array, array.size

    def view(self, offset: int, nbytes: int) -> ArrayMemory:
        check_part(self, offset, nbytes)
        return ArrayMemory(self._array[offset : offset + nbytes])

    def host_array(self) -> NDArray[np.uint8]:
        return self._array


class ImmediateQueue(Queue):
    """Does work on `ArrayMemory` as it is submitted. A backend supplies `run`."""

    @abstractmethod
    def run(self, program: Any, buffers: list[NDArray[np.uint8]], scalars: list[int]) -> None:
        """One launch of what `Device.load` gave. Each scalar is its bits."""

    def write(self, target: Memory, source: NDArray[np.uint8]) -> None:
        _bytes_of(target)[: source.size] = source

    def read(self, target: NDArray[np.uint8], source: Memory) -> None:
        target[:] = _bytes_of(source)[: target.size]

    def copy(self, target: Memory, source: Memory) -> None:
        self.write(target, _bytes_of(source))

    def submit(
        self,
        batch: Sequence[Invocation],
        buffers: Sequence[Memory | None],
        scalars: Sequence[int],
        options: Options,
        times: list[float] | None = None,
    ) -> None:
        for program, buffer_places, scalar_places in batch:
            arrays = [_bytes_of(buffers[place]) for place in buffer_places]
            start = time.perf_counter()
            self.run(program, arrays, [scalars[place] for place in scalar_places])
            if times is not None:
                times.append(time.perf_counter() - start)

    def record(self) -> Event:
        return PASSED


def _bytes_of(memory: Memory | None) -> NDArray[np.uint8]:
    if not isinstance(memory, ArrayMemory):
        raise DeviceError(f"a device was given {memory!r}, which is not its own memory")
    return memory.host_array()
