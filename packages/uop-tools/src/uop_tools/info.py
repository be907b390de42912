"""`uop info`: the devices and why any is unusable, the plugins, and the pipeline of passes."""

from __future__ import annotations

import itertools
import platform
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import uop
from uop import catalog
from uop.ir import Stage
from uop.plugins import registry
from uop.plugins.loading import Plugin
from uop.runtime.description import Description
from uop.runtime.profile_reports import aligned, size
from uop_tools.commands import parser_for


def main(arguments: list[str]) -> int:
    parser_for("info").parse_args(arguments)
    plugins = registry.plugins()
    print(f"uop {version('uop-core')}, Python {platform.python_version()}, {platform.machine()}")
    sections = {"Devices": _devices(plugins), "Plugins": _plugins(plugins), "Passes": _passes()}
    for heading, rows in sections.items():
        print(f"\n{heading}")
        print(aligned([(f"  {name}", text) for name, text in rows], text_columns=2) or "  none")
    return 0


def _devices(plugins: Sequence[Plugin]) -> Iterator[tuple[str, str]]:
    usable = uop.devices()
    kinds = [*catalog.DEVICES, *(kind for plugin in plugins for kind in plugin.devices)]
    for kind in dict.fromkeys(kinds):
        for name in [name for name in usable if name.partition(":")[0] == kind] or [kind]:
            try:
                # A `target` names an instruction set of one kind of device only.
                yield name, _summary(registry.get_device(name).describe(uop.Options()))
            except uop.UopError as error:
                yield name, f"unusable: {' '.join(str(error).split())}"


def _summary(device: Description) -> str:
    parts = [device.target]
    if device.grid is not None:
        parts += [f"{device.grid.units} units", f"{size(device.local_memory)} of local memory"]
    elif device.vector_bytes:
        parts.append(
            f"{device.vector_registers} vector registers of {8 * device.vector_bytes} bits"
        )
    if device.caches:
        parts.append(f"caches of {', '.join(map(size, device.caches))}")
    return "; ".join(parts)


def _plugins(plugins: Sequence[Plugin]) -> Iterator[tuple[str, str]]:
    for plugin in plugins:
        claims = {
            "devices": plugin.devices,
            "schedulers": plugin.schedulers,
            "passes": plugin.passes,
            "transports": plugin.transports,
            "worlds": plugin.worlds,
            "names": plugin.frontends,
            "commands": plugin.commands,
        }
        parts = [
            f"{len(names)} {kind}" if len(names) > 6 else f"{kind}: {', '.join(names)}"
            for kind, names in claims.items()
            if names
        ]
        yield plugin.label(), "; ".join(parts)
    for failure in registry.failures():
        yield failure.plugin, f"left out: {type(failure.error).__name__}: {failure.error}"


def _passes() -> Iterator[tuple[str, str]]:
    options = uop.current_options()
    for stage in Stage:
        enabled = registry.get_passes(stage, options)
        headings = itertools.chain([stage.name.lower()], itertools.repeat(""))
        for step in registry.get_passes(stage, uop.Options()):
            yield next(headings), step.name if step in enabled else f"{step.name} (off)"
        if stage is Stage.TENSOR:
            yield "scheduler", options.scheduler
