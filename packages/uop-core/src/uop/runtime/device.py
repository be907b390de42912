"""The protocol that a backend implements.

Work is submitted to a queue, in order, and may finish later. Host arrays given to a queue are
contiguous `uint8` arrays, and may be reused as soon as the call returns.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from uop.errors import DeviceError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    import numpy as np
    from numpy.typing import NDArray

    from uop.dtypes import DType, Scalar
    from uop.ir import UOp
    from uop.runtime.description import Description
    from uop.settings import Options

__all__ = ["Binary", "Device", "Event", "Invocation", "Memory", "Queue"]

ALIGNMENT = 256
"""What the offset of a view is a multiple of."""
MESH_JOINER = "+"
"""Stands between the devices in the name of a mesh, and is in no other device's name."""
MESH_RUNS: ContextVar[int] = ContextVar("uop.mesh_runs", default=0)
"""How often this thread or task has computed on a mesh. Every rank has the same count."""
MOST_PARTS = 256
"""How many numbered parts a device may have."""


def may_meet(first: str, second: str) -> bool:
    """Whether tensors on two devices can be operands of one op. Any can meet a sharded one."""
    return first == second or (MESH_JOINER in first) != (MESH_JOINER in second)


def different_meshes(first: str, second: str) -> DeviceError:
    lists = [name.removesuffix(MESH_JOINER).split(MESH_JOINER) for name in (first, second)]
    return DeviceError(
        f"the operands are sharded over different lists of devices, {lists[0]} and {lists[1]}. "
        f"Move one with .shard({lists[0]}, axis)."
    )


class Memory(ABC):
    """Bytes on a device, released when the last reference goes."""

    __slots__ = ()
    nbytes: int

    @abstractmethod
    def view(self, offset: int, nbytes: int) -> Memory:
        """A part of this memory that keeps it alive. Offsets are multiples of 256."""

    def host_array(self) -> NDArray[np.uint8] | None:
        """The same bytes as an array that keeps them alive, if the host can address them."""
        return None

    def device_address(self) -> int | None:
        """Where the bytes start, on a device that has `sharing`."""
        return None

    def may_overlap(self, other: Memory) -> bool:
        """False only if the addresses of the two show that they are apart."""
        start, other_start = self.device_address(), other.device_address()
        if start is None or other_start is None:
            first, second = self.host_array(), other.host_array()
            if first is None or second is None:
                return True
            start, other_start = first.ctypes.data, second.ctypes.data
        return start < other_start + other.nbytes and other_start < start + self.nbytes


def check_part(memory: Memory, offset: int, nbytes: int) -> None:
    """For views and copies, which a driver would check only against the whole pooled block."""
    if offset < 0 or nbytes < 0 or offset + nbytes > memory.nbytes:
        raise ValueError(f"{nbytes} bytes at {offset} are not within a memory of {memory.nbytes}")


class Sharing(ABC):
    """Lets other libraries share memory that the host cannot address, as DLPack does."""

    dlpack_device: tuple[int, int]
    """DLPack's type and index of the device."""
    stream: int
    """The queue, as `__dlpack__` is told of it."""
    alignment: int
    """What every buffer's address must be a multiple of."""

    @abstractmethod
    def current(self) -> AbstractContextManager[object]:
        """Within it, other libraries take this device for the thread's current one."""

    @abstractmethod
    def index_of(self, address: int) -> int:
        """Which device of this kind holds the address, or a `BufferError`."""

    @abstractmethod
    def wait_for_stream(self, stream: int) -> None:
        """Make later work in the queue wait for what another library's stream has now."""

    @abstractmethod
    def adopt(self, address: int, nbytes: int, owner: object) -> Memory:
        """Another library's bytes, which are valid for as long as `owner` lives."""

    @abstractmethod
    def until_idle(self, owner: object) -> object:
        """Holds `owner`. When it is dropped, it first waits for every library's pending work."""


class Binary(NamedTuple):
    """A compiled kernel, as the disk cache stores it."""

    name: str
    source: str
    code: bytes


class Invocation(NamedTuple):
    """A loaded kernel, and where its arguments are in the lists that a batch is given."""

    program: Any
    buffers: tuple[int, ...]
    scalars: tuple[int, ...]


