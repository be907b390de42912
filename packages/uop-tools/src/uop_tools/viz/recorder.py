"""Listens to the compiler, and sorts what it hears into programs and kernels, pass by pass.

The compiler tells of a pass when it ends, so the rewrites since the last one belong to it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import uop
from uop.ir import Stage, UOp, rewrite
from uop.plugins import Pass, hookimpl, registry
from uop.runtime import origins
from uop.runtime.profile import ACTIVE, Profile, Record
from uop_tools.viz.lines import lines_in, lines_of_launches, noting_lines
from uop_tools.viz.tables import Nodes, Table

MAX_NODES = 1_500_000
"""Beyond this many, a rewrite is only counted, so that a browser can still open the page."""
_ENTRANCES = {f"viz_enter_{stage.name.lower()}": stage for stage in Stage}
"""Passes that change nothing and come first, to show the graph that a stage is given."""


class Rule(NamedTuple):
    name: str
    module: str
    text: str


@dataclass
class Rewrites:
    kept: list[int] = field(default_factory=list)
    """The rule, the node before and the node after, of one after another."""
    omitted: int = 0


class Step(NamedTuple):
    name: str
    stage: Stage
    root: int
    size: int
    rewrites: Rewrites


@dataclass(eq=False)
class Unit:
    """A program, which is a tensor graph, or one of the kernels that programs are cut into."""

    name: str
    is_kernel: bool
    steps: list[Step] = field(default_factory=list)
    lines: set[int] = field(default_factory=set)
    kernels: list[Unit] = field(default_factory=list)
    compile: Record | None = None


class _Progress(threading.local):
    """What one thread is compiling."""

    def __init__(self) -> None:
        self.rewrites = Rewrites()
        self.program: Unit | None = None
        self.kernel: Unit | None = None
        self.lines: dict[int, set[int]] = {}
        """Those of each kernel of the program, by the kernel's node."""


class _Compiles(list[Record]):
    """A profile's list, which passes on each record in the thread that compiled the kernel."""

    def __init__(self, listener: Callable[[Record], None]) -> None:
        self._listener = listener

    def append(self, record: Record) -> None:
        super().append(record)
        self._listener(record)


class Recorder:
    def __init__(self) -> None:
        self.nodes = Nodes()
        self.rules: Table[Rule] = Table()
        self.units: list[Unit] = []
        self.profile = Profile(compiles=_Compiles(self._after_compile))
        self._kernels: dict[int, Unit] = {}
        self._now = _Progress()
        self._lock = threading.RLock()

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(registry.plugged(self))
            stack.enter_context(noting_lines())
            stack.callback(ACTIVE.reset, ACTIVE.set((*ACTIVE.get(), self.profile)))
            rewrite.OBSERVERS.append(self._after_rewrite)
            stack.callback(rewrite.OBSERVERS.remove, self._after_rewrite)
            origins.FOLLOWERS.append(self._after_schedule)
            stack.callback(origins.FOLLOWERS.remove, self._after_schedule)
            yield

    @hookimpl
    def uop_passes(self) -> list[Pass]:
        passes = []
        for name, stage in _ENTRANCES.items():
            others = tuple(step.name for step in registry.get_passes(stage, uop.Options()))
            passes.append(Pass(name, stage, lambda graph, _: graph, before=others))
        return passes

    @hookimpl
    def uop_after_pass(self, name: str, stage: Stage, graph: UOp) -> None:
        now = self._now
        if self.profile not in ACTIVE.get():  # A thread that the script started.
            ACTIVE.set((*ACTIVE.get(), self.profile))
        with self._lock:
            if _ENTRANCES.get(name) is Stage.TENSOR:
                self._open_program(graph)
            elif name == "schedule":
                self._open_kernel(graph, stage, now.program)
            elif name in _ENTRANCES:
                # A kernel that is called on NumPy arrays meets no scheduler.
                if now.kernel is None or now.kernel.steps[-1].root != self.nodes.number(graph):
                    self._open_kernel(graph, stage, None)
            elif unit := now.program if stage is Stage.TENSOR else now.kernel:
                self._add_step(unit, name, stage, graph)

    def _after_rewrite(self, function: Callable[..., Any], before: UOp, after: UOp) -> None:
        with self._lock:
            rewrites = self._now.rewrites
            if len(self.nodes.rows) + len(rewrites.kept) > MAX_NODES:
                rewrites.omitted += 1
                return
            rule = self.rules.number(_rule_of(function))
            rewrites.kept += rule, self.nodes.number(before), self.nodes.number(after)

    def _after_schedule(self, launches: Sequence[tuple[UOp, Sequence[UOp]]]) -> None:
        now = self._now
        with self._lock:
            found = lines_of_launches([values for _, values in launches])
            for (kernel, _), lines in zip(launches, found, strict=True):
                known = now.lines.setdefault(self.nodes.number(kernel), set())
                known.update(map(self.nodes.line, lines))

    def _after_compile(self, record: Record) -> None:
        kernel, program = self._now.kernel, self._now.program
        if kernel is None:
            return
        with self._lock:
            kernel.compile, self._now.kernel = record, None
            if self._now.rewrites.kept:
                self._add_ending(kernel, "backend")
            root = kernel.steps[0].root
            if (earlier := self._kernels[root]) is not kernel:  # Another device, or other options.
                self.units.append(kernel)
                self._kernels[root] = kernel
                if program and program.kernels and program.kernels[-1] is earlier:
                    program.kernels[-1] = kernel

    def _open_program(self, graph: UOp) -> None:
        number = 1 + sum(not unit.is_kernel for unit in self.units)
        program = Unit(f"program {number}", is_kernel=False)
        program.lines.update(map(self.nodes.line, lines_in(graph)))
        self.units.append(program)
        self._now.program, self._now.kernel, self._now.lines = program, None, {}
        self._add_step(program, "input", Stage.TENSOR, graph)

    def _open_kernel(self, graph: UOp, stage: Stage, program: Unit | None) -> None:
        now, root = self._now, self.nodes.number(graph)
        if program is not None and not program.kernels:
            self._add_ending(program, "schedule")
        kernel = Unit(graph.arg.name, is_kernel=True)
        self._add_step(kernel, "input", stage, graph)
        lines = now.lines.get(root) if program else None
        kernel.lines = set(map(self.nodes.line, lines_in(graph))) if lines is None else lines
        now.kernel = kernel
        # A kernel that was met before is listed again only if it turns out to be compiled again.
        earlier = self._kernels.setdefault(root, kernel)
        earlier.lines |= kernel.lines
        if earlier is kernel:
            self.units.append(kernel)
        if program is not None:
            program.kernels.append(earlier)

    def _add_step(self, unit: Unit, name: str, stage: Stage, graph: UOp) -> None:
        root, size = self.nodes.number(graph), len(graph.toposort())
        unit.steps.append(Step(name, stage, root, size, self._take_rewrites()))

    def _add_ending(self, unit: Unit, name: str) -> None:
        """A step whose result is no graph, and which so shows the one that it was given."""
        unit.steps.append(unit.steps[-1]._replace(name=name, rewrites=self._take_rewrites()))

    def _take_rewrites(self) -> Rewrites:
        rewrites, self._now.rewrites = self._now.rewrites, Rewrites()
        return rewrites


def _rule_of(function: Callable[..., Any]) -> Rule:
    """A sweep's rule is often a local function, and is best known by the one that defines it."""
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", type(function).__name__).replace(".<locals>", "")
    text = " ".join((function.__doc__ or "").split("\n\n")[0].split())
    return Rule(name, getattr(function, "__module__", None) or "", text)
