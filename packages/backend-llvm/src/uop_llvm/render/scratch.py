"""Decides where each `ALLOC` lives: on the stack, or in scratch memory that the caller gives.

Scratch starts with what all threads share, and goes on with one equal part for each thread.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from uop import dtypes
from uop.ir import AxisKind, Ops, UOp
from uop_codegen.linearize import Block
from uop_llvm.render.elementwise import compute
from uop_llvm.render.function import Function

_STACK_BYTES_EACH = 16 << 10
_STACK_BYTES = 64 << 10
_ALIGNMENT = 128
"""Two cache lines, since the hardware fetches them in pairs and threads must not share one."""
_ABSURD = 1 << 50
"""Sizes saturate here, where they are sure to be refused and cannot overflow."""


def is_parallel(node: UOp) -> bool:
    return node.op is Ops.FOR and node.src[0].arg.kind is AxisKind.PARALLEL


class Layout(NamedTuple):
    """Operands, in bytes."""

    offsets: dict[UOp, str]
    """From the start of the shared part, or of a thread's."""
    shared: str
    per_thread: str


class Allocations:
    def __init__(self, root: Block) -> None:
        self.shared: list[UOp] = []
        self.private: list[UOp] = []
        stack_bytes = 0
        pending = [(root, False)]
        while pending:
            block, is_private = pending.pop()
            for node, blocks in block.statements:
                pending += [(inner, is_private or is_parallel(node)) for inner in blocks]
                if node.op is not Ops.ALLOC:
                    continue
                nbytes = stack_size(node)
                if nbytes <= _STACK_BYTES_EACH and stack_bytes + nbytes <= _STACK_BYTES:
                    stack_bytes += nbytes
                else:
                    (self.private if is_private else self.shared).append(node)

    @property
    def need_scratch(self) -> bool:
        return bool(self.shared or self.private)

    def lay_out(self, code: Function, variables: Mapping[UOp, str]) -> Layout:
        offsets, totals = {}, []
        for allocations in (self.shared, self.private):
            total = "0"
            for node in allocations:
                offsets[node] = total
                count = compute(code, node.src[0].maximum(0).minimum(_ABSURD), variables)
                nbytes = code.binary("mul", dtypes.index, count, node.dtype.itemsize)
                total = code.binary("add", dtypes.index, total, nbytes)
                total = code.binary("add", dtypes.index, total, _ALIGNMENT - 1)
                total = code.binary("and", dtypes.index, total, -_ALIGNMENT)
                total = code.intrinsic("umin", dtypes.index, total, str(_ABSURD))
            totals.append(total)
        return Layout(offsets, *totals)


def stack_size(node: UOp) -> int:
    """The most bytes that an allocation can have, in whole cache lines."""
    return int(max(node.src[0].bounds.high, 1) * node.dtype.itemsize + 63 & -64)
