"""Counts the statements of kernels before and after the optimiser, and plots the factors.

It fails if any kernel gets longer. The counts are exact, and the same on every machine.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from statements_kernels import EXAMPLES

from uop.ir import Group, Ops, Stage, UOp, verify
from uop_autodiff.kernels.adjoint import adjoint_of
from uop_codegen.linearize import linearize
from uop_codegen.optimize import optimize

_NAMES_ONLY = Group.SCOPE | {Ops.CONST, Ops.VARIABLE, Ops.PARAM, Ops.AFTER, Ops.SINK}


class Row(NamedTuple):
    name: str
    is_gradient: bool
    before: int
    after: int

    @property
    def label(self) -> str:
        return f"{self.name}, gradient" if self.is_gradient else self.name

    @property
    def factor(self) -> float:
        return self.before / self.after


def is_instruction(node: UOp) -> bool:
    """A carried or yielded value needs a move, and a version of memory needs nothing."""
    is_version = node.op in (Ops.CARRY, Ops.RESULT) and node.dtype.is_memory
    return node.op not in _NAMES_ONLY and not is_version


def count(kernel: UOp) -> int:
    verify(kernel, Stage.LOOPS)
    return sum(is_instruction(statement.node) for statement in linearize(kernel).walk())


def rows() -> Iterator[Row]:
    for name, (kernel, arguments, differentiated) in EXAMPLES.items():
        graph = kernel.graph(*arguments)
        yield Row(name, False, count(graph), count(optimize(graph)))
        if differentiated:
            backward = adjoint_of(graph, differentiated).backward.kernel
            yield Row(name, True, count(backward), count(optimize(backward)))


def draw(table: Sequence[Row], mean: float, path: Path) -> None:
    figure = Figure(figsize=(7.5, 1.2 + 0.19 * len(table)), layout="constrained")
    axes = figure.subplots()
    for is_gradient, kind, colour in ((False, "kernel", "#3b75af"), (True, "gradient", "#e08a2c")):
        chosen = {place: row for place, row in enumerate(table) if row.is_gradient == is_gradient}
        gains = [row.factor - 1 for row in chosen.values()]
        bars = axes.barh(list(chosen), gains, left=1, color=colour, label=kind)
        texts = [f"{row.factor:.2f}  ({row.before} → {row.after})" for row in chosen.values()]
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        axes.bar_label(bars, texts, padding=3, fontsize=7, bbox=backing)
    axes.axvline(mean, color="black", linestyle="--", lw=1, label=f"geometric mean, {mean:.2f}")
    axes.set_yticks(range(len(table)), [row.label for row in table], fontsize=8)
    axes.margins(x=0.22, y=0.01)
    axes.set_xlabel("statements before / statements after (higher is better)")
    axes.set_title(f"What the optimiser removes from {len(table)} kernels")
    axes.legend(loc="lower right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("docs/images/statements.png"))
    plot = parser.parse_args().plot

    table = sorted(rows(), key=lambda row: row.factor)
    mean = statistics.geometric_mean(row.factor for row in table)
    print("| kernel | before | after | factor |\n| --- | --- | --- | --- |")
    for row in reversed(table):
        print(f"| {row.label} | {row.before} | {row.after} | {row.factor:.2f} |")
    print(f"\nGeometric mean of {len(table)} kernels: {mean:.3f}. The plot is {plot}.")
    draw(table, mean, plot)
    if worse := [row.label for row in table if row.after > row.before]:
        raise SystemExit(f"The optimiser made these longer: {'; '.join(worse)}")


if __name__ == "__main__":
    main()
