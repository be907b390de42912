"""Writing a command's result. A file is replaced whole, or left as it was."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from uop_tensor.files.replacing import replacing
from uop_tools.commands import CommandError


def check_target(target: Path, sources: Iterable[Path]) -> None:
    """Refuse before the work is done what could not be written after it."""
    name = repr(str(target))
    if target.is_dir():
        raise CommandError(f"cannot write {name}, which is a folder. Name a file.")
    if not target.parent.is_dir():
        raise CommandError(f"cannot write {name}: there is no folder {str(target.parent)!r}")
    if not (_is_special(target) or os.access(target.resolve().parent, os.W_OK)):
        raise CommandError(f"cannot write {name}: its folder is read-only")
    if target.exists() and any(source.exists() and source.samefile(target) for source in sources):
        raise CommandError(f"{name} is also an input, and would be lost. Name another output.")


def opened_target(target: Path) -> AbstractContextManager[BinaryIO]:
    return target.open("wb") if _is_special(target) else replacing(str(target))


def _is_special(target: Path) -> bool:
    """A pipe or a device is written to, never replaced."""
    return target.exists() and not target.is_file()
