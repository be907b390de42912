"""Random kernels mean on a grid what they mean in Python."""

import copy

import numpy as np
import pytest

import uop
from support.fast_loops import random_loop, random_loop_arguments
from support.loop_source import Source
from support.random_loops import SIZE, Writer
from support.simulated_gpu import run_in_phases, shrink_the_limits, simulated_gpu
from uop.ir import AxisKind, Ops, transform
from uop.ir.liveness import remove_unused
from uop_conformance.comparisons import agree
from uop_conformance.random_kernels import check_random_kernel, define


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    shrink_the_limits(monkeypatch)


class PhasedWriter(Writer):
    """Half of its writes are in loops of their own, which become work-groups."""

    def store(self, depth, exits):
        if self.random.random() < 0.5:
            super().store(depth, exits)
            return
        size = self.random.choice(["1", "n % 2", f"{self.number(1)} % 3 - 1"])
        self.emit(depth, f"for g{next(self.numbers)} in parallel({size}):")
        arrays = dict(self.arrays)
        for step in self.random.choices([self.allocation, super().store, super().store], k=3):
            step(depth + 1, [])
        self.arrays = arrays


def random_phases(seed):
    writer = PhasedWriter(seed, ["x", "y", "z"], {"a": SIZE, "b": SIZE}, checks=seed % 2 == 1)
    writer.lines = ["x = n", "y = a[0]", "z = 3"]
    writer.block(0, 5, ["return"])
    writer.lines += ["result[0] = x", "result[1] = y", "result[2] = z"]
    a, b = np.random.default_rng(seed).integers(-9, 30, (2, SIZE), np.int32)
    arrays = {"a": a, "b": b.astype(np.float32), "result": np.zeros(3, np.int64)}
    return Source("\n".join(writer.lines), arrays, n=(0, SIZE))


def in_groups(node, src):
    if node.op is Ops.RANGE and node.arg.kind is AxisKind.PARALLEL:
        return node.replace(src=src, arg=node.arg._replace(kind=AxisKind.GROUP))
    return None


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_survives_being_cut_into_phases(seed):
    source = random_phases(seed)
    kernel = transform(remove_unused(source.kernel), in_groups)
    with simulated_gpu() as gpu:
        run = run_in_phases(kernel, gpu)
        for n in (1, 4, SIZE):
            source.case(n).check(run)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_parallel_loop_agrees_with_python(seed):
    function, arguments = define(random_loop(seed)), random_loop_arguments(seed)
    with simulated_gpu(seed % 2):
        try:
            function(*copy.deepcopy(arguments))
        except IndexError:
            with pytest.raises(IndexError):
                uop.kernel(function)(*arguments)
        else:
            agree(function, *arguments)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_kernel_agrees_with_python(seed):
    with simulated_gpu(seed % 2):
        check_random_kernel(seed)
