"""Compiles a graph on a mesh for one way in which its inputs are split.

A member's graph is scheduled once, collectives included, so it is fused and shares memory as it
would alone. Its launches are then cut into stretches, at each call of the chain.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from uop.dtypes import Scalar
from uop.ir import Group, Ops, Stage, UOp, transform, verify
from uop.ir.evaluate import evaluate
from uop.ir.tensors import unshaped
from uop.plugins import PassContext, registry
from uop.runtime.caches.cache_keys import code_options, disk_cache_for
from uop.runtime.device import Device
from uop.runtime.meshes.mesh import Mesh, Split
from uop.runtime.planning.collector import collector_paused
from uop.runtime.planning.kernels import kernels_for, load_kernel
from uop.runtime.planning.lowering import run_passes
from uop.runtime.planning.planner import require_dtypes
from uop.runtime.running.plan import Allocate, Kernel, Launch, Run
from uop.runtime.schedule import Request, Schedule
from uop.settings import Options
from uop_schedule.sharding.chain import Bucket, End, Link, Member, chain_of, link_of
from uop_schedule.sharding.layouts import SymbolicError
from uop_schedule.sharding.overlap import sharing_arrivals, spread
from uop_schedule.sharding.partition import Feed, Output, Partition

_WORTH_A_THREAD = 1 << 18
"""Operations and bytes in a stretch. Less is done sooner than another thread could be woken."""


class MemberPlan(NamedTuple):
    device: Device
    slots: int
    allocate: Allocate
    stretches: list[Run | None]
    """What runs before each link, and after the last."""
    calls: list[tuple[int, ...]]
    """The slots of each link's call."""
    ends: dict[Bucket, list[End]]
    outputs: tuple[int, ...]


class MeshPlan(NamedTuple):
    pinned: dict[str, Scalar]
    """The values of variables that it assumes."""
    members: dict[int, MemberPlan]
    feeds: dict[int, Feed]
    links: list[Link]
    is_heavy: list[bool]
    """For each stretch."""
    outputs: list[Output]
    summary: str


class Problem(NamedTuple):
    mesh: Mesh
    graph: UOp
    writable: frozenset[int]
    far: Collection[int]
    first_free_slot: int


@collector_paused
def compile_for(
    problem: Problem,
    splits: Mapping[int, Split | None],
    variables: Mapping[str, Scalar],
    options: Options,
) -> MeshPlan:
    mesh = problem.mesh
    partition, pinned = _partitioned(problem, splits, variables, code_options(options))
    parts = [part for output in partition.outputs for part in output.parts]
    links = chain_of(parts, mesh.transport.bucket_bytes)
    token = problem.first_free_slot + len(partition.feeds)
    schedules: dict[tuple[Request, Device], Schedule] = {}
    members = {}
    for number, device in mesh.transport.local.items():
        outputs = [output.parts[number] for output in partition.outputs]
        untouched = _untouched(outputs, problem.writable)
        computed = [part for place, part in enumerate(outputs) if place not in untouched]
        member, base = Member(number, computed, links, mesh.name, token), device.base or device
        context = PassContext(base.describe(options), code_options(options))
        require_dtypes({x.dtype for x in member.graph.toposort()}, device.name, context.device)
        if options.verify:
            verify(member.graph, Stage.TENSOR)
        graph = member.chained(run_passes(Stage.TENSOR, member.graph, context))
        writable = problem.writable.difference(untouched.values()) | {token, *member.rooms}
        request = Request(graph, writable, member.first_free_slot)
        if (request, base) not in schedules:
            schedules[request, base] = registry.get_scheduler(options.scheduler)(request, context)
        schedule = schedules[request, base]
        if mesh.transport.overlaps:
            schedule = schedule._replace(calls=tuple(spread(schedule.calls, links)))
        real = [call for call in schedule.calls if link_of(call.kernel) is None]
        kernels = kernels_for(real, base, context, disk_cache_for(options), variables)
        members[number] = _member_plan(device, schedule, kernels, member, token, untouched)
    together = zip(*[member.stretches for member in members.values()], strict=True)
    started = [c for link in links if link.is_start for c in link.bucket.collectives]
    return MeshPlan(
        pinned,
        members,
        partition.feeds,
        links,
        [sum(map(_is_heavy, runs)) > 1 for runs in together],
        [output._replace(parts=output.parts[:1]) for output in partition.outputs],
        "\n".join([*partition.sources, *map(str, started)]),
    )


