"""`save` and `load`: checkpoints are safetensors files, and nothing is ever unpickled."""

from __future__ import annotations

import functools
import json
import os
import pathlib
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from uop_tensor.files import safetensors, shards
from uop_tensor.files.outline import LEFT_OUT, Outliner, built
from uop_tensor.files.replacing import replacing
from uop_tensor.files.safetensors import VERSION_KEY, VERSIONS, MalformedError, Path, blamed_on
from uop_tensor.tensor import device_named

_OUTLINE_KEY = "uop_outline"


def save(tensors: Mapping[Any, Any], path: Path) -> None:
    """Write a dict of tensors, or of nested state. The file is replaced whole, or not at all.

    State is tensors, NumPy arrays, numbers, strings and `None`, in dicts, lists and tuples.
    """
    if not isinstance(tensors, Mapping):
        hint = " Save its .state_dict()." if hasattr(tensors, "state_dict") else ""
        raise TypeError(
            f"save takes a dict of tensors and then a path, not {type(tensors).__name__}.{hint}"
        )
    outliner = Outliner()
    try:
        outline = outliner.outline(tensors)
    except RecursionError:
        raise ValueError("save cannot write state that contains itself") from None
    metadata = {VERSION_KEY: VERSIONS[0]}
    if outline != {"dict": [(name, {"tensor": name}) for name in outliner.arrays]}:
        metadata = {VERSION_KEY: VERSIONS[1], _OUTLINE_KEY: json.dumps(outline)}
    with replacing(os.fspath(path)) as file:
        safetensors.write(file, outliner.arrays, metadata)


def load(
    path: Path, *, device: str | None = None, keep: Callable[[str], bool] | None = None
) -> dict[Any, Any]:
    """What `save` wrote, or the tensors of any safetensors file, index of shards or model's folder.

    `keep` says by its name whether to read a tensor. A nested name is its keys, joined by dots.
    """
    device, source, keep = device_named(device), pathlib.Path(path), keep or (lambda name: True)
    if source.is_dir():
        source = shards.model_in(source)
    if source.suffix.lower() == ".json":
        return shards.load(source, device, keep)
    with source.open("rb") as file, blamed_on(source):
        return _read(file, device, keep)


def _read(file: BinaryIO, device: str, keep: Callable[[str], bool]) -> dict[Any, Any]:
    header = safetensors.read_header(file)

    @functools.cache  # So that tied weights are one tensor again.
    def read(kind: str, name: str) -> Any:
        if name not in header.entries:
            raise MalformedError(f"its outline names the tensor {name!r}, which it lacks")
        if kind == "array":
            return safetensors.read_array(file, header, name)
        return safetensors.read_tensor(file, header, name, device)

    if header.metadata.get(VERSION_KEY) != VERSIONS[1]:
        return {name: read("tensor", name) for name in header.entries if keep(name)}
    try:
        outline = json.loads(header.metadata.get(_OUTLINE_KEY, ""))
        state = built(outline, lambda kind, name, at: read(kind, name) if keep(at) else LEFT_OUT)
    except (json.JSONDecodeError, RecursionError) as error:
        raise MalformedError(f"its outline is damaged ({error})") from None
    if not isinstance(state, dict):
        raise MalformedError("its outline is not of a dict")
    return state
