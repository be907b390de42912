"""The two schedulers. They differ only in which values must be given memory."""

from __future__ import annotations

import dataclasses
import sys

from uop.ir import Group, Ops, UOp
from uop.ir.tensors import unshaped
from uop.plugins import PassContext
from uop.runtime.origins import FOLLOWERS
from uop.runtime.schedule import Request, Schedule
from uop_schedule.fusion import fuse_graph
from uop_schedule.kernels import Memories, Step, build_steps
from uop_schedule.launches import group_launches, kernel_call
from uop_schedule.memory_plan import plan_memory
from uop_schedule.movement import Indexer
from uop_schedule.prepare import Prepared, base_of, prepare
from uop_schedule.repeats import share_kernels
from uop_schedule.report import describe
from uop_schedule.writes import order_steps, reads_what_it_overwrites


def fuse(request: Request, context: PassContext) -> Schedule:
    """As few kernels as the cost model finds worthwhile."""
    return _schedule(prepare(request.graph), request, context)


def per_op(request: Request, context: PassContext) -> Schedule:
    """One kernel for each op that computes: the baseline for differential tests.

    Movement is still index arithmetic, and a sum of products is one op, as a matmul is.
    """
    prepared = prepare(request.graph)
    nodes = UOp.sink(*prepared.outputs).toposort()
    products = {n.src[0] for n in nodes if n.op is Ops.REDUCE and n.src[0].op is Ops.MUL}
    computing = Group.ELEMENTWISE | {Ops.REDUCE, Ops.GATHER}
    prepared.stored.update(n for n in nodes if n.op in computing and n not in products)
    options = dataclasses.replace(context.options, multi_output=False)
    return _schedule(prepared, request, context._replace(options=options))


def _schedule(prepared: Prepared, request: Request, context: PassContext) -> Schedule:
    indexer, memories = Indexer(), Memories()
    fusion = fuse_graph(prepared, indexer, context)
    steps = build_steps(fusion, prepared, indexer, memories)
    if overlapping := _overlapping_values(steps) - prepared.apart:
        prepared.stored |= overlapping
        prepared.apart |= overlapping
        fusion = fuse_graph(prepared, indexer, context)
        steps = build_steps(fusion, prepared, indexer, memories)
    if context.options.debug >= 2:
        print(describe(fusion), file=sys.stderr)

    steps, homes = order_steps(steps, prepared, request.writable, memories)
    launches = group_launches(steps, homes, prepared.outputs, context)
    slots, sizes = plan_memory(launches, homes, prepared.outputs, request.first_free_slot)
    calls = [kernel_call(launch, slots, memories) for launch in launches]
    own = [c.kernel for c, steps in zip(calls, launches, strict=True) if steps[0].call is None]
    shared = share_kernels(calls, own)
    for follower in FOLLOWERS:
        written = [[value for step in steps for value in step.results] for steps in launches]
        follower([(call.kernel, values) for call, values in zip(shared, written, strict=True)])
    return Schedule(
        calls=shared,
        outputs=tuple(slots[output] for output in prepared.outputs),
        overwritten=frozenset(slots[home] for home in homes.values() if home.op is Ops.BUFFER),
        new_slots=sizes,
    )


def _overlapping_values(steps: list[Step]) -> set[UOp]:
    """The values of updates like `a[1:] = a[:-1]`. Storing one is cheaper than copying the base."""
    return {
        unshaped(result.src[2])
        for step in steps
        for result in step.results
        if result.op in Group.UPDATE
        and (base := base_of(result)) is not None
        and reads_what_it_overwrites(step, result, base)
    }
