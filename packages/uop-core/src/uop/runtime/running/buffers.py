"""`BUFFER` nodes and what they hold.

A node's `payload` is its `Contents`, which point back at nothing, so memory is released as soon as
the last graph or storage that names the node goes. A node with no payload is a placeholder.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Sequence

from uop.dtypes import DType
from uop.ir import tensors
from uop.ir.args import BufferId, Fault
from uop.ir.node import Dim, UOp, as_node
from uop.ir.ops import Ops
from uop.runtime.device import Device, Memory
from uop.runtime.locks import ProcessLock, after_fork
from uop.runtime.running.faults import Failure

OWNERSHIP = ProcessLock()
"""Held while a thread lets go of a node to see if it dies, so that only one of them sees it die."""

LOST = Fault("RuntimeError", "this value was lost: the run that was writing it did not finish")
_BUFFER, _RESHAPE = Ops.BUFFER, Ops.RESHAPE


class Filling:
    """A run whose results other threads can already see. It lasts while `running` is held.

    A `with` on the bare lock lets go wherever an interrupt comes, which a method could not promise.
    """

    __slots__ = ("_process", "running")

    def __init__(self) -> None:
        self._process = os.getpid()
        self.running = threading.Lock()

    def wait(self) -> None:
        # A forked child has no thread that would finish it.
        if self._process != os.getpid() and self.running.locked():
            raise Failure(LOST).report()
        with self.running:
            pass


class Contents:
    __slots__ = ("exclusive", "failure", "filling", "memory", "shared")

    def __init__(self, memory: Memory | None, shared: bool = False, exclusive: bool = True) -> None:
        self.memory = memory
        self.shared = shared
        """Another library can read and write the memory."""
        self.exclusive = exclusive
        """No other node has the memory, so it may be reused once this one has died."""
        self.failure: Failure | None = None
        self.filling: Filling | None = None

    def filled(self) -> Memory:
        """The memory, once all that writes it has been submitted."""
        # A `Repeat` may claim it again meanwhile, and lets go once it finds that the node is held.
        while (filling := self.filling) is not None:
            filling.wait()
            if self.filling is filling:  # An interrupt kept the run from clearing it.
                self.filling = None
        if self.memory is None:
            raise Failure(LOST).report()
        return self.memory

    def checked(self) -> Memory:
        """The memory, for a read by the user."""
        memory = self.filled()
        if self.failure is not None:
            raise self.failure.report()
        return memory


class _Numbers:
    """They start at random, so that a graph printed by another process names no live buffer."""

    def __init__(self) -> None:
        self.restart()
        after_fork(self.restart)

    def restart(self) -> None:
        self.counter = itertools.count((1 << 51) + (int.from_bytes(os.urandom(8)) >> 13))


_numbers = _Numbers()


class BufferMaker:
    """Makes `BUFFER`s that equal no other, all of one dtype, shape and device."""

    __slots__ = ("_device", "_dtype", "_size", "_sizes")

    def __init__(self, dtype: DType, shape: Sequence[Dim], device: str) -> None:
        self._dtype, self._device = dtype, device
        self._size = (as_node(tensors.product(shape)),)
        self._sizes = None if len(shape) == 1 else tuple(map(as_node, shape))

    def make(self, contents: Contents | None) -> UOp:
        identity = BufferId(next(_numbers.counter), self._device)
        node = UOp(_BUFFER, self._dtype, self._size, identity)
        node.payload = contents
        return node if self._sizes is None else UOp(_RESHAPE, self._dtype, (node, *self._sizes))


def new_buffer(contents: Contents | None, dtype: DType, shape: Sequence[Dim], device: str) -> UOp:
    return BufferMaker(dtype, shape, device).make(contents)


def duplicate(memory: Memory, device: Device) -> Memory:
    copy = device.allocate(memory.nbytes)
    if memory.nbytes:
        device.queue.copy(copy, memory)
    return copy
