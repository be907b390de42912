"""Reads, during a trace, a tensor that no call could change.

A trace sees all memory as placeholders. Those that stand for memory which was declared fixed get
their data back here. Any other is refused, so a trace never holds a value that may go stale.
"""

from __future__ import annotations

import weakref
from typing import Any

from numpy.typing import NDArray

import uop
from uop import Tensor
from uop.errors import TraceError
from uop.ir import Ops, UOp
from uop.ir.rewrite import substitute
from uop.runtime.driver import realize
from uop.runtime.storage import Storage
from uop_tensor.cells import Cell, StoredCell
from uop_tensor.tracing.trace import ACTIVE, Trace
from uop_tensor.tracing.watching import outside_trace

_FIXED: weakref.WeakSet[Storage] = weakref.WeakSet()


class DataNeededError(TraceError):
    """A shape or a branch depends on data that a trace does not have."""

    def __init__(self, placeholders: set[UOp]) -> None:
        super().__init__(
            "a shape, a branch or a loop of this model depends on a tensor's data, which is not "
            "known while jit, grad or vmap traces. Give that input as an array or a list, or call "
            "the model outside the traced function and use backward()."
        )
        self.placeholders = placeholders
        self.inputs: set[int] = set()
        """The positions of the model's inputs that those placeholders stand for."""


def declare(tensor: Tensor) -> Tensor:
    """Promise that nothing will write to a tensor, or pass it to `jit` as an argument."""
    if isinstance(tensor._cell, StoredCell):
        _FIXED.add(tensor._cell.storage)
    return tensor


def from_array(array: NDArray[Any], device: str) -> Tensor:
    with outside_trace():
        return declare(uop.asarray(array, device=device))


def placeholders(graph: UOp) -> set[UOp]:
    """The buffers with no data yet on which a traced graph depends."""
    return {x for x in graph.toposort() if x.op is Ops.BUFFER and x.payload is None}


def read(tensor: Tensor) -> NDArray[Any]:
    if (trace := ACTIVE.get()) is None:
        return tensor.numpy()
    traced = tensor.uop  # It may add a placeholder to the trace, so it comes first.
    graph = substitute(traced, _fixed_data(trace))
    if unknown := placeholders(graph):
        raise DataNeededError(unknown)
    storage = Storage(graph, tensor.device)
    realize([storage])
    return storage.to_array()


def _fixed_data(innermost: Trace) -> dict[UOp, UOp]:
    """What each placeholder for fixed memory stands for, through all the traces around it."""
    traces = [innermost]
    while traces[-1].parent is not None:
        traces.append(traces[-1].parent)
    data: dict[Cell, UOp] = {}
    for trace in reversed(traces):
        for outer, stand_in in trace.parameters.items():
            if isinstance(outer, StoredCell) and outer.storage in _FIXED:
                data[stand_in] = outer.version
            elif outer in data:
                data[stand_in] = data[outer]
    return {cell.first: data[cell] for cell in innermost.parameters.values() if cell in data}
