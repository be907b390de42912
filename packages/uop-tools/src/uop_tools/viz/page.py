"""A recording as one HTML file that needs no network.

All that came from the script travels as compressed JSON in base64, which can hold no markup, and
the page's code only ever sets it as text. The page's policy lets no other code run.
"""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
import linecache
from importlib import resources
from string import Template
from typing import Any

from uop.runtime.profile import Record
from uop.runtime.profile_reports import spans
from uop_tools.viz.recorder import Recorder, Unit
from uop_tools.viz.tables import Table

MAX_EVENTS = 200_000
"""The timeline shows the first so many. Each kernel's totals count them all."""
CONTEXT = 1
"""Lines that are shown before and after each of the user's."""
NO_UNIT = -1
_SCRIPTS = ("elements", "nodes", "layout", "graph", "timeline", "panels", "app")


def render_page(recorder: Recorder, title: str, status: int) -> str:
    text = json.dumps(_contents(recorder, title, status), separators=(",", ":"))
    script = "\n".join(['"use strict";', *(_static(f"{name}.js") for name in _SCRIPTS)])
    return Template(_static("page.html")).substitute(
        style=_static("page.css"),
        script=script,
        digest=_base64(hashlib.sha256(script.encode()).digest()),
        data=_base64(gzip.compress(text.encode(), compresslevel=4, mtime=0)),
    )


def _static(name: str) -> str:
    return (resources.files("uop_tools.viz") / "static" / name).read_text(encoding="utf-8")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _identity(record: Record) -> tuple[str, str, str]:
    return record.name, record.device, record.source


def _contents(recorder: Recorder, title: str, status: int) -> dict[str, Any]:
    units = list(recorder.units)
    owners: dict[tuple[str, str, str], Unit] = {}
    for unit in units:
        if unit.compile is not None:
            owners.setdefault(_identity(unit.compile), unit)
    launches: dict[Unit, list[Record]] = {}
    for launch in recorder.profile.launches:
        if (owner := owners.get(_identity(launch))) is not None:
            launches.setdefault(owner, []).append(launch)
    numbers = {unit: number for number, unit in enumerate(units)}
    lines = recorder.nodes.lines.items()
    return {
        "title": title,
        "status": status,
        "nodes": recorder.nodes.rows.items(),
        "labels": recorder.nodes.labels.items(),
        "rules": recorder.rules.items(),
        "lines": lines,
        "excerpts": _excerpts(lines),
        "units": [_unit(unit, launches.get(unit, []), numbers) for unit in units],
        "timeline": _timeline(recorder, {key: numbers[unit] for key, unit in owners.items()}),
    }


def _unit(unit: Unit, launches: list[Record], numbers: dict[Unit, int]) -> dict[str, Any]:
    steps = [
        {
            "name": step.name,
            "stage": step.stage.name.lower(),
            "root": step.root,
            "size": step.size,
            "rewrites": step.rewrites.kept,
            "omitted": step.rewrites.omitted,
        }
        for step in unit.steps
    ]
    return {
        "name": unit.name,
        "isKernel": unit.is_kernel,
        "steps": steps,
        "lines": sorted(unit.lines),
        "kernels": [numbers[kernel] for kernel in unit.kernels],
        "device": unit.compile.device if unit.compile else "",
        "source": unit.compile.source if unit.compile else "",
        "compileTime": unit.compile.time if unit.compile else 0,
        "calls": len(launches),
        "time": sum(launch.time for launch in launches),
        "flops": int(sum(launch.flops for launch in launches)),
        "bytes": int(sum(launch.bytes for launch in launches)),
    }


def _excerpts(lines: list[tuple[str, int]]) -> list[tuple[str, int, str]]:
    """A page may be passed on, so it holds no more of the user's files than it shows."""
    near = {(file, line + by) for file, line in lines for by in range(-CONTEXT, CONTEXT + 1)}
    found = [(file, line, linecache.getline(file, line)) for file, line in sorted(near)]
    return [(file, line, text.rstrip()) for file, line, text in found if text]


def _timeline(recorder: Recorder, units: dict[tuple[str, str, str], int]) -> dict[str, Any]:
    bars = sorted(spans(recorder.profile), key=lambda span: span.event.start)
    tracks: Table[tuple[str, str]] = Table()
    names: Table[str] = Table()
    events = [
        (
            tracks.number((track, category)),
            names.number(name),
            units.get(_identity(event), NO_UNIT) if isinstance(event, Record) else NO_UNIT,
            round(event.start - bars[0].event.start, 9),
            round(event.time, 9),
        )
        for track, category, name, event in bars[:MAX_EVENTS]
    ]
    omitted = len(bars) - len(events)
    return {"tracks": tracks.items(), "names": names.items(), "events": events, "omitted": omitted}
