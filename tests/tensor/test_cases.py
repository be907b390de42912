"""Programs that tensor compilers are known to get wrong.

Each runs on every device, with and without `jit`, on constants that the algebra can fold and on
data that it cannot see.
"""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from math import inf, nan
from threading import Barrier

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from support.tensor_checks import assert_close, assert_same, counting

pytestmark = pytest.mark.usefixtures("device")


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def as_constants(array):
    """A graph that holds the values, and reads no memory."""
    if (array == array.flat[0]).all():
        return uop.full(array.shape, array.flat[0].item(), array.dtype)
    return uop.concat([uop.full((1,), value, array.dtype) for value in array.tolist()])


@pytest.fixture(params=["constants", "data"])
def run(request, staged):
    """Calls a function on tensors that hold the given arrays."""
    if request.param == "data":
        return lambda function, *arrays: staged(function)(*map(uop.asarray, arrays))
    return lambda function, *arrays: staged(lambda: function(*map(as_constants, arrays)))()


def divided_by_its_largest(a):
    a /= a.max()
    return a


def read_before_a_write(x):
    r = x + 10
    x[0] = 9
    return r


def twin_of_a_written_tensor(a, b):
    a += 1
    return uop.concat([a, b])


EXACT = {
    "infinity times zero": (lambda x: x * 0, [f32(inf)], f32(nan)),
    "adding zero to minus zero": (lambda x: 1 / (uop.ceil(x) + 0.0), [f32(-0.5)], f32(inf)),
    "selection beside infinity": (lambda x: x[[0]], [f32(1, inf)], f32(1)),
    "selection by a tensor": (lambda x, i: x[i], [f32(1, inf), i32(0)], f32(1)),
    "NaN last in max": (uop.max, [f32(1, nan)], np.float32(nan)),
    "NaN first in min": (uop.min, [f32(nan, 1)], np.float32(nan)),
    "one rounding": (lambda x: F.softmax(x * 1e10), [f32(1.1, 2.3, 3.7)], f32(0, 0, 1)),
    "narrow sums wrap": (lambda a, b: (a + b) // 2, [np.uint8([250])] * 2, np.uint8([122])),
    "division floors": (lambda x: x // 2, [i32(-3)], i32(-2)),
    "modulo floors": (lambda x: x % 2, [i32(-3)], i32(1)),
    "exact division": (lambda a, b: a // b, [i32(110), i32(55)], i32(2)),
    "exact float division": (lambda a, b: a // b, [f32(110), f32(55)], f32(2)),
    "minimum modulo a number": (lambda x: x % -1, [i32(-(2**31))], i32(0)),
    "minimum modulo a tensor": (lambda a, b: a % b, [i32(-(2**31)), i32(-1)], i32(0)),
    "minimum over minus one": (lambda a, b: a // b, [i32(-(2**31)), i32(-1)], i32(-(2**31))),
    "division by zero": (lambda a, b: a // b, [i32(1), i32(0)], i32(0)),
    "odd power": (lambda x: x**3, [f32(-2)], f32(-8)),
    "odd power from a tensor": (uop.pow, [f32(-2), f32(3)], f32(-8)),
    "fractional power": (lambda x: x**-2.3, [f32(-2)], f32(nan)),
    "long half sum": (uop.sum, [np.ones(20000, np.float16)], np.float16(20000)),
    "padding after exp": (lambda x: uop.pad(uop.exp(x), 1), [f32(0, 0)], f32(0, 1, 1, 0)),
    "write of a reduction": (divided_by_its_largest, [f32(1, 2, 4)], f32(0.25, 0.5, 1)),
    "read before a write": (read_before_a_write, [f32(1, 2)], f32(11, 12)),
    "equal allocations": (twin_of_a_written_tensor, [f32(0, 0, 0)] * 2, f32(1, 1, 1, 0, 0, 0)),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_result_is_exact(run, name):
    function, inputs, expected = EXACT[name]
    assert_same(run(function, *inputs), expected)


def test_exp_is_within_two_ulp_near_its_overflow(run):
    exact = math.exp(float(np.float32(88.7)))
    assert abs(run(uop.exp, f32(88.7)).item() - exact) <= 2 * np.spacing(np.float32(exact))


def test_an_empty_tensor_has_no_mean_and_a_sum_of_zero(staged):
    def both(x):
        return uop.stack([x.mean(), x.sum()])

    assert_same(staged(both)(uop.asarray(f32())), f32(nan, 0))
    assert_same(staged(lambda: both(uop.ones((0,))))(), f32(nan, 0))


@pytest.mark.parametrize("mask_is_data", [False, True])
def test_attention_survives_a_long_masked_prefix(staged, mask_is_data):
    generator = np.random.default_rng(0)
    q, k, v = (generator.standard_normal((rows, 8), np.float32) for rows in (2, 4096, 4096))
    powers = np.exp(q.astype(np.float64) @ k[3000:].T / math.sqrt(8))
    expected = powers @ v[3000:] / powers.sum(-1, keepdims=True)

    def make_mask():
        return uop.where(uop.arange(4096) < 3000, -inf, 0.0)

    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, make_mask() if mask is None else mask)

    mask = make_mask().realize() if mask_is_data else None
    found = staged(attend)(*map(uop.asarray, (q, k, v)), mask)
    assert_close(found, expected.astype(np.float32), atol=1e-6)


@pytest.mark.parametrize("is_data", [False, True])
def test_a_long_sum_does_not_stall(staged, is_data):
    def total(x):
        return (uop.ones((2**25, 2)) if x is None else x).sum(axis=0)

    x = uop.asarray(np.ones((2**25, 2), np.float32), copy=False) if is_data else None
    assert_same(staged(total)(x), f32(2**25, 2**25))


def test_positions_beyond_32_bits_are_reached(staged):
    memory = np.zeros(2**31 + 8, np.int8)  # Its pages are never touched, but for the last.
    memory[-2:] = 5, 7
    x = uop.asarray(memory, copy=False)
    assert staged(lambda x: x[-1] + 0)(x).item() == 7
    assert staged(lambda x, i: x[i] + 0)(x, 2**31 + 6).item() == 5
    assert staged(lambda x, i: x[i])(x, uop.asarray([2**31 + 7, -2])).tolist() == [7, 5]


@pytest.mark.parametrize("length", [2, 17, 100_003])
@pytest.mark.parametrize("source", ["constants", "data"])
@pytest.mark.parametrize(
    ("target", "value"), [np.s_[:, ::-1], np.s_[1:, :-1], np.s_[:-1, 1:]], ids=str
)
def test_overlapping_writes_read_the_old_contents(staged, source, length, target, value):
    def shifted(a):
        a = uop.arange(length, dtype=uop.float32) if a is None else a
        a[target] = a[value]
        return a

    given = uop.asarray(counting(length)) if source == "data" else None
    assert_same(staged(shifted)(given), shifted(counting(length)))


def test_equal_allocations_stay_apart_once_realized(staged):
    a, b = uop.zeros(3), uop.zeros(3)
    uop.realize(a, b)
    assert_same(staged(twin_of_a_written_tensor)(a, b), f32(1, 1, 1, 0, 0, 0))
    assert (a.tolist(), b.tolist()) == ([1, 1, 1], [0, 0, 0])


def test_later_calls_leave_a_kept_result_alone(staged):
    double = staged(lambda x: x * 2)
    results = [double(uop.asarray(f32(n, n + 1))).realize() for n in range(6)]
    assert [result.tolist() for result in results] == [[2 * n, 2 * n + 2] for n in range(6)]


def test_a_chain_of_ten_thousand_ops_is_computed(run):
    def chain(x):
        for _ in range(10_000):
            x = x + 1
        return x

    assert_same(run(chain, f32(0, 0)), f32(10_000, 10_000))


def test_eight_threads_compile_and_run_at_once(staged, device):
    barrier, shared = Barrier(8), staged(lambda x, n: (x * n).sum(axis=0))

    def work(n):
        with uop.options(device=device):
            array = counting(3 + n % 4, 5, dtype=np.int32)
            barrier.wait(60)
            for _ in range(3):
                assert_same(shared(uop.asarray(array), n), (array * n).sum(axis=0))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8), timeout=120))


FORK = """
import os, signal, sys
import numpy as np
import uop

x = uop.asarray(np.ones((512, 2048), np.float32), device=sys.argv[1])
twice = lambda x: (x * 2).sum(axis=1)
compiled = uop.jit(twice)
assert compiled(x).tolist() == [4096] * 512
if os.fork() == 0:
    signal.alarm(100)
    results = compiled(x), twice(x), (x + 1).sum(axis=1)
    os._exit(any(result.tolist() != [4096] * 512 for result in results))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_forked_child_runs_parallel_kernels(device):
    subprocess.run([sys.executable, "-c", FORK, device], check=True, timeout=120)
