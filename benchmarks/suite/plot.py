"""One picture of the results: uop's time over the fastest peer's, for each row."""

from __future__ import annotations

import statistics
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from suite.results import Results, ratio
from suite.tables import in_order, limits_of, over_the_rival
from suite.targets import OWN_TARGETS, is_at_the_limit

FASTER, SLOWER, LIMITED = "#2166ac", "#d6604d", "#999999"
TICKS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8)


def draw(results: Results, path: Path) -> bool:
    """Whether there was anything to draw."""
    limits, rows = limits_of(results), in_order(results["rows"])
    ratios = {
        name: found
        for name, row in rows.items()
        if row["kind"] not in OWN_TARGETS and (found := ratio(row))
    }
    if not ratios:
        return False
    figure = Figure(figsize=(8, 1.6 + 0.2 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    kinds = [rows[name]["kind"] for name in ratios]
    for place, (name, found) in enumerate(ratios.items()):
        colour = FASTER if found <= 1 else SLOWER
        colour = LIMITED if is_at_the_limit(rows[name], limits) else colour
        axes.barh(place, found - 1, 0.7, left=1, color=colour)
        label = over_the_rival(rows[name])
        axes.text(max(found, 1) * 1.03, place, label, va="center", fontsize=7)
        if place and kinds[place] != kinds[place - 1]:
            axes.axhline(place - 0.5, color="#dddddd", linewidth=0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS])
    axes.minorticks_off()
    axes.set_xlim(min(0.5, *ratios.values()) / 1.1, max(1, *ratios.values()) * 2.4)
    axes.set_yticks(range(len(ratios)), list(ratios), fontsize=8)
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("uop's time over the fastest peer's")
    mean = statistics.geometric_mean(ratios.values())
    axes.set_title(f"{len(ratios)} workloads, with a geometric mean of {mean:.2f}")
    keys = {
        "uop is faster": FASTER,
        "uop is slower": SLOWER,
        "both at the machine's limit": LIMITED,
    }
    patches = [Patch(color=colour, label=label) for label, colour in keys.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    return True
