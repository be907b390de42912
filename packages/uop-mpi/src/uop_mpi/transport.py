"""A mesh's collectives as MPI's non-blocking ones, with member `k` on rank `k`.

MPI works in place on memory that the host can address. Any other goes through a copy on the host.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DeviceError
from uop.ir import Ops
from uop.plugins.registry import get_device
from uop.runtime.device import Device, Event, Memory
from uop.runtime.meshes.transport import Message, Transport
from uop_mpi.job import Job
from uop_mpi.waiting import wait_for_data

Bytes = NDArray[np.uint8]

PACKED_BELOW = 128 << 10
"""Bytes under which two copies cost less than an all-reduce of its own."""
MOST_BYTES = 1 << 30
"""In one call. Before MPI 4, and so in Open MPI 5, counts and offsets have 32 bits."""
# MPI has no half floats. Integers are added as unsigned, which wrap to the same bits.
_SUMMED_AS = {
    dtypes.float32: MPI.FLOAT,
    dtypes.float64: MPI.DOUBLE,
    dtypes.int32: MPI.UINT32_T,
    dtypes.uint32: MPI.UINT32_T,
    dtypes.int64: MPI.UINT64_T,
    dtypes.uint64: MPI.UINT64_T,
}


def _pieces(array: Bytes) -> list[Bytes]:
    if array.size <= MOST_BYTES:
        return [array]
    return [array[start : start + MOST_BYTES] for start in range(0, array.size, MOST_BYTES)]


class _Collective(Event):
    """Requests, the arrays that they use, and what is left to do once they are complete."""

    def __init__(self, job: Job, device: Device) -> None:
        self._progress, self._ending, self._queue = job.progress, job.ending, device.queue
        self._requests: list[MPI.Request] = []
        self._arrays: list[Bytes] = []
        self._finishes: list[Callable[[], object]] = []
        self._queue.record().wait()

    def _array_for(self, memory: Memory) -> tuple[Bytes, bool]:
        """Its bytes, or else room for them, and whether they need copying.

        An empty part may start where another does, and MPI refuses two buffers at one address.
        """
        own = memory.host_array() if memory.nbytes else None
        self._arrays.append(array := np.empty(memory.nbytes, np.uint8) if own is None else own)
        return array, own is None and memory.nbytes > 0

    def reading(self, memory: Memory) -> Bytes:
        array, is_apart = self._array_for(memory)
        if is_apart:
            self._queue.read(array, memory)
        return array

    def writing(self, memory: Memory) -> Bytes:
        array, is_apart = self._array_for(memory)
        if is_apart:
            self._finishes.append(partial(self._queue.write, memory, array))
        return array

    def updating(self, memories: Sequence[Memory]) -> Bytes:
        """Their bytes end to end, which go back to them afterwards."""
        if len(memories) == 1 and (array := memories[0].host_array()) is not None:
            self._arrays.append(array)
            return array
        packed = np.empty(sum(memory.nbytes for memory in memories), np.uint8)
        start = 0
        for memory in memories:
            part = packed[start : start + memory.nbytes]
            self._queue.read(part, memory)
            self._finishes.append(partial(self._queue.write, memory, part))
            start += memory.nbytes
        return packed

    def started(self, requests: list[MPI.Request]) -> _Collective:
        self._requests = requests
        if requests:
            self._progress.add(1)
            MPI.Request.Testall(requests)  # It moves the earlier collectives on as well.
        return self

    def wait(self) -> None:
        requests, self._requests = self._requests, []
        if requests:
            self._progress.add(-1)
            try:
                wait_for_data(partial(MPI.Request.Testall, requests))
            except BaseException as error:  # MPI would go on writing to arrays that are released.
                self._ending.fail(error)
                raise
        while self._finishes:
            self._finishes.pop()()


class MpiTransport(Transport):
    bucket_bytes = 1 << 20
    """Enough to hide a network's latency, and few enough that the first starts early."""

    def __init__(self, job: Job, names: Sequence[str]) -> None:
        rank, size = job.world.rank, job.world.size
        if len(names) != size:
            raise DeviceError(
                f"each of the job's {size} ranks holds one shard, but {len(names)} devices were "
                f"named: {', '.join(names)}. Name {size}, as uop.world().devices() does."
            )
        # A rank has one device of a kind. Which GPU that is, is the launcher's choice.
        self._device = get_device(names[rank].partition(":")[0])
        self._job, self._rank, self._communicator = job, rank, job.communicator
        super().__init__({rank: self._device})

    def agree(self, summary: str) -> None:
        self._job.agree(summary)

    def abandon(self, error: BaseException) -> None:
        """The other ranks are waiting for data, and MPI cannot call a collective off."""
        self._job.ending.fail(error)

    def reduces(self, op: Ops, dtype: DType) -> bool:
        """MPI's maximum and minimum may drop a NaN, and so give each rank another answer."""
        return op is Ops.ADD and dtype in _SUMMED_AS

    def all_reduce(self, op: Ops, dtype: DType, buckets: Mapping[int, Sequence[Memory]]) -> Event:
        collective, bucket = _Collective(self._job, self._device), buckets[self._rank]
        groups = [[memory] for memory in bucket if memory.nbytes >= PACKED_BELOW]
        if small := [memory for memory in bucket if 0 < memory.nbytes < PACKED_BELOW]:
            groups.append(small)
        start = partial(self._communicator.Iallreduce, MPI.IN_PLACE)
        pieces = (piece for group in groups for piece in _pieces(collective.updating(group)))
        return collective.started([start([x, _SUMMED_AS[dtype]], MPI.SUM) for x in pieces])

    def reduce_scatter(
        self,
        op: Ops,
        dtype: DType,
        counts: Sequence[int],
        sources: Mapping[int, Memory],
        targets: Mapping[int, Memory],
    ) -> Event:
        collective, kind = _Collective(self._job, self._device), _SUMMED_AS[dtype]
        source = collective.reading(sources[self._rank])
        target = collective.writing(targets[self._rank])
        communicator = self._communicator
        if sum(counts) * dtype.itemsize <= MOST_BYTES:
            request = communicator.Ireduce_scatter([source, kind], [target, kind], counts, MPI.SUM)
            return collective.started([request])
        requests, ends = [], np.cumsum(counts) * dtype.itemsize
        for member, terms in enumerate(np.split(source, ends)[:-1]):
            for number, piece in enumerate(_pieces(terms)):
                start = number * MOST_BYTES
                into = [target[start : start + piece.size], kind] if member == self._rank else None
                if piece.size:
                    requests.append(communicator.Ireduce([piece, kind], into, MPI.SUM, member))
        return collective.started(requests)

    def all_gather(
        self,
        sizes: Sequence[int],
        stride: int,
        sources: Mapping[int, Memory],
        targets: Mapping[int, Memory],
    ) -> Event:
        collective = _Collective(self._job, self._device)
        source = collective.reading(sources[self._rank])
        target = collective.writing(targets[self._rank])
        offsets = [member * stride if size else 0 for member, size in enumerate(sizes)]
        if stride * len(sizes) <= MOST_BYTES:
            request = self._communicator.Iallgatherv(
                [source, sizes[self._rank], MPI.BYTE], [target, sizes, offsets, MPI.BYTE]
            )
            return collective.started([request])
        parts = [target[start : start + size] for start, size in zip(offsets, sizes, strict=True)]
        parts[self._rank][:] = source[: sizes[self._rank]]
        return collective.started(
            [
                self._communicator.Ibcast([piece, MPI.BYTE], member)
                for member, part in enumerate(parts)
                for piece in _pieces(part)
            ]
        )

    def exchange(self, messages: Sequence[Message]) -> Event:
        """No tag is needed: messages between two ranks match in the order that both list them."""
        collective, communicator = _Collective(self._job, self._device), self._communicator
        requests = [
            communicator.Irecv([piece, MPI.BYTE], message.source)
            for message in messages
            if message.target == self._rank and message.received is not None
            for piece in _pieces(collective.writing(message.received))
        ]
        requests += [
            communicator.Isend([piece, MPI.BYTE], message.target)
            for message in messages
            if message.source == self._rank and message.sent is not None
            for piece in _pieces(collective.reading(message.sent))
        ]
        return collective.started(requests)
