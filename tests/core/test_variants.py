"""Sizes that are large or hot get code of their own, and a loop of new sizes stops compiling."""

import numpy as np
import pytest

import uop
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.lookup import programs
from uop.runtime.lookup.variants import GUESSES, Variants

LARGE, SMALL = 1e6, 10


@pytest.fixture(autouse=True)
def _new_families(monkeypatch):
    monkeypatch.setattr(programs, "_families", MemoryCache(64))


def owners(calls, work):
    variants = Variants(first=0)
    return {size for size in calls if variants.count(size, lambda: work).is_own}


def test_large_sizes_that_never_repeat_use_up_the_guesses():
    assert owners(range(5000), LARGE) == set(range(GUESSES))
    assert owners(range(5000), SMALL) == set()


def test_large_sizes_that_repeat_all_get_their_code_at_once():
    variants = Variants(first=0)
    for size in range(30):
        assert all(variants.count(size, lambda: LARGE).is_own for _ in range(20))


def test_a_loop_that_uses_each_size_a_few_times_stops_compiling():
    assert max(owners(np.repeat(range(2000), 3).tolist(), LARGE)) < 16


def test_sizes_whose_runs_outweigh_a_compile_always_get_their_code():
    assert owners(np.repeat(range(200), 2).tolist(), 1e10) == set(range(200))


def launched(function, *shapes):
    """The source of the kernel that a call runs. Small integers make every order exact."""
    arrays = [np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 5 for shape in shapes]
    tensors = list(map(uop.asarray, arrays))
    with uop.profile() as profile:
        result = function(*tensors).numpy()
    np.testing.assert_array_equal(result, doubled(*arrays))
    return profile.launches[-1].source


def doubled(x):
    return x * 2


@pytest.mark.parametrize("staged", [lambda f: f, uop.jit], ids=["eager", "jit"])
def test_a_large_size_after_many_small_ones_has_its_own_code(staged):
    general = [launched(staged(doubled), (size,)) for size in range(2, 8)][-1]
    assert launched(staged(doubled), (9,)) == general
    assert "1000003" in launched(staged(doubled), (1000003,))


@pytest.mark.parametrize("staged", [lambda f: f, uop.jit], ids=["eager", "jit"])
def test_a_small_size_gets_its_own_code_once_it_is_hot(staged):
    function = staged(doubled)
    general = [launched(function, (size,)) for size in range(2, 8)][-1]
    sources = [launched(function, (20011,)) for _ in range(200)]
    change = sources.count(general)
    assert 16 < change < 200
    assert sources == [general] * change + [sources[-1]] * (200 - change)
    assert launched(function, (9,)) == general


def test_offsets_that_never_repeat_compile_no_more_at_a_hot_size():
    array = np.arange(1 << 20, dtype=np.float32)
    x = uop.asarray(array)
    for offsets in (range(1, 7), range(7, 60)):
        with uop.profile() as profile:
            for at in offsets:
                assert (x[at : at + 900_000] + 1).realize().numpy()[0] == at + 1
    assert not profile.compiles


def test_a_kernel_gets_its_own_code_for_hot_sizes():
    @uop.kernel
    def count(a):
        for i in range(a.shape[0]):
            a[i] += 1

    count(np.zeros(100))
    count(np.zeros(101))
    hot, other = np.zeros(102), np.zeros(103)
    with uop.profile() as profile:
        for _ in range(1100):
            count(hot)
        count(other)
    sources = [launch.source for launch in profile.launches]
    assert sources[0] == sources[900] == sources[-1] != sources[-2]
    assert (hot.tolist(), other.tolist()) == ([1100] * 102, [1] * 103)
