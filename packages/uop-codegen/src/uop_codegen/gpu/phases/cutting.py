"""Turns an outline into kernels and the host's steps.

Regions are walked backwards, since a phase says what it needs of earlier ones as it is built.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from uop.errors import CompileError
from uop.ir import Ops, UOp, loops
from uop.ir.loops import Branch, Loop
from uop.runtime.description import Description
from uop_codegen.gpu.host.layout import Assign, Choose, Fetch, Layout, Repeat, Run, Step, Stop
from uop_codegen.gpu.phases.building import Builder
from uop_codegen.gpu.phases.chains import complete_chains, versions_made
from uop_codegen.gpu.phases.outline import Control, Outline, Region, Segment
from uop_codegen.gpu.phases.shape import needs_no_barrier, threads_of
from uop_codegen.gpu.phases.state import Cell, State

_GROUPS_PER_UNIT = 8
"""For a loop whose size only the device knows."""
_TRIPS_PER_LOOK = 256
"""How often the host waits to see the status, in a loop that needs nothing else read back."""
_SNAPSHOT = "snapshot"


class Phases(NamedTuple):
    kernels: tuple[UOp, ...]
    """Each has one `GROUP` loop, and outside it only pure code and loads."""
    layout: Layout


def cut_phases(kernel: UOp, description: Description) -> Phases:
    """The launches that do what a loop-level kernel does."""
    cutter = _Cutter(complete_chains(kernel), description)
    steps = cutter.steps(cutter.outline.root)
    used = {node.arg.name: node for node in kernel.toposort() if node.op is Ops.VARIABLE}
    scalars = tuple(map(used.get, kernel.arg.scalars))
    layout = Layout(scalars, cutter.state.scratch_bytes(), steps)
    return Phases(tuple(reversed(cutter.kernels)), layout)


class _Cutter:
    def __init__(self, kernel: UOp, description: Description) -> None:
        if description.grid is None:
            raise CompileError(f"{description.target} has no grid to run phases on")
        self._description, self._grid, self._signature = description, description.grid, kernel.arg
        self.outline = Outline(kernel)
        self.state = State(kernel, self.outline)
        self.kernels: list[UOp] = []

    def steps(self, region: Region) -> tuple[Step, ...]:
        steps: list[Step] = []
        for position, part in reversed(list(enumerate(region))):
            if isinstance(part, Segment):
                steps[:0] = self._launch(part)
            elif part.node.op is Ops.IF:
                steps[:0] = self._branch(part, _segment(region[position - 1]))
            else:
                steps[:0] = self._loop(part, _segment(region[position - 1]))
        return tuple(steps)

    def _branch(self, control: Control, before: Segment) -> list[Step]:
        branch, sides = Branch.of(control.node), []
        targets = loops.results(control.node)
        for region, values in zip(control.regions, (branch.yes, branch.no), strict=True):
            assign = self._hand_over(_segment(region[-1]), targets, values)
            sides.append((*self.steps(region), *assign))
        fetch, condition = self._ask(before, (control, "condition"), branch.condition)
        return [*fetch, Choose(condition, *sides)]

    def _loop(self, control: Control, before: Segment) -> list[Step]:
        scope, running, carries, updates = Loop.of(control.node)
        (region,), state = control.regions, self.state
        last = _segment(region[-1])
        start = self._hand_over(before, carries, [carry.src[1] for carry in carries])
        again = self._hand_over(last, carries, updates)
        counter = state.variable(scope, scope if scope.op is Ops.RANGE else UOp.const(0))
        start.append(Assign((counter,), (UOp.const(0),)))
        again.append(Assign((counter,), (counter + 1,)))
        if running in self.outline.known:
            condition = state.on_host(running)
            # A failed check may be all that ends it.
            if counter.bounds.high >= _TRIPS_PER_LOOK and (stop := self._stop(last)):
                again.append(Choose((counter % _TRIPS_PER_LOOK).eq(0), tuple(stop), ()))
        else:
            condition = state.variable((control, "running"), running)
            fetch = self._fetch(condition, state.cell(running, running.dtype))
            start += [*self._stop(before), fetch]
            again += [*self._stop(last), fetch]
        if scope.op is Ops.RANGE:
            fetches, size = self._ask(before, (control, "size"), scope.src[0])
            start += fetches
            condition &= counter < size
        return [*start, Repeat(condition, (*self.steps(region), *again))]

    def _hand_over(self, segment: Segment, to: Sequence[UOp], values: Iterable[UOp]) -> list[Step]:
        """Give carries or results their values, at the end of a segment."""
        assigned = {}
        for target, value in zip(to, values, strict=True):
            if target in self.outline.known:
                assigned[self.state.on_host(target)] = self.state.on_host(value)
            elif not target.dtype.is_memory and target in self.outline.nodes:
                segment.exports[target] = value
        return [Assign(tuple(assigned), tuple(assigned.values()))] if assigned else []

    def _ask(self, segment: Segment, key: object, value: UOp) -> tuple[list[Step], UOp]:
        """An expression for a value on the host, and the steps after `segment` that it needs."""
        if value in self.outline.known:
            return [], self.state.on_host(value)
        segment.exports[key] = value
        variable = self.state.variable(key, value)
        fetch = self._fetch(variable, self.state.cell(key, value.dtype))
        return [*self._stop(segment), fetch], variable

    def _fetch(self, variable: UOp, cell: Cell) -> Fetch:
        return Fetch(variable, self.state.slot(cell.memory), cell.position)

    def _stop(self, segment: Segment) -> list[Step]:
        status = self.outline.status
        if status is None or not self.outline.may_have_failed(segment, after=True):
            return []
        return [Stop(self.state.slot(status))]

    def _launch(self, segment: Segment) -> list[Step]:
        if not segment.exports and not any(map(versions_made, segment.effects)):
            return []
        status = self.outline.status
        if status is None or not self.outline.may_have_failed(segment):
            return [self._run(segment, None)]
        run = self._run(segment, Cell(status, 0))
        phase = self.kernels[-1]
        if needs_no_barrier(phase) or all(x.op is not Ops.ASSERT for x in phase.toposort()):
            return [run]
        # The status may change while it runs, and threads that share a barrier must see one value.
        self.kernels.pop()
        run = self._run(segment, self.state.cell(_SNAPSHOT, status.dtype.scalar))
        copy = Segment(segment.loops, 0, 0, exports={_SNAPSHOT: loops.load(status, 0)})
        return [self._run(copy, None), run]

    def _run(self, segment: Segment, status: Cell | None) -> Run:
        name = f"{self._signature.name}_{len(self.kernels)}" if self.kernels else None
        signature = self._signature._replace(name=name or self._signature.name)
        phase = Builder(self.outline, self.state, segment, status).build(
            signature, self._description
        )
        self.kernels.append(phase.kernel)
        slots = tuple(map(self.state.slot, phase.memories))
        threads = threads_of(phase.kernel)
        if threads > self._grid.threads:
            raise CompileError(
                f"{signature.name} has a THREAD loop of up to {threads} trips, but a work-group "
                f"has at most {self._grid.threads} threads. Split the loop."
            )
        return Run(signature.name, self._groups(segment), threads, slots, phase.scalars)

    def _groups(self, segment: Segment) -> UOp:
        if segment.is_serial:
            return UOp.const(1)
        size = segment.effects[0].src[0].src[0]
        if size.op is not Ops.CONST and size in self.outline.known:
            return self.state.on_host(size).minimum(self._grid.groups)
        enough = size.arg if size.op is Ops.CONST else self._grid.units * _GROUPS_PER_UNIT
        return UOp.const(min(enough, size.bounds.high, self._grid.groups))


def _segment(part: Segment | Control) -> Segment:
    """A region starts and ends with a serial segment, and has one before each control."""
    assert isinstance(part, Segment)
    return part
