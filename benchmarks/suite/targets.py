"""The targets for speed, each with its figure and verdict. What was not measured is never met."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Iterator
from typing import NamedTuple

from suite.limits import Limits
from suite.results import Record, Results, ratio, rival, seconds_of
from suite.rows import all_rows

ROW_TARGET = 1.1
AT_THE_LIMIT = 0.9
OWN_TARGETS = ("decoding", "small calls")
"""Kinds that stay out of the mean of all rows."""
LINEAR = 1.25
"""How much faster than the length memory may grow, and still be called linear."""
FIRST_CALLS = (
    *("GELU", "softmax", "7-point stencil", "matmul, square", "convolution, 3x3"),
    *("attention, short", "layer norm, backward"),
)
NARROW = (
    *("GELU", "column sums", "softmax", "transpose", "sort rows", "matmul, square"),
    *("convolution, 3x3", "attention, short", "n-body"),
)


class Target(NamedTuple):
    work: str
    figure: float | None
    bound: float
    is_floor: bool = False
    note: str = ""
    is_whole: bool = True
    """Whether every row and peer that it is about was measured."""

    @property
    def verdict(self) -> str:
        if self.figure is None:
            return "not measured"
        is_met = self.figure >= self.bound if self.is_floor else self.figure <= self.bound
        return "MISSED" if not is_met else "met" if self.is_whole else "met so far"


def names(*kinds: str) -> list[str]:
    return [row.name for row in all_rows() if row.kind in kinds]


def workloads() -> list[str]:
    return [row.name for row in all_rows() if row.kind not in OWN_TARGETS]


def is_at_the_limit(row: Record, limits: Limits | None) -> bool:
    peer = rival(row)
    if limits is None or peer is None or "uop" not in seconds_of(row):
        return False
    return min(limits.share(row, "uop"), limits.share(row, peer)) >= AT_THE_LIMIT


def _ratios(part: Record, wanted: Collection[str], *peers: str) -> dict[str, float]:
    found = {name: ratio(part[name], peers) for name in wanted if name in part}
    return {name: x for name, x in found.items() if x is not None}


def _mean(work: str, ratios: Collection[float], count: int, bound: float) -> Target:
    mean = statistics.geometric_mean(ratios) if ratios else None
    note = f"geometric mean of {len(ratios)} rows"
    if len(ratios) < count:
        note += f", out of {count}"
    return Target(work, mean, bound, note=note, is_whole=len(ratios) == count)


def _over(part: Record, above: str, below: str, field: str = "seconds") -> float | None:
    first, second = (part.get(name, {}).get(field) for name in (above, below))
    return first / second if first and second else None


def _all_rows(rows: Record, limits: Limits | None) -> Iterator[Target]:
    wanted = workloads()
    ratios = _ratios(rows, wanted)
    mean = _mean("all workloads, over the fastest peer", ratios.values(), len(wanted), 0.75)
    lacking = {
        peer
        for row in all_rows()
        if row.name in ratios
        for peer in set(row.peers) - set(row.too_slow) - seconds_of(rows[row.name]).keys()
    }
    if lacking:
        mean = mean._replace(note=f"{mean.note}; some lack {', '.join(sorted(lacking))}")
    mean = mean._replace(is_whole=mean.is_whole and not lacking)
    yield mean
    free = {name: x for name, x in ratios.items() if not is_at_the_limit(rows[name], limits)}
    above = sorted((name for name in free if free[name] > ROW_TARGET), key=free.__getitem__)
    note = f"{len(ratios) - len(free)} at the machine's limit are left out"
    note += "".join(f"; {name} {free[name]:.2f}" for name in reversed(above))
    worst = max(free.values(), default=None)
    yield Target("the worst row", worst, ROW_TARGET, note=note, is_whole=mean.is_whole)
    ratios = _ratios(rows, names("matmuls"), "numpy", "torch")
    yield _mean("matmuls, over the faster BLAS", ratios.values(), len(names("matmuls")), 0.95)


def _against(rows: Record, name: str, whom: str, bound: float, *peers: str) -> Target:
    is_whole = name in rows and set(peers) <= seconds_of(rows[name]).keys()
    figure = _ratios(rows, [name], *peers).get(name)
    return Target(f"{name}, over {whom}", figure, bound, is_whole=is_whole)


def _attention_memory(records: Record) -> Target:
    work = "attention's memory, growth over the length's"
    ordered = sorted(records.values(), key=lambda record: record["length"])
    peaks = [record["uop"].get("peak") for record in ordered]
    if len(peaks) < 2 or not all(peaks):
        return Target(work, None, LINEAR)
    growth = peaks[-1] / peaks[0] / (ordered[-1]["length"] / ordered[0]["length"])
    sizes = (f"{x / 1e6:.0f} MB at {at['length']}" for x, at in zip(peaks, ordered, strict=True))
    return Target(work, growth, LINEAR, note=", ".join(sizes))


def _decoding(rows: Record, limits: Limits | None) -> Iterator[Target]:
    for name in names("decoding"):
        target = Target(f"{name}, share of the bandwidth", None, 0.85, is_floor=True)
        if limits and name in rows and (seconds := seconds_of(rows[name]).get("uop")):
            note = f"{1 / seconds:.1f} a second, {rows[name]['read'] / seconds / 1e9:.1f} GB/s"
            target = target._replace(figure=limits.share(rows[name], "uop"), note=note)
        yield target


def _starting(results: Results) -> Iterator[Target]:
    for work, above, below, bound in (
        ("a first call with an empty cache, over JAX", "cold", "jax", 1.5),
        ("a first call with a warm cache, over the cold one", "warm", "cold", 0.25),
    ):
        found = (_over(record, above, below) for record in results["first"].values())
        yield _mean(work, [x for x in found if x], len(FIRST_CALLS), bound)
    for field, cost in (("first", "time"), ("peak", "memory")):
        found = {x: _over(graph, "large", "small", field) for x, graph in results["growth"].items()}
        grown = {name: x for name, x in found.items() if x}
        note = ", ".join(f"{name} {x:.1f}" for name, x in grown.items())
        work, worst = f"compiling 10 times the graph, {cost}", max(grown.values(), default=None)
        yield Target(work, worst, 12, note=note, is_whole=len(grown) == len(found))
    cold = _over(results["import"], "cold", "torch")
    yield Target(
        "`import uop` and a first result, over `import torch`",
        _over(results["import"], "warm", "torch"),
        1 / 3,
        note=f"{cold:.2f} with an empty cache" if cold else "",
    )


def targets(results: Results, limits: Limits | None) -> Iterator[Target]:
    rows = results["rows"]
    yield from _all_rows(rows, limits)
    for name in names("attention"):
        yield _against(rows, name, "PyTorch's fused op", 0.6, "torch")
    yield _attention_memory(results["memory"])
    yield from _decoding(rows, limits)
    for name in names("models"):
        yield _against(rows, name, "PyTorch, eager or compiled", 0.8, "torch", "compiled")
    yield _against(rows, "jit call", "`jax.jit`", 1, "jax")
    yield _against(rows, "expression without jit", "tinygrad", 0.2, "tinygrad")
    yield from _starting(results)
    narrow = _ratios(results["narrow"], results["narrow"]).values()
    yield _mean("held to AVX2, over the fastest peer", narrow, max(len(NARROW), len(narrow)), 1)
