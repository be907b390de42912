"""Turns the `CALL` of a pointwise kernel into tensor ops, which fuse with those around it.

A kernel is pointwise if each iteration of its rectangular loops writes one element of its own in
each array, and reads no other element of an array that the loop writes. With the call's actual
sizes, every check must be provably true and every position in range. Any other call stays a call.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from uop.ir import Group, Ops, UOp, simplify, substitute, tensors, transform
from uop.ir.loops import TRUE, Branch, Loop, memory_of
from uop.ir.node import as_node
from uop.ir.shapes import as_dim
from uop_codegen.loops.atomics import plain_update
from uop_codegen.loops.guards import move_guards
from uop_codegen.loops.views import is_known_at_launch, shape_of, view_at
from uop_codegen.scopes import ScopeTree

if TYPE_CHECKING:
    from uop.plugins import PassContext

Path = tuple[UOp, ...]
"""The ranges around a node, outermost first."""


class _NotPointwiseError(Exception):
    pass


class _Write(NamedTuple):
    position: UOp
    value: UOp
    path: Path


class _Contents(NamedTuple):
    """A version: a flat tensor, and what the current iteration has written over it."""

    tensor: UOp
    write: _Write | None = None


def raise_kernels(graph: UOp, context: PassContext) -> UOp:
    raised: dict[UOp, dict[int, UOp]] = {}
    refused: set[Hashable] = set()
    specialise = functools.cache(functools.partial(_specialise, context))
    equal = _equal_sizes(graph)

    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is Ops.CALL:
            call = node.replace(src=src)
            # A simulation calls one kernel thousands of times. Other scalars would rarely help.
            use = (call.arg.kernel, *(x.shape for x in src))
            if use not in refused:
                try:
                    kernel = specialise(call.arg.kernel, src[call.arg.kernel.arg.buffers :])
                    raised[node] = _Raising(kernel, src, equal).written()
                except _NotPointwiseError:
                    refused.add(use)
        elif node.op is Ops.RESULT and (written := raised.get(node.src[0])) is not None:
            given = src[0].src[node.arg]
            return tensors.reshape(written.get(node.arg, given), given.shape)
        return None

    return transform(graph, rebuild)


def _equal_sizes(graph: UOp) -> set[frozenset[UOp]]:
    """Once sizes are variables, only a reshape shows that a flat size is the product of others."""
    reshapes = [node for node in graph.toposort() if node.op is Ops.RESHAPE]
    pairs = {(tensors.product(x.shape), tensors.product(x.src[0].shape)) for x in reshapes}
    return {frozenset(simplify(as_node(size)) for size in pair) for pair in pairs}


def _specialise(context: PassContext, kernel: UOp, scalars: tuple[UOp, ...]) -> UOp:
    """The kernel with a call's scalars in it, and with what those prove folded away."""
    nodes = kernel.toposort()
    _require(not any(x.op in (Ops.WHILE, Ops.ALLOC, Ops.STAGE) for x in nodes))
    _require(all(x.dtype.is_memory for x in nodes if x.op is Ops.CARRY))
    _require(all(map(is_known_at_launch, scalars)))
    named = dict(zip(kernel.arg.scalars, scalars, strict=True))
    given = {x: named[x.arg.name] for x in nodes if x.op is Ops.VARIABLE}
    return simplify(substitute(transform(move_guards(kernel, context), _plainly), given))


