"""Builds the kernel of one phase, from a segment and whatever it needs of earlier ones."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from uop.dtypes import DType
from uop.ir import AxisKind, Ops, Signature, UOp, loops
from uop.ir.loops import TRUE
from uop.runtime.description import Description
from uop_codegen.gpu.phases.chains import versions_made
from uop_codegen.gpu.phases.outline import Outline, Segment, has_effect
from uop_codegen.gpu.phases.spilling import spill
from uop_codegen.gpu.phases.state import Cell, State, key_of
from uop_codegen.lanes.masks import both


class Phase(NamedTuple):
    kernel: UOp
    memories: tuple[UOp, ...]
    """What each of its buffers stands for."""
    scalars: tuple[UOp, ...]


class Builder:
    """With a `status`, the phase does nothing unless that cell is 0."""

    def __init__(
        self, outline: Outline, state: State, segment: Segment, status: Cell | None
    ) -> None:
        self._outline, self._state, self._segment = outline, state, segment
        self._params: dict[UOp, UOp] = {}
        self._new: dict[UOp, UOp] = {}
        self._entries: dict[UOp, UOp] = {}
        """The version of each memory with which the segment starts."""
        self._guards: tuple[UOp, ...] = ()
        self._is_fine = TRUE
        if status is not None:
            failed = loops.load(self._param(status.memory), status.position)
            self._is_fine = failed.apply(Ops.EQ, failed, 0)

    def build(self, signature: Signature, description: Description) -> Phase:
        versions = self._serial() if self._segment.is_serial else self._parallel()
        kernel = spill(UOp.sink(*versions), description, signature.scalars, self._param)
        nodes = kernel.toposort()
        scalars = {node.arg.name: node for node in nodes if node.op is Ops.VARIABLE}
        signature = signature._replace(buffers=len(self._params), scalars=tuple(scalars))
        kernel = loops.renumber(kernel.replace(arg=signature))
        return Phase(kernel, tuple(self._params), tuple(scalars.values()))

    def _parallel(self) -> Iterable[UOp]:
        (node,) = self._segment.effects
        scope = node.src[0]
        self._new[scope] = scope.replace(src=[self._unless_failed(self._translate(scope.src[0]))])
        return loops.results(self._translate(node))

    def _serial(self) -> Iterable[UOp]:
        group = loops.new_range(self._unless_failed(UOp.const(1)), AxisKind.GROUP)
        thread = loops.new_range(1, AxisKind.THREAD)
        self._guards = group, thread
        last = {
            loops.memory_of(version): version
            for node in self._segment.effects
            for version in versions_made(node)
        }
        exports = [
            (self._state.cell(key, value.dtype), value)
            for key, value in self._segment.exports.items()
        ]
        written = list(dict.fromkeys([*last, *[cell.memory for cell, _ in exports]]))

        def body(*carries: UOp) -> list[UOp]:
            self._entries = dict(zip(written, carries, strict=True))
            versions = self._entries | {key: self._translate(x) for key, x in last.items()}
            for (memory, position), value in exports:
                stored = self._translate(value).cast(memory.dtype.scalar)
                versions[memory] = loops.store(versions[memory], position, stored)
            return [versions[memory] for memory in written]

        initial = [self._param(memory) for memory in written]
        return loops.loop(group, initial, lambda *carries: loops.loop(thread, carries, body))

    def _unless_failed(self, size: UOp) -> UOp:
        return size if self._is_fine is TRUE else self._is_fine.where(size, 0)

    def _param(self, memory: UOp) -> UOp:
        if memory not in self._params:
            self._params[memory] = loops.param(len(self._params), memory.dtype, memory.src[0])
        return self._params[memory]

    def _entry(self, memory: UOp) -> UOp:
        if memory not in self._entries:
            self._entries[memory] = _after(self._param(memory), self._guards)
        return self._entries[memory]

    def _read(self, key: object, dtype: DType) -> UOp:
        memory, position = self._state.cell(key, dtype)
        return loops.load(self._entry(memory), position, lanes=dtype.lanes).cast(dtype.scalar)

    def _translate(self, root: UOp) -> UOp:
        new, pending = self._new, [root]
        while pending:
            node = pending[-1]
            if node not in new and (given := self._given(node)) is not None:
                new[node] = given
            if node not in new:
                sources = self._sources(node)
                if missing := [source for source in sources if source not in new]:
                    pending += reversed(missing)
                    continue
                new[node] = self._rebuild(node, [new[source] for source in sources])
            pending.pop()
        return new[root]

    def _is_earlier(self, node: UOp) -> bool:
        segment = self._outline.segment_of(node)
        return self._outline.is_hosted(node) or segment not in (None, self._segment)

    def _given(self, node: UOp) -> UOp | None:
        """What stands for a node that this phase does not compute."""
        outline, state = self._outline, self._state
        if node.dtype.is_memory:
            is_first = node.op in (Ops.PARAM, Ops.ALLOC) and node in outline.places
            if is_first or self._is_earlier(node):
                return self._entry(loops.memory_of(node))
            return None
        if outline.is_hosted(node):
            if node in outline.known:
                return state.variable(key_of(node), node)
            return self._read(key_of(node), node.dtype)
        source = outline.segment_of(node)
        if source is None or source is self._segment:
            return None
        is_stale = node.op is Ops.LOAD and not outline.can_repeat(node, self._segment)
        if is_stale or node.op is Ops.RESULT or has_effect(node):
            source.exports[node] = node
            return self._read(node, node.dtype)
        return None

    def _sources(self, node: UOp) -> list[UOp]:
        """The guards that earlier phases or the host have passed are left out."""
        if node.op is not Ops.AFTER and node.op is not Ops.ALLOC:
            return list(node.src)
        return [node.src[0], *[guard for guard in node.src[1:] if not self._is_earlier(guard)]]

    def _rebuild(self, node: UOp, sources: list[UOp]) -> UOp:
        if node.op is Ops.AFTER:
            return _after(sources[0], [*sources[1:], *self._guards])
        if node.op is Ops.RANGE and node.arg.kind is AxisKind.THREAD and self._guards:
            # It is the same for every group, and so has left its `GROUP` loop.
            return node.replace(src=sources, arg=node.arg._replace(kind=AxisKind.FREE))
        if node.op is Ops.ALLOC:
            sources = [sources[0], *self._guards, *sources[1:]]
        elif node.op is Ops.LOAD and node in self._outline.places and not self._guards:
            # It is outside the `GROUP` loop, and its position may be what a check has refused.
            sources[2] = both(self._is_fine, sources[2])
        return node.replace(src=sources)


def _after(node: UOp, guards: Iterable[UOp]) -> UOp:
    guards = dict.fromkeys(guards)
    return loops.after(node, *guards) if guards else node
