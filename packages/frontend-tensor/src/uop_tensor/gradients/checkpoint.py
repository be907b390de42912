"""`checkpoint`: a function's history is replaced by a rule that computes it again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from uop.ir import Ops, UOp
from uop_autodiff import marks
from uop_autodiff.checkpoints import Recomputed
from uop_tensor.cells import Cell
from uop_tensor.gradients.history import RECORDING, Lost
from uop_tensor.gradients.stand_ins import Borrowed
from uop_tensor.tensor import Tensor, from_cell
from uop_tensor.tracing import trees
from uop_tensor.tracing.closures import Closure, apply_outside, close, traced_by

P = ParamSpec("P")
R = TypeVar("R")


def checkpoint(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, whose intermediate values the backward pass computes again instead of keeping.

    Its Python runs once for each call, so its writes happen once, and it draws the same numbers.
    """
    if not callable(function):
        raise TypeError(f"checkpoint takes a function, not {type(function).__name__}")

    @functools.wraps(function, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not RECORDING.get():
            return function(*args, **kwargs)
        with traced_by("checkpoint") as trace:
            for leaf in trees.flatten((args, kwargs))[0]:
                if isinstance(leaf, Tensor):
                    leaf._cell.current()  # Arguments are the first parameters.
            results, structure = trees.flatten(function(*args, **kwargs))
            found = {n: x._cell.current() for n, x in enumerate(results) if isinstance(x, Tensor)}
            outer: dict[Cell, Cell] = {inner: cell for cell, inner in trace.parameters.items()}
            made = [cell for cell in dict.fromkeys(found.values()) if cell not in outer]
            closure = _recomputed(close(trace, made))
        cells = {**outer, **dict(zip(made, apply_outside(closure, trace), strict=True))}
        for n, cell in found.items():
            results[n] = from_cell(cells[cell], results[n]._view)
        return trees.unflatten(results, structure)

    return checkpointed


def _is_operand(node: UOp) -> bool:
    """The rule hides its graph, so whatever a transform may replace in it must be an operand."""
    return node.op in (Ops.BUFFER, Ops.VARIABLE) or isinstance(node.tag, Borrowed | Lost)


def _recomputed(closure: Closure) -> Closure:
    outputs = list(closure.outputs)
    graphs = {
        n: x.graph
        for n, x in enumerate(outputs)
        if x.graph is not None and not _is_operand(x.graph)
    }
    nodes = UOp.sink(*graphs.values()).toposort(lambda node: not _is_operand(node))
    slots = {buffer: slot for slot, buffer in enumerate(closure.inputs)}
    slots |= {x: x.tag.slot for node in nodes for x in node.src if isinstance(x.tag, Borrowed)}
    operands = dict.fromkeys(x for node in nodes for x in node.src if _is_operand(x))
    inputs = {
        x: closure.inputs[slots[x]].arg.device if x in slots else None
        for x in sorted(operands, key=lambda x: slots.get(x, len(slots)))
    }
    rule = Recomputed(inputs, list(graphs.values()), [outputs[n].device for n in graphs])
    values = marks.with_rule(rule, list(inputs), [outputs[n].version for n in graphs])
    for n, value in zip(graphs, values, strict=True):
        outputs[n] = outputs[n]._replace(graph=value)
    return closure._replace(outputs=outputs)
