"""Registers MPI as a way to join other ranks, and to reach their shards."""

from collections.abc import Callable, Mapping
from typing import Any

from uop.plugins import hookimpl, lazy

HOOKS_VERSION = 1


@hookimpl
def uop_worlds() -> Mapping[str, Callable[[], Any]]:
    return {"mpi": lazy("uop_mpi.joining:join")}


@hookimpl
def uop_transports() -> Mapping[str, Callable[[tuple[str, ...]], Any]]:
    return {"mpi": lazy("uop_mpi.joining:transport_for")}
