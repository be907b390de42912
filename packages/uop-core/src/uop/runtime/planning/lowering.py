"""Runs the passes of each stage, and shows their results to whoever is watching."""

from __future__ import annotations

import sys

from uop.errors import VerifyError
from uop.ir.args import Stage
from uop.ir.node import UOp
from uop.ir.printers import listing
from uop.ir.spec import stage_of, verify
from uop.plugins import registry
from uop.plugins.passes import PassContext
from uop.settings import Options


def lower(kernel: UOp, context: PassContext) -> UOp:
    """The `KERNEL` passes, unless the kernel is at the loop level, and then the `LOOPS` passes."""
    if stage_of(kernel) is not Stage.LOOPS:
        kernel = run_passes(Stage.KERNEL, kernel, context)
    return run_passes(Stage.LOOPS, kernel, context)


def run_passes(stage: Stage, graph: UOp, context: PassContext) -> UOp:
    for step in registry.get_passes(stage, context.options):
        graph = step.run(graph, context)
        level = stage_of(graph) if stage is Stage.KERNEL else stage  # One of these builds loops.
        after_pass(step.name, level, graph, context.options)
    return graph


def after_pass(name: str, level: Stage, graph: UOp, options: Options) -> None:
    if options.debug >= 4:
        print(f"after {name}:\n{listing(graph)}", file=sys.stderr)
    registry.notify_after_pass(name, level, graph)
    if options.verify:
        try:
            verify(graph, level)
        except VerifyError as error:
            error.add_note(f"The graph is the result of the pass {name!r}.")
            raise
