"""A kernel's schedule: replayable steps on its ranges, and the heuristics that choose them."""

from uop_codegen.schedule.choose import choose_steps
from uop_codegen.schedule.stages import Accumulate, Pack
from uop_codegen.schedule.steps import Block, Lanes, Mark, Merge, Reorder, Split, Step, replay

__all__ = [
    "Accumulate",
    "Block",
    "Lanes",
    "Mark",
    "Merge",
    "Pack",
    "Reorder",
    "Split",
    "Step",
    "choose_steps",
    "replay",
]
