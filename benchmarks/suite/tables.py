"""Results as Markdown."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from suite.limits import Limits
from suite.results import Record, Results, ratio, rival, seconds_of
from suite.row import LIBRARIES
from suite.rows import all_rows
from suite.targets import is_at_the_limit, targets

LEGEND = (
    "A blank: the library's users would not use it for that row. *slow*: not run, since it takes "
    "seconds or compiles for minutes. \\*: one turn only, being over 5 times slower than the best. "
    "†: kept from an earlier run than the rest of its row."
)


def limits_of(results: Results) -> Limits | None:
    return Limits(results) if "peak" in results["limits"] else None


def in_order(part: Record) -> Record:
    return {row.name: part[row.name] for row in all_rows() if row.name in part}


def figure(value: float | None, unit: float = 1) -> str:
    """Three digits, and no exponent."""
    if not value:
        return "" if value is None else "0"
    return f"{value / unit:.{max(0, 2 - math.floor(math.log10(abs(value / unit))))}f}"


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> Iterator[str]:
    if body := list(lines):
        yield from (f"| {' | '.join(x)} |" for x in (header, ["---"] * len(header), *body))
        yield ""


def target_table(results: Results) -> Iterator[str]:
    def lines() -> Iterator[list[str]]:
        for x in targets(results, limits_of(results)):
            bound = f"at {'least' if x.is_floor else 'most'} {x.bound:.3g}"
            found = "" if x.figure is None else f"{x.figure:.2f}"
            yield [x.work, found, bound, x.verdict, x.note]

    return _table(("work", "figure", "target", "verdict", ""), lines())


def _cell(row: Record, library: str, field: str, unit: float) -> str:
    found = row["libraries"].get(library)
    if found is None:
        return "*slow*" if library in row["too_slow"] else ""
    if "error" in found:
        return "wrong" if found["error"].startswith("wrong") else "failed"
    marks = "†" * found.get("is_earlier", False)
    if field == "seconds" and len(found["turns"]) < len(_turns_of_uop(row)):
        marks += "\\*"
    return figure(found[field], unit) + marks


def _turns_of_uop(row: Record) -> Sequence[float]:
    return row["libraries"].get("uop", {}).get("turns", ())


def _by_library(
    title: str,
    rows: Record,
    field: str,
    unit: float,
    more: dict[str, Callable[[Record], str]] | None = None,
) -> Iterator[str]:
    shown = [x for x in LIBRARIES if any(x in row["libraries"] for row in rows.values())]
    more = more or {}
    lines = (
        [f"{name} ({row['size']})" if more else name]
        + [_cell(row, library, field, unit) for library in shown]
        + [column(row) for column in more.values()]
        for name, row in rows.items()
    )
    return _table([title, *(LIBRARIES[x] for x in shown), *more], lines)


def over_the_rival(row: Record) -> str:
    found, peer = ratio(row), rival(row)
    return f"{found:.2f} of {LIBRARIES[peer]}" if found and peer else ""


def _share(row: Record, limits: Limits | None) -> str:
    if limits is None or "uop" not in seconds_of(row):
        return ""
    both = ", both at it" if is_at_the_limit(row, limits) else ""
    return f"{limits.share(row, 'uop'):.0%} of {limits.name(row)}{both}"


def _limit_table(limits: Limits) -> Iterator[str]:
    yield f"Arithmetic peaks at {limits.flops / 1e9:.0f} GFLOP/s in float32.\n"
    sizes = [2**power for power in range(19, 30, 2)]
    lines = (
        [label, *(figure(limits.bandwidth(size, writes=writes), 1e9) for size in sizes)]
        for label, writes in (("reads", False), ("reads and writes", True))
    )
    yield from _table(["GB/s, by working set", *(f"{x / 2**20:g} MiB" for x in sizes)], lines)


def _starting_tables(results: Results) -> Iterator[str]:
    def cell(found: Record, field: str, unit: float) -> str:
        return "failed" if "error" in found else figure(found[field], unit)

    yield from _table(
        ("first call in a new process, in ms", "uop, empty cache", "uop, warm cache", "JAX"),
        (
            [name, *(cell(record[x], "seconds", 1e-3) for x in ("cold", "warm", "jax"))]
            for name, record in in_order(results["first"]).items()
        ),
    )
    yield from _table(
        ("compiling", "ms", "MB"),
        (
            [f"{name}, {x['size']}", cell(x, "first", 1e-3), cell(x, "peak", 1e6)]
            for name, graph in results["growth"].items()
            for x in graph.values()
        ),
    )
    yield from _table(
        ("attention's peak, in MB", "uop", "PyTorch"),
        (
            [size, *(cell(record[x], "peak", 1e6) for x in ("uop", "torch"))]
            for size, record in results["memory"].items()
        ),
    )
    labels = {
        "cold": "`import uop` and a first result, empty cache",
        "warm": "the same, warm cache",
        "torch": "`import torch`",
    }
    lines = ([labels[x], cell(found, "seconds", 1e-3)] for x, found in results["import"].items())
    yield from _table(("starting", "ms"), lines)


def failures(results: Results) -> Iterator[str]:
    for part in ("rows", "narrow"):
        for name, row in results[part].items():
            for library, found in row["libraries"].items():
                if "error" in found:
                    yield f"- {name}, in {LIBRARIES[library]}: {found['error'].splitlines()[0]}"


def report(results: Results) -> Iterator[str]:
    limits, rows = limits_of(results), in_order(results["rows"])
    yield from (f"{text}\n" for text in results["run"].values() if isinstance(text, str))
    yield "## Targets\n"
    yield from target_table(results)
    yield "## Rows\n"
    small = {name: row for name, row in rows.items() if row["kind"] == "small calls"}
    large = {name: row for name, row in rows.items() if name not in small}
    against = {"uop's time": over_the_rival}
    share = {"uop's share of the limit": lambda row: _share(row, limits)}
    yield from _by_library("in ms", large, "seconds", 1e-3, against | share)
    yield from _by_library("in µs", small, "seconds", 1e-6, against)
    yield from _by_library("AVX2, in ms", in_order(results["narrow"]), "seconds", 1e-3, against)
    yield f"{LEGEND}\n"
    yield from failures(results)
    if limits:
        yield "\n## Limits\n"
        yield from _limit_table(limits)
    yield "## First calls and memory\n"
    yield from _starting_tables(results)
    yield "Below, a library runs its rows in one process. Only the peers keep disk caches.\n"
    yield from _by_library("first call, in ms", rows, "first", 1e-3)
    yield from _by_library("peak beyond the inputs, in MB", large, "peak", 1e6)
