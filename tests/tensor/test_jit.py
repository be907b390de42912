"""`jit` gives what the plain function gives, and traces and compiles no more than it must."""

import dataclasses
import functools
import itertools
import math
import random
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import uop
from uop_conformance.comparisons import assert_close, assert_same
from uop_conformance.samples import counting


def counted(function, **settings):
    """The function under `jit`, and a list that grows with each trace."""
    traces = []

    @functools.wraps(function)
    def noting(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return uop.jit(noting, **settings), traces


def test_each_signature_is_traced_once():
    double, traces = counted(lambda x: x * 2)
    arrays = [counting(3), counting(4), counting(3, dtype=np.int8), counting(3) + 1]
    for array in arrays * 2:
        assert_same(double(uop.asarray(array)), array * 2)
    assert len(traces) == 3
    with uop.options(math="strict"):
        double(uop.asarray(arrays[0]))
    assert len(traces) == 4
    assert double(uop.asarray(arrays[0], device="interp")).device == "interp"


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: uop.Tensor
    scale: float


class Pair(NamedTuple):
    left: object
    right: object


def test_arguments_and_results_nest(device):
    def apply(layer, inputs, *, shift):
        y = inputs["x"][0] * layer.weight * layer.scale + shift
        return {"layer": Layer(y, layer.scale * 2), "rest": [Pair(y.sum(), "text"), None]}

    apply, traces = counted(apply)
    for n in (1.0, 2.0):
        found = apply(Layer(uop.asarray([1.0, 2.0]), n), {"x": (uop.full(2, n),)}, shift=n)
        assert found["layer"].weight.tolist() == [n * n + n, 2 * n * n + n]
        assert found["layer"].scale == 2 * n
        assert found["rest"][0].left.item() == 3 * n * n + 2 * n
        assert (found["rest"][0].right, found["rest"][1]) == ("text", None)
    assert len(traces) == 1


def test_a_write_to_an_argument_reaches_the_caller_through_any_view(device):
    def bump(row):
        row += 10

    bump, traces = counted(bump)
    x = uop.asarray(counting(4, 2))
    before = x + 0
    for number in (0, 3, 1, 3):
        bump(x[number])
    assert_same(x, counting(4, 2) + np.float32([[10], [10], [0], [20]]))
    assert_same(before, counting(4, 2))
    assert len(traces) == 1


def test_arguments_that_alias_each_other_or_a_capture_behave_as_without_jit(device):
    def run(xp, decorate):
        state, other = xp.asarray(counting(4)), xp.asarray(counting(4))

        @decorate
        def step(a, b):
            a += 1
            state[0] = state[0] * 2
            return a + b

        calls = [(other, other + 0), (other, other), (state, other), (other, state), (state, state)]
        return xp.stack([*itertools.starmap(step, calls * 2), state, other])

    assert_same(run(uop, uop.jit), run(np, lambda function: function))


def test_captured_tensors_are_read_now_and_updated_in_place(device):
    weight, total = uop.asarray([1.0, 2.0]), uop.zeros(2)

    def accumulate(x):
        total[...] += weight * x
        return total * 1

    accumulate, traces = counted(accumulate)
    first = accumulate(1.0)
    weight *= 10
    second = accumulate(2.0)
    assert (first.tolist(), second.tolist(), total.tolist()) == ([1, 2], [21, 42], [21, 42])
    assert len(traces) == 1


def test_a_tensor_made_from_data_inside_starts_afresh_at_each_call(device):
    @uop.jit
    def bumped():
        made = uop.asarray([1, 2])
        made += 1
        return made, uop.asarray([5, 6])

    for _ in range(3):
        first, second = bumped()
        assert (first.tolist(), second.tolist()) == ([2, 3], [5, 6])
        second += 1
        second.realize()


def test_rebinding_state_is_refused():
    class Counter:
        count = uop.zeros(())

        @uop.jit
        def step(self):
            self.count = self.count + 1

    with pytest.raises(uop.TraceError, match=r"step kept a tensor.*state \+= value"):
        Counter().step()
    with pytest.raises(uop.TraceError, match="changed a list"):
        uop.jit(lambda xs: xs.append(1))([uop.zeros(1)])


def test_a_branch_on_data_names_its_line_and_changes_nothing():
    def branch(x):
        x += 1
        return x if x.sum() > 0 else -x

    x, line = uop.ones(2), branch.__code__.co_firstlineno + 2
    with pytest.raises(uop.TraceError, match=rf'test_jit.py", line {line}\b'):
        uop.jit(branch)(x)
    assert x.tolist() == [1, 1]


def test_a_number_that_python_forces_is_guarded():
    def repeat(x, times, scale):
        for _ in range(times):
            x = x * (scale if scale > 0 else math.sqrt(-scale))
        return x

    repeat, traces = counted(repeat)
    calls = [(2, 3.0), (2, 5.0), (3, 2.0), (2, -4.0), (2, -9.0), (2, 7.0)]
    assert [repeat(uop.ones(()), *call).item() for call in calls] == [9, 25, 8, 4, 9, 49]
    assert len(traces) == 4


def test_a_static_argument_is_a_plain_number_by_position_or_name():
    scale, traces = counted(lambda x, n: (x * n, type(n)), static="n")
    results = [scale(uop.ones(()), 2), scale(uop.ones(()), 3), scale(uop.ones(()), n=2)]
    assert [(x.item(), kind) for x, kind in results] == [(2, int), (3, int), (2, int)]
    assert len(traces) == 3


def test_arithmetic_on_symbols_is_pythons():
    def numbers(a, b):
        return a + b, a * b * b * b, a // b, a % b, a / b, -a, abs(b), a**2, min(a, b), a == b

    compiled = uop.jit(numbers)
    for a, b in itertools.product([0, 7, -7, 2**31, 2**63, 2.5, True], [3, -2, 2**40, 0.1]):
        found, expected = compiled(a, b), numbers(a, b)
        assert list(map(repr, found)) == list(map(repr, expected))
    with pytest.raises(ZeroDivisionError):
        compiled(7, 0)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_symbolic_slices_clamp_as_pythons_do(step):
    def window(x, start, stop):
        x[start:stop:step] += 1
        return x[start:stop:step] * 2

    compiled, array = uop.jit(window), counting(5)
    with uop.options(device="interp"):
        tensor = uop.asarray(array)
        for start, stop in itertools.product([-7, -5, -2, 0, 1, 3, 5, 9], repeat=2):
            assert_same(compiled(tensor, start, stop), window(array, start, stop))
        assert_same(tensor, array)


SIZED = {
    "mean": lambda xp, x, n: x[:n].mean(axis=0),
    "argmax": lambda xp, x, n: x[:n].argmax(axis=0),
    "cumsum": lambda xp, x, n: x[n:][::-1].cumsum(axis=0),
    "matmul": lambda xp, x, n: x[:n] @ x[1 : n + 2].T,
    "reshape": lambda xp, x, n: x[:n].T.reshape(-1) + 1,
    "concat": lambda xp, x, n: xp.concat([x[n:], x[:n]]),
    "pad": lambda xp, x, n: xp.pad(x[:n], ((n, 1), (0, 0)), constant_values=n),
    "creation": lambda xp, x, n: xp.tril(xp.full((n, n), n) + xp.arange(n)),
    "gather": lambda xp, x, n: x[:n][xp.arange(n) // 2 - 1],
    "row": lambda xp, x, n: x[n] * (1 / n) + x[-n],
}


@pytest.mark.parametrize("name", SIZED)
def test_a_loop_of_changing_sizes_stops_compiling(staged, name):
    array = counting(40, 3) * 7 % 11
    tensor, function = uop.asarray(array), staged(functools.partial(SIZED[name], uop))
    for sizes in (range(2, 10), range(10, 20)):
        with uop.profile() as profile:
            for n in sizes:
                assert_close(function(tensor, n), SIZED[name](np, array, n))
    assert profile.launches
    assert not profile.compiles


def test_arguments_of_changing_shapes_stop_compiling(staged):
    centre = staged(lambda x: x - x.mean())
    for sizes in (range(2, 10), range(10, 20)):
        with uop.profile() as profile:
            for n in sizes:
                assert_close(centre(uop.asarray(counting(n))), counting(n) - (n - 1) / 2)
    assert not profile.compiles


def test_a_symbolic_index_out_of_range_is_an_index_error():
    row = uop.jit(lambda x, n: x[n] + 0)
    assert row(uop.arange(3), 2).item() == 2
    with pytest.raises(IndexError, match="index 3 is out of range"):
        row(uop.arange(3), 3)


def test_a_number_that_no_longer_fits_is_refused_on_replay():
    add = uop.jit(lambda x, n: x + n)
    assert add(uop.ones((), uop.int8), 100).item() == 101
    with pytest.raises(OverflowError, match="200 is out of range for int8"):
        add(uop.ones((), uop.int8), 200)


def test_jit_inside_jit_is_inlined():
    inner = uop.jit(lambda x, n: x * n)
    outer = uop.jit(lambda x, n: inner(x, n) + inner(x, n + 1))
    for n in (1, 2):
        with uop.profile() as profile:
            assert outer(uop.asarray([1, 2]), n).tolist() == [2 * n + 1, 4 * n + 2]
        assert len(profile.launches) == 1


def test_a_trace_keeps_no_argument_alive():
    double, array = uop.jit(lambda x: x * 2), counting(8).copy()
    watch = weakref.ref(array)
    result = double(uop.asarray(array, copy=False))
    del array
    assert watch() is None
    assert_same(result, counting(8) * 2)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64, np.float16])
