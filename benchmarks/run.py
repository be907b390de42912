"""Measures uop beside its peers on this machine's CPU, and prints each target with its verdict.

Results go to a JSON file as they come. A later run replaces only what it measures.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
import time
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from suite import limits, starting, steady, tables
from suite.results import Record, Results, seconds_of
from suite.row import PEERS, Row
from suite.rows import all_rows
from suite.targets import FIRST_CALLS, NARROW

PARTS = ("limits", "rows", "first", "growth", "memory", "import", "narrow")
PACKAGES = ("numpy", "torch", "jax", "tinygrad", "numba", "taichi", "transformers", "llvmlite")
FIRST_CALL_SHRINK = 4
"""At these sizes a first call is nearly all compiling."""


def machine() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    name = model[1] if model else platform.machine()
    width = " with AVX-512" if " avx512f" in text else " with AVX2" if " avx2" in text else ""
    return f"{cores} cores of {name}{width}; {', '.join(map(_version, PACKAGES))}."


def _version(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"


def chosen(options: argparse.Namespace, sample: Iterable[str] = (), shrink: int = 1) -> list[Row]:
    """The rows that were asked for, or else the sample, or else all."""
    rows, words = all_rows(options.shrink * shrink), [word.lower() for word in options.only]
    if words:
        return [x for x in rows if any(word in f"{x.name}/{x.kind}".lower() for word in words)]
    return [row for row in rows if not sample or row.name in sample]


def run_rows(results: Results, part: str, options: argparse.Namespace) -> None:
    rows, wanted, variables = chosen(options), {"uop", *options.peers}, steady.NO_CACHE
    if part == "narrow":
        rows, variables = chosen(options, NARROW), variables | steady.AVX2
        wanted -= set(steady.CANNOT_BE_NARROWED)
    with steady.Workers(variables) as workers:
        for row in rows:
            began, measured = time.monotonic(), steady.measure(row, workers, wanted, options.rounds)
            record = results.put_row(part, row.name, measured)
            times = (f"{x} {tables.figure(took, 1e-3)}" for x, took in seconds_of(measured).items())
            line = f"{row.name:28} {tables.over_the_rival(record):22} ms: {', '.join(times)}"
            print(f"{line}  [{time.monotonic() - began:.0f} s]", flush=True)
            for library, found in measured["libraries"].items():
                if "error" in found:
                    print(f"  {library}: {found['error']}", flush=True)


def records(part: str, options: argparse.Namespace) -> Iterable[tuple[str, Record]]:
    few = min(options.rounds, 3)
    if part == "limits":
        return limits.probe(few, options.shrink)
    if part == "first":
        rows = (x for x in chosen(options, FIRST_CALLS, FIRST_CALL_SHRINK) if x.name in FIRST_CALLS)
        return ((row.name, starting.first_calls(row, few)) for row in rows)
    if part == "growth":
        return starting.growth(options.shrink)
    if part == "memory":
        return starting.attention_memory(options.shrink)
    return starting.imports(few).items()


def parse() -> argparse.Namespace:
    def names(known: tuple[str, ...]) -> object:
        def split(text: str) -> list[str]:
            words = [word for word in text.split(",") if word]
            if unknown := set(words) - set(known):
                raise argparse.ArgumentTypeError(f"{min(unknown)} is not in {','.join(known)}")
            return words

        return split

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", help="run the rows whose name or kind holds one of these words")
    add("--parts", type=names(PARTS), help=f"of {','.join(PARTS)}: all, or with words, rows")
    add("--narrow", action="store_true", help="only a sample, with every library held to AVX2")
    add("--peers", type=names(PEERS), default=PEERS, help=f"of {','.join(PEERS)}")
    add("--rounds", type=int, default=5)
    add("--shrink", type=int, default=1, help="divides the sizes, to check that the suite works")
    add("--results", type=Path, default=Path("build/benchmarks.json"))
    options = parser.parse_args()
    if min(options.rounds, options.shrink) < 1:
        parser.error("--rounds and --shrink must be at least 1")
    if not chosen(options):
        parser.error(f"no row has any of {options.only}: {'; '.join(x.name for x in all_rows())}")
    if options.parts is None:
        options.parts = ["narrow"] if options.narrow else ["rows"] if options.only else PARTS
    return options


def main() -> None:
    options = parse()
    results, run = Results(options.results), {"machine": machine(), "shrink": options.shrink}
    if results["run"] not in ({}, run):
        sys.exit(f"{results.path} is of {results['run']}, not {run}: delete it, or give --results")
    for name, value in run.items():
        results.put("run", name, value)
    print(run["machine"])
    for part in options.parts:
        print(f"\n{part}", flush=True)
        if part in ("rows", "narrow"):
            run_rows(results, part, options)
        else:
            for name, record in records(part, options):
                results.put(part, name, record)
    print("", *tables.target_table(results), *tables.failures(results), sep="\n")
    print(f"The results are in {results.path}. benchmarks/report.py makes tables and a plot.")
    rows = (*results["rows"].values(), *results["narrow"].values())
    sys.exit(any("error" in row["libraries"]["uop"] for row in rows))


if __name__ == "__main__":
    main()
