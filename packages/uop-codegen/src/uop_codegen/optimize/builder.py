"""Builds a kernel in program order, and leaves out what it already knows.

Every access takes the current version of its memory, so the order of the calls is a legal order of
the graph, and a version has one writer on any path. Every access also names the scopes that are
open, so no later simplification can let it drift out of the branch or the loop that makes it safe.
What is learnt inside a scope is forgotten when the scope ends.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile

from uop.ir import Ops, UOp, loops
from uop.ir.algebra.booleans import clauses_of
from uop.ir.algebra.facts import Facts
from uop.ir.algebra.polynomial import Polynomial
from uop.ir.loops import FALSE, TRUE, plain
from uop_codegen.optimize.contents import UNKNOWN, Contents
from uop_codegen.optimize.scalars import Scalars

Clause = tuple[UOp, UOp]
"""A status memory, and a condition that was asserted on it."""


def after_checks(node: UOp, statuses: Sequence[UOp]) -> UOp:
    """A node that waits for those versions of a status that follow any assertion."""
    checks = [status for status in statuses if status.op is not Ops.PARAM]
    return loops.after(node, *checks) if checks else node


@dataclass
class Frame:
    """The state inside one scope. A memory is named by its `PARAM` or `ALLOC` in the old kernel."""

    scope: UOp
    versions: dict[UOp, UOp] = field(default_factory=dict)
    contents: dict[UOp, Contents] = field(default_factory=dict)
    settled: list[UOp] = field(default_factory=list)
    """The conditions whose value is known because this scope was entered."""
    checked: set[Clause] = field(default_factory=set)
    """What was first asserted in this scope."""
    computed: set[UOp] = field(default_factory=set)
    """What was first computed in this scope."""
    is_loop: bool = False
    always_runs: bool = False

    def version(self, memory: UOp) -> UOp:
        return self.versions.get(memory, memory)

    def known(self, memory: UOp) -> Contents:
        return self.contents.get(memory, UNKNOWN)


class Builder:
    def __init__(self, scalars: Scalars, statuses: Sequence[UOp]) -> None:
        self.scalars, self._statuses = scalars, statuses
        self.frames = [Frame(loops.new_scope())]
        """From the outermost, which is the kernel's own and whose scope no node names."""
        self.observed: set[UOp] = set()
        """The versions that are loaded or waited for, or whose atomic has its old element used."""
        self.partials: set[UOp] = set()
        """The unfinished values of reductions, which must keep their form and their one use."""
        # What all the open frames know together, so that a look-up takes one step at any depth.
        self._truths: dict[UOp, UOp] = {}
        self._checked: set[Clause] = set()
        self._computed: set[UOp] = set()

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @contextmanager
    def inside(
        self, scope: UOp, *, is_loop: bool = False, always_runs: bool = False
    ) -> Iterator[Frame]:
        frame = Frame(scope, dict(self.frame.versions), dict(self.frame.contents))
        frame.is_loop, frame.always_runs = is_loop, always_runs
        self.frames.append(frame)
        yield frame
        self.frames.pop()
        self._checked -= frame.checked
        self._computed -= frame.computed
        for condition in frame.settled:
            del self._truths[condition]

    # Values.

    def arithmetic(self, node: UOp) -> UOp:
        if self.partials.isdisjoint(node.src):
            return self.scalars.propose(node)
        self.partials.add(node)
        return node

    def is_computed(self, value: UOp) -> bool:
        return value.op is Ops.CONST or value in self._computed

    def note_computed(self, *values: UOp) -> None:
        self.frame.computed |= set(values) - self._computed
        self._computed.update(values)

    def note_checked(self, clauses: set[Clause]) -> None:
        self.frame.checked |= clauses - self._checked
        self._checked |= clauses

    def assume(self, condition: UOp, holds: bool) -> None:
        """Note what follows from a condition, for the rest of this scope."""
        pending = [(condition, holds)]
        while pending:
            condition, holds = pending.pop()
            if condition in self._truths or condition.op is Ops.CONST:
                continue
            self._settle(condition, holds)
            if condition.op is Ops.NOT:
                pending.append((condition.src[0], not holds))
                continue
            self._settle(self.scalars.simplify(~condition), not holds)
            if condition.op is (Ops.AND if holds else Ops.OR):
                pending += [(clause, holds) for clause in condition.src]

    def _settle(self, condition: UOp, holds: bool) -> None:
        if condition not in self._truths and condition.op is not Ops.CONST:
            self._truths[condition] = TRUE if holds else FALSE
            self.frame.settled.append(condition)

    def here(self, value: UOp) -> UOp:
        """A value as it is in this scope, where the branches that were taken may settle it."""
        return self._truths.get(value, value)

    def decide(self, condition: UOp) -> UOp:
        """A constant if the clauses of the condition settle it here, else the condition."""
        for op, decisive, idle in ((Ops.AND, FALSE, TRUE), (Ops.OR, TRUE, FALSE)):
            clauses = {self.here(clause) for clause in clauses_of(condition, op)}
            if decisive in clauses:
                return decisive
            if clauses == {idle}:
                return idle
        return condition

    # Memory.

    def open_scopes(self) -> list[UOp]:
        return [frame.scope for frame in self.frames[1:]]

    def pinned(self, memory: UOp, *operands: UOp, leaving: Sequence[UOp] = ()) -> UOp:
        """The current version, in each open side, and each loop that no operand is in already."""
        version = self.frame.version(memory)
        needed = version.scopes.union(*[operand.scopes for operand in operands], leaving)
        scopes = [x.scope for x in self.frames[1:] if not (x.is_loop and x.scope in needed)]
        return loops.after(version, *scopes) if scopes else version

    def guarded(self, position: UOp) -> UOp:
        """A position that was safe earlier on this path, after all the checks so far."""
        return after_checks(position, [self.frame.version(status) for status in self._statuses])

    def load(self, memory: UOp, position: UOp, gate: UOp = TRUE) -> UOp:
        address, contents = self.scalars.address(position), self.frame.known(memory)
        zero = UOp.const(0, memory.dtype.scalar)
        if gate is FALSE:
            return zero
        if (known := contents.get(address)) is not None:
            return known if gate is TRUE else self.arithmetic(gate.where(known, zero))
        leaving = self._loops_to_leave(memory, position, gate)
        value = loops.load(self.pinned(memory, position, gate, leaving=leaving), position, gate)
        self.observed.add(plain(value.src[0]))
        if gate is TRUE:
            self.frame.contents[memory] = contents.knowing(address, value)
        return value

    def _loops_to_leave(self, memory: UOp, position: UOp, gate: UOp) -> list[UOp]:
        """The loops that a load does not depend on, and that cannot be what makes it safe."""
        needed = self.frame.version(memory).scopes | position.scopes | gate.scopes
        idle = [x.scope for x in self.frames[1:] if x.is_loop and x.scope not in needed]
        if not idle or self._is_in_range(memory, position):
            return idle
        certain = takewhile(lambda x: x.always_runs and x.scope in idle, reversed(self.frames))
        return [frame.scope for frame in certain]

    def _is_in_range(self, memory: UOp, position: UOp) -> bool:
        address = self.scalars.address(position)
        return Facts(address).is_below(Polynomial.of(address), Polynomial.of(memory.src[0]))

    def store(self, memory: UOp, position: UOp, value: UOp, gate: UOp = TRUE) -> None:
        address, contents = self.scalars.address(position), self.frame.known(memory)
        if gate is FALSE or contents.get(address) is value:
            return
        self.write(memory, position, value, gate)
        if gate is TRUE:
            self.frame.contents[memory] = contents.storing(address, value, memory.src[0])
        else:
            self.frame.contents[memory] = contents.forgetting(address)

    def write(self, memory: UOp, position: UOp, value: UOp, gate: UOp = TRUE) -> None:
        """A store that the known contents already account for."""
        version = self.pinned(memory, position, value, gate)
        self.frame.versions[memory] = loops.store(version, position, value, gate)

    def atomic(self, memory: UOp, position: UOp, value: UOp, op: Ops) -> UOp:
        """The old element."""
        version = self.pinned(memory, position, value)
        self.frame.versions[memory], element = loops.atomic(version, position, value, op)
        address = self.scalars.address(position)
        self.frame.contents[memory] = self.frame.known(memory).forgetting(address)
        return element

    def check(self, status: UOp, condition: UOp, like: UOp) -> None:
        """An assertion with the number of `like`, unless it cannot be the first to fail.

        What it asserts serves only later assertions, since nothing else is sure to run after it.
        """
        clauses = {(status, x) for x in clauses_of(condition) if self.here(x) is not TRUE}
        if clauses <= self._checked:
            return
        self.note_checked(clauses)
        self.frame.versions[status] = like.replace(src=(self.pinned(status, condition), condition))
