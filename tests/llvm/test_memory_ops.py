"""Loads, stores, atomics, and ops across lanes, against NumPy."""

import ctypes
import mmap

import numpy as np
import pytest

from support.cpu_kernels import TARGETS, assert_same, each, kernel, options_for, params, run
from uop import dtypes
from uop.ir import AxisKind, MatrixShape, Ops, UOp, loops

REDUCERS = {
    Ops.ADD: np.add,
    Ops.MUL: np.multiply,
    Ops.MAX: np.maximum,
    Ops.MIN: np.minimum,
    Ops.AND: np.bitwise_and,
    Ops.OR: np.bitwise_or,
    Ops.XOR: np.bitwise_xor,
}
ELEMENTS = (dtypes.bool_, dtypes.int8, dtypes.float16, dtypes.float32, dtypes.int64)


def reductions_of(dtype):
    ops = list(REDUCERS)
    return ops[4:] if dtype.is_bool else ops[:4] if dtype.is_float else ops


def before_a_guard_page(values):
    """A copy that ends where memory does, so that touching one more element kills the process."""
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 2 * page), np.uint8)
    guard = ctypes.c_void_p(pages.ctypes.data + page)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(page), 0) == 0
    array = pages[page - values.nbytes : page].view(values.dtype)
    array[:] = values
    return array


def broadcast(x, lanes):
    return UOp(Ops.BROADCAST, x.dtype.vec(lanes), (x,))


def ramp(start, lanes):
    steps = UOp(Ops.VECTOR, dtypes.index.vec(lanes), tuple(map(UOp.const, range(lanes))))
    return broadcast(start, lanes) + steps


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("position", ["neighbours", "index", "int32"])
@pytest.mark.parametrize("dtype", ELEMENTS, ids=str)
def test_masked_lanes_read_zero_and_touch_nothing(dtype, position, target):
    lanes, size = 8, 13
    values = np.arange(1, size + 1).astype(dtype.numpy)
    arrays = [before_a_guard_page(values), before_a_guard_page(np.zeros_like(values))]
    arrays.append(np.ones(3 * lanes, dtype.numpy))
    source, *outputs = params(*arrays)

    def body(i, copy, padded):
        places = ramp(i * lanes, lanes)
        at = {"neighbours": i * lanes, "index": places, "int32": places.cast(dtypes.int32)}
        value = loops.load(source, at[position], places < size, lanes)
        copy = loops.store(copy, at[position], value, places < size)
        return copy, loops.store(padded, i * lanes, value)

    run(kernel(3, *each(3, outputs, body)), arrays, options=options_for(target))
    assert_same(arrays[1], values)
    assert_same(arrays[2], np.pad(values, (0, 3 * lanes - size)))


@pytest.mark.parametrize(("lanes", "gathers"), [(1, False), (32, False), (4, True)])
def test_a_scalar_gate_covers_every_lane(lanes, gathers):
    values = np.arange(1, lanes + 1, dtype=np.float32)
    arrays = [before_a_guard_page(values), before_a_guard_page(0 * values)]
    arrays.append(np.ones(2 * lanes, np.float32))
    source, *outputs = params(*arrays)

    def body(i, copy, padded):
        at = ramp(i * lanes, lanes) if gathers else i * lanes
        value = loops.load(source, at, i < 1, lanes)
        return loops.store(copy, at, value, i < 1), loops.store(padded, i * lanes, value)

    run(kernel(3, *each(2, outputs, body)), arrays)
    assert_same(arrays[1], values)
    assert_same(arrays[2], np.pad(values, (0, lanes)))


@pytest.mark.parametrize("target", TARGETS)
def test_the_last_lane_of_a_scatter_wins(target):
    arrays = np.array([1, 0, 1, 1, 0, 3, 3, 1], np.int32), np.arange(8.0), np.zeros(4)
    places, values, out = params(*arrays)
    out = loops.store(out, loops.load(places, 0, lanes=8), loops.load(values, 0, lanes=8))
    run(kernel(3, out), arrays, options=options_for(target))
    assert arrays[2].tolist() == [4, 7, 0, 6]


@pytest.mark.parametrize("lanes", [1, 4])
def test_any_nonzero_byte_is_true_and_true_is_stored_as_one(lanes):
    flags, out = np.array([0, 2, 128, 255], np.uint8), np.zeros(4, np.bool_)
    source, result = params(flags.view(np.bool_), out)
    stored = each(
        4 // lanes,
        [result],
        lambda i, out: [loops.store(out, i * lanes, loops.load(source, i * lanes, lanes=lanes))],
    )
    run(kernel(2, *stored), [flags, out])
    assert out.view(np.uint8).tolist() == [0, 1, 1, 1]


def exact_operands(op, dtype, count):
    """Values whose reduction is the same in any order."""
    random = np.random.default_rng(0)
    if dtype.is_float:
        choices = [-1, 1] if op is Ops.MUL else [-1, 0, 1] if op is Ops.ADD else range(-99, 99)
        return random.choice(choices, count).astype(dtype.numpy)
    values = random.integers(dtype.min, dtype.max, count, dtype.numpy, endpoint=True)
    return values | dtype.numpy.type(1) if op is Ops.MUL else values


