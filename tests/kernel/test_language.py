"""Statements, expressions and types mean what they do in Python on NumPy."""

import math

import numpy as np
import pytest

import uop
from uop.ir import AxisKind, Ops
from uop_conformance.comparisons import agree
from uop_conformance.random_kernels import define

pytestmark = pytest.mark.usefixtures("device")


def loops_in(graph):
    return [node for node in graph.toposort() if node.op in (Ops.FOR, Ops.WHILE)]


def test_loops_run_over_arrays_rows_and_their_combinations():
    def f(a, m):
        total = 0.0
        for x in a[1::2]:
            total = total * 2 + x
        for n, (x, row) in enumerate(zip(reversed(a), m, strict=False), 3):
            row[n % 2] = x + total
        for array, factor in ((a, 2), (m[0], 0.5)):
            array[0] *= factor
        return total

    agree(f, np.arange(7.0), np.ones((5, 6), np.float32))


def test_a_variable_that_every_way_out_of_a_loop_sets_can_be_read():
    def f(n):
        while True:
            if n % 7 == 0:
                found = n
                break
            if (n := n + 3) > 40:
                found = -1
                break
        return found

    assert [agree(f, n) for n in (1, 39)] == [7, -1]


def test_a_loop_that_only_its_guard_makes_finite_is_not_run_without_it():
    def f(a, n):
        for i in range(len(a)):
            if n > 0:
                k, steps = n, 0
                while k != 1:
                    k, steps = 3 * k + 1 if k % 2 else k // 2, steps + 1
                a[i] = steps

    kernel = uop.kernel(f)
    agree(kernel, np.zeros(5), 0)
    agree(kernel, np.zeros(5), 6)


def test_helpers_kernels_and_methods_are_called_with_keywords_and_defaults():
    @uop.kernel
    def truncated(x: uop.float32, *, extra=1) -> uop.int32:
        return x + extra

    def total(*terms, scale=2):
        return sum(terms) * scale

    class Spring:
        stiffness = 3

        def force(self, x):
            return -self.stiffness * x

        @uop.kernel
        def step(self, a):
            a[0] = total(self.force(a[0]), truncated(1.75), truncated(2.5, extra=10), scale=10)

    a = np.array([2.0])
    Spring().step(a)
    assert a[0] == (-6 + 2 + 12) * 10


def test_a_function_is_an_argument_like_any_other():
    def twice(function, x):
        return function(function(x))

    kernel = uop.kernel(twice)
    assert [kernel(f, 16.0) for f in (math.sqrt, abs, lambda x: x + 1)] == [2, 16, 18]


def test_a_variable_has_the_join_of_what_it_is_assigned():
    @uop.kernel
    def f(a):
        total = 0.1
        early = total
        count = False
        for x in a:
            total += x
            count += 1
        return early, total, count

    tenth = np.float32(0.1)
    assert f(np.ones(3, np.float32)) == (tenth, tenth + 1 + 1 + 1, 3)
    assert f(np.ones(3, np.int8)) == (0.1, 0.1 + 1 + 1 + 1, 3)


def test_default_float_narrows_every_python_float():
    @uop.kernel(default_float=uop.float32)
    def f(x, n):
        return x / 3 + math.sqrt(n) * np.ones(2)[0]

    assert uop.float64 not in {node.dtype for node in f.graph(1.0, 4).toposort()}
    assert f(1.0, 4) == np.float32(1) / 3 + 2


_INTEGERS = [np.int8, np.uint8, np.int32, np.uint64]


@pytest.mark.parametrize("dtype", [*_INTEGERS, np.float16, np.float32, np.float64])
def test_operators_agree_with_numpy_at_the_edges(dtype):
    expressions = ["x + y", "x - y", "x * y", "x // y", "x % y", "-x", "abs(x)", "x * 3 - 1"]
    expressions += ["x < y", "x == y", "x >= -1", "x != 300", "not x", "x or y", "np.sign(x)"]
    expressions += ["np.maximum(x, y)", "np.clip(x, 1, 5)", "np.where(x > y, x, 2)", "x**2"]
    if dtype in _INTEGERS:
        expressions += ["x & y", "x ^ ~y", "x << y", "x >> y", "x ** (y & 7)"]
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 7, np.iinfo(dtype).max - 2]
        values += [-1, -3] if np.iinfo(dtype).min else []
    else:
        values = [0.0, -0.0, 1, -7.5, 0.1, 1e4, math.inf, math.nan]
    lines = [f"        out[{n}, i] = {text}\n" for n, text in enumerate(expressions)]
    text = "def f(a, b, out):\n    for i in range(len(a)):\n        x, y = a[i], b[i]\n"
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.array(values, dtype)] * 2))
    agree(define(text + "".join(lines)), a, b, np.zeros((len(lines), len(a)), dtype))


