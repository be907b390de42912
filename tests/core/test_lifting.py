"""Numbers that keep changing stop causing compiles, and never change an answer."""

import math
import random

import numpy as np
import pytest

from support.storages import DEVICES, stored, total
from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop.plugins import hookimpl, registry
from uop.runtime.profile import profile
from uop.runtime.storage import Storage

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def scheduled():
    """Each kernel that the scheduler makes. A new plugin also means empty caches."""
    kernels = []

    class Observer:
        @hookimpl
        def uop_after_pass(self, name, stage, graph):
            if name == "schedule":
                kernels.append(graph)

    with registry.plugged(Observer()):
        yield kernels


def compiles_of(graphs_and_answers, device):
    counts = []
    for graph, expected in graphs_and_answers:
        with profile() as p:
            np.testing.assert_array_equal(Storage(graph, device).to_array(), expected)
        counts.append(len(p.compiles))
    return counts


def test_the_same_graph_on_other_buffers_is_scheduled_once(device, scheduled):
    cases = [(stored([n, 1], device).version * 3.0, [3 * n, 3]) for n in range(5)]
    assert compiles_of(cases, device) == [1, 0, 0, 0, 0]
    assert len(scheduled) == 1


def test_a_changing_scalar_compiles_four_times(device):
    x = stored([1, 2], device).version
    cases = [(x * float(n) + 2.0, [n + 2, 2 * n + 2]) for n in range(3, 13)]
    assert compiles_of(cases, device) == [1, 1, 1, 1, 0, 0, 0, 0, 0, 0]


def test_an_exact_program_is_preferred(device):
    x = stored([1, 2], device).version
    with profile() as p:
        for value in (3.0, 4.0, 5.0, 6.0, 7.0, 3.0):
            Storage(x * value, device).to_array()
    sources = [launch.source for launch in p.launches]
    assert sources[5] == sources[0] != sources[4] == sources[3]


def test_signed_zeros_and_nan_are_told_apart(device):
    x = stored([1], device).version
    with profile() as p:
        for value in [0.0, -0.0, math.nan, math.nan, 2.0, -0.0, math.inf, -math.inf, 0.0]:
            assert repr(Storage(x * value, device).to_array().item()) == repr(value)
    assert len(p.compiles) == 4


@pytest.mark.parametrize(
    "dtype",
    [dtypes.int8, dtypes.uint64, dtypes.float16, dtypes.bfloat16, dtypes.float64],
    ids=repr,
)
def test_lifted_scalars_keep_their_bits(device, dtype):
    for value in (1, 2, 3, 4, dtype.min, dtype.max, dtype.convert(-7.3)):
        full = Storage(tensors.expand(UOp.const(value, dtype), (3,)), device)
        np.testing.assert_array_equal(full.to_array(), np.full(3, value, dtype.numpy), strict=True)


def test_changing_offsets_and_sizes_stop_compiling(device):
    array = np.arange(40, dtype=np.float32)
    x, rng = stored(array, device).version, random.Random(0)
    # At first the offset equals the size, which must not be assumed for good.
    slices = [(n, n) for n in range(2, 7)]
    slices += [(rng.randrange(20), rng.randrange(1, 20)) for _ in range(30)]
    cases = [(tensors.shrink(x, [a], [n]) + 1.0, array[a : a + n] + 1) for a, n in slices]
    assert sum(compiles_of(cases, device)) == 5


def test_sizes_that_coincide_or_are_one_or_zero_give_right_answers(device, scheduled):
    rng = np.random.default_rng(0)

    def case(m, k, n):
        a, b = rng.integers(-3, 4, (m, k)), rng.integers(-3, 4, (k, n))
        left = tensors.reshape(stored(a, device).version, (m, k, 1))
        terms = tensors.expand(left, (m, k, n)) * tensors.expand(
            stored(b, device).version, (m, k, n)
        )
        return tensors.reduce(terms, Ops.ADD, [1]), a @ b

    shapes = [(n, n, n) for n in range(2, 7)] + [(3, 1, 2), (1, 1, 1), (2, 0, 2), (0, 2, 2)]
    shapes += [(2, 3, 3), (5, 3, 2), (2, 2, 3)]
    compiles_of([case(*shape) for shape in shapes], device)
    scheduled.clear()
    compiles_of([case(*rng.integers(2, 20, 3).tolist()) for _ in range(10)], device)
    assert not scheduled


def test_constants_inside_a_symbolic_size_are_lifted_with_it(device):
    def case(rows, width):
        array = np.arange(8 * width).reshape(8, width)
        count = tensors.bind(UOp.variable("rows", 1, 8), rows)
        head = tensors.shrink(stored(array, device).version, [0, 0], [count, width])
        flat = tensors.flatten(head) + tensors.iota(count * width).cast(dtypes.float32)
        return total(flat), 2 * array[:rows].sum()

    counts = compiles_of([case(n % 7 + 1, n) for n in range(2, 12)], device)
    assert counts[0] > 0
    assert not any(counts[4:])


def test_scalars_that_start_changing_one_at_a_time_stop_compiling(device):
    x, values, cases = stored([0], device).version, [1.0] * 15, []
    for position in range(len(values)):
        values[position] = position + 2.0
        cases.append((sum(values, x), [sum(values)]))
    assert compiles_of(cases, device) == [1] * 7 + [0] * 8
