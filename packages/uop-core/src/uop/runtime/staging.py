"""Runs a kernel on the host's memory with any device, by copying to the device and back."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from uop.dtypes import DType, Scalar
from uop.runtime.device import Device, Invocation
from uop.runtime.scalars import encoder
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
        for memory, array in zip(memories, arrays, strict=True):
            queue.write(memory, array)
        bits = [encode(value) for encode, value in zip(self._encoders, scalars, strict=True)]
        queue.submit(self._batch, memories, bits, options, times)
        for memory, array, is_written in zip(memories, arrays, self._writes, strict=True):
            if is_written:
                queue.read(array, memory)
