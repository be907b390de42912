"""Writes the tables and the plot of what `run.py` measured."""

from __future__ import annotations

import argparse
from pathlib import Path

from suite import plot, tables
from suite.results import Results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("build/benchmarks.json"))
    parser.add_argument("--tables", type=Path, default=Path("build/benchmarks.md"))
    parser.add_argument("--plot", type=Path, default=Path("docs/images/benchmarks.png"))
    options = parser.parse_args()
    if not options.results.is_file():
        parser.error(f"there is no {options.results}: run `nox -s bench` first")
    results = Results(options.results)
    options.tables.parent.mkdir(parents=True, exist_ok=True)
    options.tables.write_text("\n".join(tables.report(results)), encoding="utf-8")
    print(f"Written: {options.tables}")
    if plot.draw(results, options.plot):
        print(f"Written: {options.plot}")


if __name__ == "__main__":
    main()
