"""Registers the schedulers, the partitioner, and the pass that comes before them."""

from collections.abc import Callable
from typing import Any

from uop.ir import Stage
from uop.plugins import Pass, hookimpl, lazy
from uop.runtime.schedule import Scheduler

HOOKS_VERSION = 1


@hookimpl
def uop_schedulers() -> dict[str, Scheduler]:
    return {
        "fuse": lazy("uop_schedule.schedulers:fuse"),
        "per_op": lazy("uop_schedule.schedulers:per_op"),
    }


@hookimpl
def uop_private_partitioners() -> dict[str, Callable[..., Any]]:
    return {"propagate": lazy("uop_schedule.sharding.running:Runner")}


@hookimpl
def uop_passes() -> list[Pass]:
    mark = lazy("uop_schedule.products:fuse_products")
    return [Pass("fuse_products", Stage.TENSOR, mark, optimization=True)]