@pytest.mark.parametrize("kind", [AxisKind.ORDERED, AxisKind.PARALLEL], ids=str)
@pytest.mark.parametrize("dtype", dtypes.TENSOR_DTYPES, ids=str)
def test_atomics_lose_no_update(dtype, kind):
    count = 400 if dtype.is_half else 40_000
    ops = reductions_of(dtype)
    values = np.stack([exact_operands(op, dtype, count) for op in ops])
    totals = np.ones(len(ops), dtype.numpy)
    source, out = params(values, totals)

    def body(i, out):
        for row, op in enumerate(ops):
            out, _ = loops.atomic(out, row, loops.load(source, i + row * count), op)
        return [out]

    graph = kernel(2, *each(count, [out], body, kind))
    run(graph, [values, totals], options=options_for("baseline", threads=4))
    for op, row, total in zip(ops, values, totals, strict=True):
        assert total == REDUCERS[op].reduce(np.append(row, row.dtype.type(1)), dtype=row.dtype), op


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_many_float_atomics_each_give_their_old_value(dtype):
    """More than are written inline."""
    counters, tickets = np.zeros(9, dtype), np.zeros((9, 2000), dtype)

    def body(i, counters, tickets):
        for row in range(9):
            counters, old = loops.atomic(counters, row, UOp.const(1, counters.dtype.scalar))
            tickets = loops.store(tickets, i + row * 2000, old)
        return counters, tickets

    graph = kernel(2, *each(2000, params(counters, tickets), body, AxisKind.PARALLEL))
    run(graph, [counters, tickets], options=options_for(None, threads=4))
    assert (np.sort(tickets) == np.arange(2000)).all()


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_an_atomic_gives_each_caller_a_different_old_value(dtype):
    counter, tickets = np.zeros(1, dtype), np.zeros(10_000, dtype)

    def body(i, counter, tickets):
        counter, old = loops.atomic(counter, 0, UOp.const(1, counter.dtype.scalar))
        return counter, loops.store(tickets, i, old)

    graph = kernel(2, *each(tickets.size, params(counter, tickets), body, AxisKind.PARALLEL))
    run(graph, [counter, tickets], options=options_for(None, threads=4))
    assert_same(np.sort(tickets), np.arange(tickets.size, dtype=dtype))


def test_an_atomic_maximum_keeps_nan():
    values, out = np.array([1, np.nan, 3, 2], np.float32), np.zeros(1, np.float32)
    source, result = params(values, out)

    def body(i, out):
        return [loops.atomic(out, 0, loops.load(source, i), Ops.MAX)[0]]

    run(kernel(2, *each(4, [result], body, AxisKind.PARALLEL)), [values, out])
    assert np.isnan(out[0])


@pytest.mark.parametrize("lanes", [2, 7, 32])
@pytest.mark.parametrize("dtype", [*ELEMENTS, dtypes.uint16, dtypes.bfloat16], ids=str)
def test_lanes_reduce_to_a_scalar(dtype, lanes):
    ops = reductions_of(dtype)
    values = np.stack([exact_operands(op, dtype, lanes) for op in ops])
    totals = np.zeros(len(ops), dtype.numpy)
    source, out = params(values, totals)
    for row, op in enumerate(ops):
        vector = loops.load(source, row * lanes, lanes=lanes)
        out = loops.store(out, row, UOp(Ops.REDUCE_LANES, dtype, (vector,), op))
    run(kernel(2, out), [values, totals])
    for op, row, total in zip(ops, values, totals, strict=True):
        assert total == REDUCERS[op].reduce(row, dtype=row.dtype), op


def test_vectors_are_taken_apart_and_put_together():
    values = np.arange(1, 5, dtype=np.int32)
    (memory,) = params(values)
    vector = loops.load(memory, 0, lanes=4)
    last, first = (UOp(Ops.LANE, dtypes.int32, (vector,), lane) for lane in (3, 0))
    items = (last, UOp.const(9, dtypes.int32), first, first)
    result = UOp(Ops.VECTOR, vector.dtype, items) + broadcast(UOp.const(10, dtypes.int32), 4)
    run(kernel(1, loops.store(memory, 0, result)), [values])
    assert values.tolist() == [14, 19, 11, 11]


@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 1, 3), (4, 4, 1)])
@pytest.mark.parametrize(
    ("narrow", "wide"), [("float32", "float32"), ("bfloat16", "float32"), ("int8", "int32")]
)
def test_a_matrix_instruction_multiplies_and_adds(narrow, wide, shape):
    m, n, k = shape
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-99, 99, size) for size in ((m, k), (k, n), (m, n)))
    arrays = [a.astype(narrow), b.astype(narrow), c.astype(wide)]
    memories = params(*arrays)
    tiles = [loops.load(x, 0, lanes=y.size) for x, y in zip(memories, arrays, strict=True)]
    product = UOp(Ops.MMA, tiles[2].dtype, tuple(tiles), MatrixShape(m, n, k))
    run(kernel(3, loops.store(memories[2], 0, product)), arrays)
    np.testing.assert_array_equal(arrays[2], a @ b + c)


def test_a_custom_write_is_an_llvm_instruction_that_later_loads_see():
    values = np.array([5, 0], np.int32)
    (memory,) = params(values)
    operands = (memory, loops.load(memory, 0) + 2)
    written = UOp(Ops.CUSTOM_WRITE, memory.dtype, operands, "store i32 {1}, ptr {0}")
    run(kernel(1, loops.store(written, 1, loops.load(written, 0) * 3)), [values])
    assert values.tolist() == [7, 21]


def test_a_custom_op_is_an_llvm_expression():
    values = np.array([0b1011], np.int32)
    (memory,) = params(values)
    text = "call i32 @llvm.ctpop(i32 {0})"
    ones = UOp(Ops.CUSTOM, dtypes.int32, (loops.load(memory, 0),), text)
    run(kernel(1, loops.store(memory, 0, ones)), [values])
    assert values[0] == 3
