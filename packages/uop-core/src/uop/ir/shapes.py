"""The shape of each tensor-level op that is not elementwise.

Every size of a result is a size of a source or is stated as a source, never computed. So sizes
that must be equal stay the same node when constants are replaced by variables.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from uop.ir.ops import Group, Ops

if TYPE_CHECKING:
    from uop.ir.node import Dim, UOp

    Shape = tuple[Dim, ...]


def as_dim(node: UOp) -> Dim:
    return node.arg if node.op is Ops.CONST else node


def as_dims(nodes: Iterable[UOp]) -> Shape:
    return tuple([node.arg if node.op is Ops.CONST else node for node in nodes])


def offsets_of(node: UOp) -> tuple[UOp, ...]:
    """The offsets of a `PAD` or a `SHRINK`."""
    return node.src[1 : 1 + len(node.src) // 2]


def _reduce(node: UOp) -> Shape:
    axes = node.arg.axes
    return tuple([size for axis, size in enumerate(node.src[0].shape) if axis not in axes])


def _result(node: UOp) -> Shape:
    call = node.src[0]
    return call.src[node.arg].shape if call.op is Ops.CALL else ()


_SAME_AS_FIRST = (
    Group.HINT | Group.UPDATE | {Ops.FLIP, Ops.SCAN, Ops.COPY, Ops.SHARD, Ops.ALL_REDUCE, Ops.CHECK}
)

SHAPE_RULES: dict[Ops, Callable[[UOp], Shape]] = {
    **dict.fromkeys(_SAME_AS_FIRST, lambda node: node.src[0].shape),
    **dict.fromkeys((Ops.BUFFER, Ops.IOTA), lambda node: as_dims(node.src)),
    **dict.fromkeys((Ops.RESHAPE, Ops.EXPAND, Ops.WINDOW), lambda node: as_dims(node.src[1:])),
    **dict.fromkeys(
        (Ops.PAD, Ops.SHRINK), lambda node: as_dims(node.src[1 + len(node.src) // 2 :])
    ),
    Ops.PERMUTE: lambda node: tuple([node.src[0].shape[axis] for axis in node.arg]),
    Ops.GATHER: lambda node: node.src[1].shape,
    Ops.ALL_GATHER: lambda node: (len(node.src), node.arg),
    Ops.REDUCE_SCATTER: lambda node: (node.arg.counts[node.arg.member],),
    Ops.REDUCE: _reduce,
    Ops.RESULT: _result,
}
