"""Rebuilds branches: settles, merges and flattens them, and lifts out what both sides do."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from uop.ir import Group, Ops, UOp, loops
from uop.ir.blocks import Block, Statement
from uop.ir.loops import FALSE, TRUE, Branch, plain
from uop_codegen.optimize.builder import Builder, Frame
from uop_codegen.optimize.contents import Contents
from uop_codegen.optimize.translation import Side, Task, Translation
from uop_codegen.scopes import unscoped

MAX_SPECULATED = 8
"""How many cheap ops the two sides may have together, for both to be computed and one selected."""
_CHEAP = Group.ELEMENTWISE - Group.TRANSCENDENTAL - Group.DIVISION - {Ops.SQRT, Ops.THREEFRY}

Pair = tuple[UOp, UOp]
"""A value at the end of each side."""


class _Write(NamedTuple):
    """What both sides do to one address."""

    position: UOp
    values: Pair
    op: Ops | None
    """An atomic's op, or `None` for a store."""


def rebuild_branches(translation: Translation, statements: Sequence[Statement]) -> Task[None]:
    """Build one branch for `IF`s that test the first one's condition, or its negation."""
    first = Branch.of(statements[0].node)
    results = [result for statement in statements for result in loops.results(statement.node)]

    def side(holds: bool) -> Task[Sequence[UOp]]:
        for node, blocks in statements:
            branch = Branch.of(node)
            is_yes = holds == (branch.condition is first.condition)
            yield blocks[0 if is_yes else 1]
            yielded = translation.values(branch.yes if is_yes else branch.no)
            translation.bind(loops.results(node), yielded)
        return translation.values(results)

    _lift_common_start(translation, statements[0])
    values = yield from build_branch(
        translation.builder,
        translation.value(first.condition),
        (first.yes_scope, first.no_scope),
        (functools.partial(side, True), functools.partial(side, False)),
        translation.memories(results),
    )
    translation.bind(results, values)


def _lift_common_start(translation: Translation, statement: Statement) -> None:
    """Do first the accesses that both sides begin with. The sides then find them done."""
    yes, no = (_first_accesses(block, statement.node.closes) for block in statement.blocks)
    shared = [node for key, node in yes.items() if key in no]
    if not shared:
        return
    loaded = {
        plain(x.src[0]) for xs in translation.survey.accesses(statement).loads.values() for x in xs
    }
    for node in shared:
        if node.op is Ops.LOAD or plain(node.src[0]) not in loaded:
            translation.translate(node)


def _first_accesses(block: Block, sides: Sequence[UOp]) -> dict[object, UOp]:
    """The ungated accesses whose operands are all there before the branch, by what they do."""
    found: dict[object, UOp] = {}
    for node, _ in block.statements:
        if node.op is Ops.ASSERT or (node.op in (Ops.LOAD, Ops.STORE) and node.src[-1] is TRUE):
            operands = (unscoped(node.src[0]), *node.src[1:])
            if all(operand.scopes.isdisjoint(sides) for operand in operands):
                found[node.op, node.arg, operands] = node
    return found


def build_branch(
    builder: Builder,
    condition: UOp,
    scopes: Pair,
    sides: tuple[Side, Side],
    memories: Iterable[UOp],
) -> Task[Sequence[UOp]]:
    """The values of the side that runs. The later versions of `memories` become current."""
    condition = builder.decide(condition)
    if condition is TRUE or condition is FALSE:
        return (yield from sides[condition is FALSE]())
    frames, yielded = [], []
    for scope, side, holds in zip(scopes, sides, (True, False), strict=True):
        with builder.inside(scope) as frame:
            builder.assume(condition, holds)
            yielded.append((yield from side()))
        frames.append(frame)
    join = _Join(builder, condition, scopes, *frames)
    return join.finish(list(zip(*yielded, strict=True)), list(dict.fromkeys(memories)))


