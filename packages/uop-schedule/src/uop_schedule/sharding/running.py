"""Runs a graph on a mesh: the members' stretches side by side, and the collectives between them.

Every call of the transport is made on the caller's thread.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import numpy as np

from uop.ir import Ops, UOp
from uop.ir.evaluate import evaluate
from uop.plugins import registry
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.device import Device, Memory
from uop.runtime.locks import ProcessLock
from uop.runtime.meshes.mesh import Mesh, Shards, Split
from uop.runtime.meshes.workers import run_together
from uop.runtime.profile import ACTIVE, record_transfer
from uop.runtime.running.buffers import duplicate
from uop.runtime.running.plan import TORN, Frame, on_host
from uop.settings import Options
from uop_schedule.sharding.compiling import MeshPlan, Problem, compile_for
from uop_schedule.sharding.partition import Feed
from uop_schedule.sharding.starting import InFlight, start

_compiling = ProcessLock()


class Runner:
    """The partitioner that the plugin registers. Any number of threads may call one."""

    def __init__(self, mesh: Mesh, graph: UOp, writable: frozenset[int]) -> None:
        buffers = {x.arg.number: x.arg.device for x in graph.toposort() if x.op is Ops.BUFFER}
        self._sharded = [slot for slot, device in buffers.items() if device == mesh.name]
        plain = {n: registry.get_device(x) for n, x in buffers.items() if x != mesh.name}
        local = mesh.transport.local.values()
        self._near = [n for n, x in plain.items() if all(device.can_read(x) for device in local)]
        far, free = plain.keys() - self._near, max(buffers, default=-1) + 1
        self._problem, self._mesh = Problem(mesh, graph, writable, far, free), mesh
        self._plans: MemoryCache[MeshPlan] = MemoryCache(256)
        self._pins: list[tuple[str, ...]] = []
        """Each set of variables that some plan assumes the values of."""

    def __call__(self, frame: Frame) -> list[Shards]:
        plan, transport = self._plan_for(frame), self._mesh.transport
        frames = self._frames(plan, frame)
        if plan.links:
            transport.agree(plan.summary)
        if self._problem.writable:
            frame.last_write = TORN
        try:
            self._follow_chain(plan, frames)
        except BaseException as error:
            transport.abandon(error)
            raise
        _run_stretch(plan, len(plan.links), frames)
        return _results(plan, frames, frame)

    def _follow_chain(self, plan: MeshPlan, frames: dict[int, Frame]) -> None:
        flying: dict[object, InFlight] = {}
        for place, (bucket, is_start) in enumerate(plan.links):
            _run_stretch(plan, place, frames)
            if is_start:
                flying[bucket] = start(self._mesh, plan, place, frames)
            else:
                flying.pop(bucket).wait()

    def _plan_for(self, frame: Frame) -> MeshPlan:
        """Options that affect code chose the outer plan, and so this runner."""
        splits = tuple([frame.memories[slot].split for slot in self._sharded])
        for names in self._pins:
            key = (splits, names, *[frame.variables[name] for name in names])
            if (plan := self._plans.get(key)) is not None:
                return plan
        given = dict(zip(self._sharded, splits, strict=True))
        with _compiling.held:
            plan = compile_for(self._problem, given, frame.variables, frame.options)
            if (names := tuple(plan.pinned)) not in self._pins:
                self._pins.append(names)
        return self._plans.add((splits, names, *plan.pinned.values()), plan)

    def _frames(self, plan: MeshPlan, outer: Frame) -> dict[int, Frame]:
        frames, given = {}, outer.memories
        for number, member in plan.members.items():
            memories: list[Any] = [None] * member.slots
            for slot in self._sharded:
                memories[slot] = given[slot].parts.get(number)
            for slot in self._near:
                memories[slot] = given[slot]
            for slot, feed in plan.feeds.items():
                memories[slot] = _fed(feed, given[feed.source.arg.number], number, member.device)
            options = _with_share_of_threads(outer.options, member.device, len(plan.members))
            frames[number] = Frame(memories, outer.variables, options)
            member.allocate.perform(frames[number])
        return frames


@lru_cache(maxsize=256)
def _with_share_of_threads(options: Options, device: Device, members: int) -> Options:
    threads = options.threads or device.default_threads()
    if threads is None or members == 1:
        return options
    return dataclasses.replace(options, threads=max(1, threads // members))


def _run_stretch(plan: MeshPlan, place: int, frames: dict[int, Frame]) -> None:
    tasks = [
        partial(run.perform, frames[number])
        for number, member in plan.members.items()
        if (run := member.stretches[place]) is not None
    ]
    if plan.is_heavy[place]:
        run_together(tasks)
    else:
        for task in tasks:
            task()


def _fed(feed: Feed, memory: Memory, member: int, device: Device) -> Memory:
    began, owner = perf_counter(), registry.get_device(feed.source.arg.device)
    data = on_host(owner, memory)
    if feed.cut is not None:
        rows = Split(feed.shape, feed.cut.axis, ()).rows_of(data, *feed.cut.spans[member])
        data = np.ascontiguousarray(rows).reshape(-1)
    part = device.allocate(data.nbytes)
    if data.nbytes:
        device.queue.write(part, data)
    if ACTIVE.get():
        record_transfer("copy", owner.name, device.name, data.nbytes, began)
    return part


def _results(plan: MeshPlan, frames: dict[int, Frame], outer: Frame) -> list[Shards]:
    parts: Sequence[dict[int, Memory]] = [{} for _ in plan.outputs]
    for number, member in plan.members.items():
        memories, seen = frames[number].memories, set()
        for found, slot in zip(parts, member.outputs, strict=True):
            # Either of two equal results may later be written in place.
            is_taken = slot in seen
            found[number] = duplicate(memories[slot], member.device) if is_taken else memories[slot]
            seen.add(slot)
    results = []
    for (dims, cut, (example,)), found in zip(plan.outputs, parts, strict=True):
        shape = tuple(
            [int(evaluate(n, outer.variables)) if isinstance(n, UOp) else n for n in dims]
        )
        split = None if cut is None else Split(shape, cut.axis, cut.bounds)
        results.append(Shards(math.prod(shape) * example.dtype.itemsize, found, split))
    return results