def test_an_integer_stays_a_symbol_beside_any_dtype(dtype):
    shifted, traces = counted(
        lambda x, n: uop.where(x < n, x + n, uop.arange(n, n + 3, dtype=dtype))
    )
    array = counting(3, dtype=dtype)
    for n in range(1, 5):
        expected = np.where(array < n, array + n, np.arange(n, n + 3, dtype=dtype))
        assert_same(shifted(uop.asarray(array), n), expected)
    assert len(traces) == 1


def test_a_number_inside_an_opaque_result_is_never_stale():
    closure = uop.jit(lambda n, scale: lambda: (n + 1, scale))
    assert [closure(n, s)() for n, s in [(1, 0.5), (2, 0.5), (2, 4.0)]] == [
        (2, 0.5),
        (3, 0.5),
        (3, 4),
    ]


def test_the_ends_of_a_slice_argument_are_symbols():
    total, traces = counted(lambda x, part: x[part].sum())
    assert [total(uop.arange(9), slice(n, 7)).item() for n in (1, 2, 3)] == [21, 20, 18]
    assert len(traces) == 1


def test_lists_of_tensors_are_operands_indices_and_values(staged):
    def shuffle(x, n):
        x[:2] = [x[3], n]
        return x[[x[2], n]] + [x[0], 10]

    for n in (0, 1):
        assert_same(staged(shuffle)(uop.arange(4), n), shuffle(np.arange(4), n))


