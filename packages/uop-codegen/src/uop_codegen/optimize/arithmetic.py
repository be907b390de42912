"""Takes the algebra's form of a value only where that needs no more instructions.

A canonical form may be longer than what was written: it multiplies out products, and it does not
know that a part of a sum is needed anyway. Only a pass can tell, from the users of each node.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from uop.ir import Group, UOp
from uop.ir.loops import plain
from uop_codegen.optimize.builder import Builder

MAX_PRIVATE = 16
"""A longer expression counts as needed anyway, so that each choice takes bounded time."""


class Arithmetic:
    def __init__(self, old_nodes: Sequence[UOp], builder: Builder) -> None:
        self._builder = builder
        self._uses = Counter(source for node in old_nodes for source in node.src)
        self._private: dict[UOp, list[UOp]] = {}
        """For an old node, the new instructions that serve nothing else."""

    def rebuild(self, old: UOp, operands: Sequence[UOp]) -> UOp:
        """The old op on new operands, or something equal that is no longer."""
        builder = self._builder
        spare = {new for source in old.src for new in self._freed_with(source)}

        def is_extra(node: UOp) -> bool:
            return node.op in Group.ELEMENTWISE and (node in spare or not builder.is_computed(node))

        written = old.replace(src=operands)
        forms = [
            (form, form.toposort(is_extra)) for form in (builder.scalars.propose(written), written)
        ]
        chosen, instructions = min(forms, key=lambda form: len(form[1]))
        builder.scalars.accept(chosen)
        builder.note_computed(*instructions)
        self._private[old] = instructions if len(instructions) <= MAX_PRIVATE else []
        return chosen

    def _freed_with(self, old: UOp) -> Sequence[UOp]:
        is_only_use = self._uses[old] == 1 and self._uses[plain(old)] == 1
        return self._private.get(plain(old), ()) if is_only_use else ()
