"""Files that outlive the process, and that may vanish or be damaged at any time.

An entry is a checksum, then JSON, then raw bytes. It is written under another name and renamed, so
a reader sees all of it or none. No failure here is an error: the caller compiles instead.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

MAX_BYTES = 512 * 2**20
_FOLDER = "compiled-1"
"""Only this folder is ever made private or pruned, never the one that the user named."""
_CHECKSUM_BYTES = 32

_written: dict[Path, int] = {}
"""The bytes that this process has added to each folder since it last pruned it."""


def digest(*parts: Any) -> str:
    """A key, from anything that JSON can hold."""
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=20).hexdigest()


def open_cache(cache_dir: str | None) -> DiskCache | None:
    """`None` if the cache is off, cannot be made, or could hold someone else's machine code."""
    if cache_dir == "":
        return None
    try:
        if cache_dir is None:
            root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uop"
        else:
            root = Path(cache_dir).expanduser()
        folder = root / _FOLDER
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError, ValueError):
        return None
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return None
    return DiskCache(folder)


class DiskCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self, key: str) -> tuple[Any, list[bytes]] | None:
        path = self.folder / key
        try:
            # The size of a pipe is 0, and opening one would wait for ever.
            data = path.read_bytes() if 0 < path.stat().st_size <= MAX_BYTES else b""
        except OSError:
            return None
        body = data[_CHECKSUM_BYTES:]
        if data[:_CHECKSUM_BYTES] != _checksum(key, body):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # Pruning goes by the time of last use.
        text, _, raw = body.partition(b"\n")
        value, lengths = json.loads(text)
        blobs, start = [], 0
        for length in lengths:
            blobs.append(raw[start : start + length])
            start += length
        return value, blobs

    def store(self, key: str, value: Any, blobs: Sequence[bytes]) -> None:
        body = b"".join([json.dumps([value, [*map(len, blobs)]]).encode(), b"\n", *blobs])
        with contextlib.suppress(OSError):
            handle, temporary = tempfile.mkstemp(dir=self.folder, prefix="partial-")
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(_checksum(key, body) + body)
                os.replace(temporary, self.folder / key)
            except BaseException:
                _remove(temporary)
                raise
        # Listing the folder is slow, so it is done at the first write and then now and again.
        _written[self.folder] = _written.get(self.folder, MAX_BYTES) + len(body)
        if _written[self.folder] > MAX_BYTES // 8:
            _written[self.folder] = 0
            self._prune(MAX_BYTES - MAX_BYTES // 4)

    def _prune(self, limit: int) -> None:
        files = []
        with contextlib.suppress(OSError), os.scandir(self.folder) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    status = entry.stat()
                    files.append((status.st_mtime_ns, status.st_size, entry.path))
        total = 0
        for _, size, path in sorted(files, reverse=True):
            total += size
            if total > limit:
                _remove(path)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.blake2b(key.encode() + body, digest_size=_CHECKSUM_BYTES).digest()
