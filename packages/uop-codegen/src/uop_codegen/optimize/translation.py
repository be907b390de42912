"""The state of a sweep: the old kernel's survey, the new kernel's builder, and the map between."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from uop.ir import Group, Ops, UOp, loops
from uop.ir.blocks import Block
from uop.ir.loops import plain
from uop_codegen.optimize.arithmetic import Arithmetic
from uop_codegen.optimize.builder import Builder, after_checks
from uop_codegen.optimize.scalars import Scalars
from uop_codegen.optimize.survey import Survey
from uop_codegen.scopes import unscoped

T = TypeVar("T")
Task = Generator[Block, None, T]
"""Work that yields a block of the old kernel to have it rebuilt, so that nothing recurses."""
Side = Callable[[], Task[Sequence[UOp]]]
"""Builds one side of a branch, and gives the values that it yields."""


class _Version(NamedTuple):
    memory: UOp
    age: int
    """Of two versions of a memory that one node can see, the greater follows the other."""


class Translation:
    def __init__(self, kernel: UOp, scalars: Scalars) -> None:
        self.scalars = scalars
        nodes = kernel.toposort()
        self.survey = Survey(nodes, scalars)
        self.builder = Builder(scalars, self.survey.statuses)
        self._arithmetic = Arithmetic(nodes, self.builder)
        self.new: dict[UOp, UOp] = {}
        """What each old value, and each old version, has become."""
        self._history: dict[UOp, _Version] = {}

    def value(self, old: UOp) -> UOp:
        return old if old.op is Ops.CONST else self.builder.here(self.new[old])

    def values(self, old: Iterable[UOp]) -> list[UOp]:
        """The new form of those that are not versions."""
        return [self.value(node) for node in old if not node.dtype.is_memory]

    def memories(self, old: Iterable[UOp]) -> list[UOp]:
        """The memories of those that are versions."""
        return [self.survey.memories[node] for node in old if node.dtype.is_memory]

    def bind(self, old: Iterable[UOp], values: Iterable[UOp]) -> None:
        """Give old values these new ones, in order, and old versions the current ones."""
        frame, remaining = self.builder.frame, iter(values)
        for node in old:
            if node.dtype.is_memory:
                memory = self.survey.memories[node]
                self.new[node] = frame.version(memory)
                self._history.setdefault(self.new[node], _Version(memory, len(self._history)))
            else:
                self.new[node] = next(remaining)
                self.builder.note_computed(self.new[node])

    def translate(self, old: UOp) -> None:
        """Rebuild a statement that is not control flow."""
        if old.op in Group.ELEMENTWISE:
            self._compute(old)
        elif (method := _METHODS.get(old.op)) is not None:
            method(self, old)

    def _compute(self, old: UOp) -> None:
        """The algebra sees past the operands' checks, and the result waits for them instead."""
        operands = self.values(old.src)
        if not self.builder.partials.isdisjoint(operands):
            self.bind([old], [self.builder.arithmetic(old.replace(src=operands))])
            return
        value = self._arithmetic.rebuild(old, [plain(operand) for operand in operands])
        self.bind([old], [self._waiting(value, operands)])

    def _waiting(self, value: UOp, operands: Sequence[UOp], *statuses: UOp) -> UOp:
        """A value that follows the latest of these versions and of those the operands follow."""
        inherited = [status for x in operands if x.op is Ops.AFTER for status in x.src[1:]]
        ordered = sorted([*inherited, *statuses], key=lambda x: self._history[x].age)
        return after_checks(value, list({self._history[x].memory: x for x in ordered}.values()))

    def _keep(self, old: UOp) -> None:
        self.bind([old], [old])

    def _allocate(self, old: UOp) -> None:
        frame = self.builder.frame
        frame.versions[old] = old.replace(src=(self.value(old.src[0]), *self.builder.open_scopes()))
        self.bind([old], [])

    def _wait(self, old: UOp) -> None:
        """Only checks are kept. The builder holds to their scopes the nodes that need it."""
        versions = [self.new[unscoped(x)] for x in old.src[1:] if x.dtype.is_memory]
        self.builder.observed.update(map(plain, versions))
        if old.dtype.is_memory:
            frame, memory = self.builder.frame, self.survey.memories[old]
            frame.versions[memory] = after_checks(frame.version(memory), versions)
            self.bind([old], [])
        else:
            value = self.value(old.src[0])
            self.bind([old], [self._waiting(plain(value), [value], *versions)])

    def _operands(self, access: UOp) -> tuple[Any, ...]:
        return self.survey.memories[access.src[0]], *self.values(access.src[1:])

    def _load(self, old: UOp) -> None:
        self.bind([old], [self.builder.load(*self._operands(old))])

    def _store(self, old: UOp) -> None:
        if old not in self.survey.dead_stores:
            self.builder.store(*self._operands(old))
        self.bind([old], [])

    def _atomic(self, old: UOp) -> None:
        memory, position, value = self._operands(old)
        element = self.builder.atomic(memory, position, value, old.arg)
        results = loops.atomic(old.src[0], old.src[1], old.src[2], old.arg)
        self.bind(results, [element])
        if results[1] in self.survey.nodes:
            self.builder.observed.add(self.new[results[0]])

    def _check(self, old: UOp) -> None:
        status, condition = self._operands(old)
        self.builder.check(status, condition, old)
        self.bind([old], [])

    def _finish(self, old: UOp) -> None:
        self.new[old] = old.replace(
            src=[self.new[unscoped(x)] if x.dtype.is_memory else self.value(x) for x in old.src]
        )


# Scopes and carries are bound by the control flow that they belong to.
_METHODS: dict[Ops, Callable[[Translation, UOp], None]] = {
    Ops.VARIABLE: Translation._keep,
    Ops.PARAM: Translation._keep,
    Ops.ALLOC: Translation._allocate,
    Ops.AFTER: Translation._wait,
    Ops.LOAD: Translation._load,
    Ops.STORE: Translation._store,
    Ops.ATOMIC: Translation._atomic,
    Ops.ASSERT: Translation._check,
    Ops.SINK: Translation._finish,
}
