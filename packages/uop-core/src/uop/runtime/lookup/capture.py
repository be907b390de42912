"""Splits a graph into its structure, which keys the caches, and all that may differ between runs.

Buffers and variables are numbered by first use. Every use of a constant is a position of its own
in `numbers`, so a size and a scalar that happen to be equal stay apart. Any other node is one entry
however often it is used, so a size that is an expression stays one node when it is built again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from uop.dtypes import DType
from uop.ir.args import BufferId, Origin
from uop.ir.node import UOp
from uop.ir.ops import Group, Ops
from uop.ir.sizes import typical_count
from uop.runtime.origins import FOLLOWERS

Sources = tuple[int | DType, ...]
"""An earlier entry by its index, or a dtype for the next position of `numbers`."""
Entry = tuple[Ops, DType, Any, Any, tuple[bool, ...] | None, Sources]
"""Op, dtype, argument, tag, which sizes are zero, and sources. A plain tuple is fastest to make."""

_WRITES = Group.UPDATE | {Ops.CALL}
_SCALARS = frozenset({Ops.VARIABLE, Ops.BIND})
_NOTED = _WRITES | _SCALARS | {Ops.BUFFER, Ops.CHECK}
_CONST, _BIND, _BUFFER = Ops.CONST, Ops.BIND, Ops.BUFFER
_OPERATIONS_PER_READ = 4


class Template:
    """A graph's structure and the device of each output. It names no buffer and no number."""

    __slots__ = ("_hash", "devices", "entries", "origins", "outputs")

    def __init__(
        self, entries: tuple[Entry, ...], outputs: Sources, devices: tuple[str, ...]
    ) -> None:
        self.entries, self.outputs, self.devices = entries, outputs, devices
        self._hash = hash((entries, outputs, devices))
        self.origins: Sequence[Origin | None] = ()
        """Each entry's line, if a tool follows them. They are no part of the identity."""

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Template)
            and self.entries == other.entries
            and self.outputs == other.outputs
            and self.devices == other.devices
        )

    def build(
        self,
        numbers: Sequence[UOp],
        variables: Sequence[UOp],
        buffers: Sequence[int],
        on_check: Callable[[UOp], UOp],
    ) -> list[UOp]:
        """The outputs, with buffers of the given numbers. `on_check` replaces each `CHECK`."""
        next_number, next_variable, next_buffer = iter(numbers), iter(variables), iter(buffers)
        nodes: list[UOp] = []

        def resolve(sources: Sources) -> list[UOp]:
            return [nodes[s] if isinstance(s, int) else next(next_number) for s in sources]

        for op, dtype, arg, tag, _, sources in self.entries:
            if op in _SCALARS:
                nodes.append(next(next_variable))
                continue
            full_arg = BufferId(next(next_buffer), arg) if op is _BUFFER else arg
            node = UOp(op, dtype, tuple(resolve(sources)), full_arg, tag)
            nodes.append(on_check(node) if op is Ops.CHECK else node)
        for node, entry, origin in zip(nodes, self.entries, self.origins, strict=False):
            if entry[0] is not Ops.CHECK:
                node.origin = origin
        return resolve(self.outputs)


class Capture:
    """One walk over a graph, which builds no node."""

    def __init__(self, roots: Sequence[UOp]) -> None:
        self.numbers: list[UOp] = []
        """Constant nodes. Being interned, they tell 0.0 from -0.0, and a NaN equals itself."""
        self.inputs: list[UOp] = []
        self.variables: list[UOp] = []
        """Each `BIND`, and each `VARIABLE` outside one."""
        self.origins: list[Origin | None] = []
        """The line of each `CHECK`."""
        self.writes: list[UOp] = []
        self._entries: list[Entry] = []
        self._index: dict[UOp, int] = {}
        self.walk(roots)

    def finish(self, outputs: Sequence[UOp], devices: Sequence[str]) -> Template:
        """Name the outputs: the roots, and any other nodes that the walk met."""
        self.numbers += [node for node in outputs if node.op is _CONST]
        sources = [node.dtype if node.op is _CONST else self._index[node] for node in outputs]
        template = Template(tuple(self._entries), tuple(sources), tuple(devices))
        if FOLLOWERS:
            template.origins = [node.origin for node in self._index]
        return template

    def work(self) -> float:
        """A guess at the operations of a run, for each node."""
        counts = [
            typical_count(node.shape) * (_OPERATIONS_PER_READ if node.op is _BUFFER else 1)
            for node in self._index
            if node.op not in Group.MOVEMENT
        ]
        return sum(counts) / max(len(self._index), 1)

    def walk(self, roots: Sequence[UOp]) -> None:
        """Add more roots."""
        index, entries, numbers = self._index, self._entries, self.numbers
        stack = [root for root in reversed(roots) if root.op is not _CONST]
        while stack:
            node = stack[-1]
            if node in index:
                stack.pop()
                continue
            op = node.op
            src = () if op is _BIND else node.src
            for source in src[::-1]:
                if source.op is not _CONST and source not in index:
                    stack.append(source)
            if stack[-1] is not node:
                continue
            stack.pop()
            sources: list[int | DType] = []
            for source in src:
                if source.op is _CONST:
                    numbers.append(source)
                    sources.append(source.dtype)
                else:
                    sources.append(index[source])
            # An empty tensor is another program, so a size of 0 is part of the structure.
            zeros = tuple([size == 0 for size in node.shape]) if 0 in node.shape else None
            arg = self._note(node) if op in _NOTED else node.arg
            index[node] = len(entries)
            entries.append((op, node.dtype, arg, node.tag, zeros, tuple(sources)))

    def _note(self, node: UOp) -> Any:
        """Keep what is particular to this graph, and return the rest of the node's argument."""
        if node.op is _BUFFER:
            self.inputs.append(node)
            return node.arg.device
        if node.op in _SCALARS:
            self.variables.append(node)
            variable = (node.src[0] if node.op is _BIND else node).arg
            return variable.low, variable.high
        if node.op in _WRITES:
            self.writes.append(node)
        else:
            self.origins.append(node.origin)
        return node.arg
