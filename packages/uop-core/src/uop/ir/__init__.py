"""The IR: one node type at three levels, with rewriting, verification and printing."""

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
    Reduction,
    Signature,
    Space,
    Stage,
    Transfer,
    Variable,
)
from uop.ir.node import Dim, UOp
from uop.ir.ops import Group, Ops
from uop.ir.pattern import PatternMatcher, UPat
from uop.ir.rewrite import graph_rewrite, substitute, transform

__all__ = [
    "Allocation",
    "Axis",
    "AxisKind",
    "BufferId",
    "Callee",
    "Dim",
    "Fault",
    "Group",
    "Math",
    "MatrixShape",
    "Ops",
    "Origin",
    "PatternMatcher",
    "Placement",
    "Reduction",
    "Signature",
    "Space",
    "Stage",
    "Transfer",
    "UOp",
    "UPat",
    "Variable",
    "graph_rewrite",
    "substitute",
    "transform",
]