def test_integers_of_any_dtypes_compare_by_value():
    def f(big, small, n):
        return big > small, small < big, big == small, big > n, small == n, small < n

    kernel = uop.kernel(f)
    agree(kernel, np.uint64(2**64 - 1), np.int8(-1), 255)
    agree(kernel, np.uint64(3), np.int8(3), -1)
    agree(kernel, np.uint64(2**63), np.int64(2**63 - 1), 2**63 - 1)


def test_pythons_booleans_add_up_and_numpys_do_not():
    def f(a, n):
        return (n > 0) + (n > 1), (a[0] > 0) + (a[1] > 0), sum(x > 0 for x in a), -(n > 0)

    assert agree(f, np.ones(2), 2) == (2, True, 2, -1)


def test_a_hash_of_python_integers_keeps_its_low_bits():
    def f(out, seed):
        for i in uop.parallel(len(out)):
            h = (i + seed) * 6364136223846793005 * 2654435761
            out[i] = h % 2**32 + (i << 62) % 4096 + i**30 % 1024

    agree(f, np.zeros(50, np.int64), 11)


def test_a_const_parameter_unrolls_its_loop_and_selects_its_branch():
    @uop.kernel
    def power(x, n: uop.Const[int], mode: uop.Const[str] = "plain"):
        result = 1.0
        for _ in range(n):
            result *= x
        if mode == "negated":
            return -result
        return result

    assert (power(2.0, 10), power(2.0, 3), power(2.0, 3, mode="negated")) == (1024, 8, -8)
    assert not loops_in(power.graph(2.0, 10))
    assert len(loops_in(power.graph(1.0, 10**6))) == 1


def test_a_short_loop_around_a_long_one_is_not_unrolled():
    def f(a):
        for step in range(3):
            for i in uop.parallel(len(a)):
                a[i] += step

    agree(f, np.zeros(9))
    assert len(loops_in(uop.kernel(f).graph(np.zeros(9)))) == 2


def test_an_absent_argument_selects_a_branch_at_compile_time():
    def f(a, weights=None):
        return a[0] if weights is None else a[0] * weights[0]

    kernel = uop.kernel(f)
    assert (kernel(np.full(1, 3)), kernel(np.full(1, 3), np.full(1, 5))) == (3, 15)


def test_a_tuple_takes_an_index_of_the_run():
    def f(n):
        steps = [(0, 1), (1, 0), (-1, 2.5)]
        return steps[n], (1, 2) + steps[0], (n, 1) == steps[1]

    kernel = uop.kernel(f)
    for n in (1, -1):
        agree(kernel, n)
    with pytest.raises(IndexError):
        kernel(3)


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float16])
def test_a_parallel_loop_reduces_by_every_op(dtype):
    def f(a):
        total, product, low, high, bits, seen, every = 5, 1, 100, -100, 0, False, True
        for i, j in uop.parallel(range(1, a.shape[0]), range(0, a.shape[1], 2)):
            x = a[i, j]
            total = total + x - 1
            if x > 30:
                product *= x - 30
                continue
            low = min(x, low)
            high = np.maximum(high, x)
            for k in range(j):
                bits ^= k + i
            seen = seen or x == 9
            every &= x > 8
        return total, product, low, high, bits, seen, every

    agree(f, np.arange(35, dtype=dtype).reshape(5, 7))


def test_a_half_precision_reduction_accumulates_in_float32():
    @uop.kernel
    def total(a):
        s = 0.0
        for i in uop.parallel(len(a)):
            s += a[i]
        return s

    assert total(np.ones(4000, np.float16)) == 4000


def test_parallel_ranges_are_free_and_plain_ones_ordered():
    def f(a):
        for i, j in uop.parallel(len(a), 9):
            for k in range(len(a)):
                a[i] += j * k

    kinds = [loop.src[0].arg.kind for loop in loops_in(uop.kernel(f).graph(np.zeros(2)))]
    assert kinds == [AxisKind.ORDERED, AxisKind.FREE, AxisKind.FREE]


@pytest.mark.parametrize(
    "dtype", [np.int8, np.uint16, np.int64, np.float16, np.float32, np.float64]
)
def test_updates_in_a_parallel_loop_are_atomic(dtype, device):
    def f(bins, keys):
        for i in uop.parallel(len(keys)):
            if i < 100:
                bins[keys[i]] += 2
                bins[keys[i]] -= 1
            uop.atomic_max(bins, 3, bins.dtype.type(i % 100))
            uop.atomic_min(bins, 4, bins.dtype.type(5 + keys[i]))

    keys = np.arange(20_000 if device == "cpu" else 120) % 3
    agree(f, np.full(5, 9, dtype), keys)


def test_an_atomic_gives_each_iteration_its_own_old_value(device):
    @uop.kernel
    def compact(a, kept):
        count = np.zeros(1, np.int32)
        for i in uop.parallel(len(a)):
            if a[i] % 3 == 0:
                kept[uop.atomic_add(count, 0, 1)] = a[i]
        return count[0]

    a = np.arange(300_000 if device == "cpu" else 60)
    kept = np.zeros_like(a)
    np.testing.assert_array_equal(np.sort(kept[: compact(a, kept)]), a[::3])


