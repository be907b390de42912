"""How the shards of a mesh exchange data: the protocol, and its form within one process.

A mesh's members are numbered from 0. Every process plans the same collectives in the same order,
and runs the kernels of its own members. A collective is started and later waited for, and nothing
else touches its memory in between. Each `Memory` has the exact size of its data.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from uop.dtypes import DType
from uop.ir.ops import Ops
from uop.runtime.device import PASSED, Device, Event, Memory
from uop.runtime.running.plan import move

__all__ = ["Message", "Transport", "TransportFactory"]

_WORTH_THREADS = 1 << 20


class Message(NamedTuple):
    """Bytes from one member to another. An end that is in another process has no memory."""

    source: int
    target: int
    sent: Memory | None
    received: Memory | None


class Transport:
    """By itself it copies within this process. A plugin overrides it to reach other processes.

    A collective may be started while kernels that write its sources are still queued, so one that
    reads memory by itself first calls `queue.record().wait()`.
    """

    bucket_bytes = 4 << 20
    """All-reduces that are ready at about the same time start together, until they have as many."""

    overlaps = True
    """Collectives go on while kernels run, so they are started early and awaited late."""

    def __init__(self, local: Mapping[int, Device]) -> None:
        self.local = local
        """The device that runs each member of this process."""

    def agree(self, summary: str) -> None:
        """Called before each run that communicates. Raises if another process has another summary.

        It has a line for each sharded tensor that the run starts from, and for each collective.
        """

    def abandon(self, error: BaseException) -> None:
        """A run that was agreed on cannot finish, so other processes would wait for it for ever."""

    def reduces(self, op: Ops, dtype: DType) -> bool:
        """Whether `all_reduce` and `reduce_scatter` can combine these. If not, kernels do."""
        return False

    def all_reduce(self, op: Ops, dtype: DType, buckets: Mapping[int, Sequence[Memory]]) -> Event:
        """Combine each memory with its like on every other member, in place."""
        raise NotImplementedError

    def reduce_scatter(
        self,
        op: Ops,
        dtype: DType,
        counts: Sequence[int],
        sources: Mapping[int, Memory],
        targets: Mapping[int, Memory],
    ) -> Event:
        """Combine the sources, and give each member in turn its count of their elements."""
        raise NotImplementedError

    def all_gather(
        self,
        sizes: Sequence[int],
        stride: int,
        sources: Mapping[int, Memory],
        targets: Mapping[int, Memory],
    ) -> Event:
        """Put the `sizes[k]` bytes of member `k` at `k * stride` in every target."""
        return self.exchange(
            [
                Message(source, target, sources[source], whole.view(source * stride, size))
                for target, whole in targets.items()
                for source, size in enumerate(sizes)
                if size
            ]
        )

    def exchange(self, messages: Sequence[Message]) -> Event:
        """Deliver messages, none empty. Both of their ends list them in the same order."""
        for source, target, sent, received in messages:
            assert sent is not None and received is not None
            move(self.local[source], sent, self.local[target], received)
        return PASSED  # The copies are in their targets' queues, ahead of whatever reads them.


class InProcess(Transport):
    """Its copies are done when they start, so it gains nothing from many small buckets."""

    bucket_bytes = 64 << 20
    overlaps = False

    def exchange(self, messages: Sequence[Message]) -> Event:
        """Each member fetches a large delivery on a thread of its own."""
        if sum(message.sent.nbytes for message in messages if message.sent) < _WORTH_THREADS:
            return super().exchange(messages)
        from uop.runtime.meshes.workers import run_together  # noqa: PLC0415

        targets = dict.fromkeys(message.target for message in messages)
        deliveries = [[x for x in messages if x.target == target] for target in targets]
        run_together([partial(Transport.exchange, self, delivery) for delivery in deliveries])
        return PASSED


TransportFactory = Callable[[tuple[str, ...]], Transport | None]
"""Takes the names of a mesh's devices, and gives `None` if they are not its to serve."""
