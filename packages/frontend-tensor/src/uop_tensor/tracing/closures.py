"""A traced function as graphs over its parameters, which can be transformed and then applied.

Applying it builds lazy values and histories, as running the function would, and computes nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from uop.dtypes import Scalar
from uop.ir import Group, Ops, UOp, tensors
from uop.ir.tensors import unshaped
from uop_autodiff import marks
from uop_tensor.cells import Cell, StoredCell, new_cell, realized_together, require_apart
from uop_tensor.gradients import history
from uop_tensor.gradients.history import RECORDING, History, Leaf, Lost, Purpose, State, Step
from uop_tensor.gradients.stand_ins import Borrowed
from uop_tensor.tracing.trace import ACTIVE, Trace


class Output(NamedTuple):
    version: UOp
    graph: UOp | None
    """Its history, whose marks are `Borrowed`, `Lost`, or have a rule."""
    device: str


class Closure(NamedTuple):
    inputs: Sequence[UOp]
    """The `BUFFER` that stands for each parameter."""
    written: Sequence[int]
    outputs: Sequence[Output]
    """The new value of each parameter that is `written`, and then the results."""

    @property
    def graphs(self) -> list[UOp]:
        """Of values and of histories."""
        return [x for output in self.outputs for x in output[:2] if x is not None]

    def apply(self, cells: Sequence[Cell], numbers: Mapping[str, Scalar]) -> list[Cell]:
        """Write to the cells, and give the results. Variables that are not in `numbers` stay."""
        for cell in cells:
            cell.operand  # noqa: B018 (reading it is what lets a lazy value grow old)
        nodes = UOp.sink(*self.graphs).toposort()[:-1]
        known = {
            node: UOp.const(numbers[node.arg.name], node.dtype)
            for node in nodes
            if node.op is Ops.VARIABLE and node.arg.name in numbers
        }
        depth = _depth(nodes)
        states = self._histories(nodes, cells, known, depth)
        known.update(zip(self.inputs, [tensors.flatten(x.version) for x in cells], strict=True))
        versions = marks.rebuilt([output.version for output in self.outputs], known)
        made = []
        with realized_together():
            for place, (output, version) in enumerate(zip(self.outputs, versions, strict=True)):
                if place < len(self.written):
                    cell = cells[self.written[place]]
                    with history.recording(False):
                        cell.write(version, cells)
                else:
                    made.append(cell := new_cell(version, output.device, cells))
                if RECORDING.get() and not isinstance(cell.gradient, Leaf):
                    cell.gradient = states.get(place)
                if isinstance(cell, StoredCell):
                    cell.depth += depth
        return made

    def _histories(
        self, nodes: Sequence[UOp], cells: Sequence[Cell], known: Mapping[UOp, UOp], depth: int
    ) -> dict[int, State]:
        graphs = {n: x.graph for n, x in enumerate(self.outputs) if x.graph is not None}
        if not graphs:
            return {}
        outer = list(map(history.history_of, cells))
        depth += max((x.depth for x in outer if x is not None), default=0)
        every = frozenset[Purpose]().union(*(x.purposes for x in outer if x is not None))
        values = [tensors.flatten(history.snapshot(cell)) for cell in cells]
        done = {**known, **dict(zip(self.inputs, values, strict=True))}
        purposes: dict[UOp, frozenset[Purpose]] = {}
        for node in nodes:
            found = frozenset[Purpose]().union(*(purposes[x] for x in node.src))
            new, tag = done.get(node), node.tag
            new = marks.with_sources(node, done) if new is None else new
            if isinstance(tag, Borrowed):
                state, given = cells[tag.slot].gradient, outer[tag.slot]
                assert given is not None
                # A leaf may have been written, and is then read at its new value.
                new = new.replace(tag=state) if isinstance(state, Leaf) else given.graph
                found = given.purposes
            elif isinstance(tag, Lost):
                found = every | tag.purposes
                new = new.replace(tag=tag._replace(purposes=found))
            done[node], purposes[node] = new, found
        states: dict[int, State] = {}
        for place, graph in graphs.items():
            new, step = done[graph], Step(self.outputs[place].device, depth)
            if isinstance(new.tag, Lost):
                states[place] = new.tag
            elif purposes[graph]:
                states[place] = History(marks.mark(new, step), depth, purposes[graph])
        return states


def _depth(nodes: Sequence[UOp]) -> int:
    """The most ops on a path, as if each had been applied to a tensor by itself."""
    depths: dict[UOp, int] = {}
    for node in nodes:
        below = max([depths[source] for source in node.src], default=0)
        depths[node] = below + (node.op not in Group.MOVEMENT)
    return max(depths.values(), default=0)


def written_by(trace: Trace) -> list[int]:
    return [n for n, cell in enumerate(trace.parameters.values()) if cell.version is not cell.first]


def close(trace: Trace, results: Sequence[Cell]) -> Closure:
    """Call it while the purposes of the trace's parameters are still open."""
    parameters, written = list(trace.parameters.values()), written_by(trace)
    cells = [*(parameters[slot] for slot in written), *results]
    recorded = {n: x.graph for n, x in enumerate(map(history.history_of, cells)) if x is not None}
    graphs = dict(zip(recorded, marks.rebuilt(recorded.values(), {}, _is_inner), strict=True))
    outputs = [Output(cell.version, graphs.get(n), cell.device) for n, cell in enumerate(cells)]
    return Closure([unshaped(cell.first) for cell in parameters], written, outputs)


def _is_inner(mark: UOp) -> bool:
    return not (isinstance(mark.tag, Borrowed | Lost) or marks.is_ruled(mark))


@contextmanager
def traced_by(transform: str) -> Iterator[Trace]:
    """A block whose ops are traced with their histories, inside any trace that is active."""
    trace = Trace(transform, keeps_history=True)
    outer = ACTIVE.get()
    try:
        ACTIVE.set(trace)
        yield trace
    finally:
        ACTIVE.set(outer)


def apply_outside(closure: Closure, trace: Trace) -> list[Cell]:
    """After the block of `traced_by`, apply a closure to the cells that it read."""
    cells = list(trace.parameters)
    trace.release()
    written = [cells[slot] for slot in closure.written]
    require_apart(written, cells, f"a function under {trace.transform}")
    return closure.apply(cells, {} if trace.parent else trace.scalars.values)
