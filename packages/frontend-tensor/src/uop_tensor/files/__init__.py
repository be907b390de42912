"""`save` and `load`: checkpoints are safetensors files, and nothing is ever unpickled."""

from __future__ import annotations

import functools
import json
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO

from uop.runtime.device import MESH_JOINER
from uop_tensor.files import safetensors, shards
from uop_tensor.files.outline import LEFT_OUT, Outliner, built
from uop_tensor.files.replacing import replacing
from uop_tensor.files.safetensors import (
    VERSION_KEY,
    VERSIONS,
    MalformedError,
    Path,
    Reader,
    blamed_on,
)
from uop_tensor.operands import device_named
from uop_tensor.tensor import Tensor

_OUTLINE_KEY = "uop_outline"


def save(tensors: Mapping[Any, Any], path: Path) -> None:
    """Write a dict of tensors, or of nested state. The file is replaced whole, or not at all.

    State is tensors, NumPy arrays, numbers, strings and `None`, in dicts, lists and tuples.
    If tensors are sharded across ranks, every rank calls this, and the first writes the file.
    """
    if not isinstance(tensors, Mapping):
        hint = " Save its .state_dict()." if hasattr(tensors, "state_dict") else ""
        raise TypeError(
            f"save takes a dict of tensors and then a path, not {type(tensors).__name__}.{hint}"
        )
    outliner = Outliner()
    outline = outliner.outline(tensors)
    metadata = {VERSION_KEY: VERSIONS[0]}
    if outline != {"dict": [(name, {"tensor": name}) for name in outliner.arrays]}:
        metadata = {VERSION_KEY: VERSIONS[1], _OUTLINE_KEY: json.dumps(outline)}
    if any(isinstance(x, Tensor) and MESH_JOINER in x.device for x in outliner.arrays.values()):
        from uop_tensor.files import split  # noqa: PLC0415 - unsharded programs never load it

        split.write(os.fspath(path), outliner.arrays, metadata)
        return
    with replacing(os.fspath(path)) as file:
        safetensors.write(file, outliner.arrays, metadata)


def load(
    path: Path,
    *,
    device: str | None = None,
    keep: Callable[[str], bool] | None = None,
    devices: Sequence[str] | None = None,
    axes: Mapping[str, int | None] | None = None,
) -> dict[Any, Any]:
    """What `save` wrote, or the tensors of any safetensors file, index of shards or model's folder.

    `keep` says by its name whether to read a tensor. A nested name is its keys, joined by dots.
    `devices` and `axes` shard the tensors as in `Module.shard`, and a rank reads only its parts.
    """
    keep = keep or (lambda name: True)
    if devices is None and axes is None:
        read = functools.partial(safetensors.read_tensor, device=device_named(device))
        return _load(pathlib.Path(path), read, keep)
    if device is not None:
        raise TypeError(f"load takes device={device!r}, or devices and axes, but not both")
    from uop_tensor.files import split  # noqa: PLC0415

    reader = split.SplitReader(devices, axes or {}, keep)
    state = _load(pathlib.Path(path), reader.read, reader.keep)
    reader.require_every_pattern_met()
    return state


def _load(source: pathlib.Path, read: Reader, keep: Callable[[str], bool]) -> dict[Any, Any]:
    if source.is_dir():
        source = shards.model_in(source)
    if source.suffix.lower() == ".json":
        return shards.load(source, read, keep)
    with source.open("rb") as file, blamed_on(source):
        return _read(file, read, keep)


def _read(file: BinaryIO, read_tensor: Reader, keep: Callable[[str], bool]) -> dict[Any, Any]:
    header = safetensors.read_header(file)

    @functools.cache  # So that tied weights are one tensor again.
    def read(kind: str, name: str) -> Any:
        if name not in header.entries:
            raise MalformedError(f"its outline names the tensor {name!r}, which it lacks")
        if kind == "array":
            return safetensors.read_array(file, header, name)
        return read_tensor(file, header, name)

    if header.metadata.get(VERSION_KEY) != VERSIONS[1]:
        return {name: read("tensor", name) for name in header.entries if keep(name)}
    outline = safetensors.parse_json(header.metadata.get(_OUTLINE_KEY, ""), "its outline")
    state = built(outline, lambda kind, name, at: read(kind, name) if keep(at) else LEFT_OUT)
    if not isinstance(state, dict):
        raise MalformedError("its outline is not of a dict")
    return state
