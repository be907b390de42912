"""Keeps a gradient from reading the old versions of a large tensor that is updated bit by bit.

Each such read would cost a whole copy. So what an update overwrites is saved first, and the old
version is had back by undoing the update. A small slice that tensor ops read is saved as it is.
"""

from __future__ import annotations

from collections.abc import Sequence

from uop import dtypes
from uop.ir import Group, Ops, UOp, simplify, substitute, tensors
from uop.ir.node import Dim, as_node
from uop.ir.shapes import as_dim
from uop.ir.sizes import typical_count
from uop_autodiff import calls
from uop_autodiff.kernels.finishing import Argument, Role
from uop_autodiff.kernels.overwritten import restorer_of, saver_of

_WORTHWHILE = 4
"""A part is saved if the whole is this many times larger. An entry also holds its position."""
_UPDATES = Group.UPDATE | {Ops.RESULT}


def _version_in(node: UOp) -> UOp:
    while node.op in (Ops.RESHAPE, Ops.CHECK):
        node = node.src[0]
    return node


def _base_of(update: UOp) -> UOp:
    return update.src[0].src[update.arg] if update.op is Ops.RESULT else update.src[0]


def _is_small(part: Sequence[Dim], whole: UOp) -> bool:
    return _WORTHWHILE * typical_count(part) <= typical_count(whole.shape)


def _saved(x: UOp) -> UOp:
    return UOp(Ops.CONTIGUOUS, x.dtype, (x,))


class Values:
    """For the nodes of a forward graph, nodes of the same value that a gradient may read."""

    def __init__(self, nodes: Sequence[UOp]) -> None:
        self._hinted: dict[UOp, UOp] = {}
        self._restored: dict[UOp, UOp] = {}
        # The first version is the caller's, and lives on anyway.
        updates = [n for n in nodes if n.op in _UPDATES and _version_in(_base_of(n)).op in _UPDATES]
        if not updates:
            return
        self._save_slices(nodes, {_version_in(_base_of(update)) for update in updates})
        if any(node.op is Ops.CALL for node in nodes):
            for update in reversed(updates):
                self._undo(update)

    def of(self, node: UOp) -> UOp:
        """The same op, on operands that are safe to read."""
        if not any(source in self._hinted for source in node.src):
            return node
        return node.replace(src=[self._hinted.get(source, source) for source in node.src])

    def whole(self, node: UOp) -> UOp:
        """For a kernel, which takes all of a tensor."""
        restored = self._restored.get(_version_in(node))
        return self._hinted.get(node, node) if restored is None else restored

    def _save_slices(self, nodes: Sequence[UOp], overwritten: set[UOp]) -> None:
        for node in nodes:
            is_slice = node.op in (Ops.SHRINK, Ops.GATHER)
            if (
                is_slice
                and _version_in(node.src[0]) in overwritten
                and _is_small(node.shape, node.src[0])
            ):
                self._hinted[node] = _saved(self.of(node))
            elif any(source in self._hinted for source in node.src):
                self._hinted[node] = self.of(node)

    def _undo(self, update: UOp) -> None:
        old, new = _base_of(update), self.whole(update)
        if update.op is Ops.RESULT:
            restored = _before_call(update.src[0], update.arg, new)
        elif _is_small((positions := update.src[1]).shape, old):
            elements = _saved(tensors.gather(old, positions))
            restored = UOp(update.op, update.dtype, (new, positions, elements))
        else:
            return
        if restored is not None:
            self._restored.setdefault(_version_in(old), restored)


def _before_call(call: UOp, slot: int, new: UOp) -> UOp | None:
    saver = saver_of(call.arg.kernel, slot) if _is_small((1,), new) else None
    if saver is None:
        return None
    scalars = calls.scalars_of(call)
    variables = [node for node in saver.entries.toposort() if node.op is Ops.VARIABLE]
    count = simplify(substitute(saver.entries, {v: scalars[v.arg.name] for v in variables}))
    if not _is_small(shape := (as_dim(count),), new):
        return None
    positions, elements = Argument(Role.POSITIONS, slot), Argument(Role.OVERWRITTEN, slot)
    buffers = {Argument(Role.INPUT, number): x for number, x in enumerate(call.src)}
    buffers[positions] = tensors.full(-1, dtypes.int64, shape)
    buffers[elements] = tensors.full(0, new.dtype, shape)
    saved = calls.run(saver.derived, buffers, scalars)
    operands = (new, _saved(saved[positions]), _saved(saved[elements]))
    sizes = (as_node(new.shape[0]), count)
    return tensors.call(restorer_of(new.dtype), operands, sizes, writes=[0])[0]
