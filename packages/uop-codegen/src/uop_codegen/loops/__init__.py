"""Passes that make a user's loops fast: on threads, in lanes, and with few checks or atomics.

Each is right by itself, and leaves a loop that it cannot handle as it is. A kernel that the tensor
scheduler built has its threads and lanes already, so it passes them all without importing any.
"""

from __future__ import annotations

from collections.abc import Callable

from uop.ir import Ops, UOp
from uop.plugins import PassContext, lazy

SCHEDULED = "scheduled"
"""The tag of a kernel that came through the kernel level."""


def mark_scheduled(kernel: UOp, _: PassContext) -> UOp:
    return kernel.replace(tag=SCHEDULED)


def _pass(
    path: str, applies: Callable[[UOp, PassContext], bool]
) -> Callable[[UOp, PassContext], UOp]:
    run = lazy(f"uop_codegen.{path}")
    return lambda graph, context: run(graph, context) if applies(graph, context) else graph


def _has_call(graph: UOp, _: PassContext) -> bool:
    return any(node.op is Ops.CALL for node in graph.toposort())


def _is_users(kernel: UOp, _: PassContext) -> bool:
    return bool(kernel.tag != SCHEDULED)


def _has_atomics(kernel: UOp, context: PassContext) -> bool:
    return _is_users(kernel, context) and any(x.op is Ops.ATOMIC for x in kernel.toposort())


def _in_lanes(kernel: UOp, context: PassContext) -> bool:
    """A device with a grid has a compiler of its own, which makes the vectors."""
    return _is_users(kernel, context) and context.device.grid is None


def _in_threads(kernel: UOp, context: PassContext) -> bool:
    grid, is_on = context.device.grid, "map_to_grid" not in context.options.disabled_passes
    return _is_users(kernel, context) and grid is not None and grid.lockstep and is_on


def _in_tasks(kernel: UOp, context: PassContext) -> bool:
    """On a CPU, even one that runs work-groups, and on a GPU whose sums are to repeat."""
    return _is_users(kernel, context) and not _in_threads(kernel, context)


raise_kernels = _pass("loops.raising:raise_kernels", _has_call)
move_guards = _pass("loops.guards:move_guards", _is_users)
lift_loads = _pass("loops.invariants:lift_loads", _is_users)
resolve_atomics = _pass("loops.atomics:resolve_atomics", _has_atomics)
map_to_grid = _pass("gpu.loops.mapping:map_to_grid", _in_threads)
choose_lanes = _pass("loops.choice:choose_lanes", _in_lanes)
split_tasks = _pass("loops.tasks:split_tasks", _in_tasks)
block_loop_sums = _pass("loops.reductions:block_loop_sums", _is_users)
hoist_checks = _pass("loops.checks:hoist_checks", _is_users)
split_lanes = _pass("loops.strips:split_lanes", _in_lanes)
unroll_short_loops = _pass("loops.short:unroll_short_loops", _is_users)
cheapen_checks = _pass("loops.checks:cheapen_checks", _is_users)
