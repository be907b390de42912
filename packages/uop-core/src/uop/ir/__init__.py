"""The IR: one node type at three levels, with rewriting, verification and printing."""

from uop.ir.algebra import simplify
from uop.ir.args import (
    Allocation,
    Axis,
    AxisKind,
    BufferId,
    Callee,
    Fault,
    Math,
    MatrixShape,
    Origin,
    Placement,
    Portion,
    Reduction,
    Signature,
    Space,
    Stage,
    Transfer,
    Variable,
    Window,
)
from uop.ir.evaluate import evaluate
from uop.ir.loops import Branch, Loop
from uop.ir.node import Dim, UOp
from uop.ir.ops import Group, Ops
from uop.ir.pattern import PatternMatcher, UPat
from uop.ir.printers import listing, load_pyrender, pretty, pyrender, render
from uop.ir.rewrite import graph_rewrite, substitute, transform
from uop.ir.spec import verify

__all__ = [
    "Allocation",
    "Axis",
    "AxisKind",
    "Branch",
    "BufferId",
    "Callee",
    "Dim",
    "Fault",
    "Group",
    "Loop",
    "Math",
    "MatrixShape",
    "Ops",
    "Origin",
    "PatternMatcher",
    "Placement",
    "Portion",
    "Reduction",
    "Signature",
    "Space",
    "Stage",
    "Transfer",
    "UOp",
    "UPat",
    "Variable",
    "Window",
    "evaluate",
    "graph_rewrite",
    "listing",
    "load_pyrender",
    "pretty",
    "pyrender",
    "render",
    "simplify",
    "substitute",
    "transform",
    "verify",
]
