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


def _for_cores(kernel: UOp, context: PassContext) -> bool:
    return _is_users(kernel, context) and context.device.grid is None


def _for_grid(kernel: UOp, context: PassContext) -> bool:
    return _is_users(kernel, context) and context.device.grid is not None


raise_kernels = _pass("loops.raising:raise_kernels", _has_call)
move_guards = _pass("loops.guards:move_guards", _is_users)
lift_loads = _pass("loops.invariants:lift_loads", _is_users)
resolve_atomics = _pass("loops.atomics:resolve_atomics", _is_users)
map_to_grid = _pass("gpu.loops.mapping:map_to_grid", _for_grid)
choose_lanes = _pass("loops.choice:choose_lanes", _for_cores)
split_tasks = _pass("loops.tasks:split_tasks", _for_cores)
block_loop_sums = _pass("loops.reductions:block_loop_sums", _is_users)
hoist_checks = _pass("loops.checks:hoist_checks", _is_users)
split_lanes = _pass("loops.strips:split_lanes", _for_cores)
unroll_short_loops = _pass("loops.short:unroll_short_loops", _is_users)
cheapen_checks = _pass("loops.checks:cheapen_checks", _is_users)
