"""Sorting, searching and selecting at lengths that take many tasks, under jit, and backward."""

import numpy as np
import pytest
import torch

import uop
from support.numpy_dtypes import DTYPES
from uop_conformance.comparisons import assert_same
from uop_tensor.graphs import ordering


def scrambled(dtype, *shape):
    """Any bits, so NaNs of both signs too. Half of the values are repeats or zeros."""
    rng = np.random.default_rng(0)
    size = int(np.prod(shape))
    if dtype == np.dtype(bool):
        return rng.random(shape) < 0.5
    values = np.frombuffer(rng.bytes(size * np.dtype(dtype).itemsize), dtype)
    common = np.concat([values[:5], np.array([0.0, -0.0]).astype(dtype)])
    return np.where(rng.random(size) < 0.5, values, rng.choice(common, size)).reshape(shape)


def stable_order(array, axis=-1):
    with np.errstate(invalid="ignore"):
        comparable = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    return np.argsort(comparable, axis, stable=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_long_rows_of_every_dtype_sort_stably(dtype):
    array = scrambled(dtype, 2, 40_001)
    assert_same(uop.argsort(array), stable_order(array))


def test_a_descending_sort_along_an_inner_axis_is_stable(device):
    array = scrambled(np.float32, 2, 101, 2)
    expected = torch.sort(torch.from_numpy(array), dim=1, descending=True, stable=True)
    assert_same(uop.argsort(array, 1, descending=True), expected.indices.numpy())
    assert_same(uop.sort(array, 1, descending=True), expected.values.numpy())


@pytest.mark.parametrize("span", [1, 2, 1 << 16, (1 << 16) + 1, 1 << 33, 1 << 62])
def test_integers_sort_however_close_together_they_are(span):
    array = np.random.default_rng(0).integers(-7, span - 7, 20_001)
    array[:2] = span - 8, -7
    assert_same(uop.argsort(array), stable_order(array))


def test_one_sorting_kernel_serves_every_length():
    with uop.profile() as profile:
        for size in (200, 5000, 300_000):
            array = scrambled(np.uint16, size)
            assert_same(uop.sort(array), np.sort(array))
    assert sum(record.name.startswith("sort") for record in profile.compiles) <= 1
    assert len(profile.launches) <= 3 * 4


def test_a_sort_of_symbolic_length_follows_its_length():
    array = scrambled(np.int32, 40_000)
    smallest = uop.jit(lambda x, n: uop.searchsorted(uop.sort(x[:n]), x[:3]))
    for size in (5, 9, 300, 16_385, 39_999):
        expected = np.searchsorted(np.sort(array[:size]), array[:3])
        assert_same(smallest(uop.asarray(array), size), expected)


@pytest.mark.parametrize(("size", "k"), [(7, 1), (7, 3), (300, 5)])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_and_its_gradient_are_pytorchs(size, k, largest):
    array = np.random.default_rng(0).permutation(2 * size).astype(np.float32).reshape(size, 2)
    weights = np.arange(1, k + 1, dtype=np.float32)[:, None]
    x, twin = uop.asarray(array, requires_grad=True), torch.tensor(array, requires_grad=True)
    found, expected = uop.topk(x, k, 0, largest=largest), twin.topk(k, 0, largest)
    (found.values * weights).sum().backward()
    (expected.values * torch.from_numpy(weights)).sum().backward()
    assert_same(found.indices, expected.indices.numpy())
    assert_same(found.values, expected.values.detach().numpy())
    assert_same(x.grad, twin.grad.numpy())


def test_topk_gives_ties_in_order_and_may_give_nothing():
    x = uop.asarray([[1, 5, 5, 1]])
    assert uop.topk(x, 3).indices.tolist() == [[1, 2, 0]]
    assert uop.topk(x, 1, largest=False).indices.tolist() == [[0]]
    assert [part.shape for part in uop.topk(x, 0)] == [(1, 0), (1, 0)]


def test_gradients_pass_through_sort_and_masks():
    array = np.random.default_rng(0).permutation(200).astype(np.float32)
    ranked = uop.jit(uop.grad(lambda x: (uop.sort(x) * uop.arange(200)).sum()))
    assert_same(ranked(uop.asarray(array)), array)

    def masked(x):
        y = x.copy()
        y[x < 50] *= 3
        return y[x < 100].sum()

    expected = np.float32(array < 100) + 2 * np.float32(array < 50)
    assert_same(uop.grad(masked)(uop.asarray(array)), expected)


def test_sets_and_masks_of_many_elements_are_numpys():
    array = np.random.default_rng(0).integers(-3000, 3000, (300, 401))
    x = uop.asarray(array)
    for found, expected in zip(uop.unique_all(x), np.unique_all(array), strict=True):
        assert_same(found, expected)
    assert_same(x[x > 5], array[array > 5])
    assert_same(uop.isin(x, x[0]), np.isin(array, array[0]))
    assert_same(uop.isin(x, [1, 2], invert=True), np.isin(array, [1, 2], invert=True))


def test_searches_compare_integers_by_value():
    line = uop.asarray([0, 200, 255], uop.uint8)
    assert [uop.searchsorted(line, n).item() for n in (-1, 255, 256, 0.5)] == [0, 2, 3, 1]
    wide = np.arange(40, dtype=np.uint64) + np.uint64(2**63 - 20)
    values = np.array([2**63 - 1, 2**63 - 21, -(2**63)])
    assert uop.isin(values, wide).tolist() == [True, False, False]
    assert uop.isin([np.nan, -0.0, 1], [np.nan, 0.0] * 20).tolist() == [False, True, False]


@pytest.mark.parametrize(
    "expression", ["x[x > 1]", "uop.nonzero(x)", "uop.unique_values(x)", "uop.repeat(x, x)"]
)
def test_a_shape_that_depends_on_data_is_refused_under_jit(expression):
    function = uop.jit(eval(f"lambda x: {expression}"))
    with pytest.raises(uop.TraceError, match="gives a shape that depends on data"):
        function(uop.arange(3))


def test_what_needs_no_data_for_its_shape_works_under_jit():
    @uop.jit
    def function(x, shift):
        x[x > 1] = 7
        return uop.roll(uop.repeat(x, [2, 0, 1]), shift)

    found = [function(uop.arange(3), shift).tolist() for shift in (0, 1, 5)]
    assert found == [[0, 0, 7], [7, 0, 0], [0, 7, 0]]


def assert_same_bits(tensor, expected):
    found = tensor.numpy()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(*(x.copy().view(f"u{x.itemsize}") for x in (found, expected)))


def falling_order(array):
    """Stable too: the rising order of the reversed rows, reversed."""
    return array.shape[-1] - 1 - stable_order(array[..., ::-1])[..., ::-1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_sorted_values_keep_the_order_and_the_bits_of_zeros_and_nans(dtype):
    array = scrambled(dtype, 3, 1001)
    array[1] = array[1, :2].repeat([500, 501])
    rising, falling = uop.sort(array), uop.sort(array, descending=True)
    uop.realize(rising, falling)
    assert_same_bits(rising, np.take_along_axis(array, stable_order(array), -1))
    assert_same_bits(falling, np.take_along_axis(array, falling_order(array), -1))


@pytest.mark.parametrize(("dtype", "lanes"), [(np.int32, 4), (np.int32, 16), (np.int64, 8)])
def test_the_network_sorts_with_vectors_of_any_width(dtype, lanes):
    machine = ordering.Machine(1, lanes * np.dtype(dtype).itemsize)
    for size in (17, 16_385, 300_001):
        array = scrambled(dtype, 2, size)
        found = uop.asarray(array)._map(ordering.sorted_values, 1, False, machine)
        assert_same(found, np.sort(array))


def test_values_and_places_sort_at_each_length_where_the_method_changes():
    array = scrambled(np.float32, 2, 1_100_000)
    both = uop.jit(lambda x, n: (uop.sort(x[:, :n]), uop.argsort(x[:, :n])))
    x = uop.asarray(array)
    for size in (16, 17, 97, 128, 4096, 4097, 1_100_000):
        values, places = both(x, size)
        assert_same(places, stable_order(array[:, :size]))
        assert_same_bits(values, np.take_along_axis(array, places.numpy(), -1))


def test_a_sort_of_values_has_its_gradient_under_every_transform():
    array = np.random.default_rng(0).permuted(np.tile(np.arange(40, dtype="f"), (2, 1)), axis=1)

    def ranked(sort):
        return lambda x: (sort(x) * uop.arange(40)).sum()

    compiled = uop.jit(uop.sort)
    assert_same(compiled(uop.asarray(array)), np.sort(array))  # A trace with no gradient is first.
    assert_same(uop.vmap(uop.sort)(uop.asarray(array)), np.sort(array))
    for sort in (compiled, uop.vmap(uop.sort), uop.checkpoint(uop.sort)):
        assert_same(uop.grad(ranked(sort))(uop.asarray(array)), array)
    leaf = uop.asarray(array, requires_grad=True)
    uop.jit(lambda: ranked(uop.sort)(leaf * 1))().backward()
    assert_same(leaf.grad, array)


@pytest.mark.parametrize(
    ("dtype", "size", "k"),
    [(np.float32, 50_001, 10), (np.int64, 1000, 3), (np.uint8, 9000, 200), (np.bool_, 300, 2)],
)
def test_topk_selects_what_a_stable_sort_puts_first(dtype, size, k):
    array = scrambled(dtype, 4, size)
    array[1], array[2], array[3] = np.sort(array[1]), np.sort(array[2])[::-1], array[3].max()
    for largest, order in ((True, falling_order), (False, stable_order)):
        values, indices = uop.topk(array, k, largest=largest)
        assert_same(indices, order(array)[:, :k])
        assert_same_bits(values, np.take_along_axis(array, indices.numpy(), -1))


def test_topk_selects_on_every_device(device):
    array = scrambled(np.float32, 2, 205)
    assert_same(uop.topk(array.T, 3, 0).indices, falling_order(array)[:, :3].T)


def test_topk_follows_symbolic_sizes_and_batches():
    array = scrambled(np.float32, 2, 3000)
    select = uop.jit(lambda x, n, k: uop.vmap(lambda row: uop.topk(row[:n], k).indices)(x))
    for size, k in ((2999, 5), (2500, 6), (2001, 4), (50, 50)):
        assert_same(select(uop.asarray(array), size, k), falling_order(array[:, :size])[:, :k])


def test_topk_selects_from_a_symbolic_number_of_rows_of_a_symbolic_length():
    array = scrambled(np.float32, 4, 300)
    select = uop.jit(lambda x, rows, n: uop.topk(x[:rows, :n], 3).indices)
    for rows, size in ((3, 200), (2, 250)):
        found = select(uop.asarray(array), rows, size)
        assert_same(found, falling_order(array[:rows, :size])[:, :3])
