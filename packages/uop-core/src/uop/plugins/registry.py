"""Devices, schedulers, passes, frontends and commands, by name.

Plugins are loaded at the first question. Answers do not depend on the order of installation. Any
thread may ask, and so may a forked child; an answer that is known takes no lock.
"""

from __future__ import annotations

import re
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from uop import catalog
from uop.errors import (
    DeviceError,
    MissingPackageError,
    OptionError,
    PluginError,
    UnusableDeviceError,
)
from uop.plugins.hookspecs import HOOKS_VERSION
from uop.plugins.index import Index
from uop.plugins.loading import (
    Failure,
    Plugin,
    PluginWarning,
    check_version,
    load_installed,
    read_plugin,
)
from uop.runtime.device import MESH_JOINER, MOST_PARTS, Device
from uop.runtime.locks import after_fork
from uop.settings import Options, current_options

if TYPE_CHECKING:
    from uop.ir import Stage, UOp
    from uop.plugins.passes import Pass, Tuner
    from uop.ranks import WorldFactory
    from uop.runtime.meshes.mesh_plans import Partitioner
    from uop.runtime.meshes.transport import TransportFactory
    from uop.runtime.schedule import Scheduler

__all__ = ["PluginWarning", "commands", "failures", "get_device", "get_scheduler", "plugged"]

_DEVICE_NAME = re.compile(r"(?P<kind>[^:]+)(:(?P<number>[0-9]+))?")


class _State:
    """The index in force, and the lock under which it is replaced and devices are opened."""

    def __init__(self) -> None:
        self.index: Index | None = None
        self.unlock()

    def unlock(self) -> None:
        """A forked child must not wait for a thread that it did not inherit."""
        self.lock = threading.RLock()
        self.loading = False

    def load(self) -> Index:
        with self.lock:
            if self.index is None:
                if self.loading:
                    raise PluginError("a plugin cannot use the registry while it is being loaded")
                self.loading = True
                try:
                    self.index = Index(*load_installed())
                finally:
                    self.loading = False
                for failure in self.index.failures:
                    warnings.warn(f"uop's {failure}", PluginWarning, stacklevel=1)
            return self.index


_state = _State()
after_fork(_state.unlock)


def _index() -> Index:
    return _state.index or _state.load()


def get_device(name: str | None = None) -> Device:
    """The one object for a device. `cpu:0` is `cpu`, and `None` is what the options choose."""
    index = _index()
    if name is None:
        name = current_options().device
    elif not isinstance(name, str):
        raise DeviceError(f"a device is a name such as 'cpu' or 'cpu:0', not {name!r}")
    device = index.resolved.get(name)
    if device is None:
        device = _default_device(index) if name is None else _named_device(index, name)
        index.resolved[name] = device
    return device


def devices() -> list[str]:
    """The names of the devices that can be used. This loads every backend."""
    return [device.name for device in _usable_devices(_index())]


def _default_device(index: Index) -> Device:
    if catalog.DEFAULT_DEVICE not in index.devices:
        for device in _usable_devices(index):
            return device
    return _named_device(index, catalog.DEFAULT_DEVICE)


def _named_device(index: Index, name: str) -> Device:
    if MESH_JOINER in name:
        from uop.runtime.meshes.mesh import open_mesh  # noqa: PLC0415

        with _state.lock:
            return open_mesh(name, index.resolved)
    parts = _DEVICE_NAME.fullmatch(name)
    if parts and parts["kind"] in index.devices:
        return _open(index, parts["kind"], int(parts["number"] or 0))
    if parts and parts["kind"] in catalog.DEVICES:
        catalog.DEVICES[parts["kind"]].require(f"device {name!r}")
    raise DeviceError(f"uop has no device {name!r}. {index.describe('devices', index.devices)}")


def _usable_devices(index: Index) -> Iterator[Device]:
    for kind in index.devices:
        for number in range(MOST_PARTS):
            try:
                device = _open(index, kind, number)
            except UnusableDeviceError:
                continue
            except DeviceError:
                break
            if device.base is not None:  # A part of one that is listed already.
                break
            yield device


