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
import secrets
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.errors import FileFormatError
from uop.plugins.registry import get_device
from uop.runtime.storage import Storage
from uop_tensor import host
from uop_tensor.tensor import Tensor, device_named, from_cell

FORMAT_VERSION = 1
_VERSION_KEY = "uop_format_version"
_METADATA = "__metadata__"
_MAX_HEADER_BYTES = 100_000_000
_CODES = {
    dtypes.bool_: "BOOL",
    dtypes.bfloat16: "BF16",
    **{dtype: f"I{dtype.bits}" for dtype in dtypes.SIGNED},
    **{dtype: f"U{dtype.bits}" for dtype in dtypes.UNSIGNED},
    **{dtype: f"F{dtype.bits}" for dtype in (dtypes.float16, dtypes.float32, dtypes.float64)},
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}

Path = str | os.PathLike[str]


class _Entry(NamedTuple):
    start: int
    stop: int
    name: str
    dtype: DType
    shape: tuple[int, ...]


class _MalformedError(Exception):
    """The cause, to which `load` adds the file's name."""


def save(tensors: Mapping[str, Tensor], path: Path) -> None:
    """Write named tensors. The file is replaced whole, or not at all."""
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"save takes a dict of tensors and then a path, not {type(tensors).__name__}"
        )
    for name, tensor in tensors.items():
        if not isinstance(name, str) or name == _METADATA:
            raise ValueError(f"save cannot use {name!r} as the name of a tensor")
        if not isinstance(tensor, Tensor):
            raise TypeError(f"save takes tensors, but {name!r} is a {type(tensor).__name__}")
    # The widest dtypes come first, so that every tensor is aligned in the file.
    names = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    header: dict[str, Any] = {
        _METADATA: {_VERSION_KEY: str(FORMAT_VERSION)},
        **dict.fromkeys(tensors),
    }
    start = 0
    for name in names:
        tensor = tensors[name]
        stop = start + tensor.size * tensor.dtype.itemsize
        header[name] = {
            "dtype": _CODES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": (start, stop),
        }
        start = stop
    text = json.dumps(header, separators=(",", ":"), default=int).encode()
    text += b" " * (-len(text) % 8)

    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".uop-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for name in names:
                file.write(tensors[name].numpy().reshape(-1).view(np.uint8).data)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            os.chmod(temporary, os.stat(target).st_mode & 0o777)
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def load(
    path: Path, *, device: str | None = None, keep: Callable[[str], bool] | None = None
) -> dict[str, Tensor]:
    """The tensors of any safetensors file, or only those whose name `keep` accepts."""
    device = device_named(device)
    with open(os.fspath(path), "rb") as file:
        try:
            entries = _read_header(file)
            base = file.tell()
            return {
                entry.name: _read_tensor(file, base, entry, device)
                for entry in entries
                if keep is None or keep(entry.name)
            }
        except _MalformedError as cause:
            raise FileFormatError(f"cannot load {os.fspath(path)}: {cause}") from None


def _read_header(file: BinaryIO) -> list[_Entry]:
    size = os.fstat(file.fileno()).st_size
    if size < 8:
        raise _MalformedError(
            f"it is truncated: it has {size} bytes, and the shortest header has 10"
        )
    length = int.from_bytes(file.read(8), "little")
    if length > min(size - 8, _MAX_HEADER_BYTES):
        raise _MalformedError(
            f"it is truncated, or no safetensors file: it has {size} bytes, and names a header of "
            f"{length}"
        )
    try:
        header = json.loads(file.read(length).decode(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise _MalformedError(f"its header is not valid JSON ({error})") from None
    if not isinstance(header, dict):
        raise _MalformedError(f"its header is a JSON {type(header).__name__}, not an object")
    _check_version(header.pop(_METADATA, None))
    entries = [_parse_entry(name, fields) for name, fields in header.items()]
    end = 0
    for entry in sorted(entries):
        if entry.start != end:
            fault = "overlaps the tensor before it" if entry.start < end else "follows a gap"
            raise _MalformedError(f"{entry.name!r} {fault}: it starts at {entry.start}, not {end}")
        end = entry.stop
    present = size - 8 - length
    if present != end:
        fault = "it is truncated" if present < end else "it has bytes after its last tensor"
        raise _MalformedError(f"{fault}: the header describes {end} bytes of data, not {present}")
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise _MalformedError(f"its header names {key!r} twice")
        found[key] = value
    return found


def _check_version(metadata: Any) -> None:
    if metadata is None:
        return
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise _MalformedError("its metadata is not an object of strings")
    version = metadata.get(_VERSION_KEY, str(FORMAT_VERSION))
    if version != str(FORMAT_VERSION):
        raise _MalformedError(
            f"its format version is {version!r}, and this uop reads version {FORMAT_VERSION}. "
            "A newer uop may read it."
        )


def _is_naturals(values: Any) -> bool:
    return isinstance(values, list) and all(type(v) is int and 0 <= v < 2**63 for v in values)


def _parse_entry(name: str, fields: Any) -> _Entry:
    if not isinstance(fields, dict) or not fields.keys() >= {"dtype", "shape", "data_offsets"}:
        raise _MalformedError(f"{name!r} lacks a dtype, a shape or data_offsets")
    code, shape, offsets = fields["dtype"], fields["shape"], fields["data_offsets"]
    if not isinstance(code, str) or code not in _DTYPES:
        raise _MalformedError(f"{name!r} has the dtype {code!r}, which uop does not have")
    if not _is_naturals(shape) or len(shape) > 64 or math.prod(n or 1 for n in shape) >= 2**60:
        raise _MalformedError(f"{name!r} has the invalid shape {shape!r}")
    if not _is_naturals(offsets) or len(offsets) != 2:
        raise _MalformedError(f"{name!r} has the invalid data_offsets {offsets!r}")
    needed = math.prod(shape) * _DTYPES[code].itemsize
    if offsets[1] - offsets[0] != needed:
        raise _MalformedError(
            f"{name!r}, {code} of shape {shape}, takes {needed} bytes, but its data_offsets are "
            f"{offsets}"
        )
    return _Entry(offsets[0], offsets[1], name, _DTYPES[code], tuple(shape))


def _read_tensor(file: Any, base: int, entry: _Entry, device: str) -> Tensor:
    owner, size = get_device(device), entry.stop - entry.start
    memory = owner.allocate(size)
    direct = memory.host_array()
    if direct is not None:
        owner.queue.record().wait()  # Earlier work may still use memory that a pool hands out.
    data = np.empty(size, np.uint8) if direct is None else direct
    file.seek(base + entry.start)
    if size and file.readinto(data) != size:
        raise _MalformedError(f"it was truncated while {entry.name!r} was being read")
    if entry.dtype.is_bool and data.max(initial=0) > 1:
        raise _MalformedError(f"{entry.name!r} is BOOL, but holds bytes other than 0 and 1")
    if direct is None and size:
        owner.queue.write(memory, data)
    return from_cell(host.fresh_cell(Storage.from_memory(memory, entry.dtype, entry.shape, device)))
