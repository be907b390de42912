"""Every way of cutting a contraction gives the same sums. Small caches bring them all out."""

import dataclasses
import random

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from uop_codegen.schedule import choose
from uop_codegen.schedule.softmax import DivideLast


@pytest.fixture
def decided_at_random(monkeypatch, exact_sizes):
    """Schedules for a machine with tiny caches, with each decision drawn from its alternatives."""

    def install(seed):
        draws, original = random.Random(seed), choose._draft

        def draft(kernel, context):
            small = dataclasses.replace(context.device, caches=(8192, 32768), cores=1 + seed % 5)
            changed = context._replace(device=small, decide=lambda _, *ways: draws.choice(ways))
            return original(kernel, changed)

        monkeypatch.setattr(choose, "_draft", draft)
        return random.Random(seed).choice

    return install


def whole_numbers(*shape, dtype=np.float32):
    """Their sums of products are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def in_either_order(choose_from, array):
    return choose_from([uop.asarray(np.ascontiguousarray(array.mT)).mT, uop.asarray(array)])


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, slow))]


@pytest.mark.parametrize("seed", seeds(16, 200))
def test_matmuls(seed, decided_at_random):
    pick = decided_at_random(seed)
    m, n = (pick([2, 5, 13, 17, 49, 50, 97, 259, 300]) for _ in range(2))
    k = pick([3, 24, 100, 257, 512, 700]) + seed
    batch, dtype = pick([(), (), (3,)]), pick([np.float32, np.float32, np.float64, np.int32])
    a, b = whole_numbers(*batch, m, k, dtype=dtype), whole_numbers(k, n, dtype=dtype)
    bias = whole_numbers(*batch, m, n, dtype=dtype)
    x, y, out = in_either_order(pick, a), in_either_order(pick, b), uop.asarray(bias)
    ending = pick(["plain", "transposed", "in place", "twice"])
    if ending == "in place":
        out += x @ y
        np.testing.assert_array_equal(out.numpy(), bias + a @ b)
    elif ending == "twice":
        np.testing.assert_array_equal((x @ y - x @ (y * y)).numpy(), a @ b - a @ (b * b))
    else:
        result = (x @ y + out).mT.contiguous().mT if ending == "transposed" else x @ y + out
        np.testing.assert_array_equal(result.numpy(), a @ b + bias)


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_tables_of_distances_and_other_semirings(seed, decided_at_random):
    pick = decided_at_random(seed)
    k = pick([2, 3, 31, 300])
    a, b = whole_numbers(pick([7, 50, 131]) + seed, k), whole_numbers(pick([9, 64, 101]), k)
    table = [
        lambda x, y: ((x - y) ** 2).sum(axis=-1),
        lambda x, y: (x + y).min(axis=-1),
        lambda x, y: abs(x - y).max(axis=-1),
        lambda x, y: (x == y).any(axis=-1),
    ][seed % 4]
    x, y = in_either_order(pick, a), in_either_order(pick, b)
    np.testing.assert_array_equal(table(x[:, None], y[None]).numpy(), table(a[:, None], b[None]))


@pytest.mark.parametrize("seed", seeds(6, 80))
def test_convolutions(seed, decided_at_random):
    pick = decided_at_random(seed)
    channels, taps, stride = pick([3, 20, 65]), pick([1, 2, 3, 5]), pick([1, 1, 2])
    groups, outputs = pick([(1, 2), (1, 17), (1, 48), (channels, channels)])
    x = whole_numbers(pick([1, 2]), channels, pick([7, 14]), 7 + seed % 23)
    weight = whole_numbers(outputs, channels // groups, taps, taps)

    def convolved():
        operands = uop.asarray(x), uop.asarray(weight)
        return F.conv2d(*operands, stride=stride, padding=taps // 2, groups=groups).numpy()

    with uop.options(device="interp"):
        expected = convolved()
    np.testing.assert_array_equal(convolved(), expected)


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_attention(seed, decided_at_random):
    pick = decided_at_random(seed)
    queries, keys, width = pick([9, 33, 70]), pick([70, 131, 260]) + seed, pick([5, 8, 16])
    generator = np.random.default_rng(seed)
    q, k, v = (generator.standard_normal((2, n, width), np.float32) for n in (queries, keys, keys))
    is_causal = seed % 2 == 1
    scores = q @ k.mT / np.sqrt(width)
    powers = np.exp(np.where(np.tri(queries, keys) + (not is_causal), scores, -np.inf))
    result = F.scaled_dot_product_attention(*map(uop.asarray, (q, k, v)), is_causal=is_causal)
    expected = powers / powers.sum(-1, keepdims=True) @ v
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("subtracts_the_peak", [True, False])
def test_only_weights_below_one_are_divided_last(subtracts_the_peak, exact_sizes, monkeypatch):
    """Powers near 1e35, times values near 1e10, overflow unless they are divided first."""
    applied, apply = [], DivideLast.apply
    monkeypatch.setattr(DivideLast, "apply", lambda *given: applied.append(1) or apply(*given))
    q, k = np.full((32, 8), 10, np.float32), 1 + whole_numbers(80, 8) / 100
    v = whole_numbers(80, 16) * 1e10
    scores = uop.asarray(q) @ uop.asarray(k).mT
    powers = uop.exp(scores - scores.max(-1, keepdims=True) if subtracts_the_peak else scores)
    with uop.profile() as profile:
        result = (powers / powers.sum(-1, keepdims=True) @ uop.asarray(v)).numpy()
    exact = np.exp(q.astype(np.float64) @ k.T)
    np.testing.assert_allclose(result, exact / exact.sum(-1, keepdims=True) @ v, atol=1e6)
    assert len(profile.launches) == 1
    assert bool(applied) is subtracts_the_peak


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_reductions_down_columns(seed, decided_at_random):
    pick = decided_at_random(seed)
    array = whole_numbers(*pick([(), (3,)]), pick([37, 300, 1100]) + seed, pick([131, 512, 2100]))
    x = uop.asarray(array)
    for name in ("sum", "max", "argmin")[seed % 2 :: 2]:
        np.testing.assert_array_equal(getattr(x, name)(axis=-2).numpy(), getattr(array, name)(-2))


def test_attention_keeps_many_small_weights_beside_a_large_one():
    """Each is under half a unit in the last place of the first, and together they are 800 units."""
    keys, values = np.full((8, 4000), -17.5, np.float32), np.zeros((4000, 16), np.float32)
    keys[:, 0], values[0] = 0, 1
    q, k, v = map(uop.asarray, (np.full((64, 8), 1 / 8, np.float32), keys, values))
    found = F.softmax(q @ k, -1) @ v
    np.testing.assert_allclose(found.numpy(), 1 / (1 + 3999 * np.exp(-17.5)), rtol=4e-6)
