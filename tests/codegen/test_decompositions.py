"""The exact decompositions on `cpu`: halves, rounding, remainders, high products and Threefry."""

import dataclasses

import numpy as np
import pytest

from support import ulps
from support.cpu_kernels import assert_same, kernel, options_for, params, run
from support.elementwise_kernels import apply, context_for, lowered, ops_in
from uop import dtypes
from uop.dtypes import bfloat16, float16, float32, float64, uint64
from uop.ir import Group, Ops, UOp, evaluate, loops, simplify, verify
from uop.settings import Options
from uop_codegen.decompose import decompose

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FORCED = Options(decompose=True)
HALVES = (float16, bfloat16)
LANES = (1, 8)


def with_native(context, ops):
    native = frozenset((op, dtype) for op in ops for dtype in (float32, float64))
    return context._replace(device=dataclasses.replace(context.device, native=native))


def random_bits(dtype, count, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype.numpy)


def every(half):
    return np.arange(1 << 16, dtype=np.uint16).view(half.numpy)


def nearest(x, half):
    """The half nearest to each finite float64 or integer, by search in exact arithmetic."""
    sizes = every(half)[:0x8000].astype(np.float64)
    sizes = sizes[np.isfinite(sizes)]
    # A tie above the largest goes to infinity, whose bits come next.
    ties = (sizes + np.append(sizes[1:], 2 * sizes[-1] - sizes[-2])) / 2
    ties, size = ties.astype(object), np.abs(x.astype(object))
    below, above = np.searchsorted(ties, size, "left"), np.searchsorted(ties, size, "right")
    bits = np.where(below % 2 == 0, below, above) | np.signbit(x.astype(np.float64)) << 15
    return bits.astype(np.uint16).view(half.numpy)


def ties_of(half):
    values = np.unique(every(half).astype(np.float64))
    values = values[np.isfinite(values)]
    beyond = 2 * values[-1] - values[-2]
    return (np.append(-beyond, values) + np.append(values, beyond)) / 2


def around(x):
    return np.concatenate([np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf)])


@pytest.mark.parametrize("target", [None, "baseline"])
@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("half", HALVES, ids=str)
class TestHalves:
    def test_every_value_widens_exactly(self, half, lanes, target):
        x, wide = every(half), (float32, float64)
        results = apply(
            lambda x: [x.cast(dtype) for dtype in wide], x, lanes=lanes, options=options_for(target)
        )
        for dtype, actual in zip(wide, results, strict=True):
            assert_same(actual, x.astype(dtype.numpy))

    def test_float32_rounds_to_even_at_every_tie(self, half, lanes, target):
        ties = around(ties_of(half).astype(np.float32))
        x = np.concatenate([ties, ulps.special_values(np.float32), random_bits(float32, 50_000)])
        (actual,) = apply(lambda x: [x.cast(half)], x, lanes=lanes, options=options_for(target))
        assert_same(actual, x.astype(half.numpy))

    def test_wider_types_are_rounded_only_once(self, half, lanes, target):
        ties = ties_of(half)[::37]
        inputs = [np.append(around(ties), [1e300, -1e300, 1e-300, -1e-300, -0.0])]
        for dtype in (dtypes.int32, dtypes.int64, uint64):
            whole = [int(tie) + step for tie in ties[np.abs(ties) > 2] for step in (-1, 0, 1)]
            whole = [n for n in whole if dtype.min <= n <= dtype.max] + [dtype.min, dtype.max]
            inputs.append(np.array(whole, dtype.numpy))
        size = max(x.size for x in inputs)
        inputs = [np.resize(x, size) for x in inputs]
        results = apply(
            lambda *xs: [x.cast(half) for x in xs],
            *inputs,
            lanes=lanes,
            options=options_for(target),
        )
        for x, actual in zip(inputs, results, strict=True):
            assert_same(actual, nearest(x, half), str(x.dtype))

    def test_arithmetic_is_correctly_rounded(self, half, lanes, target):
        def build(a, b):
            return [a + b, a - b, a * b, a / b, -a, abs(a), a < b]

        a, b = every(half), random_bits(half, 1 << 16)
        results = apply(build, a, b, lanes=lanes, options=options_for(target))
        for actual, expected in zip(results, build(a, b), strict=True):
            assert_same(actual, expected)


