"""Finds a graph's level, and checks it against that level's spec in about linear time."""

from __future__ import annotations

from collections.abc import Sequence

from uop.errors import VerifyError
from uop.ir.args import Callee, Signature, Stage
from uop.ir.node import UOp
from uop.ir.spec.forms import Findings, Level, show
from uop.ir.spec.kernel_level import KERNEL_LEVEL
from uop.ir.spec.loop_level import LOOP_LEVEL
from uop.ir.spec.tensor_level import TENSOR_LEVEL

_LEVELS = {Stage.TENSOR: TENSOR_LEVEL, Stage.KERNEL: KERNEL_LEVEL, Stage.LOOPS: LOOP_LEVEL}
_BELOW_TENSORS = KERNEL_LEVEL.forms.keys() - TENSOR_LEVEL.forms.keys()
_LOOPS_ONLY = LOOP_LEVEL.forms.keys() - KERNEL_LEVEL.forms.keys() - TENSOR_LEVEL.forms.keys()
_SOURCES_SHOWN = 6


def stage_of(graph: UOp) -> Stage:
    """The level that a graph's ops belong to, or the earliest if they fit several."""
    return _stage_of(graph.toposort())


def _stage_of(nodes: Sequence[UOp]) -> Stage:
    ops = {node.op for node in nodes}
    if not ops.isdisjoint(_LOOPS_ONLY) or any(node.dtype.lanes > 1 for node in nodes):
        return Stage.LOOPS
    is_kernel = not ops.isdisjoint(_BELOW_TENSORS) or isinstance(nodes[-1].arg, Signature)
    return Stage.KERNEL if is_kernel else Stage.TENSOR


def verify(graph: UOp, stage: Stage | None = None) -> None:
    """Raise a `VerifyError` unless the graph meets the spec of `stage`, by default its own."""
    nodes = graph.toposort()
    level = _LEVELS[stage or _stage_of(nodes)]
    for kernel in dict.fromkeys(n.arg.kernel for n in nodes if isinstance(n.arg, Callee)):
        verify(kernel)
    for node, problem in _findings(nodes, level):
        raise VerifyError(_message(nodes, level, node, problem))


def _findings(nodes: Sequence[UOp], level: Level) -> Findings:
    for node in nodes:
        if node.op not in level.forms:
            yield node, f"{node.op.name} is not an op of this level"
        for problem in level.forms[node.op].problems(node):
            yield node, problem
    for rule in level.rules:
        yield from rule(nodes)


def _message(nodes: Sequence[UOp], level: Level, node: UOp, problem: str) -> str:
    lines = [f"node {nodes.index(node)}, {show(node)}, breaks the {level.name} spec: {problem}"]
    lines += [f"  source {slot}: {show(x)}" for slot, x in enumerate(node.src[:_SOURCES_SHOWN])]
    if node.origin is not None:
        lines.append(f'  built at File "{node.origin.file}", line {node.origin.line}')
    return "\n".join(lines)
