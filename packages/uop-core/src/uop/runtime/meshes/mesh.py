"""Several devices as one, a mesh, whose memory is split among them or held by each.

A graph on a mesh has whole shapes, and says nothing of how its buffers are split: their memory
does. So caches, `jit` and gradients treat a mesh as any other device.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from uop.errors import DeviceError
from uop.ir.node import UOp
from uop.plugins import registry
from uop.runtime.description import Description
from uop.runtime.device import ALIGNMENT, MESH_JOINER, Binary, Device, Event, Memory, Queue
from uop.runtime.meshes.transport import InProcess, Transport
from uop.runtime.profile import record_transfer
from uop.runtime.running.buffers import duplicate
from uop.settings import Options


class Split(NamedTuple):
    """Member `k` holds `bounds[k]:bounds[k + 1]` of one axis, in row-major order.

    The shape may be any reshape of the tensor's.
    """

    shape: tuple[int, ...]
    axis: int
    bounds: tuple[int, ...]

    @staticmethod
    def even(shape: Sequence[int], axis: int, members: int) -> Split:
        return Split(tuple(shape), axis, even_bounds(shape[axis], members))

    def rows_of(self, data: NDArray[np.uint8], low: int, high: int) -> NDArray[np.uint8]:
        """A view of some rows, in the bytes of the whole."""
        outer = math.prod(self.shape[: self.axis])
        return data.reshape(outer, self.shape[self.axis], -1)[:, low:high]

    def axis_in(self, shape: Sequence[int]) -> int:
        """The axis of another shape of the same elements within which this one starts."""
        outer = math.prod(self.shape[: self.axis])
        if tuple(shape) == self.shape:
            return self.axis
        return next((n for n in range(len(shape)) if math.prod(shape[: n + 1]) > outer), 0)

    def part_shape(self, member: int, shape: Sequence[int]) -> tuple[int, ...]:
        """In terms of that other shape, if the part is some of its rows."""
        rows, axis = self.bounds[member + 1] - self.bounds[member], self.axis_in(shape)
        if shape and math.prod(shape[:axis]) == math.prod(self.shape[: self.axis]):
            size, rest = divmod(rows * shape[axis], self.shape[self.axis])
            if not rest:
                return (*shape[:axis], size, *shape[axis + 1 :])
        return (*self.shape[: self.axis], rows, *self.shape[self.axis + 1 :])


def even_bounds(size: int, members: int) -> tuple[int, ...]:
    """The first members take one more each, if the size does not divide."""
    each, extra = divmod(size, members)
    return tuple(member * each + min(member, extra) for member in range(members + 1))


class Shards(Memory):
    """The parts that this process holds, by member. With no split, each is the whole."""

    __slots__ = ("nbytes", "parts", "split")

    def __init__(self, nbytes: int, parts: dict[int, Memory], split: Split | None) -> None:
        self.nbytes, self.parts, self.split = nbytes, parts, split

    def view(self, offset: int, nbytes: int) -> Shards:
        """Only an arena is viewed. Parts are allocated when they are written, so it has none."""
        if self.parts:
            raise DeviceError("memory on several devices has no views")
        return Shards(nbytes, {}, None)


class _AllOf(Event):
    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events

    def wait(self) -> None:
        for event in self._events:
            event.wait()


class _MeshQueue(Queue):
    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._local = mesh, mesh.transport.local

    def write(self, target: Memory, source: NDArray[np.uint8]) -> None:
        assert isinstance(target, Shards)
        parts = {member: device.allocate(source.nbytes) for member, device in self._local.items()}
        for member, part in parts.items():
            self._local[member].queue.write(part, source)
        target.parts, target.split = parts, None

    def read(self, target: NDArray[np.uint8], source: Memory) -> None:
        assert isinstance(source, Shards)
        if (split := source.split) is None:
            member, part = next(iter(source.parts.items()))
            self._local[member].queue.read(target, part)
            return
        start = perf_counter()
        rows = [split.rows_of(target, *ends) for ends in itertools.pairwise(split.bounds)]
        if len(self._local) == len(rows):
            found = [(self._local[member], source.parts[member]) for member in range(len(rows))]
        else:
            found = self._gathered(source, [view.nbytes for view in rows])
        for view, (device, part) in zip(rows, found, strict=True):
            if view.nbytes and view.flags.c_contiguous:
                device.queue.read(view.reshape(-1), part)
            elif view.nbytes:
                staged = np.empty(view.shape, np.uint8)
                device.queue.read(staged.reshape(-1), part)
                view[...] = staged
        record_transfer("read", self._mesh.name, "host", target.nbytes, start)

    def _gathered(self, source: Shards, sizes: Sequence[int]) -> list[tuple[Device, Memory]]:
        """Every member's part, on a device of this process."""
        transport, stride = self._mesh.transport, -(-max(sizes) // ALIGNMENT) * ALIGNMENT
        wholes = {k: device.allocate(stride * len(sizes)) for k, device in self._local.items()}
        transport.agree(f"read {source.nbytes} bytes, {source.split}")
        transport.all_gather(sizes, stride, source.parts, wholes).wait()
        member, whole = next(iter(wholes.items()))
        return [(self._local[member], whole.view(k * stride, n)) for k, n in enumerate(sizes)]

    def copy(self, target: Memory, source: Memory) -> None:
        assert isinstance(target, Shards) and isinstance(source, Shards)
        target.parts = {k: duplicate(part, self._local[k]) for k, part in source.parts.items()}
        target.split = source.split

    def submit(self, *arguments: Any, **keywords: Any) -> None:
        _refuse_kernels(self._mesh)

    def record(self) -> Event:
        return _AllOf([device.queue.record() for device in self._local.values()])


class Mesh(Device):
    """`names` has one for each member. A device that is named twice holds two shards."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(name.removesuffix(":0") for name in names)
        self.name = mesh_name(self.names)
        self.transport = _transport_for(self.names)
        self.home = next(iter(self.transport.local.values()))
        """Where this process keeps what is not sharded: its first member's device."""
        self.queue = _MeshQueue(self)

    def describe(self, options: Options) -> Description:
        return self.home.describe(options)

    def allocate(self, nbytes: int) -> Shards:
        return Shards(nbytes, {}, None)

    def compile(self, kernel: UOp, options: Options) -> Binary:
        _refuse_kernels(self)

    def load(self, binary: Binary) -> Any:
        _refuse_kernels(self)


def mesh_name(names: Sequence[str]) -> str:
    joined = MESH_JOINER.join(name.removesuffix(":0") for name in names)
    return joined if len(names) > 1 else joined + MESH_JOINER


def open_mesh(name: str, opened: dict[str | None, Device]) -> Device:
    """For the registry: one object, however its devices are spelt."""
    names = name.removesuffix(MESH_JOINER).split(MESH_JOINER)
    if (name := mesh_name(names)) not in opened:
        opened[name] = Mesh(names)
    return opened[name]


def mesh_of(devices: Sequence[str] | str) -> Mesh:
    """The one mesh over a list of devices, which may also be given as that mesh's name."""
    if isinstance(devices, str) and MESH_JOINER in devices:
        name = devices
    elif (
        isinstance(devices, list | tuple)
        and devices
        and all(isinstance(name, str) and name and MESH_JOINER not in name for name in devices)
    ):
        name = mesh_name(devices)
    else:
        raise DeviceError(
            f"a tensor is sharded over a list of devices, such as ['cpu:0', 'cpu:1'], "
            f"not over {devices!r}"
        )
    mesh = registry.get_device(name)
    assert isinstance(mesh, Mesh)
    return mesh


def _transport_for(names: tuple[str, ...]) -> Transport:
    for factory in registry.transports():
        if (transport := factory(names)) is not None:
            return transport
    return InProcess(dict(enumerate(map(registry.get_device, names))))


def _refuse_kernels(mesh: Mesh) -> NoReturn:
    raise DeviceError(
        f"{mesh.name} is several devices, and a kernel on NumPy arrays runs on one. "
        f"Pass it tensors, or use {mesh.home.name!r}."
    )
