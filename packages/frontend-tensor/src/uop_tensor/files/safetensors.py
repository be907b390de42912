"""safetensors files: an 8-byte length, a JSON header of that length, and the tensors' bytes.

A header is checked in full before anything is allocated. Bytes are read straight into the device's
memory and nothing stays mapped, so loading takes no more memory than the tensors. The `safetensors`
library maps the file and copies from it, which counts the weights twice.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import DType
from uop.errors import FileFormatError
from uop.ir.tensors import MAX_RANK
from uop.plugins.registry import get_device
from uop.runtime.device import Device, Memory
from uop.runtime.storage import Storage
from uop_tensor import host
from uop_tensor.tensor import Tensor, from_cell

METADATA = "__metadata__"
VERSION_KEY = "uop_format_version"
VERSIONS = ("1", "2")
"""Version 1 is only named tensors. Version 2 adds an outline of nested state."""
_PICKLES = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
MAX_HEADER_BYTES = 100_000_000
_CODES = {
    dtypes.bool_: "BOOL",
    dtypes.bfloat16: "BF16",
    **{dtype: f"I{dtype.bits}" for dtype in dtypes.SIGNED},
    **{dtype: f"U{dtype.bits}" for dtype in dtypes.UNSIGNED},
    **{dtype: f"F{dtype.bits}" for dtype in (dtypes.float16, dtypes.float32, dtypes.float64)},
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}

Path = str | os.PathLike[str]
Array = Tensor | NDArray[Any]
Bytes = NDArray[np.uint8]


class Entry(NamedTuple):
    start: int
    stop: int
    name: str
    dtype: DType
    shape: tuple[int, ...]


class Header(NamedTuple):
    entries: dict[str, Entry]
    metadata: dict[str, str]
    base: int
    """Where the tensors' bytes begin."""


Reader = Callable[[BinaryIO, Header, str], Tensor]
"""Reads the tensor of that name, to wherever it is wanted."""


class MalformedError(Exception):
    """The cause, to which `blamed_on` adds the file's name."""


@contextlib.contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except MalformedError as cause:
        raise FileFormatError(f"cannot load {os.fspath(path)}: {cause}") from None


def one_block(array: Array) -> list[Bytes]:
    return [np.ascontiguousarray(array).reshape(-1).view(np.uint8)]


def write(
    file: BinaryIO,
    arrays: Mapping[str, Array],
    metadata: Mapping[str, str],
    blocks_of: Callable[[Array], Iterable[Bytes]] = one_block,
) -> None:
    # The widest dtypes come first, so that every tensor is aligned in the file.
    names = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize)
    header: dict[str, Any] = {METADATA: metadata, **dict.fromkeys(arrays)}
    start = 0
    for name in names:
        array = arrays[name]
        stop = start + array.size * array.dtype.itemsize
        header[name] = {
            "dtype": _CODES[dtypes.as_dtype(array.dtype)],
            "shape": array.shape,
            "data_offsets": (start, stop),
        }
        start = stop
    text = json.dumps(header, separators=(",", ":"), default=int).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"names and Python values take {len(text)} bytes, and a file has room for "
            f"{MAX_HEADER_BYTES}. Save long lists as tensors."
        )
    file.write(len(text).to_bytes(8, "little") + text)
    for name in names:
        file.writelines(block.data for block in blocks_of(arrays[name]))


