"""A model in several safetensors files, with an index of JSON that says which has each tensor."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath

from uop.errors import FileFormatError
from uop_tensor.files import safetensors
from uop_tensor.files.safetensors import MalformedError, Reader, blamed_on, without_repeats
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
    try:
        contents = json.loads(index.read_bytes(), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"it is not valid JSON ({error})") from None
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
    """Every header is checked before any tensor is read."""
    with blamed_on(index), ExitStack() as stack:
        wanted = {name: shard for name, shard in _weight_map(index).items() if keep(name)}
        paths = {shard: index.parent / shard for shard in wanted.values()}
        if missing := [repr(shard) for shard, path in paths.items() if not path.is_file()]:
            raise FileNotFoundError(f"{index} names files that are missing: {', '.join(missing)}")
        files = {shard: stack.enter_context(path.open("rb")) for shard, path in paths.items()}
        headers = {}
        for shard, file in files.items():
            with blamed_on(paths[shard]):
                headers[shard] = safetensors.read_header(file)
        lost = [
            f"{n!r} in {shard}" for n, shard in wanted.items() if n not in headers[shard].entries
        ]
        if lost:
            raise MalformedError(f"its shards lack tensors that it names: {', '.join(lost)}")
        tensors = {}
        for name, shard in wanted.items():
            with blamed_on(paths[shard]):
                tensors[name] = read(files[shard], headers[shard], name)
        return tensors
