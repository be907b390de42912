"""Where things live between phases: memory in buffers, data in cells, and the rest on the host."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Group, Ops, UOp, loops
from uop.ir.loops import Loop
from uop_codegen.gpu.phases.outline import Outline

_MAY_NEED_CELL = Group.SCOPE | {Ops.CARRY, Ops.RESULT, Ops.LOAD, Ops.CUSTOM}
"""A scope stands for its condition or its size."""


class Cell(NamedTuple):
    memory: UOp
    position: int


class State:
    def __init__(self, kernel: UOp, outline: Outline) -> None:
        self._outline, self._first_scratch = outline, int(kernel.arg.buffers)
        self._names = set(kernel.arg.scalars)
        self._scratch: dict[UOp, int] = {}
        self._variables: dict[object, UOp] = {}
        self._cells: dict[object, Cell] = {}
        self._cell_memories: dict[DType, UOp] = {}
        self._cell_counts: Counter[UOp] = Counter()
        # One size for all, since a phase is built before it is known how many cells there are.
        self._most_cells = 1 + sum(x.dtype.lanes for x in outline.nodes if x.op in _MAY_NEED_CELL)

    def slot(self, memory: UOp) -> int:
        if memory.op is Ops.PARAM:
            return int(memory.arg)
        return self._scratch.setdefault(memory, self._first_scratch + len(self._scratch))

    def scratch_bytes(self) -> tuple[UOp, ...]:
        return tuple(memory.src[0].maximum(0) * memory.dtype.itemsize for memory in self._scratch)

    def cell(self, key: object, dtype: DType) -> Cell:
        """Cells of one element type share a buffer, so that a phase has few arguments."""
        if key not in self._cells:
            element = dtypes.stored(dtype.scalar)
            if element not in self._cell_memories:
                self._cell_memories[element] = loops.alloc(element, self._most_cells)
            memory = self._cell_memories[element]
            self._cells[key] = Cell(memory, self._cell_counts[memory])
            self._cell_counts[memory] += dtype.lanes
        return self._cells[key]

    def variable(self, key: object, like: UOp) -> UOp:
        """The host's variable for a key, which holds values of the node `like`."""
        if key not in self._variables:
            name = f"host{len(self._variables)}"
            while name in self._names:
                name += "_"
            low, high = like.bounds if like.op is Ops.RANGE else (None, None)
            self._variables[key] = UOp.variable(name, low, high, like.dtype)
        return self._variables[key]

    def on_host(self, root: UOp) -> UOp:
        """A value that the host knows, as an expression of variables."""
        new: dict[UOp, UOp] = {}
        pending = [root]
        while pending:
            node = pending[-1]
            sources = node.src[:1] if node.op is Ops.AFTER else node.src
            if self._outline.is_hosted(node):
                new[node] = self.variable(key_of(node), node)
            elif missing := [source for source in sources if source not in new]:
                pending += missing
                continue
            elif node.op is Ops.AFTER:
                new[node] = new[sources[0]]
            else:
                new[node] = node.replace(src=[new[source] for source in sources])
            pending.pop()
        return new[root]


def key_of(node: UOp) -> UOp:
    """What a loop yields is where it was carried."""
    if node.op is Ops.RESULT and node.src[0].op in (Ops.FOR, Ops.WHILE):
        return Loop.of(node.src[0]).carries[int(node.arg)]
    return node
