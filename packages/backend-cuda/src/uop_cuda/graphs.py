"""Replays a batch as one CUDA graph, whose nodes are updated only where an argument has changed.

A graph holds addresses, and no memory. Each replay first brings every node up to date, so it never
runs on the addresses of an earlier one.
"""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver

from uop.runtime.device import Device, Invocation
from uop_codegen.gpu import batch_launches
from uop_cuda.context import Context, Owned
from uop_cuda.modules import Entry, pack_arguments

_DIRECT_RUNS = 1
"""Most batches run once, and would not repay a graph."""
_MOST_BUILDS = 4
"""A batch whose sequence of phases keeps changing with its scalars is launched directly."""
_MOST_PHASES = 1024
"""For one kernel. A loop on the host may ask for any number."""
_END, _BUFFER_POINTER, _BUFFER_SIZE = range(3)


class _Call(NamedTuple):
    entry: Entry
    groups: int
    threads: int
    arguments: bytes


class Batch:
    def __init__(self, device: Device, context: Context, invocations: Sequence[Invocation]) -> None:
        self.invocations = tuple(invocations)
        self._device, self._context = device, context
        layouts = [call.program.layout for call in invocations]
        self._suits_graph = sum(len(layout.steps) for layout in layouts) > 1 and all(
            layout.is_static for layout in layouts
        )
        self._runs = self._builds = 0
        self._lock = threading.Lock()
        self._graph: _Graph | None = None
        self._given: list[object] = [None] * len(invocations)
        """The arguments for which each invocation's nodes are up to date."""

    def replay(self, buffers: Sequence[Any], scalars: Sequence[int], stream: int) -> bool:
        """Launch the graph, or do nothing and return false if direct launches suit better."""
        self._runs += 1
        if not self._suits_graph or self._runs <= _DIRECT_RUNS:
            return False
        with self._context, self._lock:
            given = [
                ([buffers[n].address for n in slots], [scalars[n] for n in places])
                for _, slots, places in self.invocations
            ]
            # Scratch is allocated anew each time, and is held by `planned` until the launch.
            stale = [
                number
                for number, call in enumerate(self.invocations)
                if given[number] != self._given[number] or call.program.layout.scratch
            ]
            calls = [self.invocations[number] for number in stale]
            planned = batch_launches(calls, buffers, scalars, self._device)
            changes, held = {}, []
            for number, (program, pending) in zip(stale, planned, strict=True):
                held.append(launches := list(itertools.islice(pending, _MOST_PHASES + 1)))
                changes[number] = [
                    _Call(program.entries[x.entry], x.groups, x.threads, pack_arguments(x))
                    for x in launches
                ]
            if any(len(calls) > _MOST_PHASES for calls in changes.values()):
                return False
            self._given = [None] * len(given)  # In case an update fails halfway.
            try:
                if (graph := self._updated(changes)) is None:
                    return False
                self._given = list(given)
                graph.launch(stream)
            except MemoryError:  # A graph takes memory of its own, and direct launches do not.
                return False
        return True

    def _updated(self, changes: dict[int, list[_Call]]) -> _Graph | None:
        graph, self._graph = self._graph, None
        if graph is not None and graph.fits(changes):
            graph.update(changes)
        elif self._builds < _MOST_BUILDS:
            self._builds += 1
            calls = changes if graph is None else dict(enumerate(graph.calls)) | changes
            graph = _Graph(self._context, list(calls.values()))
        else:
            self._suits_graph = False
            return None
        self._graph = graph
        return graph


class _Graph:
    """A chain of kernel nodes, grouped by invocation. Use it inside its context."""

    def __init__(self, context: Context, calls: list[list[_Call]]) -> None:
        self._context, self.calls = context, calls
        call = context.call
        graph = call(driver.cuGraphCreate, 0)
        # Updates name the nodes of the template, so it must live as long as the executable.
        self._template = Owned(context, graph, driver.cuGraphDestroy)
        self._nodes: list[list[Any]] = []
        last: list[Any] = []
        for phases in calls:
            self._nodes.append([])
            for phase in phases:
                node = _Parameters(phase)
                last = [call(driver.cuGraphAddKernelNode, graph, last, len(last), node.record)]
                self._nodes[-1] += last
        executable = call(driver.cuGraphInstantiate, graph, 0)
        self._executable = Owned(context, executable, driver.cuGraphExecDestroy)

    def fits(self, changes: dict[int, list[_Call]]) -> bool:
        return all(
            [call.entry for call in calls] == [call.entry for call in self.calls[number]]
            for number, calls in changes.items()
        )

    def update(self, changes: dict[int, list[_Call]]) -> None:
        """Launches that are already enqueued keep their arguments."""
        executable, set_node = self._executable.thing, driver.cuGraphExecKernelNodeSetParams
        for number, calls in changes.items():
            for node, old, new in zip(self._nodes[number], self.calls[number], calls, strict=True):
                if new != old:
                    parameters = _Parameters(new)
                    self._context.call(set_node, executable, node, parameters.record)
            self.calls[number] = calls

    def launch(self, stream: int) -> None:
        self._context.call(driver.cuGraphLaunch, self._executable.thing, stream)


class _Parameters:
    """The driver's `record` of a node, and what it points to. The driver copies them all."""

    def __init__(self, call: _Call) -> None:
        self._arguments = ctypes.create_string_buffer(call.arguments)
        self._size = ctypes.c_size_t(len(call.arguments))
        pointer, size = ctypes.addressof(self._arguments), ctypes.addressof(self._size)
        self._extra = (ctypes.c_size_t * 5)(_BUFFER_POINTER, pointer, _BUFFER_SIZE, size, _END)
        self.record = record = driver.CUDA_KERNEL_NODE_PARAMS()
        record.func = call.entry.handle
        record.gridDimX, record.gridDimY, record.gridDimZ = call.groups, 1, 1
        record.blockDimX, record.blockDimY, record.blockDimZ = call.threads, 1, 1
        record.extra = ctypes.addressof(self._extra)
