"""The queue of `cpu`. Work runs as it is submitted, and a whole batch takes one native call."""

from __future__ import annotations

import ctypes
import itertools
import struct
import threading
import traceback
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.runtime.device import PASSED, Event, HostFunction, Invocation, Memory, Queue
from uop.settings import Options
from uop_llvm.allocator import Allocator
from uop_llvm.jit import Library
from uop_llvm.memory import HostMemory
from uop_llvm.pool import MAX_THREADS, Pool

_FRAME_HEADER = 5
_ROW_HEADER = 3
_HAS_RUN = bytes(8)
"""What a replay leaves in the first word of its frame, in place of the table's address."""
_WORDS = {dtypes.float32: "f4x", dtypes.float64: "d"}
_NO_SCRATCH = HostMemory(0, 0, None)
_SCRATCH_KEPT = 64 << 20
"""A thread keeps scratch of up to this size. Anything larger goes back to the allocator."""


class Program(NamedTuple):
    kernel: int
    need: int
    """The address of the function that gives the kernel's bytes of scratch, or 0 for none."""
    library: Library


class Batch:
    """Launches as the table that `pool.ll` replays. It is never written, so threads share it."""

    def __init__(self, invocations: Sequence[Invocation], pool: Pool) -> None:
        self.pool = pool
        self.programs = [invocation.program for invocation in invocations]
        self.needs_scratch = any(program.need for program in self.programs)
        self.buffers = sorted({slot for call in invocations for slot in call.buffers})
        self.scalars = sorted({slot for call in invocations for slot in call.scalars})
        buffer_at = {slot: at for at, slot in enumerate(self.buffers)}
        scalar_at = {slot: at for at, slot in enumerate(self.scalars, len(self.buffers))}
        self._table = array("Q")
        for program, buffers, scalars in invocations:
            positions = [buffer_at[slot] for slot in buffers] + [scalar_at[x] for x in scalars]
            row = (program.kernel, program.need, _ROW_HEADER + len(positions), *positions)
            self._table.extend(row)
        self._table.append(0)
        self.table_address = self._table.buffer_info()[0]
        self.pack = struct.Struct(f"{_FRAME_HEADER + len(buffer_at) + len(scalar_at)}Q").pack


class _Scratch(threading.local):
    memory: HostMemory = _NO_SCRATCH


class CpuQueue(Queue):
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._scratch = _Scratch()

    def write(self, target: Memory, source: NDArray[np.uint8]) -> None:
        _move(target, HostMemory(source.ctypes.data, source.nbytes, source), source.nbytes)

    def read(self, target: NDArray[np.uint8], source: Memory) -> None:
        _move(HostMemory(target.ctypes.data, target.nbytes, target), source, target.nbytes)

    def copy(self, target: Memory, source: Memory) -> None:
        _move(target, source, source.nbytes)

    def submit(
        self,
        batch: Batch,
        buffers: Sequence[Any],
        scalars: Sequence[int],
        options: Options,
        times: list[float] | None = None,
    ) -> None:
        values = []
        for slot in batch.buffers:
            values.append(buffers[slot].address)
        if batch.scalars:
            values += map(scalars.__getitem__, batch.scalars)
        pool = batch.pool
        threads = options.threads or pool.cores
        if batch.needs_scratch or times is not None or threads > MAX_THREADS:
            self._replay(batch, batch.pack, values, options, times)
        else:
            pool.replay(frame := batch.pack(batch.table_address, threads, 0, 0, 0, *values))  # noqa: F841

    def was_submitted(self, error: BaseException) -> bool | None:
        """Python raises before or after a replay, and one that has run has marked its `frame`.

        That is read from the traceback, so that a call which does not raise pays nothing.
        """
        frames = traceback.walk_tb(error.__traceback__)
        calls = [call for call, _ in frames if call.f_code in _REPLAYING]
        if not calls:
            return super().was_submitted(error)
        return any(call.f_locals.get("frame", b"").startswith(_HAS_RUN) for call in calls)

    def _replay(
        self,
        batch: Batch,
        pack: Callable[..., bytes],
        values: Sequence[Scalar],
        options: Options,
        times: list[float] | None,
    ) -> None:
        pool = batch.pool
        threads = min(options.threads or pool.cores, MAX_THREADS)
        stamps = None if times is None else array("q", bytes(8 * (len(batch.programs) + 1)))
        stamps_address = 0 if stamps is None else stamps.buffer_info()[0]
        scratch = self._scratch.memory
        while need := pool.replay(
            frame := pack(  # noqa: F841 - for `was_submitted`
                batch.table_address,
                threads,
                scratch.address,
                scratch.nbytes,
                stamps_address,
                *values,
            )
        ):
            scratch = self._allocator.allocate(need)
            if need <= _SCRATCH_KEPT:
                self._scratch.memory = scratch
        if times is not None and stamps is not None:
            times.extend((end - start) / 1e9 for start, end in itertools.pairwise(stamps))

    def host_function(self, batch: Batch, scalars: Sequence[DType]) -> HostFunction:
        """Addresses and numbers go straight into the frame, so a call makes no other object."""
        words = "".join(_WORDS.get(x, "Q" if x.is_unsigned else "q") for x in scalars)
        pack = struct.Struct(f"={_FRAME_HEADER + len(batch.buffers)}Q{words}").pack
        table, replay, cores = batch.table_address, batch.pool.replay, batch.pool.cores
        is_simple = not batch.needs_scratch  # Then the pool cannot refuse it.

        def call(
            addresses: Sequence[int],
            nbytes: Sequence[int],
            values: Sequence[Scalar],
            options: Options,
            times: list[float] | None,
        ) -> None:
            if is_simple and times is None and (threads := options.threads or cores) <= MAX_THREADS:
                replay(pack(table, threads, 0, 0, 0, *addresses, *values))
            else:
                self._replay(batch, pack, (*addresses, *values), options, times)

        return call

    def record(self) -> Event:
        return PASSED


_REPLAYING = (CpuQueue.submit.__code__, CpuQueue._replay.__code__)


def _move(target: Memory, source: Memory, nbytes: int) -> None:
    assert isinstance(target, HostMemory) and isinstance(source, HostMemory)
    if nbytes > min(target.nbytes, source.nbytes):
        raise ValueError(f"cannot copy {nbytes} bytes from {source.nbytes} into {target.nbytes}")
    ctypes.memmove(target.address, source.address, nbytes)