def _plainly(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
    """An atomic as a load and a store, which it is in a kernel that turns out to be pointwise."""
    is_result = node.op is Ops.RESULT and src[0].op is Ops.ATOMIC
    return plain_update(node, *src[0].src) if is_result else None


def _require(condition: bool) -> None:
    if not condition:
        raise _NotPointwiseError


class _Raising:
    """A value in a loop becomes a tensor with an axis for each range around it, or with none."""

    def __init__(self, kernel: UOp, buffers: Sequence[UOp], equal: set[frozenset[UOp]]) -> None:
        self.kernel, self.buffers, self.equal = kernel, buffers, equal
        self.nodes = self.kernel.toposort()
        self.tree = ScopeTree(self.nodes)
        self.values: dict[UOp, UOp] = {}
        self.versions: dict[UOp, _Contents] = {}
        self.reads: dict[tuple[UOp, UOp], set[UOp]] = defaultdict(set)
        """For an outermost range and a memory that it carries, the positions that it reads."""

    def written(self) -> dict[int, UOp]:
        """The new tensor of each slot."""
        for node in self.nodes[:-1]:
            if node.op is Ops.RANGE:
                size = node.src[0]
                _require(is_known_at_launch(size) and size.bounds.low >= 0 and size.bounds.high > 0)
            if node.dtype.is_memory:
                self.versions[node] = self._version(node)
            elif node.op not in Group.CONTROL and node.op is not Ops.SCOPE:
                self.values[node] = self._value(node)
        return {memory_of(x).arg: self._flush(self.versions[x]) for x in self.kernel.src}

    def _path(self, node: UOp) -> Path:
        return tuple(scope for scope in self.tree.around(node) if scope.op is Ops.RANGE)

    def _fit(self, tensor: UOp, path: Path) -> UOp:
        """A value of an outer loop, as an inner one sees it."""
        if not tensor.shape:
            return tensor
        ones = (1,) * (len(path) - len(tensor.shape))
        return tensors.expand(tensors.reshape(tensor, tensor.shape + ones), shape_of(path))

    def _value(self, node: UOp) -> UOp:
        op, path = node.op, self._path(node)
        if op in (Ops.CONST, Ops.VARIABLE, Ops.BIND):
            return node
        if op is Ops.RANGE:
            (size,) = shape_of([node])
            along = tensors.reshape(tensors.iota(size), [size if x is node else 1 for x in path])
            return self._fit(along, path)
        if op is Ops.AFTER:
            return self.values[node.src[0]]
        if op is Ops.LOAD:
            return self._load(node, path)
        sources: Sequence[UOp] = node.src
        if op is Ops.RESULT and node.src[0].op is Ops.IF:
            branch = Branch.of(node.src[0])
            sources = (branch.condition, branch.yes[node.arg], branch.no[node.arg])
            node = UOp(Ops.WHERE, node.dtype, sources)
        _require(node.op in Group.ELEMENTWISE and node.dtype.lanes == 1)
        return node.replace(src=[self._fit(self.values[x], path) for x in sources])

    def _load(self, node: UOp, path: Path) -> UOp:
        version, position, gate = node.src
        tensor, write = self.versions[version]
        _require(gate is TRUE and node.dtype.lanes == 1)
        if write is not None:
            _require(write.position is position and write.path == path)
            return write.value
        if path:
            self.reads[path[0], memory_of(version)].add(position)
        return self._read(tensor, position, path).cast(node.dtype)

    def _read(self, tensor: UOp, position: UOp, path: Path) -> UOp:
        view = view_at(tensor, position, path)
        if view is not None:
            return self._fit(view, path)
        # A branch no longer guards the read, so the position must be in range by itself.
        _require(simplify((position >= 0) & (position < as_node(tensor.shape[0]))) is TRUE)
        return tensors.gather(tensor, self._fit(self.values[position], path))

    def _version(self, node: UOp) -> _Contents:
        op = node.op
        if op is Ops.PARAM:
            buffer, size = self.buffers[node.arg], node.src[0]
            _require(buffer.dtype is node.dtype.scalar)
            is_whole = frozenset([size, as_node(buffer.shape[0])]) in self.equal
            return _Contents(tensors.reshape(buffer, [as_dim(size)]) if is_whole else buffer)
        if op is Ops.AFTER or op is Ops.ASSERT:
            _require(op is Ops.AFTER or node.src[1] is TRUE)
            return self.versions[node.src[0]]
        if op is Ops.CARRY:
            _require(self.versions[node.src[1]].write is None)
            return self.versions[node.src[1]]
        if op is Ops.STORE:
            return self._store(node)
        _require(op is Ops.RESULT)
        if node.src[0].op is Ops.IF:
            return self._merge(Branch.of(node.src[0]), node.arg, self._path(node))
        loop = Loop.of(node.src[0])
        _require(loop.running is TRUE)
        contents = self.versions[loop.updates[node.arg]]
        if contents.write is None or self._path(node):
            return contents
        _require(self.reads[loop.scope, memory_of(node)] <= {contents.write.position})
        return _Contents(self._flush(contents))

    def _store(self, node: UOp) -> _Contents:
        version, position, value, gate = node.src
        tensor, earlier = self.versions[version]
        path = self._path(node)
        _require(gate is TRUE and bool(path))
        _require(earlier is None or (earlier.position is position and earlier.path == path))
        return _Contents(tensor, _Write(position, self._fit(self.values[value], path), path))

    def _merge(self, branch: Branch, slot: int, path: Path) -> _Contents:
        sides = self.versions[branch.yes[slot]], self.versions[branch.no[slot]]
        condition = self.values[branch.condition]
        writes = [side.write for side in sides if side.write is not None]
        if not writes and sides[0].tensor is sides[1].tensor:
            return sides[0]
        if not path:
            return _Contents(condition.where(*map(self._flush, sides)))
        position, _, path = writes[0]
        _require(writes[-1].position is position and writes[-1].path == path)
        yes, no = (
            side.write.value if side.write else self._read(side.tensor, position, path)
            for side in sides
        )
        value = self._fit(condition, path).where(yes, no)
        return _Contents(sides[0].tensor, _Write(position, value, path))

    def _flush(self, contents: _Contents) -> UOp:
        tensor, write = contents
        if write is None:
            return tensor
        positions = view_at(tensors.positions_of(tensor), write.position, write.path)
        if positions is None or positions.shape != shape_of(write.path):
            raise _NotPointwiseError
        return tensors.assign(tensor, positions, write.value)