def test_baseline_converts_halves_with_integer_ops():
    x = UOp.variable("x", dtype=float16)
    graph = lowered(x * x, options_for("baseline"))
    halves = {node.op for node in graph.toposort() if node.dtype is float16}
    assert halves == {Ops.VARIABLE, Ops.BITCAST}


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_simplifying_does_not_undo_the_split_of_a_conversion(half):
    context, h = context_for(), UOp.variable("h", dtype=half)
    native = context.device.native | {(Ops.CAST, each) for each in HALVES}
    context = context._replace(device=dataclasses.replace(context.device, native=native))
    others = [UOp.variable("x", dtype=dtype) for dtype in dtypes.TENSOR_DTYPES]
    casts = UOp.sink(*[h.cast(x.dtype) for x in others], *[x.cast(half) for x in others])
    for node in simplify(decompose(casts, context)).toposort():
        if node.op is Ops.CAST and (node.dtype.is_half or node.src[0].dtype.is_half):
            assert float32 in (node.dtype, node.src[0].dtype)


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_a_reduction_over_halves_accumulates_in_float32(half):
    ones, total = np.ones(4096, half.numpy), np.zeros(1, half.numpy)
    source, out = params(ones, total)
    i = loops.new_range(ones.size)
    (result,) = loops.loop(i, [UOp.const(0, half)], lambda s: [s + loops.load(source, i)])
    graph = lowered(kernel(2, loops.store(out, 0, result)))
    verify(graph)
    run(graph, [ones, total])
    assert total[0] == 4096


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("dtype", [float16, float32, float64], ids=str)
def test_rounding_to_whole_numbers_is_exact(dtype, lanes):
    functions = {Ops.FLOOR: np.floor, Ops.CEIL: np.ceil, Ops.TRUNC: np.trunc, Ops.ROUND: np.rint}
    functions[Ops.ABS] = np.abs
    steps = np.concatenate([np.arange(-9, 9, 0.5), 2.0 ** np.arange(60) - 0.5]).astype(dtype.numpy)
    special = ulps.special_values(dtype.numpy)
    x = np.concatenate([around(steps), -steps, special, random_bits(dtype, 20_000)])
    results = apply(lambda x: [x.apply(op, x) for op in functions], x, lanes=lanes, options=FORCED)
    for function, actual in zip(functions.values(), results, strict=True):
        assert_same(actual, function(x), function.__name__)


@pytest.mark.parametrize("options", [Options(), FORCED], ids=["fused", "unfused"])
@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("dtype", [float16, float32, float64], ids=str)
def test_the_remainder_of_floats_is_exact(dtype, lanes, options):
    if options is not FORCED and not context_for().device.supports(Ops.MULADD, float32):
        pytest.skip("this machine has no fused multiply-add")
    rng, special = np.random.default_rng(1), ulps.special_values(dtype.numpy)
    grid = [x.ravel() for x in np.meshgrid(special, special)]
    a, b = random_bits(dtype, 10_000), random_bits(dtype, 10_000, seed=1)
    # Just either side of a multiple, where a rounded quotient is the wrong integer.
    multiples = (np.round(2 ** rng.uniform(0, dtype.bits, b.size)) * b).astype(dtype.numpy)
    x = np.concatenate([grid[0], a, around(multiples)])
    y = np.concatenate([grid[1], b, b, b, b])
    context = with_native(context_for(options), Group.ELEMENTWISE - {Ops.REM})
    (actual,) = apply(lambda x, y: [decompose(x.apply(Ops.REM, x, y), context)], x, y, lanes=lanes)
    assert_same(actual, np.fmod(x, y))


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("dtype", dtypes.INTEGERS, ids=str)
def test_the_high_half_of_a_product_is_exact(dtype, lanes):
    edges = np.array([0, 1, dtype.convert(-1), dtype.min, dtype.max], dtype.numpy)
    a, b = (
        np.append(edge.ravel(), random_bits(dtype, 500, seed))
        for seed, edge in enumerate(np.meshgrid(edges, edges))
    )
    (actual,) = apply(lambda a, b: [a.apply(Ops.MULHI, a, b)], a, b, lanes=lanes, options=FORCED)
    assert actual.tolist() == (a.astype(object) * b.astype(object) >> dtype.bits).tolist()


# Random123's known answers for threefry2x32 with 20 rounds: counter, key and result, word 0 first.
KNOWN_ANSWERS = np.array(
    [
        [0x00000000, 0x00000000, 0x00000000, 0x00000000, 0x6B200159, 0x99BA4EFE],
        [0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7],
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xC4923A9C, 0x483DF7A0],
    ],
    "<u4",
).view("<u8")


@pytest.mark.parametrize("lanes", LANES)
def test_threefry_gives_the_published_answers(lanes):
    counters, keys, expected = KNOWN_ANSWERS.T
    (actual,) = apply(lambda n, key: [n.apply(Ops.THREEFRY, n, key)], counters, keys, lanes=lanes)
    np.testing.assert_array_equal(actual, expected)


def test_folded_threefry_gives_the_published_answers():
    for counter, key, expected in KNOWN_ANSWERS.tolist():
        n = UOp.const(counter, uint64)
        assert evaluate(n.apply(Ops.THREEFRY, n, key)) == expected


@pytest.mark.parametrize("op", [Ops.EXP, Ops.SIN, Ops.FLOOR, Ops.ABS], ids=lambda op: op.name)
def test_a_native_op_stays_unless_the_option_forces_its_decomposition(op):
    x = UOp.variable("x", dtype=float32)
    node, context = x.apply(op, x), with_native(context_for(), Group.ELEMENTWISE)
    assert decompose(node, context) is node
    assert op not in ops_in(decompose(node, context._replace(options=FORCED)))
