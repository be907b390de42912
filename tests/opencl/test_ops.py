"""C keeps uop's meaning of every op, on scalars and on vectors, as `interp` gives it."""

import itertools

import numpy as np
import pytest

from support.cpu_kernels import assert_same, each, params
from support.edge_values import edges, pairs
from support.opencl_kernels import agrees_with_interp, compiled, kernel, opencl
from uop import dtypes
from uop.errors import CompileError
from uop.ir import Group, MatrixShape, Ops, UOp, loops
from uop.settings import Options
from uop_interp import run_kernel

WHOLE = (dtypes.bool_, *dtypes.INTEGERS, dtypes.float32, dtypes.float64)
QUICK = (dtypes.bool_, dtypes.int8, dtypes.uint16, dtypes.int64, dtypes.float32)


def compare(build, inputs, widths=(1, 4)):
    """`build` takes a node for each input and gives results by name. All run in one kernel."""
    size = inputs[0].size
    named = build(*[loops.load(x, 0) for x in params(*inputs)])
    kinds = list(dict.fromkeys(value.dtype for value in named.values()))

    def results(widths):
        outputs = [np.zeros((len(widths), len(named), size), kind.numpy) for kind in kinds]
        memories = params(*inputs, *outputs)
        sources, targets = memories[: len(inputs)], memories[len(inputs) :]
        for copy, lanes in enumerate(widths):

            def body(i, *outs, copy=copy, lanes=lanes):
                outs = dict(zip(kinds, outs, strict=True))
                values = build(*[loops.load(x, i * lanes, lanes=lanes) for x in sources]).values()
                for row, x in enumerate(values, copy * len(named)):
                    outs[x.dtype.scalar] = loops.store(
                        outs[x.dtype.scalar], i * lanes + row * size, x
                    )
                return list(outs.values())

            targets = each(size // lanes, targets, body)
        return kernel(len(memories), *targets), outputs

    graph, expected = results([size])
    run_kernel(graph, [*inputs, *[x.reshape(-1) for x in expected]])
    graph, actual = results(widths)
    compiled(graph)([*inputs, *actual])
    for (row, (name, value)), copy in itertools.product(
        enumerate(named.items()), range(len(widths))
    ):
        kind = kinds.index(value.dtype)
        found, wanted = actual[kind][copy, row], expected[kind][0, row]
        check = np.testing.assert_array_equal if name in (Ops.MAX, Ops.MIN) else assert_same
        check(found, wanted, f"{name}, in {widths[copy]} lanes")  # Of two zeros, either is right.


@pytest.mark.parametrize(
    "dtype", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in WHOLE], ids=str
)
def test_native_ops_and_casts_on_edge_values(dtype):
    device = opencl().describe(Options())

    def build(a, b):
        named = {op: a.apply(op, a) for op in Group.UNARY if device.supports(op, dtype)}
        named |= {op: a.apply(op, a, b) for op in Group.BINARY if device.supports(op, dtype)}
        named |= {f"to {other}": a.cast(other) for other in WHOLE}
        named["where"] = a.ne(b).where(a, b)
        if dtype.is_integer:
            named["a chain that wraps"] = (a + b) * a - b < a
        if not dtype.is_bool:
            named["bits"] = a.bitcast(dtypes.unsigned(dtype.bits))
        if dtype is dtypes.float32:
            named["half"] = a.cast(dtypes.float16)
            named["half and back"] = named["half"].cast(dtype)
        return named

    compare(build, pairs(dtype))


@pytest.mark.parametrize(
    "dtype",
    [
        dtypes.int32,
        *(pytest.param(x, marks=pytest.mark.slow) for x in (dtypes.int8, dtypes.uint64)),
    ],
    ids=str,
)
def test_an_operator_is_left_bare_only_where_bounds_allow(dtype):
    def build(a, b):
        lefts = {"any": a, "natural": a.maximum(0)}
        rights = {"natural": b & 63, "positive": b.maximum(1), "short": b & 7}
        if dtype.is_signed:
            rights |= {"negative": b.minimum(-1), "below -1": b.minimum(-2)}
        rights |= {str(c): UOp.const(c, b.dtype) for c in (0, -1, dtype.bits)}
        cases = itertools.product((*Group.DIVISION, Ops.SHL, Ops.SHR), lefts, rights)
        return {(op, x, y): a.apply(op, lefts[x], rights[y]) for op, x, y in cases}

    compare(build, pairs(dtype), widths=[1])


