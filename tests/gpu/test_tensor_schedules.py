"""The GPU schedule keeps a tensor program's answers, and has the form that makes it fast."""

import dataclasses

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from support.grid_descriptions import LARGE, SMALL, on_grid
from support.grid_tensor_cases import (
    ATTENTION,
    CASES,
    PLAIN,
    PRODUCTS,
    Case,
    add_at,
    attention,
    causal,
    factors,
    gather_gradient,
    product,
    softmax,
    whole,
)
from uop.ir import AxisKind, Ops
from uop.ir.loops import memory_of
from uop_conformance.random_programs import random_program


@pytest.mark.parametrize("name", CASES)
def test_a_small_grid_gives_numpys_answer_and_stays_in_bounds(name):
    with on_grid("interp", SMALL) as recorded:
        CASES[name].check()
    assert recorded.sizes(AxisKind.THREAD)


@pytest.mark.parametrize(
    "name", ["long variance", "softmax", "atomic scatter", "in place", "attention, masked"]
)
def test_threads_that_run_at_once_give_numpys_answer(name):
    with uop.options(device="opencl", target="gpu"):
        CASES[name].check()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gpu", None])
@pytest.mark.parametrize("name", CASES)
def test_opencl_gives_numpys_answer_with_either_kind_of_description(name, target):
    with uop.options(device="opencl", target=target):
        CASES[name].check()


@pytest.mark.parametrize("seed", range(25))
def test_a_random_program_gives_numpys_answers(seed):
    program = random_program(seed)
    with on_grid("cpu", SMALL):
        program.check_uop()


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x, n: x[:n, : n + 3] + 1, None),
        (lambda x, n: x[:, :n].sum(axis=1), None),
        (lambda x, n: x[:n].sum(axis=0), None),
        (lambda x, n: x[:n].sum(), None),
        (lambda x, n: F.softmax(x[:, : n + 1]), lambda x, n: softmax(x[:, : n + 1])),
        (lambda x, n: x[: n + 1, :n] @ x[:n, : n + 2], None),
        (
            lambda x, n: F.scaled_dot_product_attention(x[:n, :8], *[x[: n + 1, 8:16]] * 2),
            lambda x, n: attention(x[:n, :8], *[x[: n + 1, 8:16]] * 2),
        ),
    ],
    ids=["map", "rows", "columns", "total", "softmax", "matmul", "attention"],
)
def test_one_schedule_serves_every_symbolic_size(function, reference):
    array, compiled = whole(72, 76), uop.jit(function)
    with on_grid("cpu", SMALL):
        x = uop.asarray(array)
        for n in (70, 33, 9, 16, 17, 5, 64):
            with uop.profile() as profile:
                found = compiled(x, n).numpy()
            np.testing.assert_allclose(found, (reference or function)(array, n), 1e-4, 1e-5)
    assert not profile.compiles


def test_a_symbolic_size_may_turn_out_zero():
    def results(x, n):
        return x[:6, :n] @ x[:n, :8], x[:n].sum(axis=0), x[:n].sum()

    array, compiled = whole(12, 12), uop.jit(results)
    with on_grid("interp", SMALL):
        for n in (9, 0, 1):
            for found, wanted in zip(
                compiled(uop.asarray(array), n), results(array, n), strict=True
            ):
                np.testing.assert_array_equal(found.numpy(), wanted)


def test_a_group_stays_within_the_limit_when_its_size_is_decomposed():
    with on_grid("interp", SMALL) as recorded, uop.options(decompose=True):
        PLAIN["map with a tail"].check()
    assert recorded.sizes(AxisKind.THREAD) == [SMALL["grid"].threads]


def test_global_memory_is_read_and_written_in_whole_vectors():
    with on_grid("cpu", LARGE) as recorded:
        Case(F.softmax, factors((100, 1024)), softmax).check()
    assert recorded.sizes(AxisKind.GROUP) == [100]
    assert recorded.sizes(AxisKind.VECTOR) == [4] * len(recorded.sizes(AxisKind.THREAD))


@pytest.mark.parametrize(
    "case",
    [
        Case(lambda a: a.sum(), factors((300_001,))),
        Case(lambda a: a.sum(axis=0), factors((3001, 64))),
        Case(product, factors((40, 6001), (6001, 40))),
    ],
    ids=["total", "columns", "product"],
)
def test_a_long_sum_with_few_results_is_split_among_the_units(case):
    with on_grid("cpu", LARGE) as recorded:
        case.check()
    assert max(recorded.sizes(AxisKind.GROUP)) >= LARGE["grid"].units
    assert len(recorded.sizes(AxisKind.GROUP)) == 2


def test_a_long_product_does_not_round_its_terms_away():
    terms, full = 1 << 16, {**SMALL, "grid": dataclasses.replace(SMALL["grid"], units=1)}
    a = np.ones((4, terms), np.float32)
    a[:, 0] = 2**25  # In one accumulator, every later term would be lost.
    with on_grid("cpu", full):
        found = (uop.asarray(a) @ uop.asarray(np.ones((terms, 4), np.float32))).numpy()
    assert found.min() >= 2**25 + terms // 2


