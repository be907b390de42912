"""Schedule steps keep a kernel's meaning, and the heuristics hold on awkward sizes."""

import dataclasses
import random

import numpy as np
import pytest

import uop
from uop import dtypes
from uop.errors import CompileError
from uop.ir import AxisKind, Ops, Reduction, Signature, UOp, loops, verify
from uop.plugins import PassContext
from uop.plugins.registry import get_device
from uop.runtime.planning.lowering import lower
from uop.settings import Options
from uop_codegen.build_loops import build_loops
from uop_codegen.schedule import (
    Block,
    Lanes,
    Mark,
    Merge,
    Pack,
    Reorder,
    Split,
    choose_steps,
    replay,
)
from uop_codegen.schedule.choose import choose_schedule
from uop_codegen.schedule.tiles import UNROLLED_TERMS
from uop_interp import run_kernel

CONTEXT = PassContext(get_device("cpu").describe(Options()), Options())


def whole_numbers(*shape, seed=0):
    """Their sums of products are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def matmul_kernel(m, k, n):
    """The kernel, and the ids of its ranges over rows, columns and the sum."""
    sizes = (m * k, k * n, m * n)
    a, b, c = (loops.param(slot, dtypes.float32, size) for slot, size in enumerate(sizes))
    i, j, s = (loops.with_id(loops.new_range(size), axis) for axis, size in enumerate((m, n, k)))
    product = loops.index(a, i * k + s) * loops.index(b, s * n + j)
    total = UOp(Ops.REDUCE, dtypes.float32, (product, s), Reduction(Ops.ADD, fused=True))
    return UOp.sink(loops.stage(c, i * n + j, total, [i, j]), arg=Signature("matmul", 3))


def assert_multiplies(kernel, m, k, n):
    verify(kernel)
    a, b, c = whole_numbers(m, k), whole_numbers(k, n, seed=1), np.zeros((m, n), np.float32)
    run_kernel(kernel, [a.ravel(), b.ravel(), c.ravel()])
    np.testing.assert_array_equal(c, a @ b)


I, J, K = range(3)  # noqa: E741


@pytest.mark.parametrize(
    "steps",
    [
        [Split(I, 3, 10)],
        [Split(K, 4, 10)],
        [Split(J, 4, 10), Split(10, 3, 11), Reorder((J, I, 10, 11))],
        [Merge(I, J)],
        [Block(K, 4, 10)],
        [Block(K, 4, 10), Pack(K, None, (K, I, J), 20)],
        [Lanes(K, 4, 10, 11)],
        [Lanes(K, 16, 10, 11)],
        [Mark(I, AxisKind.PARALLEL), Mark(J, AxisKind.PARALLEL)],
        [
            *(Split(J, 4, 10), Split(I, 3, 11), Reorder((J, I, 11, 10)), Pack(K, 1, (K, 10), 20)),
            *(Mark(J, AxisKind.PARALLEL), Mark(11, AxisKind.UNROLL), Mark(10, AxisKind.VECTOR)),
        ],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_steps_keep_the_meaning_when_no_size_divides(steps):
    kernel = replay(matmul_kernel(7, 11, 13), steps)
    assert kernel is not replay(matmul_kernel(7, 11, 13), [])
    assert_multiplies(kernel, 7, 11, 13)
    assert_multiplies(build_loops(kernel, CONTEXT), 7, 11, 13)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([Split(9, 2, 10)], "range 9"),
        ([Split(I, 3, 10), Reorder((10, I))], "cannot run in the order"),
        ([Merge(J, I)], "not a rectangle"),
        ([Mark(I, AxisKind.ORDERED), Split(I, 2, 10)], "must run in order"),
    ],
)
def test_an_illegal_step_is_refused(steps, message):
    with pytest.raises(CompileError, match=message):
        replay(matmul_kernel(7, 11, 13), steps)


def test_the_chosen_steps_replay_to_the_chosen_kernel():
    kernel = matmul_kernel(211, 307, 401)
    steps = choose_steps(kernel, CONTEXT)
    assert {Split, Reorder, Pack, Mark} <= {type(step) for step in steps}
    assert replay(kernel, steps) is choose_schedule(kernel, CONTEXT)


@pytest.mark.parametrize(("vector_bytes", "registers", "lanes"), [(32, 16, 16), (64, 32, 64)])
def test_the_register_tile_follows_the_description(vector_bytes, registers, lanes):
    device = dataclasses.replace(
        CONTEXT.device, vector_bytes=vector_bytes, vector_registers=registers
    )
    kernel = lower(matmul_kernel(384, 256, 512), PassContext(device, Options()))
    products = [n for n in kernel.toposort() if n.op in (Ops.MULADD, Ops.MUL) and n.dtype.is_float]
    assert [node.dtype for node in products] == [dtypes.float32.vec(lanes)] * 6 * UNROLLED_TERMS


@pytest.mark.parametrize("seed", range(24))
def test_matmuls_of_awkward_shapes_and_layouts(seed):
    choose = random.Random(seed).choice
    m, k, n = (choose([1, 2, 3, 7, 13, 31, 64, 101, 263, 521]) for _ in range(3))
    batch, dtype = choose([(), (), (3,)]), choose([np.float32, np.float32, np.float64, np.int32])
    operands, arrays = [], []
    for shape in [(*batch, m, k), (*choose([batch, ()]), k, n)]:
        arrays.append(whole_numbers(*shape, seed=seed).astype(dtype))
        transposed = uop.asarray(np.ascontiguousarray(arrays[-1].mT)).mT
        operands.append(choose([transposed, uop.asarray(arrays[-1])]))
    np.testing.assert_array_equal((operands[0] @ operands[1]).numpy(), arrays[0] @ arrays[1])


@pytest.mark.parametrize(
    "shape", [(300_007,), (3, 100_003), (100_003, 3), (1031, 1033), (61, 67, 71)]
)
def test_large_reductions_along_each_axis(shape):
    array = whole_numbers(*shape)
    x = uop.asarray(array)
    for axis in [None, *range(len(shape))]:
        np.testing.assert_array_equal(x.sum(axis=axis).numpy(), array.sum(axis=axis))
        np.testing.assert_array_equal(x.argmax(axis=axis).numpy(), array.argmax(axis=axis))


@pytest.mark.parametrize("optimize", [True, False])
def test_a_long_sum_of_tenths_keeps_its_digits(optimize):
    tenths = np.full(3_000_001, 0.1, np.float32)
    with uop.options(optimize=optimize):
        total = uop.asarray(tenths).sum().item()
    assert total == pytest.approx(tenths.sum(dtype=np.float64), rel=1e-4)


def test_results_are_the_same_bits_for_every_thread_count():
    x = uop.asarray(np.random.default_rng(0).standard_normal((700, 900), np.float32))
    results = set()
    for threads in (1, 2, 5):
        with uop.options(threads=threads):
            outputs = [x.sum(), x.sum(axis=0), x @ x.mT, x.var(axis=1)]
            results.add(b"".join(output.numpy().tobytes() for output in outputs))
    assert len(results) == 1


@pytest.mark.parametrize("shape", [(512, 1024), (100_003, 3)])
def test_a_reduction_that_reads_another_does_not_repeat_it_in_each_block(shape):
    array = whole_numbers(*shape)
    x = uop.asarray(array)
    mean, variance = x.mean(axis=0), x.var(axis=0)
    with uop.profile() as profile:
        uop.realize(mean, variance)
    np.testing.assert_allclose(variance.numpy(), array.var(axis=0, dtype=np.float64), rtol=1e-4)
    np.testing.assert_allclose(mean.numpy(), array.mean(axis=0, dtype=np.float64), atol=1e-4)
    assert len(profile.launches) == 1


def test_tiles_that_a_mask_discards_are_skipped_and_change_nothing(exact_sizes):
    a, b = whole_numbers(100, 64), whole_numbers(64, 100, seed=1)
    b[:, -1] = np.inf
    with uop.profile() as profile:
        lower = uop.tril(uop.asarray(a) @ uop.asarray(b), k=-1).numpy()
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(lower, np.tril(a @ b, -1))
    with uop.options(disabled_passes=["skip_discarded_loops"]), uop.profile() as plain:
        uop.tril(uop.asarray(a) @ uop.asarray(b), k=-1).realize()
    assert profile.launches[-1].source.count("br i1") > plain.launches[-1].source.count("br i1")


def test_a_scatter_of_rows_adds_them_in_order_and_as_vectors(exact_sizes):
    generator = np.random.default_rng(0)
    rows, values = generator.integers(0, 9, 500), generator.standard_normal((500, 300), np.float32)
    expected = np.zeros((9, 300), np.float32)
    np.add.at(expected, rows, values)
    gradient = uop.grad(lambda table: (table[uop.asarray(rows)] * uop.asarray(values)).sum())
    with uop.profile() as profile:
        np.testing.assert_array_equal(gradient(uop.zeros((9, 300))).numpy(), expected)
    assert any("fadd <" in launch.source for launch in profile.launches)
