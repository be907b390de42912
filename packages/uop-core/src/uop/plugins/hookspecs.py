"""Every hook that a plugin may implement. All that is built in arrives through these too.

A plugin is a module in the entry-point group `uop`. It sets `HOOKS_VERSION`, and marks its hooks
with `hookimpl`. The hooks that return something are called once, when the plugin is loaded.
Those named `private` pass the runtime's own types, so they are for uop's packages alone.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

    from uop.ir import Stage, UOp
    from uop.plugins.passes import Pass, Tuner
    from uop.ranks import WorldFactory
    from uop.runtime.device import Device
    from uop.runtime.meshes.mesh_plans import Partitioner
    from uop.runtime.meshes.transport import TransportFactory
    from uop.runtime.schedule import Scheduler

GROUP = "uop"
HOOKS_VERSION = 1
"""If it rises, plugins that state an earlier one must still be served."""

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec(firstresult=True)
def uop_devices() -> Mapping[str, Callable[[int], Device]]:
    """Factories by kind of device. One takes an index, and raises `DeviceError` for a bad one."""


@hookspec(firstresult=True)
def uop_worlds() -> Mapping[str, WorldFactory]:
    """Ways to join the other ranks, by name. Under a launcher, `import uop` tries each once."""


@hookspec(firstresult=True)
def uop_schedulers() -> Mapping[str, Scheduler]:
    """Schedulers, by the name that the option `scheduler` picks."""


@hookspec(firstresult=True)
def uop_private_partitioners() -> Mapping[str, Partitioner]:
    """Ways to divide a graph among the devices of a mesh. The first by name is used."""


@hookspec(firstresult=True)
def uop_transports() -> Mapping[str, TransportFactory]:
    """Ways to reach a mesh's members in other processes. Each is asked about every new mesh."""


@hookspec(firstresult=True)
def uop_passes() -> Iterable[Pass]:
    """Passes. Their order comes from `before` and `after`, not from this list."""


@hookspec(firstresult=True)
def uop_private_tuners() -> Mapping[str, Tuner]:
    """Ways to measure the choices that passes offer. The option `tune` uses the first by name."""


@hookspec(firstresult=True)
def uop_frontends() -> Mapping[str, str]:
    """For each name to expose as `uop.<name>`, the module that has an attribute of that name."""


@hookspec(firstresult=True)
def uop_commands() -> Mapping[str, Callable[[list[str]], int]]:
    """Commands by name. One takes its arguments and returns an exit status."""


@hookspec
def uop_after_pass(name: str, stage: Stage, graph: UOp) -> None:
    """Observe the graph that a pass returned. A cached program runs no passes."""
