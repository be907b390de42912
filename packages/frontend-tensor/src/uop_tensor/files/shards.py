"""A model in several safetensors files, with an index of JSON that says which has each tensor."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from uop.errors import FileFormatError
from uop_tensor.files import safetensors
from uop_tensor.files.safetensors import MAX_HEADER_BYTES, Header, MalformedError, Reader, blamed_on
from uop_tensor.tensor import Tensor


def model_in(folder: Path) -> Path:
    """A folder's one index, or else its one safetensors file."""
    for pattern in ("*.safetensors.index.json", "*.safetensors", "pytorch_model*.bin"):
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) == 1 or (found and pattern.endswith("bin")):  # A pickle is refused later.
            return found[0]
        if found:
            names = ", ".join(path.name for path in found)
            raise FileFormatError(f"cannot load {folder}: it holds {names}. Name one, or an index.")
    raise FileNotFoundError(f"the folder {folder} has no .safetensors file")


def _weight_map(index: Path) -> dict[str, str]:
    if index.stat().st_size > MAX_HEADER_BYTES:
        raise MalformedError(f"it has over {MAX_HEADER_BYTES} bytes, too many for an index")
    contents = safetensors.parse_json(index.read_bytes(), "it")
    found = contents.get("weight_map") if isinstance(contents, dict) else None
    if not isinstance(found, dict):
        raise MalformedError('it is no index of shards, which has a "weight_map" of names to files')
    for name, shard in found.items():
        # Windows' rules take both kinds of slash, and drives.
        place = PureWindowsPath(shard if isinstance(shard, str) else "")
        if not place.parts or place.anchor or ".." in place.parts:
            raise MalformedError(f"it puts {name!r} in {shard!r}, which is no file in its folder")
    return found


def load(index: Path, read: Reader, keep: Callable[[str], bool]) -> dict[str, Tensor]:
    """Every header is checked before any tensor is read, and one file is open at a time."""
    with blamed_on(index):
        wanted = {name: shard for name, shard in _weight_map(index).items() if keep(name)}
    names: dict[str, list[str]] = {}
    for name, shard in wanted.items():
        names.setdefault(shard, []).append(name)
    if missing := [repr(shard) for shard in names if not os.path.isfile(index.parent / shard)]:
        raise FileNotFoundError(f"{index} names files that are missing: {', '.join(missing)}")

    for shard, held in names.items():
        with _opened(index.parent / shard, held):
            pass
    tensors: dict[str, Tensor] = {}
    for shard, held in names.items():
        with _opened(index.parent / shard, held) as (file, header):
            tensors |= {name: read(file, header, name) for name in held}
    return {name: tensors[name] for name in wanted}


@contextmanager
def _opened(shard: Path, names: list[str]) -> Iterator[tuple[BinaryIO, Header]]:
    with shard.open("rb") as file, blamed_on(shard):
        header = safetensors.read_header(file)
        if lost := [repr(name) for name in names if name not in header.entries]:
            raise MalformedError(f"it lacks tensors that its index names: {', '.join(lost)}")
        yield file, header
