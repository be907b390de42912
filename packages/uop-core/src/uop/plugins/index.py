"""A fixed set of plugins, indexed by the names that they claim.

An index is replaced, never changed, when the set changes, so what it caches cannot go stale.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from uop.errors import PluginError
from uop.plugins.fingerprint import fingerprint_of
from uop.plugins.loading import Failure, Plugin
from uop.plugins.ordering import order_passes

if TYPE_CHECKING:
    from uop.runtime.device import Device


class Index:
    def __init__(self, plugins: tuple[Plugin, ...], failures: tuple[Failure, ...]) -> None:
        self.plugins = plugins
        self.failures = failures
        self.devices = self._owners("device", lambda plugin: plugin.devices)
        self.worlds = self._owners("world", lambda plugin: plugin.worlds)
        self.schedulers = self._owners("scheduler", lambda plugin: plugin.schedulers)
        self.partitioners = self._owners("partitioner", lambda plugin: plugin.partitioners)
        self.transports = self._owners("transport", lambda plugin: plugin.transports)
        self.passes = self._owners("pass", lambda plugin: plugin.passes)
        self.tuners = self._owners("tuner", lambda plugin: plugin.tuners)
        self.frontends = self._owners("frontend name", lambda plugin: plugin.frontends)
        self.commands = self._owners("command", lambda plugin: plugin.commands)
        self.pipeline = order_passes(owner.passes[name] for name, owner in self.passes.items())
        self.observers = tuple(plugin.observer for plugin in plugins if plugin.observer)
        self.resolved: dict[str | None, Device] = {}
        """Devices by each spelling that has been asked for."""

    def _owners(self, kind: str, claims: Callable[[Plugin], Iterable[str]]) -> dict[str, Plugin]:
        owners: dict[str, Plugin] = {}
        for plugin in self.plugins:
            for name in claims(plugin):
                if owners.setdefault(name, plugin) is not plugin:
                    raise PluginError(
                        f"the {kind} {name!r} is claimed by two plugins, {owners[name].label()} "
                        f"and {plugin.label()}. Remove one of them."
                    )
        return dict(sorted(owners.items()))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.plugins)

    def describe(self, kind: str, names: Iterable[str]) -> str:
        """For an error: what there is to choose from, and the plugins that might have had more."""
        installed = f"Installed {kind}: {', '.join(names) or 'none'}."
        return installed + "".join(f"\nThe {failure}" for failure in self.failures)