def read_header(file: BinaryIO) -> Header:
    size = os.fstat(file.fileno()).st_size
    if size < 8:
        raise MalformedError(
            f"it is truncated: it has {size} bytes, and the shortest header has 10"
        )
    length = int.from_bytes(opening := file.read(8), "little")
    if length > min(size - 8, MAX_HEADER_BYTES):
        if opening.startswith(_PICKLES) and file.read(1) != b"{":
            raise MalformedError(
                "it is a pickle or a zip archive, as torch.save writes. uop reads no pickle, which "
                "could run any code. Convert it where you trust it: safetensors.torch.save_file("
                'torch.load(path, weights_only=True), "model.safetensors")'
            )
        raise MalformedError(
            f"it is truncated, or no safetensors file: it has {size} bytes, and names a header of "
            f"{length}"
        )
    try:
        header = parse_json(file.read(length).decode(), "its header")
    except UnicodeDecodeError as error:
        raise MalformedError(f"its header is not valid JSON ({error})") from None
    if not isinstance(header, dict):
        raise MalformedError(f"its header is a JSON {type(header).__name__}, not an object")
    metadata = {} if (given := header.pop(METADATA, None)) is None else given
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise MalformedError("its metadata is not an object of strings")
    if (version := metadata.get(VERSION_KEY, VERSIONS[0])) not in VERSIONS:
        raise MalformedError(
            f"its format version is {version!r}, and this uop reads up to version {VERSIONS[-1]}. "
            "A newer uop may read it."
        )
    entries = [_parse_entry(name, fields) for name, fields in header.items()]
    end = 0
    for entry in sorted(entries):
        if entry.start != end:
            fault = "overlaps the tensor before it" if entry.start < end else "follows a gap"
            raise MalformedError(f"{entry.name!r} {fault}: it starts at {entry.start}, not {end}")
        end = entry.stop
    present = size - 8 - length
    if present != end:
        fault = "it is truncated" if present < end else "it has bytes after its last tensor"
        raise MalformedError(f"{fault}: the header describes {end} bytes of data, not {present}")
    return Header({entry.name: entry for entry in entries}, metadata, 8 + length)


def parse_json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"{what} is not valid JSON ({error})") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise MalformedError(f"it names {key!r} twice")
        found[key] = value
    return found


def _is_naturals(values: Any) -> bool:
    return isinstance(values, list) and all(type(v) is int and 0 <= v < 2**63 for v in values)


def _parse_entry(name: str, fields: Any) -> Entry:
    if not isinstance(fields, dict) or not fields.keys() >= {"dtype", "shape", "data_offsets"}:
        raise MalformedError(f"{name!r} lacks a dtype, a shape or data_offsets")
    code, shape, offsets = fields["dtype"], fields["shape"], fields["data_offsets"]
    if not isinstance(code, str) or code not in _DTYPES:
        raise MalformedError(f"{name!r} has the dtype {code!r}, which uop does not have")
    is_shape = _is_naturals(shape) and len(shape) <= MAX_RANK
    if not is_shape or math.prod(n or 1 for n in shape) >= 2**60:
        raise MalformedError(f"{name!r} has the invalid shape {shape!r:.200}")
    if not _is_naturals(offsets) or len(offsets) != 2:
        raise MalformedError(f"{name!r} has the invalid data_offsets {offsets!r}")
    needed = math.prod(shape) * _DTYPES[code].itemsize
    if offsets[1] - offsets[0] != needed:
        raise MalformedError(
            f"{name!r}, {code} of shape {shape}, takes {needed} bytes, but its data_offsets are "
            f"{offsets}"
        )
    return Entry(offsets[0], offsets[1], name, _DTYPES[code], tuple(shape))


def read_into(data: Bytes, file: Any, header: Header, entry: Entry, offset: int = 0) -> None:
    file.seek(header.base + entry.start + offset)
    if data.size and file.readinto(data) != data.size:
        raise MalformedError(f"it was truncated while {entry.name!r} was being read")
    if entry.dtype.is_bool and data.max(initial=0) > 1:
        raise MalformedError(f"{entry.name!r} is BOOL, but holds bytes other than 0 and 1")


def read_array(file: BinaryIO, header: Header, name: str) -> NDArray[Any]:
    entry = header.entries[name]
    data = np.empty(entry.stop - entry.start, np.uint8)
    read_into(data, file, header, entry)
    return data.view(entry.dtype.numpy).reshape(entry.shape)


@contextlib.contextmanager
def filling(device: Device, size: int) -> Iterator[tuple[Memory, Bytes]]:
    """New memory, and an array for the block to fill, which is that memory if it can be."""
    memory = device.allocate(size)
    direct = memory.host_array()
    if direct is not None:
        device.queue.record().wait()  # Earlier work may still use memory that a pool hands out.
    data = np.empty(size, np.uint8) if direct is None else direct
    yield memory, data
    if direct is None and size:
        device.queue.write(memory, data)


def read_tensor(file: BinaryIO, header: Header, name: str, device: str) -> Tensor:
    entry = header.entries[name]
    with filling(get_device(device), entry.stop - entry.start) as (memory, data):
        read_into(data, file, header, entry)
    return from_cell(host.fresh_cell(Storage.from_memory(memory, entry.dtype, entry.shape, device)))
