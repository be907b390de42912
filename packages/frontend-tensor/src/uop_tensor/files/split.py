"""Split tensors to and from a file, which holds each one whole, however it was split.

No process ever holds more of one than its own parts and a few blocks. To save, the process of the
first shard collects a block at a time, and alone touches the file. To load, each reads its own.
"""

from __future__ import annotations

import contextlib
import fnmatch
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import BinaryIO

import numpy as np

from uop.errors import RankError
from uop.ir.tensors import unshaped
from uop.plugins.registry import get_device
from uop.ranks import world
from uop.runtime.device import Device, Memory
from uop.runtime.meshes.mesh import Mesh, Shards, Split, mesh_of
from uop.runtime.meshes.transport import Message, Transport
from uop.runtime.storage import Storage
from uop_tensor import host, shapes
from uop_tensor.files import safetensors
from uop_tensor.files.replacing import replacing
from uop_tensor.files.safetensors import Array, Bytes, Entry, Header
from uop_tensor.sharding import axis_for
from uop_tensor.tensor import Tensor, from_cell

BLOCK = 4 << 20
"""Bytes that are collected or read at a time."""
WRITER = 0
"""The member whose process writes the file."""


def _mesh_of(array: Array) -> Mesh | None:
    device = get_device(array.device) if isinstance(array, Tensor) else None
    return device if isinstance(device, Mesh) else None