def _open(index: Index, kind: str, number: int) -> Device:
    plugin = index.devices[kind]
    with _state.lock:
        if (kind, number) not in plugin.opened:
            try:
                plugin.opened[kind, number] = plugin.devices[kind](number)
            except DeviceError:
                raise
            except Exception as error:
                raise DeviceError(
                    f"plugin {plugin.label()} could not open device '{kind}:{number}': "
                    f"{type(error).__name__}: {error}"
                ) from error
        return plugin.opened[kind, number]


def get_scheduler(name: str) -> Scheduler:
    index = _index()
    if name not in index.schedulers:
        if name in catalog.SCHEDULERS:
            catalog.SCHEDULERS[name].require(f"scheduler {name!r}")
        choices = index.describe("schedulers", index.schedulers)
        raise OptionError(f"uop has no scheduler {name!r}. {choices}")
    return index.schedulers[name].schedulers[name]


def get_partitioner() -> Partitioner:
    index = _index()
    for name, owner in index.partitioners.items():
        return owner.partitioners[name]
    catalog.SCHEDULERS["fuse"].require("sharding")
    raise PluginError(f"sharding needs a plugin. {index.describe('partitioners', ())}")


def transports() -> list[TransportFactory]:
    return [owner.transports[name] for name, owner in _index().transports.items()]


def tuners() -> list[Tuner]:
    return [owner.tuners[name] for name, owner in _index().tuners.items()]


def get_passes(stage: Stage, options: Options) -> tuple[Pass, ...]:
    """The enabled passes of a stage, in order. Turning one off never reorders the others."""
    index = _index()
    _check_pass_names(index, options.disabled_passes)
    return tuple(
        step
        for step in index.pipeline
        if step.stage is stage
        and step.name not in options.disabled_passes
        and (options.optimize or not step.optimization)
    )


def _check_pass_names(index: Index, names: Iterable[str]) -> None:
    for name in names:
        if name not in index.passes:
            choices = index.describe("passes", (step.name for step in index.pipeline))
            raise OptionError(f"uop has no pass {name!r} to disable. {choices}")


def check_names(options: Options, changed: Collection[str]) -> None:
    """Raise `OptionError` if one of the changed options names something that is not there."""
    try:
        if "device" in changed and options.device is not None:
            get_device(options.device)
        if "target" in changed and options.target is not None:
            index = _index()
            device = get_device(options.device) if options.device else _default_device(index)
            device.describe(options)
        if "scheduler" in changed:
            get_scheduler(options.scheduler)
    except (DeviceError, MissingPackageError) as error:
        raise OptionError(str(error)) from error
    if "disabled_passes" in changed:
        _check_pass_names(_index(), options.disabled_passes)


def frontends() -> Mapping[str, str]:
    """The module behind each name that a plugin adds to `uop`."""
    return {name: owner.frontends[name] for name, owner in _index().frontends.items()}


def commands() -> Mapping[str, Callable[[list[str]], int]]:
    return {name: owner.commands[name] for name, owner in _index().commands.items()}


def worlds() -> list[WorldFactory]:
    return [owner.worlds[name] for name, owner in _index().worlds.items()]


def plugins() -> tuple[Plugin, ...]:
    return _index().plugins


def failures() -> tuple[Failure, ...]:
    """The installed plugins that were left out, each with its error."""
    return _index().failures


def is_observed() -> bool:
    """Whether a plugin wants to see the result of each pass."""
    return bool(_index().observers)


def notify_after_pass(name: str, stage: Stage, graph: UOp) -> None:
    for observer in _index().observers:
        observer(name=name, stage=stage, graph=graph)


def fingerprint() -> str:
    """Changes with the code of core and of every plugin, so it can key compiled programs."""
    return (_state.index or _state.load()).fingerprint


@contextmanager
def plugged(source: object) -> Iterator[None]:
    """Add an object with hooks as a plugin, for every thread, until the block ends.

    It need not state `HOOKS_VERSION`. A fault in it is raised, where an installed one is left out.
    """
    check_version(getattr(source, "HOOKS_VERSION", HOOKS_VERSION))
    plugin = read_plugin(lambda: getattr(source, "__name__", type(source).__name__), source)
    with _state.lock:
        before = _index()
        during = _state.index = Index((*before.plugins, plugin), before.failures)
    try:
        yield
    finally:
        with _state.lock:
            now = _index()
            others = tuple(other for other in now.plugins if other is not plugin)
            # Blocks in different threads need not end in the order of a stack.
            _state.index = before if now is during else Index(others, now.failures)
