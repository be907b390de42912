"""A profile as a table and as a Chrome trace. Only a report imports this module."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from uop.runtime.profile import Profile, Record, Transfer


class Total(NamedTuple):
    """The launches of one kernel, added up."""

    name: str
    device: str
    calls: int
    time: float
    flops: int
    bytes: int


def added(name: str, device: str, parts: Sequence[Record | Total]) -> Total:
    return Total(
        name,
        device,
        sum(part.calls if isinstance(part, Total) else 1 for part in parts),
        sum(part.time for part in parts),
        sum(part.flops for part in parts),
        sum(part.bytes for part in parts),
    )


def totals(launches: Iterable[Record]) -> list[Total]:
    """Longest first. Kernels that share a name are told apart by their source."""
    groups: dict[tuple[str, str, str], list[Record]] = {}
    for launch in launches:
        groups.setdefault((launch.name, launch.device, launch.source), []).append(launch)
    found = [added(name, device, group) for (name, device, _), group in groups.items()]
    return sorted(found, key=lambda total: -total.time)


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def size(nbytes: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes:.0f} B"


def rate(amount: float, seconds: float) -> str:
    """In thousands of millions a second."""
    return f"{amount / seconds / 1e9:.1f}" if amount and seconds else "-"


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def aligned(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """The first `text_columns` go to the left, and the others, being numbers, to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
    return "\n".join(line.rstrip() for line in lines)


def table(records: Profile, rows: int | None) -> str:
    if rows is not None and rows < 0:
        raise ValueError(f"a table cannot have {rows} rows. Give None to show every kernel.")
    parts = []
    if records.launches:
        parts.append(_kernel_table(totals(records.launches), rows))
    if records.transfers:
        parts.append(_transfer_table(records.transfers))
    running = sum(launch.time for launch in records.launches)
    compiling = sum(record.time for record in records.compiles)
    parts.append(
        f"{counted(len(records.launches), 'launch', 'launches')} in {duration(running)}, "
        f"{counted(len(records.compiles), 'compile')} in {duration(compiling)}"
    )
    return "\n\n".join(parts)


def _kernel_table(kernels: list[Total], rows: int | None) -> str:
    whole = sum(kernel.time for kernel in kernels)
    if rows is not None and (rest := kernels[rows:]):
        kernels = [*kernels[:rows], added(f"{len(rest)} more", "", rest)]
    lines = [("kernel", "device", "calls", "time", "share", "each", "GFLOP/s", "GB/s")]
    for name, device, calls, time, flops, moved in kernels:
        share = f"{time / whole:.1%}" if whole else "-"
        times = duration(time), share, duration(time / calls)
        lines.append((name, device, str(calls), *times, rate(flops, time), rate(moved, time)))
    return aligned(lines, text_columns=2)


def _transfer_table(transfers: Iterable[Transfer]) -> str:
    routes: dict[tuple[str, str, str], list[Transfer]] = {}
    for transfer in transfers:
        routes.setdefault((transfer.kind, transfer.source, transfer.target), []).append(transfer)
    lines = [("transfer", "from", "to", "count", "size", "time", "GB/s")]
    for route, group in routes.items():
        moved, time = sum(each.bytes for each in group), sum(each.time for each in group)
        lines.append((*route, str(len(group)), size(moved), duration(time), rate(moved, time)))
    return aligned(lines, text_columns=3)


class Span(NamedTuple):
    """A bar of a timeline."""

    track: str
    category: str
    name: str
    event: Record | Transfer


def spans(records: Profile) -> Iterator[Span]:
    for record in records.compiles:
        yield Span("compiler", "compile", record.name, record)
    for record in records.launches:
        yield Span(record.device, "launch", record.name, record)
    for transfer in records.transfers:
        yield Span(f"{transfer.source} to {transfer.target}", "transfer", transfer.kind, transfer)


def write_chrome_trace(records: Profile, path: str | os.PathLike[str]) -> None:
    """Each track is a thread of the trace. Times are microseconds from the first event."""
    bars = sorted(spans(records), key=lambda span: span.event.start)
    tracks = {name: number for number, name in enumerate(dict.fromkeys(s.track for s in bars))}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", "pid": os.getpid(), "tid": tid, "args": {"name": name}}
        for name, tid in tracks.items()
    ]
    for track, category, name, event in bars:
        details = {"bytes": int(event.bytes)}
        if isinstance(event, Record):
            details["flops"] = int(event.flops)
        events.append(
            {
                "ph": "X",
                "name": name,
                "cat": category,
                "pid": os.getpid(),
                "tid": tracks[track],
                "ts": (event.start - bars[0].event.start) * 1e6,
                "dur": event.time * 1e6,
                "args": details,
            }
        )
    Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
