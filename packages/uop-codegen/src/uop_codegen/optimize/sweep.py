"""One round of the optimiser: a walk through a kernel in program order, which builds a new one.

The new kernel may carry and yield values in case a later load needs them, so it has unused slots.
"""

from __future__ import annotations

from functools import partial

from uop.ir import Group, Ops, UOp
from uop.ir.blocks import Block, blocks_of
from uop_codegen.linearize import visit_blocks
from uop_codegen.optimize.branches import rebuild_branches
from uop_codegen.optimize.iteration import rebuild_loop
from uop_codegen.optimize.merging import merge_branches
from uop_codegen.optimize.scalars import Scalars
from uop_codegen.optimize.translation import Task, Translation


def sweep(kernel: UOp, scalars: Scalars) -> UOp:
    translation = Translation(kernel, scalars)
    visit_blocks(blocks_of(kernel), partial(_rebuild_block, translation))
    return translation.new[kernel]


def _rebuild_block(translation: Translation, block: Block) -> Task[None]:
    for step in merge_branches(block.statements, translation.survey, translation.scalars):
        statement = step.statements[0]
        if statement.node.op is Ops.IF:
            yield from rebuild_branches(translation, step.statements)
        elif statement.node.op in Group.LOOP:
            yield from rebuild_loop(translation, statement)
        else:
            translation.translate(statement.node)
