"""Hands one bucket of collectives to the transport, and tells profiles what it moved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from time import perf_counter
from typing import NamedTuple

from uop.dtypes import DType
from uop.ir import Ops, UOp
from uop.runtime.device import Event, Memory
from uop.runtime.meshes.mesh import Mesh
from uop.runtime.meshes.transport import Message
from uop.runtime.profile import ACTIVE, record_transfer
from uop.runtime.running.plan import Frame
from uop_schedule.sharding.chain import Bucket, Collective
from uop_schedule.sharding.compiling import MeshPlan
from uop_schedule.sharding.layouts import bytes_of

ByMember = dict[int, Memory]


class InFlight(NamedTuple):
    mesh: Mesh
    bucket: Bucket
    events: list[Event]
    began: float

    def wait(self) -> None:
        for event in self.events:
            event.wait()
        for collective in self.bucket.collectives if ACTIVE.get() else ():
            node, name = collective.node, self.mesh.name
            source, target = node.arg if node.op is Ops.COPY else (name, name)
            is_gathered = node.op is Ops.ALL_GATHER and collective.kind != "all-reduce"
            nbytes = (sum if is_gathered else max)(collective.sizes)
            record_transfer(collective.kind, source, target, nbytes, self.began)


def start(mesh: Mesh, plan: MeshPlan, place: int, frames: Mapping[int, Frame]) -> InFlight:
    bucket, transport, began = plan.links[place].bucket, mesh.transport, perf_counter()
    sent: dict[Collective, ByMember] = defaultdict(dict)
    received: dict[Collective, ByMember] = defaultdict(dict)
    for number, member in plan.members.items():
        slots, memories = member.calls[place], frames[number].memories
        for collective, source, target in member.ends[bucket]:
            if source is not None:
                sent[collective][number] = _just(memories[slots[source]], collective.sent[number])
            if target is not None:
                arrival = collective.received[number]
                received[collective][number] = _just(memories[slots[target]], arrival)

    events, messages = [], []
    sums: dict[tuple[Ops, DType], dict[int, list[Memory]]] = {}
    for collective in bucket.collectives:
        node, sources, targets = collective.node, sent[collective], received[collective]
        if node.op is Ops.COPY:
            first, second, _ = node.tag
            messages.append(Message(first, second, sources.get(first), targets.get(second)))
        elif node.op is Ops.ALL_GATHER:
            stride = node.arg * node.dtype.itemsize
            events.append(transport.all_gather(collective.sizes, stride, sources, targets))
        elif node.op is Ops.REDUCE_SCATTER:
            op, counts, _ = node.arg
            events.append(transport.reduce_scatter(op, node.dtype, counts, sources, targets))
        else:
            alike = sums.setdefault((node.arg, node.dtype), {number: [] for number in targets})
            for number, memory in targets.items():
                alike[number].append(memory)
    events += [transport.all_reduce(*key, memories) for key, memories in sums.items()]
    if messages:
        events.append(transport.exchange(messages))
    return InFlight(mesh, bucket, events, began)


def _just(memory: Memory, value: UOp) -> Memory:
    """A slot may be larger than the value that it holds now."""
    nbytes = bytes_of(value)
    return memory if memory.nbytes == nbytes else memory.view(0, nbytes)