class HostFunction(Protocol):
    def __call__(
        self,
        addresses: Sequence[int],
        nbytes: Sequence[int],
        scalars: Sequence[Scalar],
        options: Options,
        times: list[float] | None,
        /,
    ) -> None:
        """Run one kernel on the host's bytes, which hold its writes when this returns.

        A scalar is a Python number that its dtype holds exactly. `times` is as for `submit`.
        """


class Event(ABC):
    """A point in a queue."""

    @abstractmethod
    def wait(self) -> None:
        """Block until all that was submitted before this point is done."""


class _Passed(Event):
    def wait(self) -> None:
        """There is nothing to wait for."""


PASSED = _Passed()
"""The event of work that was done as it was submitted."""


class Queue(ABC):
    @abstractmethod
    def write(self, target: Memory, source: NDArray[np.uint8]) -> None: ...

    @abstractmethod
    def read(self, target: NDArray[np.uint8], source: Memory) -> None:
        """Blocks until the bytes have arrived."""

    @abstractmethod
    def copy(self, target: Memory, source: Memory) -> None:
        """Copy all of `source`, within the device."""

    @abstractmethod
    def submit(
        self,
        batch: Any,
        buffers: Sequence[Memory | None],
        scalars: Sequence[int],
        options: Options,
        times: list[float] | None = None,
    ) -> None:
        """Run a batch that `Device.prepare` made. Several threads may submit one batch at once.

        A scalar is the bits of its value in its own dtype, as an unsigned integer. A buffer that
        the batch does not use may be `None` or another device's. If `times` is given, each
        launch's seconds are appended to it. A `MemoryError` is raised before anything is written.
        """

    def was_submitted(self, error: BaseException) -> bool | None:
        """After `submit` has raised: `True` if all of the batch was, `False` if none of it was.

        `None` if it cannot tell. What the batch was writing in place is then lost.
        """
        return False if isinstance(error, MemoryError) else None

    @abstractmethod
    def record(self) -> Event: ...

    def wait_for(self, event: Event) -> None:
        """Make later work in this queue wait for an event, which may be another device's."""
        event.wait()


class Device(ABC):
    name: str
    """As users spell it: `cpu`, `cuda:1`."""
    queue: Queue
    """The queue that the driver uses."""
    sharing: Sharing | None = None
    base: Device | None = None
    """For a numbered part of another device, that device. Its binaries load here too."""

    def default_threads(self) -> int | None:
        """How many it uses unless the option is set. The members of a mesh divide them."""
        return None

    def can_read(self, other: Device) -> bool:
        """Whether its kernels take the other's memory as it is, with no wait."""
        return other is self

    @abstractmethod
    def describe(self, options: Options) -> Description: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Memory of undefined contents, perhaps of no bytes, or a `MemoryError`."""

    def adopt(self, array: NDArray[np.uint8]) -> Memory:
        """The host's bytes as this device's memory, with no copy. They are aligned as elements."""
        raise DeviceError(f"{self.name} cannot share the host's memory: make a copy instead")

    @abstractmethod
    def compile(self, kernel: UOp, options: Options) -> Binary:
        """Compile a `SINK` with a `Signature`, at the description's level or a lower one."""

    def begin_compile(self, kernel: UOp, options: Options) -> Callable[[], Binary]:
        """`compile`, which may go on in another thread until the result is called for."""
        binary = self.compile(kernel, options)
        return lambda: binary

    @abstractmethod
    def load(self, binary: Binary) -> Any:
        """A program for an `Invocation`, unloaded when the last reference goes."""

    def prepare(self, invocations: Sequence[Invocation]) -> Any:
        """A batch: launches to run in order, in whatever form replays fastest."""
        return tuple(invocations)

    def host_function(
        self, program: Any, writes: Sequence[bool], scalars: Sequence[DType]
    ) -> HostFunction:
        """A program as a function of host memory. `writes` has a flag for each of its buffers.

        This one copies. A device that addresses the host's memory can do without.
        """
        from uop.runtime.staging import StagedFunction  # noqa: PLC0415

        return StagedFunction(self, program, writes, scalars)
