"""Registers a pass, a scheduler and a frontend. Each is imported when it is first used."""

from uop.ir import Stage
from uop.plugins import Pass, hookimpl, lazy
from uop.runtime.schedule import Scheduler

HOOKS_VERSION = 1


@hookimpl
def uop_passes() -> list[Pass]:
    run = lazy("uop_example_toolbox.factoring:factor_products")
    return [Pass("factor_products", Stage.TENSOR, run, before="fuse_products", optimization=True)]


@hookimpl
def uop_schedulers() -> dict[str, Scheduler]:
    return {"stored_reductions": lazy("uop_example_toolbox.scheduler:stored_reductions")}


@hookimpl
def uop_frontends() -> dict[str, str]:
    return {"polyval": "uop_example_toolbox.polynomials"}
