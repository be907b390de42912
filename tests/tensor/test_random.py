"""Random numbers: their distributions, and that a seed decides them however they are computed."""

import math

import numpy as np
import pytest

import uop
from support.numpy_dtypes import FLOATS

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    uop.random.seed(1)


def distance(samples, cumulative):
    """Kolmogorov's statistic. By chance it is above 2 less than once in a thousand times."""
    ordered = np.sort(samples.astype(np.float64))
    gaps = cumulative(ordered) - (np.arange(len(ordered)) + 0.5) / len(ordered)
    return np.abs(gaps).max() * math.sqrt(len(ordered))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_uniform_numbers_fill_the_half_open_interval(dtype):
    samples = uop.random.uniform(COUNT, dtype=dtype).numpy()
    assert samples.dtype == dtype
    assert samples.min() >= 0 and samples.max() < 1
    assert distance(samples, lambda x: x) < 2


def test_uniform_takes_limits():
    assert distance(uop.random.uniform(COUNT, low=-3, high=5).numpy(), lambda x: (x + 3) / 8) < 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_numbers_are_normal_and_uncorrelated(dtype):
    samples = uop.random.normal(COUNT, mean=2, std=3, dtype=dtype).numpy()
    cumulative = np.vectorize(lambda x: (1 + math.erf((x - 2) / 3 / math.sqrt(2))) / 2)
    assert distance(samples, cumulative) < 2
    assert abs(np.corrcoef(samples[1:], samples[:-1])[0, 1]) < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 4, np.int64), (-128, 128, np.int8), (2**64 - 5, 2**64, np.uint64)],
)
def test_randint_gives_each_integer_equally_often(low, high, dtype):
    samples = uop.random.randint(low, high, COUNT, dtype=dtype).numpy()
    values, counts = np.unique(samples, return_counts=True)
    mean = COUNT / (high - low)
    assert values.tolist() == list(range(low, high))
    assert np.abs(counts - mean).max() < 5 * math.sqrt(mean)


def test_a_seed_gives_the_same_numbers_on_any_device_with_or_without_jit(device, staged):
    def draw():
        return uop.stack([uop.random.uniform((2, 3)), uop.random.uniform((2, 3))])

    with uop.options(device="interp"):
        expected = [draw().tolist() for _ in range(3)]
    assert len(np.unique(expected)) == 36
    compiled = staged(draw)
    for _ in range(2):
        uop.random.seed(1)
        lazy = [compiled() for _ in range(3)]
        assert [tensor.tolist() for tensor in reversed(lazy)] == expected[::-1]
    uop.random.seed(2)
    assert compiled().tolist() != expected[0]


def test_a_draw_is_one_value_for_all_of_its_readers():
    x = uop.random.normal(100)
    doubled = (x * 2).numpy()
    uop.random.seed(7)
    np.testing.assert_array_equal(doubled, x.numpy() * 2)