def random_sized_step(chance):
    """A function of a namespace, a matrix and two integers, which gives a matrix."""

    def end():
        options = [lambda a, b: None, lambda a, b: a, lambda a, b: b, lambda a, b: a + b // 2]
        return chance.choice([*options, lambda a, b: -a, lambda a, b: 2])

    start, stop, step = end(), end(), chance.choice([1, 1, -1, 2, -2])

    def written(xp, x, a, b):
        x[start(a, b) : stop(a, b) : step] += x[::-1].sum(axis=0) + a
        return x

    return chance.choice(
        [
            *[lambda xp, x, a, b: x[start(a, b) : stop(a, b) : step]] * 3,
            written,
            lambda xp, x, a, b: x.T,
            lambda xp, x, a, b: x.reshape(1, x.size) * b,
            lambda xp, x, a, b: xp.concat([x, x[start(a, b) :]]),
            lambda xp, x, a, b: xp.pad(x, ((0, abs(a)), (1, 0)), constant_values=b),
            lambda xp, x, a, b: xp.broadcast_to(x[:1], (abs(a), x.shape[1])) + 0 if len(x) else x,
            lambda xp, x, a, b: x.T @ x,
            lambda xp, x, a, b: x.cumsum(axis=0) - xp.arange(x.shape[1]),
            lambda xp, x, a, b: x[xp.arange(len(x))[::-1] // 2],
        ]
    )


def check_random_sizes(seed):
    chance = random.Random(seed)
    steps = [random_sized_step(chance) for _ in range(4)]

    def program(xp, x, a, b):
        for step in steps:
            x = step(xp, x, a, b)
        return x

    compiled = uop.jit(functools.partial(program, uop))
    for _ in range(8):
        array, a, b = counting(6, 5, dtype=np.int64), chance.randint(-2, 7), chance.randint(-2, 7)
        tensor = uop.asarray(array)
        assert_same(compiled(tensor, a, b), program(np, array, a, b), f"seed {seed}, {a}, {b}")
        assert_same(tensor, array, f"the argument, seed {seed}, {a}, {b}")


def test_random_programs_of_symbolic_sizes_match_numpy(device):
    for seed in range(12 if device == "interp" else 2):
        check_random_sizes(seed)


class TestRepeatedCalls:
    """After a few equal calls, the next is checked more briefly. Each change must still be seen."""

    @pytest.fixture
    def warm(self):
        weight = uop.asarray([1.0, 2.0, 3.0])
        function = uop.jit(lambda x: x * weight + 1)
        for _ in range(4):
            assert function(uop.asarray([1.0, 1.0, 1.0])).tolist() == [2, 3, 4]
        return function, weight

    @pytest.mark.parametrize(
        ("argument", "expected"),
        [
            (lambda: uop.asarray([2.0]), [3, 5, 7]),
            (lambda: uop.asarray([[2.0, 1.0, 0.0]]), [[3, 3, 1]]),
            (lambda: uop.asarray([2, 1, 0], dtype=uop.int32), [3, 3, 1]),
            (lambda: uop.asarray([0.0, 1.0, 2.0])[::-1], [3, 3, 1]),
            (lambda: uop.asarray([1.0, 0.0, -1.0]) + 1, [3, 3, 1]),
            (lambda: uop.from_dlpack(np.array([2, 1, 0], np.float32)), [3, 3, 1]),
            (lambda: np.array([2, 1, 0], np.float32), [3, 3, 1]),
            (lambda: 2, [3, 5, 7]),
        ],
        ids=["size", "rank", "dtype", "view", "lazy", "shared", "numpy", "number"],
    )
    def test_another_kind_of_argument(self, warm, argument, expected):
        assert warm[0](argument()).tolist() == expected

    def test_a_write_to_a_captured_tensor(self, warm):
        function, weight = warm
        x = uop.asarray([1.0, 1.0, 1.0])
        kept = function(x)
        weight[0] = 9
        assert function(x).tolist() == function(x).tolist() == [10, 3, 4]
        assert kept.tolist() == [2, 3, 4]

    def test_a_fault_in_the_argument(self, warm):
        broken = uop.asarray([1.0])[uop.asarray([0, 0, 5])].realize()
        with pytest.raises(IndexError):
            warm[0](broken).numpy()

    def test_a_gradient_or_a_trace_around_the_call(self, warm):
        function, weight = warm
        x = uop.asarray([1.0, 1.0, 1.0])
        assert uop.grad(lambda x: function(x).sum())(x).tolist() == [1, 2, 3]
        for _ in range(4):
            function(x)
        outer = uop.jit(lambda: function(x) * 2)
        assert outer().tolist() == [4, 6, 8]
        weight[0] = 0
        assert outer().tolist() == [2, 6, 8]

    def test_other_options(self, warm):
        with uop.options(scheduler="per_op"), uop.profile() as profile:
            warm[0](uop.asarray([1.0, 1.0, 1.0]))
        assert len(profile.launches) == 2


def test_dict_keys_that_are_equal_but_of_other_types_have_their_own_traces():
    jitted = uop.jit(lambda table: {key: x + len(repr(key)) for key, x in table.items()})
    x = uop.asarray([0.0])
    zeros, sets = np.array([0.0, -0.0], np.float32), (frozenset({1}), frozenset({True}))
    for key in (1, 1.0, True, 0.0, -0.0, (1,), (True,), 1, *zeros, *sets, "a", np.str_("a")):
        for _ in range(4):  # The later calls take a shortcut.
            ((found, y),) = jitted({key: x}).items()
            assert (repr(found), y.item()) == (repr(key), len(repr(key)))