def write(path: str, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    meshes = (mesh for mesh in map(_mesh_of, arrays.values()) if mesh is not None)
    transport = next((mesh.transport for mesh in meshes if _is_spread(mesh)), None)
    with contextlib.ExitStack() as stack:
        if transport is not None:
            listed = ", ".join(f"{name} {x.dtype}{x.shape}" for name, x in arrays.items())
            stack.enter_context(_together(transport, f"save {path}: {listed}"))
        if transport is None or WRITER in transport.local:
            file = stack.enter_context(replacing(path))
        else:
            file = stack.enter_context(open(os.devnull, "wb"))
        safetensors.write(file, arrays, metadata, _blocks_of)


def _is_spread(mesh: Mesh) -> bool:
    return len(mesh.transport.local) < len(mesh.names)


@contextlib.contextmanager
def _together(transport: Transport, task: str) -> Iterator[None]:
    """A block that every process enters, and that ends for each when it has for all, or fails."""
    transport.agree(task)
    try:
        yield
    except RankError:
        raise
    except Exception as error:
        with contextlib.suppress(RankError):  # The others raise it, and show this text.
            transport.agree(f"failed to save: {type(error).__name__}: {error}")
        raise
    transport.agree("finish saving")


def _blocks_of(array: Array) -> Iterator[Bytes]:
    """An array's bytes in order. Of a split tensor, only the writer's process gets any."""
    if (mesh := _mesh_of(array)) is not None:
        assert isinstance(array, Tensor)
        shards: Shards = unshaped(array._in_memory("save")).payload.checked()
        if shards.split is not None and shards.nbytes:
            yield from _collected(mesh, shards, shards.split)
            return
    yield from safetensors.one_block(array)


def _widths(split: Split, nbytes: int) -> list[int]:
    """Seen as a matrix of bytes, the whole has a band of columns for each member, so wide."""
    unit = nbytes // math.prod(split.shape[: split.axis + 1])
    return [(high - low) * unit for low, high in itertools.pairwise(split.bounds)]


def _collected(mesh: Mesh, shards: Shards, split: Split) -> Iterator[Bytes]:
    parts = {k: _on_host(mesh.transport.local[k], part) for k, part in shards.parts.items()}
    widths = _widths(split, shards.nbytes)
    rows, at_once = shards.nbytes // sum(widths), BLOCK // sum(widths)
    if at_once:
        for first in range(0, rows, at_once):
            count = min(at_once, rows - first)
            spans = {k: (first * n, count * n) for k, n in enumerate(widths) if n}
            if pieces := _fetched(mesh, parts, spans):
                yield np.hstack([piece.reshape(count, -1) for piece in pieces]).reshape(-1)
        return
    for row, (member, width) in itertools.product(range(rows), enumerate(widths)):
        for start in range(0, width, BLOCK):
            span = row * width + start, min(BLOCK, width - start)
            yield from _fetched(mesh, parts, {member: span})


def _fetched(
    mesh: Mesh, parts: Mapping[int, Bytes], spans: Mapping[int, tuple[int, int]]
) -> list[Bytes]:
    """For the writer, the bytes of each member's `(start, size)`. For the others, nothing."""
    pieces = {k: parts[k][start : start + n] for k, (start, n) in spans.items() if k in parts}
    if _is_spread(mesh):
        local = mesh.transport.local
        mesh.transport.agree(f"save the bytes {spans}")  # Here the others learn of a full disk.
        messages = [
            Message(
                member,
                WRITER,
                _on_device(local[member], pieces[member]) if member in local else None,
                local[WRITER].allocate(size) if WRITER in local else None,
            )
            for member, (_, size) in spans.items()
            if (member in local) != (WRITER in local)
        ]
        mesh.transport.exchange(messages).wait()
        if WRITER not in local:
            return []
        pieces |= {x.source: _on_host(local[WRITER], x.received) for x in messages if x.received}
    return [pieces[member] for member in spans]


def _on_host(device: Device, memory: Memory) -> Bytes:
    if (data := memory.host_array()) is not None:
        device.queue.record().wait()
        return data
    data = np.empty(memory.nbytes, np.uint8)
    if data.size:
        device.queue.read(data, memory)
    return data


def _on_device(device: Device, data: Bytes) -> Memory:
    memory = device.allocate(data.nbytes)
    device.queue.write(memory, data)
    return memory


class SplitReader:
    """Reads each tensor to where the first pattern that its name matches says."""

    def __init__(
        self,
        devices: Sequence[str] | None,
        axes: Mapping[str, int | None],
        keep: Callable[[str], bool],
    ) -> None:
        self._mesh = mesh_of(world().devices() if devices is None else devices)
        self._axes, self._keep = axes, keep
        self._names: list[str] = []

    def keep(self, name: str) -> bool:
        self._names.append(name)
        return self._keep(name)

    def read(self, file: BinaryIO, header: Header, name: str) -> Tensor:
        if (axis := axis_for(name, self._axes)) is None:
            return safetensors.read_tensor(file, header, name, self._mesh.name)
        axis = shapes.parse_axis(axis, header.entries[name].shape, f"load, for {name!r},")
        return _read_parts(file, header, name, self._mesh, axis)

    def require_every_pattern_met(self) -> None:
        for pattern in self._axes:
            if not fnmatch.filter(self._names, pattern):
                some = ", ".join(map(repr, self._names[:8]))
                raise ValueError(f"no saved tensor is named like {pattern!r}. Some are: {some}.")


def _read_parts(file: BinaryIO, header: Header, name: str, mesh: Mesh, axis: int) -> Tensor:
    entry = header.entries[name]
    nbytes, split = entry.stop - entry.start, Split.even(entry.shape, axis, len(mesh.names))
    widths = _widths(split, nbytes) if nbytes else [0] * len(mesh.names)
    rows, parts = math.prod(entry.shape[:axis]), {}
    for member, device in mesh.transport.local.items():
        with safetensors.filling(device, rows * widths[member]) as (memory, data):
            parts[member] = memory
            if data.size:
                band = data.reshape(rows, -1)
                _read_band(band, file, header, entry, sum(widths[:member]), sum(widths))
    storage = Storage.from_memory(Shards(nbytes, parts, split), entry.dtype, entry.shape, mesh.name)
    return from_cell(host.fresh_cell(storage))


def _read_band(
    band: Bytes, file: BinaryIO, header: Header, entry: Entry, left: int, width: int
) -> None:
    """The columns from `left` on, of a matrix of bytes whose rows are `width` long."""
    at_once = BLOCK // width
    if at_once <= 1 or len(band) == 1:
        for number, row in enumerate(band):
            safetensors.read_into(row, file, header, entry, number * width + left)
        return
    for first in range(0, len(band), at_once):  # A call for each short row would be far slower.
        rows = band[first : first + at_once]
        block = np.empty((len(rows), width), np.uint8)
        safetensors.read_into(block, file, header, entry, first * width)
        rows[...] = block[:, left : left + band.shape[1]]