def test_an_index_is_narrow_only_where_it_fits():
    def build(a, b):
        x, y = a.cast(dtypes.index), b.cast(dtypes.index)
        small, other = x & 0x7FFF_FFFF, y & 0x7FFF_FFFF
        named = {"sum": small + other, "product": small * other, "back": small * other % 1000}
        named |= {"negated": -x, "shifted": (x & 1) << (y & 63), "gone": small >> (y & 63)}
        named |= {"high": x.apply(Ops.MULHI, x, y), "chosen": (x < y).where(small, x * y)}
        named |= {"quotient": x // y, "from float": a.cast(dtypes.float32).cast(dtypes.index)}
        return {name: value.cast(dtypes.int64) for name, value in named.items()}

    compare(build, pairs(dtypes.int32))


def test_only_muladd_is_fused():
    x, out = np.array([1 + 2**-12, -1], np.float32), np.zeros(2, np.float32)
    source, result = params(x, out)
    a, c = loops.load(source, 0), loops.load(source, 1)
    result = loops.store(loops.store(result, 0, a.apply(Ops.MULADD, a, a, c)), 1, a * a + c)
    compiled(kernel(2, result))([x, out])
    assert out.tolist() == [2**-11 + 2**-24, 2**-11]


def test_constants_and_scalar_arguments_keep_their_bits():
    with np.errstate(over="ignore"):
        values = [
            edges(dtypes.widened(dtype)).astype(dtype.numpy) for dtype in dtypes.TENSOR_DTYPES
        ]
    outputs = [np.zeros(x.size + 1, x.dtype) for x in values]
    results = []
    for memory, numbers in zip(params(*outputs), values, strict=True):
        dtype = memory.dtype.scalar
        result = loops.store(memory, numbers.size, UOp.variable(f"ξ {dtype}", dtype=dtype))
        for i, x in enumerate(numbers):
            result = loops.store(result, i, UOp.const(float(x) if dtype.is_float else x, dtype))
        results.append(result)
    names = tuple(f"ξ {dtype}" for dtype in dtypes.TENSOR_DTYPES)
    compiled(kernel(len(outputs), *results, scalars=names))(outputs, [x[-2] for x in values])
    for found, numbers in zip(outputs, values, strict=True):
        assert_same(found, np.append(numbers, numbers[-2]))


def broadcast(x, lanes):
    return UOp(Ops.BROADCAST, x.dtype.vec(lanes), (x,))


def ramp(start, lanes):
    steps = UOp(Ops.VECTOR, dtypes.index.vec(lanes), tuple(map(UOp.const, range(lanes))))
    return broadcast(start, lanes) + steps


@pytest.mark.parametrize(
    ("dtype", "lanes"), [("bool", 4), ("int8", 3), ("float16", 8), ("float32", 32), ("int64", 6)]
)
def test_gated_lanes_read_zero_and_touch_nothing(dtype, lanes):
    size = 2 * lanes - 1
    values = (np.arange(size) % 5).astype(dtype)
    arrays = [values, *[np.zeros_like(values) for _ in range(4)], np.ones(12 * lanes, dtype)]
    source, *outputs = params(*arrays)

    def body(i, *outs):
        *copies, padded = outs
        places = ramp(i * lanes, lanes)
        ways = [(i * lanes, places < size), (places.cast(dtypes.int32), places < size)]
        ways += [(i * lanes, i < 1), (places, i < 1)]
        for way, (at, gate) in enumerate(ways):
            value = loops.load(source, at, gate, lanes)
            copies[way] = loops.store(copies[way], at, value, gate)
            padded = loops.store(padded, (i * 4 + way) * lanes, value)
        return *copies, padded

    graph = kernel(6, *each(3, outputs, body))
    agrees_with_interp(graph, arrays, run=compiled(graph, "gpu" if lanes < 8 else None))


def test_the_last_lane_of_a_scatter_wins_and_any_nonzero_byte_is_true():
    arrays = [np.array([1, 0, 1, 1, 0, 3, 3, 1], np.int32), np.arange(8.0), np.zeros(4)]
    arrays.append(np.array([0, 2, 128, 255, 7], np.uint8).view(np.bool_))
    places, values, out, flags = params(*arrays)
    out = loops.store(out, loops.load(places, 0, lanes=8), loops.load(values, 0, lanes=8))
    flags = loops.store(flags, 0, loops.load(flags, 0, lanes=4))
    compiled(kernel(4, out, loops.store(flags, 4, loops.load(flags, 4))))(arrays)
    assert arrays[2].tolist() == [4, 7, 0, 6]
    assert arrays[3].view(np.uint8).tolist() == [0, 1, 1, 1, 1]


def test_lanes_are_reduced_taken_apart_and_put_together():
    names = ("bool", "int8", "uint16", "float16", "bfloat16", "float32", "int64")
    arrays = [np.resize([1, -1, 1, 1, 0, -1, -1], 64).astype(name) for name in names]
    results = []
    for memory in params(*arrays):
        dtype, found = memory.dtype.scalar, []
        ops = (Ops.AND, Ops.XOR) if dtype.is_bool else (Ops.ADD, Ops.MUL, Ops.MAX, Ops.MIN)
        for lanes in (3, 4, 24):
            vector = loops.load(memory, 0, lanes=lanes)
            found += [UOp(Ops.REDUCE_LANES, dtype, (vector,), op) for op in ops]
            found += [UOp(Ops.LANE, dtype, (vector,), lane) for lane in (0, lanes - 1)]
        results.append(
            loops.store(memory, 32, UOp(Ops.VECTOR, dtype.vec(len(found)), tuple(found)))
        )
    agrees_with_interp(kernel(len(arrays), *results), arrays)


def test_a_matrix_instruction_multiplies_and_adds():
    random, shape = np.random.default_rng(0), MatrixShape(2, 3, 4)
    a, b, c = (random.integers(-99, 99, size) for size in ((2, 4), (4, 3), (2, 3)))
    kinds = [("float32", "float32"), ("bfloat16", "float32"), ("int8", "int32")]
    arrays = [x for low, high in kinds for x in (a.astype(low), b.astype(low), c.astype(high))]
    memories = params(*arrays)
    tiles = [loops.load(x, 0, lanes=y.size) for x, y in zip(memories, arrays, strict=True)]
    results = [
        loops.store(memories[n], 0, UOp(Ops.MMA, tiles[n].dtype, (*tiles[n - 2 : n + 1],), shape))
        for n in (2, 5, 8)
    ]
    compiled(kernel(9, *results))(arrays)
    for total in arrays[2::3]:
        np.testing.assert_array_equal(total, a @ b + c)


@pytest.mark.parametrize("passes", [(), "all"])
def test_custom_text_runs_inline_and_as_a_statement_in_the_order_of_its_memory(passes):
    values = np.array([0b1011, 5, 6, 7, 0, 0, 0], np.int32)
    (memory,) = params(values)
    before = loops.load(memory, 1)
    ones = UOp(Ops.CUSTOM, dtypes.int32, (memory, UOp.const(0)), "popcount({0}[{1}])")
    text = "for (int k = 0; k < 4; k++) { {0}[k] *= {1}; }"
    memory = UOp(Ops.CUSTOM_WRITE, memory.dtype, (memory, ones + 7), text)
    pair = loops.load(memory, 0, lanes=2)
    memory = loops.store(memory, 4, UOp(Ops.CUSTOM, pair.dtype, (pair,), "{0}.yx"))
    compiled(kernel(1, loops.store(memory, 6, before)), passes=passes)([values])
    assert values.tolist() == [110, 50, 60, 70, 50, 110, 5]


def test_an_op_that_c_lacks_is_refused_by_name():
    (memory,) = params(np.zeros(2, np.uint64))
    x = loops.load(memory, 0)
    with pytest.raises(CompileError, match=r"THREEFRY on uint64.*decompose"):
        compiled(kernel(1, loops.store(memory, 1, x.apply(Ops.THREEFRY, x, x))))
