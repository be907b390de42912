"""The rule of one call of a `custom_vjp` function: it traces the user's `bwd` into a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from uop.errors import DeviceError, DTypeError, GradientError, ShapeError
from uop.ir import Ops, UOp, tensors
from uop.ir.tensors import unshaped, zeros_like
from uop.runtime import driver
from uop.runtime.device import may_meet
from uop_autodiff import marks
from uop_tensor.cells import Cell, TracedCell
from uop_tensor.gradients import history
from uop_tensor.gradients.history import History, Purpose
from uop_tensor.gradients.stand_ins import Borrowed
from uop_tensor.shapes import shown
from uop_tensor.tensor import Tensor, as_tensor, from_cell
from uop_tensor.tracing import trees
from uop_tensor.tracing.closures import close, traced_by
from uop_tensor.tracing.trace import Trace


class Pair(NamedTuple):
    name: str
    fwd: Callable[..., Any]
    bwd: Callable[..., Any]
    fixed: Sequence[int]


class _Slot(NamedTuple):
    device: str


class Template(NamedTuple):
    """A tree with a slot where each tensor was. A rule keeps none, since it outlives a trace."""

    leaves: list[Any]
    structure: trees.Structure

    @staticmethod
    def of(tree: Any) -> Template:
        leaves, structure = trees.flatten(tree)
        return Template(
            [_Slot(x.device) if isinstance(x, Tensor) else x for x in leaves], structure
        )

    @property
    def count(self) -> int:  # type: ignore[override]
        return sum(isinstance(leaf, _Slot) for leaf in self.leaves)

    def filled(self, graphs: Iterable[UOp], make: Callable[[UOp, str], Any]) -> Any:
        """It takes as many of the graphs as it has slots."""
        remaining = iter(graphs)
        leaves = [make(next(remaining), x.device) if type(x) is _Slot else x for x in self.leaves]
        return trees.unflatten(leaves, self.structure)


class _StandIns:
    """Tensors of a trace that stand for graphs, and what puts those graphs back."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._purposes = trace, frozenset({Purpose()})
        self.replacements: dict[UOp, UOp] = {}

    def make(self, graph: UOp, device: str) -> Tensor:
        cell = TracedCell(driver.placeholder(graph.dtype, graph.shape, device), device, self._trace)
        if graph.dtype.is_float:
            own = marks.mark(cell.version, Borrowed(device, -1))
            cell.gradient = History(own, 0, self._purposes)
        self.add(cell, UOp(Ops.DETACH, graph.dtype, (graph,)), graph)
        return from_cell(cell)

    def add(self, cell: TracedCell, value: UOp, graph: UOp | None) -> None:
        self.replacements[unshaped(cell.version)] = tensors.flatten(value)
        if (own := history.history_of(cell)) is not None and graph is not None:
            self.replacements[own.graph] = graph


class Given(marks.Rule):
    """Its operands are the arguments, the residuals, and then what the function closed over."""

    def __init__(
        self, pair: Pair, arguments: Template, residuals: Template | None, result: Template
    ) -> None:
        self._pair, self._arguments = pair, arguments
        self._residuals, self._result = residuals, result

    def pull_back(
        self,
        operands: Sequence[UOp],
        values: Sequence[UOp],
        cotangents: Mapping[int, UOp],
        wanted: Collection[int],
    ) -> Mapping[int, UOp]:
        name, count = self._pair.name, self._arguments.count
        if max(wanted) >= count + (self._residuals.count if self._residuals else 0):
            raise GradientError(
                f"{name} uses a tensor that needs a gradient, and that is none of its arguments, "
                "so its bwd cannot give that gradient. Pass it as an argument, or detach it."
            )
        seeds = [cotangents.get(slot, zeros_like(x)) for slot, x in enumerate(values)]
        with history.recording(True):
            with traced_by(f"the bwd of {name}") as trace:
                stand_ins = _StandIns(trace)
                cells = self._run(operands, seeds, stand_ins.make)
                closure = close(trace, list(cells.values()))
            for outer, inner in trace.parameters.items():
                recorded = history.history_of(outer)
                stand_ins.add(inner, history.snapshot(outer), recorded and recorded.graph)
        trace.release()
        if closure.written:
            raise GradientError(
                f"the bwd of {name} wrote to a tensor from outside, or drew random numbers. Do "
                "that in its fwd, and pass on what bwd needs as residuals."
            )
        graphs = [x.version if x.graph is None else x.graph for x in closure.outputs]
        found = zip(cells, marks.rebuilt(graphs, stand_ins.replacements), strict=True)
        return {slot: graph for slot, graph in found if slot in wanted}

    def _run(
        self, operands: Sequence[UOp], seeds: Sequence[UOp], make: Callable[[UOp, str], Tensor]
    ) -> dict[int, Cell]:
        """The gradient that `bwd` gives each tensor among the arguments, by its number."""
        name, fwd, bwd, fixed = self._pair
        args = self._arguments.filled(operands, make)
        inputs = [x for x in trees.flatten(args)[0] if isinstance(x, Tensor)]
        if self._residuals is None:
            residuals = fwd(*args)[1]
        else:
            residuals = self._residuals.filled(operands[len(inputs) :], make)
        given = bwd(*[args[n] for n in fixed], residuals, self._result.filled(seeds, make))
        if not isinstance(given, tuple | list) or len(given) != len(args) - len(fixed):
            found = len(given) if isinstance(given, tuple | list) else f"a {type(given).__name__}"
            raise TypeError(
                f"the bwd of {name} must return a tuple of {len(args) - len(fixed)} gradients, one "
                f"for each argument, not {found}"
            )
        nested = list(given)
        for position in fixed:
            nested.insert(position, None)
        gradients = trees.spread(tuple(nested), args, f"what the bwd of {name} returns")
        pairs = zip(trees.flatten(args)[0], gradients, strict=True)
        return {
            slot: _fitting(as_tensor(gradient, x.device, x.dtype), x, name).copy()._cell
            for slot, (x, gradient) in enumerate(p for p in pairs if isinstance(p[0], Tensor))
            if gradient is not None and x.dtype.is_float
        }


def _fitting(gradient: Tensor, x: Tensor, name: str) -> Tensor:
    start = f"the bwd of {name} gave a gradient"
    if shown(gradient._dims) != shown(x._dims):
        raise ShapeError(
            f"{start} of shape {shown(gradient._dims)} for an argument of shape {shown(x._dims)}"
        )
    if gradient.dtype is not x.dtype:
        raise DTypeError(f"{start} of {gradient.dtype} for an argument of {x.dtype}. Use astype.")
    if not may_meet(gradient.device, x.device):
        raise DeviceError(f"{start} on {gradient.device} for an argument on {x.device}")
    is_same = gradient._dims == x._dims or gradient.shape != x.shape  # Comparing guards them.
    return gradient if is_same else gradient._map(tensors.reshape, x._dims)
