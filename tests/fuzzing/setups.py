"""The ways to compile and call a program, none of which may change its answers."""

import contextlib
import dataclasses
import random
import warnings

import pytest

import uop
from support.fast_loops import shrink_the_cuts
from support.grid_descriptions import LARGE, SMALL, on_grid
from uop import dtypes
from uop.ir import Stage, UOp
from uop.plugins import registry
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.lookup import lifting, programs
from uop.runtime.planning import kernels, lowering
from uop.runtime.running import faults
from uop.settings import Options
from uop_kernel.host import launcher
from uop_llvm import device as cpu

GRIDS = {"small": SMALL, "large": LARGE}


@dataclasses.dataclass(frozen=True, repr=False)
class Setup:
    device: str = "cpu"
    scheduler: str = "fuse"
    math: str = "default"
    threads: int = 1
    target: str | None = None
    optimize: bool = True
    multi_output: bool = True
    decompose: bool = False
    fast_division: bool = True
    verify: bool = False
    disabled_passes: tuple[str, ...] = ()

    vector_bytes: int | None = None
    """This and the next three change the description that `cpu` gives to the passes."""
    caches: tuple[int, ...] | None = None
    cores: int | None = None
    grid: str | None = None
    schedule: int | None = None
    """Seeds a random answer to each `decide`."""
    order: int | None = None
    """Seeds a random legal order of statements."""
    small_tasks: bool = False
    """Short loops are cut into tasks and blocks, as long ones are."""
    lifted: bool = False
    """Sizes and offsets are variables from the first call."""
    calls: str = "once"
    """Or with other data and sizes too, `eagerly` or under `jit`. A kernel then takes tensors."""
    arguments: int = 0
    """Seeds those of a kernel."""

    def changes(self):
        fields = dataclasses.fields(self)
        return {f.name: value for f in fields if (value := getattr(self, f.name)) != f.default}

    def __repr__(self):
        return f"Setup({', '.join(f'{name}={value!r}' for name, value in self.changes().items())})"

    @contextlib.contextmanager
    def applied(self):
        """With empty caches, so that what a case does depends on no other."""
        names = {field.name for field in dataclasses.fields(Options)}
        options = {name: value for name, value in vars(self).items() if name in names}
        with (
            pytest.MonkeyPatch.context() as patch,
            warnings.catch_warnings(action="ignore"),
            uop.options(**options, cache_dir=""),
            on_grid("cpu", GRIDS[self.grid]) if self.grid else contextlib.nullcontext(),
        ):
            patch.setattr(kernels, "_binaries", MemoryCache(4096))
            patch.setattr(programs, "_families", MemoryCache(1024))
            patch.setattr(programs, "EXACT_VARIANTS", 1)
            self._describe(patch)
            if self.schedule is not None:
                _decide_at_random(patch, self.schedule)
            if self.order is not None:
                _order_at_random(patch, self.order)
            if self.small_tasks:
                shrink_the_cuts(patch)
            if self.lifted:
                lift_everything(patch)
            try:
                yield
            finally:
                faults._unreported.clear()

    def _describe(self, patch):
        changes = {k: v for k, v in self.changes().items() if k in ("caches", "cores")}
        if self.vector_bytes:
            registers = 16 if self.vector_bytes == 32 else 32
            changes |= {"vector_bytes": self.vector_bytes, "vector_registers": registers}
        if changes:
            device = registry.get_device("cpu")
            described = dataclasses.replace(device.describe(uop.current_options()), **changes)
            patch.setattr(type(device), "describe", lambda *_: described)


def _decide_at_random(patch, seed):
    def decide(name, *choices):
        return random.Random(f"{seed} {name}").choice(choices)

    def run_passes(stage, graph, context, original=lowering.run_passes):
        return original(stage, graph, context._replace(decide=decide))

    patch.setattr(lowering, "run_passes", run_passes)


def _order_at_random(patch, seed):
    original = cpu.linearize
    patch.setattr(cpu, "linearize", lambda kernel, *_: original(kernel, random.Random(seed)))


def lift_everything(patch):
    """Compile each graph as if all its sizes and offsets above 1 had been seen to change."""

    def generalize(template, history, loosely):
        other = [
            UOp.const(n.arg + 1) if n.dtype is dtypes.index and n.arg > 1 else n
            for n in history[-1]
        ]
        return lifting.generalize(template, [tuple(other), *history], loosely=loosely)

    patch.setattr(programs, "_families", MemoryCache(1024))
    patch.setattr(programs, "EXACT_VARIANTS", 0)
    patch.setattr(programs, "generalize", generalize)
    patch.setattr(launcher, "EXACT_VARIANTS", 0)


def random_setup(draws, *, is_large, has_opencl):
    def sometimes(chance, **choices):
        if draws.random() < chance:
            chosen.update({name: draws.choice(values) for name, values in choices.items()})

    chosen, place = {}, draws.random()
    if place < 0.02 and has_opencl:
        chosen = {"device": "opencl", "target": draws.choice(["gpu", None])}
    elif place < 0.1:
        chosen = {"grid": draws.choice(list(GRIDS))}
    elif place < 0.2 and not is_large:
        chosen = {"device": "interp"}
    else:
        sometimes(0.4, vector_bytes=[16, 32, 64, 64])
        sometimes(0.6 if is_large else 0.3, caches=[(8192, 32768), (4096, 16384), (32768, 65536)])
        sometimes(0.3, cores=[1, 3, 7, 64])
        sometimes(0.1, target=["baseline"])
        sometimes(0.3, threads=[2, 3])
        sometimes(0.2, order=range(100))
    optional = [
        step.name
        for stage in Stage
        for step in registry.get_passes(stage, Options())
        if step.optimization
    ]
    sometimes(0.5, schedule=range(100))
    sometimes(0.4, small_tasks=[True])
    sometimes(0.2, math=["strict", "fast"])
    sometimes(0.12, lifted=[True])
    sometimes(0.12, calls=["eagerly", "jit", "jit"])
    sometimes(0.15, disabled_passes=[tuple(draws.sample(optional, draws.randint(1, 3)))])
    sometimes(0.1, multi_output=[False])
    sometimes(0.05, decompose=[True])
    sometimes(0.05, fast_division=[False])
    sometimes(0.05, verify=[True])
    sometimes(0.04, optimize=[False])
    sometimes(0 if is_large else 0.06, scheduler=["per_op"])
    return Setup(**chosen)
