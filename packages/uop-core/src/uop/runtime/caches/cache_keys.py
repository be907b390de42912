"""What compiled code depends on beside its graph, and so what every key must hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from uop.ir.node import UOp
from uop.ir.printers import to_table
from uop.plugins import registry
from uop.runtime.caches.disk_cache import DiskCache, digest, open_cache
from uop.runtime.description import Description
from uop.settings import Options


@lru_cache(maxsize=256)
def code_options(options: Options) -> Options:
    """The options that affect code, with the rest at their defaults. Passes see only these."""
    return dataclasses.replace(options, threads=None, device=None, math="default", cache_dir=None)


def disk_cache_for(options: Options) -> DiskCache | None:
    """None while the compiler is being watched, since a hit would hide its work."""
    if options.debug or options.verify or registry.is_observed():
        return None
    return open_cache(options.cache_dir)


def disk_key(kind: str, nodes: Sequence[UOp], devices: Iterable[str], options: Options) -> str:
    """A structural hash that is the same in every process. `devices` has one name for each node."""
    names = list(devices)
    machines = [_digest_of(registry.get_device(n).describe(options)) for n in dict.fromkeys(names)]
    return digest(kind, to_table(nodes), names, machines, repr(options), registry.fingerprint())


@lru_cache(maxsize=64)
def _digest_of(description: Description) -> str:
    return digest(_stable(description))


def _stable(part: Any) -> Any:
    """A description, or a part of one. The order of a set differs from process to process."""
    if dataclasses.is_dataclass(part):
        return [_stable(getattr(part, field.name)) for field in dataclasses.fields(part)]
    return sorted(map(repr, part)) if isinstance(part, frozenset) else repr(part)
