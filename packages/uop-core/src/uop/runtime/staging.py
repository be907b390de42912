"""Runs a kernel on the host's memory with any device, by copying to the device and back.

A buffer spans its array from end to end, and a kernel may write only some of it. While other
threads exist, they may be writing the rest, so only the bytes that the kernel changed go back.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from uop.dtypes import DType, Scalar
from uop.runtime.device import Device, Invocation
from uop.runtime.running.scalars import encoder
from uop.settings import Options


class StagedFunction:
    def __init__(
        self, device: Device, program: Any, writes: Sequence[bool], scalars: Sequence[DType]
    ) -> None:
        self._device, self._writes = device, writes
        self._encoders = [encoder(dtype) for dtype in scalars]
        places = tuple(range(len(writes))), tuple(range(len(scalars)))
        self._batch = device.prepare([Invocation(program, *places)])

    def __call__(
        self,
        addresses: Sequence[int],
        nbytes: Sequence[int],
        scalars: Sequence[Scalar],
        options: Options,
        times: list[float] | None,
    ) -> None:
        queue = self._device.queue
        arrays = [
            np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)
            for address, size in zip(addresses, nbytes, strict=True)
        ]
        memories = [self._device.allocate(size) for size in nbytes]
        is_alone = threading.active_count() == 1
        sent = [
            array.copy() if is_written and not is_alone else array
            for array, is_written in zip(arrays, self._writes, strict=True)
        ]
        for memory, array in zip(memories, sent, strict=True):
            if array.size:
                queue.write(memory, array)
        bits = [encode(value) for encode, value in zip(self._encoders, scalars, strict=True)]
        queue.submit(self._batch, memories, bits, options, times)
        for memory, array, old, is_written in zip(
            memories, arrays, sent, self._writes, strict=True
        ):
            if is_written and array.size:
                new = array if is_alone else np.empty_like(old)
                queue.read(new, memory)
                if not is_alone:
                    np.copyto(array, new, where=new != old)
