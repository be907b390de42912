"""Finding plugins and asking each what it provides.

Each plugin is imported and called by itself, so a fault in one is traced to it and leaves out only
that one. A plugin arrives whole or not at all.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, NamedTuple

import pluggy

from uop.errors import PluginError
from uop.ir.args import Stage
from uop.plugins import hookspecs
from uop.plugins.passes import Pass, Tuner

if TYPE_CHECKING:
    from uop.ranks import WorldFactory
    from uop.runtime.device import Device
    from uop.runtime.meshes.mesh_plans import Partitioner
    from uop.runtime.meshes.transport import TransportFactory
    from uop.runtime.schedule import Scheduler


class PluginWarning(RuntimeWarning):
    """A plugin that was left out."""


class Failure(NamedTuple):
    """An installed plugin that could not be loaded."""

    plugin: str
    error: Exception

    def __str__(self) -> str:
        return f"plugin {self.plugin} was left out: {type(self.error).__name__}: {self.error}"


@dataclass(frozen=True, eq=False)
class Plugin:
    """What one plugin's hooks returned."""

    label: Callable[[], str]
    """Names it, for a message. That reads its distribution's metadata, which is slow."""
    module: str | None
    """The entry module, if it is an installed plugin."""
    devices: Mapping[str, Callable[[int], Device]]
    worlds: Mapping[str, WorldFactory]
    schedulers: Mapping[str, Scheduler]
    partitioners: Mapping[str, Partitioner]
    transports: Mapping[str, TransportFactory]
    passes: Mapping[str, Pass]
    tuners: Mapping[str, Tuner]
    frontends: Mapping[str, str]
    commands: Mapping[str, Callable[[list[str]], int]]
    observer: Callable[..., object] | None
    opened: dict[tuple[str, int], Device] = field(default_factory=dict)
    """Its devices by kind and index. Each is made once, and lasts as long as the plugin."""


def load_installed() -> tuple[tuple[Plugin, ...], tuple[Failure, ...]]:
    """The plugins of the entry-point group, by name, and those that failed."""
    plugins, failures = [], []
    for entry in sorted(entry_points(group=hookspecs.GROUP), key=lambda entry: entry.value):
        label = partial(_label, entry)
        try:
            source = entry.load()
            check_version(getattr(source, "HOOKS_VERSION", None))
            plugins.append(read_plugin(label, source, entry.module))
        except Exception as error:  # noqa: BLE001 - a plugin may fail in any way
            failures.append(Failure(label(), error))
    return tuple(plugins), tuple(failures)


def _label(entry: EntryPoint) -> str:
    return f"{entry.value} ({entry.dist.name})" if entry.dist else entry.value


def check_version(version: object) -> None:
    if version != hookspecs.HOOKS_VERSION:
        raise PluginError(
            f"its HOOKS_VERSION is {version!r}, and this uop takes {hookspecs.HOOKS_VERSION}"
        )


def read_plugin(label: Callable[[], str], source: object, module: str | None = None) -> Plugin:
    """Check an object's hooks against their specs, and call those that provide something."""
    manager = pluggy.PluginManager(hookspecs.GROUP)
    manager.add_hookspecs(hookspecs)
    try:
        manager.register(source, module)
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        raise PluginError(str(error)) from error
    hooks = manager.hook
    return Plugin(
        label,
        module,
        devices=_call_for_names(hooks.uop_devices, callable, "callables"),
        worlds=_call_for_names(hooks.uop_worlds, callable, "callables"),
        schedulers=_call_for_names(hooks.uop_schedulers, callable, "callables"),
        partitioners=_call_for_names(hooks.uop_private_partitioners, callable, "callables"),
        transports=_call_for_names(hooks.uop_transports, callable, "callables"),
        passes=_call_for_passes(hooks.uop_passes),
        tuners=_call_for_names(hooks.uop_private_tuners, callable, "callables"),
        frontends=_call_for_names(hooks.uop_frontends, _is_text, "names of modules"),
        commands=_call_for_names(hooks.uop_commands, callable, "callables"),
        observer=hooks.uop_after_pass if hooks.uop_after_pass.get_hookimpls() else None,
    )


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _call_for_names(
    hook: pluggy.HookCaller, accepts: Callable[[object], bool], values: str
) -> dict[str, Any]:
    found = hook() or {}
    if not isinstance(found, Mapping) or not all(
        _is_text(name) and accepts(value) for name, value in found.items()
    ):
        raise PluginError(f"{hook.name} must map names to {values}, and returned {found!r}")
    return dict(found)


def _is_pass(step: object) -> bool:
    """A bad name would otherwise fail the ordering, which all plugins share."""
    if not (isinstance(step, Pass) and isinstance(step.stage, Stage) and callable(step.run)):
        return False
    neighbours = [x if isinstance(x, tuple | list) else [x] for x in (step.after, step.before)]
    return all(map(_is_text, (step.name, *neighbours[0], *neighbours[1])))


def _call_for_passes(hook: pluggy.HookCaller) -> dict[str, Pass]:
    passes: dict[str, Pass] = {}
    for step in hook() or ():
        if not _is_pass(step):
            raise PluginError(f"{hook.name} must give Pass(name, stage, run), and gave {step!r}")
        if step.name in passes:
            raise PluginError(f"{hook.name} gave two passes named {step.name!r}")
        passes[step.name] = step
    return passes
