"""The error for a source that a device's compiler rejects."""

from __future__ import annotations

import tempfile

from uop.errors import CompileError


def compiler_failure(
    compiler: str, kernel: str, source: str, suffix: str, log: str
) -> CompileError:
    """It has the log, and the name of a file that holds the source."""
    try:
        with tempfile.NamedTemporaryFile(prefix="uop-", suffix=suffix, delete=False) as file:
            file.write(source.encode())
        where = f"Its source is saved in {file.name}"
    except OSError as error:
        where = f"Its source could not be saved ({error}), and is:\n{source}"
    return CompileError(f"{compiler} could not compile {kernel}:\n{log.strip()}\n{where}")
