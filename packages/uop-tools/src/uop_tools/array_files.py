"""Reading and writing `.npy` and `.npz` files.

`np.load` allocates whatever a header declares. Here memory grows only with the bytes that have
been read, and nothing is ever unpickled.
"""

from __future__ import annotations

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from uop.errors import FileFormatError
from uop_tools.commands import CommandError
from uop_tools.files import opened_target

Array = NDArray[Any]
SUFFIXES = (".npy", ".npz")
_CHUNK = 2**24
_LONGEST_HEADER = 2**14
_LONGEST_NAME = 2**16 - 1 - len(".npy")
_DAMAGE = (
    *(ValueError, TypeError, SyntaxError, EOFError, OverflowError, RuntimeError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
"""What NumPy and `zipfile` raise for bytes that they cannot read."""


def read_npy(path: Path) -> Array:
    with _reading(path, ".npy") as file:
        return _read_array(file, path.stat().st_size if path.is_file() else math.inf)


def read_npz(path: Path) -> dict[str, Array]:
    arrays = {}
    with _reading(path, ".npz") as file, zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as member:
                arrays[entry.filename.removesuffix(".npy")] = _read_array(member, entry.file_size)
    return arrays


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise CommandError(f"cannot read {str(path)!r}: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise FileFormatError(f"{str(path)!r} is not a usable {kind} file: {error}") from error


def _read_array(file: IO[bytes], file_size: float) -> Array:
    head = io.BytesIO(file.read(_LONGEST_HEADER))
    is_first = npy.read_magic(head) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(head)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype}, and a model takes booleans and real numbers")
    if min(shape, default=0) < 0:
        raise ValueError(f"it declares the shape {shape}")
    declared, held = math.prod(shape) * dtype.itemsize, file_size - head.tell()
    data = bytearray(head.read(declared if declared <= held else 0))
    while len(data) < declared <= held:
        chunk = file.read(min(declared - len(data), _CHUNK))
        data += chunk
        held = held if chunk else len(data)
    if held < declared:
        raise ValueError(f"it declares {dtype} {shape}, or {declared} bytes, and holds {held}")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
    return array.astype(dtype.newbyteorder("="), copy=False)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """`np.savez` takes names as keywords, and so cannot store one that is called `file`."""
    for name in arrays if path.suffix == ".npz" else ():
        if "\0" in name or len(name.encode()) > _LONGEST_NAME:
            raise CommandError(
                f"a .npz file cannot hold the name {name[:80]!r}. Rename the output."
            )
    with opened_target(path) as file:
        if path.suffix == ".npy":
            (array,) = arrays.values()
            np.save(file, array, allow_pickle=False)
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
