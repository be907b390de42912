"""Loop-level instructions, and the faults that the oracle must catch where a device would not.

Whole programs are run beside `cpu`, in `tests/llvm/test_control_flow.py`.
"""

import numpy as np
import pytest

from support.cpu_kernels import each, kernel, params
from support.loop_programs import ORDERED, assertion, barrier
from uop import dtypes
from uop.dtypes import float32, int32
from uop.errors import CompileError, DeviceError, DTypeError, ShapeError
from uop.ir import AxisKind, MatrixShape, Ops, UOp, loops, verify
from uop.ir.loops import after, atomic, branch, load, store
from uop_interp import UndefinedBehaviorError, run_kernel
from uop_interp.device import InterpDevice

DATA = np.arange(10, 18, dtype=np.int32)
X, OUT = params(DATA, DATA)
N = UOp.variable("n", 0, 100)


def vector(*values, dtype=int32):
    return UOp(Ops.VECTOR, dtype.vec(len(values)), tuple(UOp.const(x, dtype) for x in values))


def run(*results, n=0):
    graph, out = kernel(2, *results, scalars=("n",)), np.zeros(8, np.int32)
    verify(graph)
    run_kernel(graph, [DATA.copy(), out], [n])
    return out.tolist()


def test_masked_lanes_read_zero_and_touch_nothing():
    mask = vector(True, True, False, False, dtype=dtypes.bool_)
    tail = store(OUT, 0, load(X, 6, mask, lanes=4))
    gathered = load(X, vector(3, 1, -9, 99), mask)
    assert run(store(tail, 6, gathered, mask)) == [16, 17, 0, 0, 0, 0, 13, 11]


def test_the_last_lane_of_a_scatter_wins():
    assert run(store(OUT, vector(1, 0, 1, 1), load(X, 0, lanes=4)))[:3] == [11, 13, 0]


def test_vectors_are_taken_apart_and_put_together():
    four = load(X, 2, lanes=4)
    spread = UOp(Ops.BROADCAST, four.dtype, (UOp(Ops.LANE, int32, (four,), 1),))
    total = UOp(Ops.REDUCE_LANES, int32, (four,), Ops.ADD)
    assert run(store(store(OUT, 0, spread), 4, total))[:5] == [13, 13, 13, 13, 54]


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [(dtypes.int8, int32), (dtypes.float16, float32), (dtypes.bfloat16, float32)],
    ids=str,
)
@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 1, 5), (4, 2, 1)])
def test_a_matrix_instruction_multiplies_in_the_type_of_its_result(shape, narrow, wide):
    m, n, k = shape
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-127, 128, size) for size in ((m, k), (k, n), (m, n)))
    arrays = [x.ravel().astype(t.numpy) for x, t in ((a, narrow), (b, narrow), (c, wide))]
    memories = params(*arrays)
    operands = tuple(load(x, 0, lanes=x.src[0].value) for x in memories)
    product = UOp(Ops.MMA, operands[2].dtype, operands, MatrixShape(*shape))
    graph = kernel(3, store(memories[2], 0, product))
    verify(graph)
    run_kernel(graph, arrays)
    assert arrays[2].tolist() == (a @ b + c).ravel().tolist()


def test_an_atomic_gives_the_old_element():
    def take_ticket(i, out):
        out, ticket = atomic(out, 7, UOp.const(2, int32))
        return [store(out, i, ticket)]

    assert run(*each(3, [OUT], take_ticket, ORDERED)) == [0, 2, 4, 0, 0, 0, 0, 6]


def test_threads_see_their_own_groups_writes_after_a_barrier():
    def group(g, out):
        def publish(t, shared):
            return [store(shared, t, load(X, g * 4 + t))]

        shared = barrier(*each(4, [loops.alloc(int32, 4, g)], publish, AxisKind.THREAD))
        return each(
            4, [out], lambda t, out: [store(out, g * 4 + t, load(shared, 3 - t))], AxisKind.THREAD
        )

    assert run(*each(2, [OUT], group, AxisKind.GROUP)) == [13, 12, 11, 10, 17, 16, 15, 14]


def test_a_failed_assertion_writes_its_number_and_leaves():
    def check(i, status):
        return [assertion(status, load(X, i) < 13, 42)]

    assert run(*each(N, [OUT], check, ORDERED), n=3)[0] == 0
    assert run(*each(N, [OUT], check, ORDERED), n=100)[0] == 42


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (store(OUT, 0, load(X, N)), "position 8 is out of range for PARAM 0, of 8 int32"),
        (store(OUT, N - 9, load(X, 0)), "position -1 is out of range for PARAM 1"),
        (store(OUT, 0, load(X, 5, lanes=4)), "position 8 is out of range"),
        (store(OUT, vector(0, 9), vector(1, 2)), "position 9 is out of range"),
        (store(OUT, 0, load(loops.alloc(int32, 2), 1)), "ALLOC that was never written"),
    ],
)
def test_an_access_with_no_meaning_is_caught(result, message):
    with pytest.raises(UndefinedBehaviorError, match=message):
        run(result, n=8)


def test_a_load_that_is_not_held_in_its_branch_runs_regardless():
    def guarded(version):
        (value,) = branch(N < 8, lambda side: [load(version(side), N)], lambda _: [load(X, 0)])
        return store(OUT, 0, value)

    assert run(guarded(lambda side: after(X, side)), n=50)[0] == 10
    with pytest.raises(UndefinedBehaviorError, match="position 50"):
        run(guarded(lambda _: X), n=50)


def test_a_load_that_is_not_held_in_its_loop_runs_regardless():
    with pytest.raises(UndefinedBehaviorError, match="position -1"):
        run(*each(N, [OUT], lambda i, out: [store(out, i, load(X, N - 1))]), n=0)


def test_private_memory_does_not_outlive_its_iteration():
    def remember(i, out):
        private = store(loops.alloc(int32, 1, i), 0, load(X, 0), i.eq(0))
        return [store(out, i, load(private, 0))]

    with pytest.raises(UndefinedBehaviorError, match="element 1 of PARAM 1"):
        run(*each(2, [OUT], remember, ORDERED))


@pytest.mark.parametrize(
    ("buffers", "error", "message"),
    [
        ([DATA], TypeError, "takes 2 buffers and 0 scalars, but was given 1 and 0"),
        ([DATA, np.zeros(8)], DTypeError, "buffer 1 is float64, not int32"),
        ([DATA, DATA.reshape(2, 4) + 1], ShapeError, r"buffer 1 is \(2, 4\), not 1-D"),
        ([DATA, DATA[2:]], UndefinedBehaviorError, "writes buffer 1, which overlaps buffer 0"),
        ([DATA, np.zeros(5, np.int32)], UndefinedBehaviorError, "position 6 is out of range"),
    ],
)
def test_bad_arguments_are_named(buffers, error, message):
    with pytest.raises(error, match=message):
        run_kernel(kernel(2, store(OUT, 6, load(X, 0))), buffers)


def test_what_interp_cannot_run_is_refused():
    with pytest.raises(CompileError, match=r"interp cannot run UOp\(Ops\.CUSTOM"):
        run(store(OUT, 0, UOp(Ops.CUSTOM, int32, (), "add i32 1, 2")))
    with pytest.raises(CompileError, match="a kernel is a SINK with a Signature"):
        run_kernel(UOp.sink(OUT), [DATA])
    with pytest.raises(DeviceError, match="no device interp:999"):
        InterpDevice(999)
    with pytest.raises(MemoryError, match=f"cannot allocate {1 << 60} bytes"):
        InterpDevice().allocate(1 << 60)
