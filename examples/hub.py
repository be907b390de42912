"""What the examples of pretrained models share: their files, and printing text as it comes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from command_line import InputError

INSTALL_HINT = 'In a checkout of uop, run: pip install ".[examples]"'
Config = TypeVar("Config")


def find_folder(name: str, files: Sequence[str]) -> Path:
    """The folder of that name, or else that model of the Hugging Face hub, fetched once."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if folder.exists() or folder.is_absolute() or name.startswith("."):
            raise InputError(f"{name} is not a folder")
        folder = _fetch(name, files)
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise InputError(f"{folder} is not the folder of a model: it lacks {', '.join(missing)}")
    return folder


def _fetch(name: str, files: Sequence[str]) -> Path:
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise InputError(f"fetching {name} needs huggingface_hub. {INSTALL_HINT}") from None
    try:
        for file in files:
            cached = try_to_load_from_cache(name, file)
            path = cached if isinstance(cached, str) else hf_hub_download(name, file)
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is not a folder, and could not be fetched: {error}") from None
    return Path(path).parent


def load_tokenizer(folder: Path) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise InputError(f"this example needs tokenizers. {INSTALL_HINT}") from None
    if not hasattr(Tokenizer, "encode"):
        raise InputError(f"this example needs a release of tokenizers before 1.0. {INSTALL_HINT}")
    path = folder / "tokenizer.json"
    try:
        return Tokenizer.from_buffer(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not a tokenizer: {error}") from None


def read_config(path: Path, kind: type[Config], model: str, fixed: Mapping[str, Any]) -> Config:
    """The fields of a named tuple, from JSON. `fixed` has the only values that are implemented."""
    try:
        fields = json.loads(path.read_bytes())
        fields |= fields.get("rope_parameters") or {}  # Newer files keep these apart.
        config = kind(*(fields[name] for name in kind.__annotations__))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not the configuration of a {model} ({error!r})") from None
    for name, value in fixed.items():
        if fields.get(name, value) != value:
            raise InputError(f"{path} sets {name} to {fields[name]!r}, but {model} has {value!r}")
    return config


def print_tokens(tokens: Iterable[int], tokenizer: Any) -> None:
    pending: list[int] = []
    for token in tokens:
        pending.append(token)
        text = tokenizer.decode(pending)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # A character may span several tokens.
            print(text, end="", flush=True)
            pending.clear()
    print(tokenizer.decode(pending), flush=True)
