"""The order of passes. It depends on what they declare and on their names, and on nothing else."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from uop.errors import PluginError
from uop.plugins.passes import Pass


def order_passes(passes: Iterable[Pass]) -> tuple[Pass, ...]:
    """Sort by stage, then by `before` and `after`. Of the passes that may run, the first by name.

    A constraint on a pass that is absent is ignored, so a plugin may name optional neighbours.
    """
    by_name = {step.name: step for step in passes}
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(sorted(by_name), ()))
    for first, second in _constraints(by_name):
        if first.stage.value > second.stage.value:
            raise PluginError(
                f"pass {first.name!r} of stage {first.stage.name} cannot run before "
                f"pass {second.name!r} of the earlier stage {second.stage.name}"
            )
        sorter.add(second.name, first.name)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " before ".join(error.args[1])
        raise PluginError(f"the order of passes cannot be met: {cycle}") from None

    ordered = []
    ready: list[tuple[int, str]] = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (by_name[name].stage.value, name))
        _, name = heapq.heappop(ready)
        ordered.append(by_name[name])
        sorter.done(name)
    return tuple(ordered)


def _constraints(by_name: dict[str, Pass]) -> Iterable[tuple[Pass, Pass]]:
    """Pairs in which the first must run before the second."""
    for _, step in sorted(by_name.items()):
        yield from ((by_name[name], step) for name in _names(step.after) if name in by_name)
        yield from ((step, by_name[name]) for name in _names(step.before) if name in by_name)


def _names(names: str | tuple[str, ...]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names
