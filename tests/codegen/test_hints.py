"""Hints go where a CPU would not foresee an access, and change no value."""

import platform

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import uop
import uop.nn.functional as F
from uop_llvm import host

pytestmark = pytest.mark.usefixtures("exact_sizes")


@pytest.fixture
def narrow_tiles():
    """With AVX-512's, a few rows would fill the lanes, and the weight would not be packed."""
    with uop.options(target="avx2" if platform.machine() == "x86_64" else None):
        yield


def prefetches(function, array):
    with uop.profile() as profile:
        np.testing.assert_array_equal(function(uop.asarray(array)).numpy(), function(array))
    return any("llvm.prefetch" in launch.source for launch in profile.launches)


def numbered(rows, columns):
    return np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)


def test_a_large_transpose_fetches_ahead():
    assert prefetches(lambda x: x.T.copy(), numbered(1500, 1300))


def test_a_long_run_fetches_ahead():
    assert prefetches(lambda x: x + 1, numbered(1500, 1300))


def test_small_arrays_do_not():
    assert not prefetches(lambda x: x.T.copy(), numbered(70, 90))
    assert not prefetches(lambda x: x + 1, numbered(70, 90))


def test_a_large_scatter_and_a_gather_of_rows_follow_their_tables():
    places = np.random.default_rng(0).permutation(1 << 21)

    def scatter(x):
        result = x * 0
        result[places if isinstance(x, np.ndarray) else uop.asarray(places)] = x
        return result

    assert prefetches(scatter, np.arange(1 << 21, dtype=np.float32))
    rows = places[:1000] % 40_000 - 20_000
    assert prefetches(lambda x: x[rows], numbered(40_000, 64))
    assert not prefetches(lambda x: x[rows % 100], numbered(100, 64))


@pytest.mark.parametrize("depth", [600, 5000])
def test_a_product_with_few_rows_fetches_its_next_block(narrow_tiles, depth):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, (n, depth)).astype(np.float32) for n in (49, 1000))
    sources = []
    for skipped in ((), ("prefetch_packs",)):
        with uop.options(disabled_passes=("prefetch", *skipped)), uop.profile() as profile:
            np.testing.assert_array_equal((uop.asarray(x) @ uop.asarray(w).T).numpy(), x @ w.T)
        sources.append(profile.launches[-1].source)
    assert ["llvm.prefetch" in source for source in sources] == [True, False]


def test_a_short_product_fetches_ahead_in_a_loop_whose_last_panel_is_narrow(narrow_tiles):
    x, w = numbered(31, 15) % 7, numbered(40_001, 15) % 11
    with uop.options(verify=True):
        found = (uop.asarray(w) @ uop.asarray(x).T).T.contiguous().numpy()
    np.testing.assert_array_equal(found, x @ w.T)


def test_a_block_that_each_lane_packs_for_itself_is_not_fetched_ahead():
    x = numbered(8 * 960, 49).reshape(8, 960, 7, 7) % 5
    w = numbered(960, 9).reshape(960, 1, 3, 3) % 4
    found = F.conv2d(uop.asarray(x), uop.asarray(w), padding=1, groups=960).numpy()
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    np.testing.assert_array_equal(found, np.einsum("ncyxij,cij->ncyx", windows, w[:, 0]))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 renders streamed stores")
@pytest.mark.parametrize("offset", [0, 1])
def test_a_result_larger_than_the_caches_passes_them_however_it_is_aligned(offset):
    size = host.cache_sizes()[-1] // 4
    source, target = np.arange(size, dtype=np.int32), np.zeros(size + 32, np.int32)
    start = -target.ctypes.data % 64 // 4 + offset
    with uop.profile() as profile:
        shared = uop.asarray(target[start : start + size], copy=False)
        shared[...] = uop.asarray(source) + 1
        shared.realize()
    assert any("nontemporal" in launch.source for launch in profile.launches)
    np.testing.assert_array_equal(target[start : start + size], source + 1)
    assert not target[:start].any()
    assert not target[start + size :].any()