def test_bitwise_atomics_give_the_old_value():
    def f(a):
        first = uop.atomic_or(a, (0, 1), 12), uop.atomic_and(a, (0, 1), 6)
        return first, uop.atomic_xor(a, (0, 1), 5), uop.atomic_sub(a, 1, 3)

    agree(f, np.full((2, 2), 3, np.int16))


def test_random_numbers_are_those_of_plain_python():
    def f(bits, floats):
        for i in uop.parallel(len(bits)):
            bits[i] = uop.random_bits(-7, i)
            floats[i, 0] = uop.random_uniform(1, i)
            floats[i, 1] = uop.random_uniform(1, i, np.float32)
            floats[i, 2] = uop.random_normal(2, i)

    agree(f, np.zeros(20, np.uint64), np.zeros((20, 3)), tolerance=1e-14)
    assert uop.random_bits(0, 0) == 0x99BA4EFE_6B200159  # The published vector of Threefry-2x32.


def test_print_shows_what_python_shows(capsys):
    def f(a, n):
        for i in range(n):
            if a[i] > 0:
                print("item", i, a[i], f"{a[i] / 3:6.2f}|{i!r}", i > 1, sep=", ")
        print(a[:2], (n, 0.5), np.uint64(2**64 - 1), np.int8(-3), end="!\n")
        print()

    arguments = np.array([0.1, -2, 3e20], np.float32), 3
    uop.kernel(f)(*arguments)
    shown = capsys.readouterr().out
    f(*arguments)
    assert shown == capsys.readouterr().out != ""


def test_a_failed_check_raises_with_its_line_after_what_was_printed(capsys):
    @uop.kernel
    def f(a, n):
        print("start")
        assert n != 1, "n is one"
        if n == 2:
            raise ValueError("n is two")
        return a[n]

    line, a = f.python.__code__.co_firstlineno, np.arange(4)
    for n, error, text, offset in [
        (1, AssertionError, "n is one", 3),
        (2, ValueError, "n is two", 5),
        (4, IndexError, r"out of range, in `return a\[n\]`", 6),
        (-5, IndexError, "out of range", 6),
    ]:
        given = rf"f\(\) was given: a of shape \(4,\), n={n}"
        with pytest.raises(error, match=rf'{text}.*\n.*\.py", line {line + offset}\n{given}'):
            f(a, n)
    assert (f(a, 3), f(a, -4)) == (3, 0)
    assert capsys.readouterr().out == "start\n" * 6


def test_a_search_that_runs_off_the_end_stops():
    @uop.kernel
    def f(a):
        i = 0
        while a[i] != 7:
            i += 1
        return i

    with pytest.raises(IndexError):
        f(np.zeros(5))


@pytest.mark.parametrize("index", [np.uint64(2**64 - 1), np.int64(-(2**63)), 2**62, 3])
def test_an_index_out_of_range_touches_no_memory_even_if_its_value_is_unused(index):
    def write(a, i):
        a[0, i] = 1

    def read(a, i):
        a[i, 0]

    whole = np.zeros((5, 3))
    for function in (write, read):
        with pytest.raises(IndexError):
            uop.kernel(function)(whole[1:4], index)
    assert not whole.any()


def test_checks_and_wrapping_can_be_turned_off():
    def f(a, i):
        return a[i]

    unchecked = uop.kernel(boundscheck=False)(f)
    assert unchecked(np.arange(5), -1) == 4
    assert Ops.ASSERT not in {node.op for node in unchecked.graph(np.arange(5), -1).toposort()}
    with pytest.raises(IndexError):
        uop.kernel(wraparound=False)(f)(np.arange(5), -1)


def test_a_product_is_fused_into_a_sum_unless_math_is_strict():
    kernel = uop.kernel(lambda a, b, c: c - a * b)
    for mode, is_fused in (("default", True), ("strict", False)):
        with uop.options(math=mode):
            ops = {node.op for node in kernel.graph(2.0, 3.0, 1.0).toposort()}
            assert (Ops.MULADD in ops, kernel(2.0, 3.0, 1.0)) == (is_fused, -5)


@pytest.mark.parametrize(
    "index",
    [
        "abs(int(-x))",
        "abs(int(x) + 1)",
        "max(int(x), 0) + 1",
        "-min(int(-x), 0)",
        "2 * max(int(x / 2**62), 0)",
    ],
)
def test_an_index_that_wraps_to_a_negative_one_is_still_checked(index):
    kernel = uop.kernel(define(f"def f(a, x):\n    a[{index}] = 1\n"))
    with pytest.raises(IndexError):
        kernel(np.zeros(9), 1.5 * 2.0**124)


def test_a_starred_target_takes_the_rest():
    def f(a, n):
        first, *middle, last = a[0], n, 2.5, a[1]
        *none, only = (n,)
        return first, middle, last, len(none), only

    agree(f, np.arange(2.0), 7)
