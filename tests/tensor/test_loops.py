"""Python loops over tensors: their compiles, graphs and memory stay bounded."""

import numpy as np
import pytest

import uop
from uop.ir import Ops
from uop_tensor import host


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def kernels_of(program, *arrays):
    """The source of each distinct kernel that the program runs. Its answer must be NumPy's."""
    with uop.profile() as profile:
        result = program(uop, *map(uop.asarray, arrays)).numpy()
    expected = program(np, *[array.copy() for array in arrays])
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
    return {launch.source for launch in profile.launches}


def test_a_state_of_which_only_a_summary_is_read_stops_compiling():
    def energies(xp, x, v):
        for _ in range(20):
            v -= x * 0.1
            x = x + v * 0.1
            yield float((x * x + v * v).sum())

    steps = energies(uop, uop.asarray(normal(7)), uop.zeros(7))
    seen = [next(steps) for _ in range(8)]
    with uop.profile() as profile:
        seen += steps
    assert not profile.compiles
    assert seen == pytest.approx(list(energies(np, normal(7), np.zeros(7))), rel=1e-4)


def test_a_lazy_weight_is_not_computed_again_at_every_use():
    weight = uop.exp(uop.asarray(normal(5)))
    for _ in range(3):
        assert (weight * 2).sum().item() == pytest.approx(2 * np.exp(normal(5)).sum(), rel=1e-5)
    assert weight.uop.op is Ops.BUFFER


def test_a_value_too_large_for_memory_stays_lazy_however_often_it_is_used():
    line = uop.arange(1 << 20)
    table = line[:, None] + line
    assert [table[i, 1].item() for i in range(5)] == [1, 2, 3, 4, 5]


def test_a_chain_does_not_hold_a_whole_stream_of_inputs(monkeypatch):
    monkeypatch.setattr(host, "burden_of", lambda data, real=host.burden_of: real(large))
    large = uop.zeros(1 << 28).uop
    total = uop.zeros(3)
    for _ in range(40):
        total = total + uop.asarray(np.ones(3, np.float32))
        assert sum(node.op is Ops.BUFFER for node in total.uop.toposort()) <= 17
    assert total.tolist() == [40] * 3


def recurrence(xp, x):
    for i in range(1, len(x)):
        x[i] = x[i - 1] * 0.5 + i
    return x


def elimination(xp, a):
    a += 20 * xp.eye(len(a), dtype=a.dtype)
    for k in range(len(a) - 1):
        a[k + 1 :] -= a[k + 1 :, k : k + 1] / a[k, k] * a[k]
    return a


@pytest.mark.parametrize(("program", "shape"), [(recurrence, (40,)), (elimination, (24, 24))])
def test_the_iterations_of_a_loop_in_one_graph_share_kernels(program, shape):
    with uop.options(verify=True):
        assert len(kernels_of(program, normal(*shape))) <= 8


def shuffles(xp, x):
    for _ in range(14):
        x = x.reshape(6, 35).T.reshape(-1)
    return x


def gathered_shuffles(xp, x):
    return shuffles(xp, x)[xp.arange(50) * 3]


def sines(xp, x):
    for _ in range(200):
        x = xp.sin(x)
    return x


@pytest.mark.parametrize("program", [shuffles, gathered_shuffles, sines])
def test_a_chain_that_is_costly_to_compile_is_cut_into_small_kernels(program):
    kernels = kernels_of(program, normal(210))
    assert 1 < len(kernels) <= 4


def test_a_long_chain_of_matmuls_is_never_cut_between_a_product_and_its_sum():
    x, weight = uop.asarray(normal(32, 32)), uop.eye(32).realize()
    for _ in range(30):
        x = x @ weight + 0.0
    with uop.profile() as profile:
        np.testing.assert_array_equal(x.numpy(), normal(32, 32))
    assert max(launch.bytes for launch in profile.launches) < 32**3 * 4


def test_an_integer_exponent_that_keeps_changing_stops_compiling():
    base = np.arange(-3, 4)
    x = uop.asarray(base)
    for exponent in range(10):
        assert (x**exponent).tolist() == (base**exponent).tolist()
    with uop.profile() as profile:
        for exponent in range(10, 70):
            assert (x**exponent).tolist() == (base**exponent).tolist()
    assert not profile.compiles


def test_a_long_chain_of_integer_arithmetic_under_jit_gives_what_python_does():
    def scrambled(n):
        for _ in range(60):
            n = (n * 7 + n // 3) % 1000
        return n

    pick = uop.jit(lambda x, n: x[scrambled(n)])
    assert [pick(uop.arange(1000), n).item() for n in (3, 8)] == [scrambled(3), scrambled(8)]