def _untouched(outputs: Sequence[UOp], writable: Collection[int]) -> dict[int, int]:
    """By place, the slot of each part that a write misses. It keeps its memory, with no copy."""
    return {
        place: part.arg.number
        for place, part in enumerate(map(unshaped, outputs))
        if part.op is Ops.BUFFER and part.arg.number in writable
    }


def _member_plan(
    device: Device,
    schedule: Schedule,
    kernels: Mapping[UOp, Kernel],
    member: Member,
    token: int,
    untouched: Mapping[int, int],
) -> MemberPlan:
    outputs = list(schedule.outputs[bool(member.ends) :])  # With any link, the token comes first.
    for place, slot in untouched.items():
        outputs.insert(place, slot)
    passing = {slot: size for slot, size in member.rooms.items() if slot not in outputs}
    calls = sharing_arrivals(schedule.calls, passing)
    stretches: list[list[Launch]] = [[]]
    for call in calls:
        if link_of(call.kernel) is None:
            kernel = load_kernel(device, kernels[call.kernel].binary)
            stretches[-1].append(Launch(kernel, *call[1:]))
        else:
            stretches.append([])
    used = {slot for call in calls for slot in call.buffers}
    rooms = {slot: UOp.const(n) for slot, n in {token: 1, **member.rooms}.items() if slot in used}
    sizes = {**rooms, **schedule.new_slots}
    return MemberPlan(
        device,
        max([member.first_free_slot, *sizes]) + 1,
        Allocate(
            device,
            {slot: size for slot, size in sizes.items() if slot in outputs},
            {slot: size for slot, size in sizes.items() if slot not in outputs},
        ),
        [Run(device, launches) if launches else None for launches in stretches],
        [call.buffers for call in calls if link_of(call.kernel) is not None],
        member.ends,
        tuple(outputs),
    )


def _is_heavy(run: Run | None) -> bool:
    costs = (
        [n for launch in run.launches for n in (launch.flops, launch.bytes_moved)] if run else []
    )
    return any(n.op is not Ops.CONST for n in costs) or (
        sum(n.arg for n in costs) >= _WORTH_A_THREAD
    )


def _partitioned(
    problem: Problem,
    splits: Mapping[int, Split | None],
    variables: Mapping[str, Scalar],
    options: Options,
) -> tuple[Partition, dict[str, Scalar]]:
    """Variables stay variables, but for those that decide which member has what."""
    mesh, graph = problem.mesh, problem.graph
    if any(node.op is Ops.CALL for node in graph.toposort()):
        # A pointwise kernel is then divided as the ops that it is made of.
        for step in registry.get_passes(Stage.TENSOR, options):
            if step.name == "raise_kernels":
                graph = step.run(graph, PassContext(mesh.describe(options), options))
    pinned: dict[str, Scalar] = {}
    while True:
        try:
            return Partition(graph, mesh, splits, problem.far, problem.first_free_slot), pinned
        except SymbolicError as error:
            pinned |= {x.arg.name: variables[x.arg.name] for x in error.variables}
            graph, before = _with_values(graph, pinned), graph
            assert graph is not before, "a size is neither a number nor made of variables"


def _with_values(graph: UOp, values: Mapping[str, Scalar]) -> UOp:
    def rebuild(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is Ops.VARIABLE and node.arg.name in values:
            return UOp.const(values[node.arg.name], node.dtype)
        is_size = node.op in Group.ELEMENTWISE and not node.dtype.is_float
        if is_size and all(x.op is Ops.CONST and not x.dtype.is_float for x in src):
            return UOp.const(evaluate(node.replace(src=src)), node.dtype)
        return None

    return transform(graph, rebuild)