class _Join:
    """Where the two sides meet again."""

    def __init__(self, builder: Builder, condition: UOp, scopes: Pair, yes: Frame, no: Frame):
        self.builder, self.condition, self.scopes = builder, condition, scopes
        self.yes, self.no = yes, no

    def finish(self, values: Sequence[Pair], memories: Sequence[UOp]) -> list[UOp]:
        builder, frame = self.builder, self.builder.frame
        writes = {memory: self._take_common_end(memory) for memory in memories}
        versions = {
            memory: (self.yes.version(memory), self.no.version(memory)) for memory in memories
        }
        elements = {memory: self._known_on_both_sides(memory) for memory in memories}
        needed = [*values, *(write.values for taken in writes.values() for write in taken)]
        spare = [pair for known in elements.values() for pair in known.values()]
        joined = self._join(list(versions.values()), needed, spare)

        builder.note_checked(self.yes.checked & self.no.checked)
        for memory in memories:
            frame.versions[memory] = joined[versions[memory]]
            fill = self.yes.known(memory).fill
            frame.contents[memory] = Contents(
                {address: joined[pair] for address, pair in elements[memory].items()},
                fill if fill is self.no.known(memory).fill else None,
            )
        for memory, taken in writes.items():
            for position, pair, op in reversed(taken):
                if op is None:
                    builder.write(memory, builder.guarded(position), joined[pair])
                else:
                    builder.atomic(memory, builder.guarded(position), joined[pair], op)
        return [joined[pair] for pair in values]

    def _take_common_end(self, memory: UOp) -> list[_Write]:
        """Undo the last writes while they are of one kind and at one address, and list them."""
        taken: list[_Write] = []
        while True:
            yes, no = self._last_write(self.yes, memory), self._last_write(self.no, memory)
            if yes is None or no is None or yes.arg is not no.arg:
                return taken
            address = self.builder.scalars.address(yes.src[1])
            if address is not self.builder.scalars.address(no.src[1]):
                return taken
            as_written = plain(yes.src[1])
            position = as_written if as_written is plain(no.src[1]) else address
            taken.append(_Write(position, (yes.src[2], no.src[2]), yes.arg))
            self.yes.versions[memory] = plain(yes.src[0])
            self.no.versions[memory] = plain(no.src[0])

    def _last_write(self, side: Frame, memory: UOp) -> UOp | None:
        """The ungated store or the atomic that ends a side, if nothing there sees its effect."""
        version = side.version(memory)
        if side.scope not in version.scopes or version in self.builder.observed:
            return None
        if version.op is Ops.RESULT and version.src[0].op is Ops.ATOMIC:
            return version.src[0]
        return version if version.op is Ops.STORE and version.src[3] is TRUE else None

    def _known_on_both_sides(self, memory: UOp) -> dict[UOp, Pair]:
        others = self.no.known(memory).elements
        return {
            a: (x, others[a]) for a, x in self.yes.known(memory).elements.items() if a in others
        }

    def _join(
        self, versions: Sequence[Pair], needed: Sequence[Pair], spare: Sequence[Pair]
    ) -> dict[Pair, UOp]:
        """The node for each pair after the branch. Nothing may come to use those that are spare."""
        pairs = dict.fromkeys([*versions, *needed, *spare])
        joined = {(yes, no): yes for yes, no in pairs if yes is no}
        is_pure = all(pair in joined for pair in versions)
        is_flat = is_pure and self._costs_at_most(MAX_SPECULATED, needed)
        for pair in pairs:
            # A flag is selected even from a branch that stays, so that the algebra can see it.
            is_wanted = pair not in joined and (is_flat or pair[0].dtype.is_bool)
            if is_wanted and self._costs_at_most(MAX_SPECULATED if is_flat else 0, [pair]):
                joined[pair] = self.builder.arithmetic(self.condition.where(*pair))
        slots = [pair for pair in pairs if pair not in joined]
        yes, no = (tuple(pair[side] for pair in slots) for side in (0, 1))
        results = loops.results(Branch(self.condition, *self.scopes, yes, no).node())
        for pair, result in zip(slots, results, strict=True):
            joined[pair] = result
            if not self.builder.partials.isdisjoint(pair):
                self.builder.partials.add(result)
        return joined

    def _costs_at_most(self, limit: int, pairs: Sequence[Pair]) -> bool:
        """Whether a few cheap ops give these values from what is computed before the branch."""
        pending = [value for yes, no in pairs if yes is not no for value in (yes, no)]
        if not self.builder.partials.isdisjoint(pending):
            return False
        seen: set[UOp] = set()
        while pending:
            node = pending.pop()
            if node in seen or node.op is Ops.VARIABLE or self.builder.is_computed(node):
                continue
            seen.add(node)
            if node.op not in _CHEAP or len(seen) > limit:
                return False
            pending += node.src
        return True
