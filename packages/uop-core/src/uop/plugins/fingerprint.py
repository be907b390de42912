"""A digest that changes whenever the code of core or of a plugin does.

It reads the sizes and times of files, as Python does for its bytecode, and never their contents.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from importlib.util import find_spec

from uop.plugins.deferred import Deferred
from uop.plugins.loading import Plugin


def fingerprint_of(plugins: Iterable[Plugin]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    packages = {"uop"}
    for plugin in plugins:
        if plugin.module is None:
            # No file describes an object that was made at run time, so it matches nothing else.
            digest.update(os.urandom(16))
        else:
            digest.update(plugin.module.encode())
            packages.update(name.partition(".")[0] for name in (plugin.module, *_modules(plugin)))
    for package in sorted(packages):
        digest.update(repr(sorted(_stamps(package))).encode())
    return digest.hexdigest()


def _modules(plugin: Plugin) -> Iterator[str]:
    """Where its compiler code is, which need not be the package of its entry module."""
    runs = (step.run for step in plugin.passes.values())
    for code in (*plugin.devices.values(), *plugin.schedulers.values(), *runs):
        module = code.module if isinstance(code, Deferred) else getattr(code, "__module__", None)
        if module:
            yield module


def _stamps(package: str) -> Iterator[tuple[str, int, int]]:
    """The path, size and time of each file of a top-level package, without importing it."""
    spec = find_spec(package)
    if spec is None:
        return
    archive = getattr(spec.loader, "archive", None)
    pending = [archive] if archive else [*(spec.submodule_search_locations or [spec.origin or ""])]
    while pending:
        path = pending.pop()
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                pending += [
                    path + os.sep + name for name in os.listdir(path) if name != "__pycache__"
                ]
            else:
                yield path, status.st_size, status.st_mtime_ns
        except OSError:
            continue  # A dangling link, or a file that an editor has just removed.