def test_a_large_product_uses_the_largest_tile_within_local_memory():
    with on_grid("cpu", LARGE) as recorded:
        Case(product, factors((637, 50), (50, 509))).check()
    assert recorded.sizes(AxisKind.GROUP) == [5 * 4]
    assert 0 < recorded.local_bytes() <= LARGE["local_memory"]


@pytest.mark.parametrize(
    ("name", "math", "is_used"),
    [
        ("bfloat16", "default", True),
        ("bfloat16", "strict", False),
        ("odd", "default", False),
        ("odd", "fast", True),
    ],
)
def test_matrix_instructions_round_float32_only_under_fast_math(name, math, is_used):
    with on_grid("cpu", SMALL) as recorded, uop.options(math=math):
        PRODUCTS[name].check()
    assert bool(recorded.nodes(Ops.MMA)) == is_used
    assert len(recorded.kernels) == 1


def test_attention_needs_no_memory_that_grows_with_the_keys():
    heads = factors((4, 40, 16), (4, 3001, 16), (4, 3001, 16))
    assert heads[1][0, :, 0].nbytes > SMALL["local_memory"]
    with on_grid("cpu", SMALL) as recorded:
        Case(ATTENTION["causal"].function, heads, causal).check()
    sizes = [node.src[0].value for node in recorded.nodes(Ops.PARAM)]
    assert max(sizes) == heads[1].size
    assert 40 * 3001 not in sizes
    assert recorded.local_bytes() <= SMALL["local_memory"]
    assert recorded.scratch_bytes() == 0


def test_thin_products_with_no_softmax_between_them_are_each_tiled():
    inputs = factors((40, 8), (8, 24), (24, 12))
    with on_grid("cpu", SMALL) as recorded:
        Case(lambda x, a, b: abs(x @ a) @ b, inputs).check()
    assert len(recorded.kernels) == 2
    assert len(recorded.nodes(Ops.MULADD)) > 8  # A sum that is not tiled has just one.


def test_dropout_in_fused_attention_drops_what_the_plain_formula_drops():
    def dropped():
        uop.random.seed(0)
        q, k, v = map(uop.asarray, ATTENTION["causal"].inputs)
        return F.scaled_dot_product_attention(q, k, v, dropout_p=0.5).numpy()

    with uop.options(device="cpu", scheduler="per_op"):
        expected = dropped()
    with on_grid("cpu", SMALL):
        np.testing.assert_allclose(dropped(), expected, 1e-4, 1e-5)


def test_a_scatter_whose_writes_may_all_meet_uses_atomics():
    with on_grid("cpu", SMALL) as recorded:
        PLAIN["atomic scatter"].check()
    assert recorded.nodes(Ops.ATOMIC)


def test_under_strict_math_a_scatter_adds_floats_in_order():
    table, rows, _ = PLAIN["atomic scatter"].inputs
    slopes = np.tile(np.float32([2**24, 1, -(2**24)]), 10)
    with on_grid("cpu", SMALL) as recorded:
        with uop.options(math="strict"):
            found = gather_gradient(*map(uop.asarray, (table, rows, slopes)))
        assert found.tolist() == add_at(table, rows, slopes).tolist()
    assert not recorded.nodes(Ops.ATOMIC)


@pytest.mark.parametrize("transform", [lambda function: function, uop.jit, uop.vmap])
def test_under_strict_math_a_long_running_sum_adds_floats_in_order(transform):
    x = np.random.default_rng(0).standard_normal((2, 700), np.float32)
    with on_grid("cpu", SMALL):
        with uop.options(math="strict"):
            found = transform(lambda x: x.cumsum(-1))(uop.asarray(x))
        np.testing.assert_array_equal(found.numpy(), x.cumsum(-1))


def test_a_scatter_of_wide_rows_gives_each_column_a_thread_and_needs_no_atomics():
    inputs = whole(9, 70), PLAIN["atomic scatter"].inputs[1], whole(30, 70)
    with on_grid("cpu", SMALL) as recorded:
        Case(gather_gradient, inputs, add_at).check()
    assert not recorded.nodes(Ops.ATOMIC)
    (scatter,) = [
        kernel
        for kernel in recorded.kernels
        if any(n.op is Ops.LOAD and memory_of(n.src[0]).arg == 0 for n in kernel.toposort())
    ]
    kinds = [node.arg.kind for node in scatter.toposort() if node.op is Ops.RANGE]
    assert sorted(kinds) == [AxisKind.ORDERED, AxisKind.GROUP, AxisKind.THREAD]


def test_without_lockstep_each_group_is_one_thread_with_vectors():
    grid = dataclasses.replace(SMALL["grid"], lockstep=False)
    with on_grid("cpu", {"grid": grid}) as recorded:
        Case(product, factors((200, 150), (150, 300))).check()
    assert max(recorded.sizes(AxisKind.GROUP)) > 1
    assert recorded.sizes(AxisKind.VECTOR)
    assert not recorded.sizes(AxisKind.THREAD) + recorded.sizes(AxisKind.PARALLEL)
