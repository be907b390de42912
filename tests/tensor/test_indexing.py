"""Indexing, views and writes, against the same statements on NumPy's arrays."""

import operator
import random

import numpy as np
import pytest

import uop
from uop_conformance.comparisons import assert_same
from uop_conformance.samples import counting

KEYS = [
    np.s_[1],
    np.s_[-1, 2, -3],
    np.s_[()],
    np.s_[..., None, 1],
    np.s_[1:, ::-2, -100:100:3],
    np.s_[2:1],
    np.s_[:, 3:0:-1, np.int8(2)],
    np.s_[[2, 0, -2]],
    np.s_[:, [[0], [3]], [1, 4]],
    np.s_[[0, 2], :, [1, -1]],
    np.s_[1, :, [0, 2]],
    np.s_[:, 1, [0, 2]],
    np.s_[:, [1, 0], None, [0, 2]],
    np.s_[:, [1, 0], ..., [0, 2]],
    np.s_[::-1, np.array(1)],
    np.s_[[]],
    np.s_[[True, False, True], 1:],
    np.s_[:, counting(4, 5) % 3 == 0],
]


def with_tensors(key):
    def convert(item):
        is_array = isinstance(item, list | np.ndarray) and np.asarray(item).dtype.kind == "i"
        return uop.asarray(item) if is_array else item

    return tuple(map(convert, key)) if isinstance(key, tuple) else convert(key)


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_a_key_reads_and_writes_what_numpys_does(device, key):
    for given in (key, with_tensors(key)):
        array = counting(3, 4, 5)
        tensor = uop.asarray(array)
        assert_same(tensor[given], array[key])
        array[key] = tensor[given] = -counting(*array[key].shape) - 1
        assert_same(tensor, array)
        array[key] *= 2
        tensor[given] *= 2
        assert_same(tensor, array)


def random_slice(chance, size):
    ends = [None, None, None, *range(-size - 1, size + 2)]
    return slice(chance.choice(ends), chance.choice(ends), chance.choice([1, 1, 1, -1, 2, -2]))


def random_movement(chance, shape):
    """A function of a namespace and of one of its arrays."""
    rank, size = len(shape), int(np.prod(shape))
    axis, order = chance.randrange(rank), chance.sample(range(rank), rank)
    before = (slice(None),) * axis
    part = random_slice(chance, shape[axis])
    rows = chance.choice([n for n in range(1, size + 1) if size % n == 0] or [0])
    movements = [
        lambda xp, x: x[(*before, part)],
        lambda xp, x: xp.permute_dims(x, order),
        lambda xp, x: xp.flip(x, axis=axis),
        lambda xp, x: xp.expand_dims(x, axis=axis),
        lambda xp, x: xp.moveaxis(x, axis, -1),
        lambda xp, x: x.reshape(rows, size // max(rows, 1)),
        lambda xp, x: x.reshape(size),
    ]
    if rank > 1 and shape[axis]:
        index = chance.randrange(-shape[axis], shape[axis])
        movements.append(lambda xp, x: x[(*before, index)])
    return chance.choice(movements)


def random_statement(chance, arrays):
    """A function of a namespace and of a list of its arrays, which adds to the list or writes."""
    first = chance.randrange(len(arrays))
    shape = arrays[first].shape
    second = chance.choice([n for n, array in enumerate(arrays) if array.shape == shape])
    move = random_movement(chance, shape)
    picks = chance.choices(range(shape[0]), k=3) if shape[0] else []
    return chance.choice(
        [
            *[lambda xp, xs: xs.append(move(xp, xs[first]))] * 5,
            lambda xp, xs: xs.append(xs[first] - 2 * xp.flip(xs[second])),
            lambda xp, xs: operator.iadd(xs[first], 100),
            lambda xp, xs: operator.isub(xs[first], xs[second][::-1]),
            lambda xp, xs: operator.setitem(xs[first], ..., xs[second][::-1]),
            lambda xp, xs: operator.setitem(xs[first], picks, -7),
            lambda xp, xs: operator.setitem(xs[first], xs[second] % 3 == 0, 5),
        ]
    )


def check_random_program(seed, staged):
    chance, arrays, statements = random.Random(seed), [counting(2, 3, 4, dtype=np.int32)], []
    tensors = [uop.asarray(arrays[0])]
    for _ in range(3):
        statements.clear()
        for _ in range(5):
            statements.append(random_statement(chance, arrays))
            statements[-1](np, arrays)
            if arrays[-1].base is None:  # NumPy keeps its operands' order in memory; uop does not.
                arrays[-1] = np.ascontiguousarray(arrays[-1])

        def run(*given):
            xs = list(given)
            for statement in statements:
                statement(uop, xs)
            return xs

        tensors = staged(run)(*tensors)
    for number in chance.sample(range(len(arrays)), len(arrays)):
        assert_same(tensors[number], arrays[number], f"seed {seed}, array {number}")


def test_random_views_and_writes_alias_as_numpys_do(device, staged):
    for seed in range(12 if device == "interp" else 2):
        check_random_program(seed, staged)


def test_a_long_chain_of_views_still_writes_through(device):
    array = counting(60, 3)
    tensor = uop.asarray(array)
    ours, theirs = tensor, array
    for _ in range(25):
        ours, theirs = ours[1:][::-1], theirs[1:][::-1]
    ours += 1000
    theirs += 1000
    assert_same(tensor, array)


def test_an_element_and_a_gather_are_copies():
    x = uop.arange(4)
    element, picked, flat = x[1], x[[1]], x.flatten()
    x[1] = 9
    assert (element.item(), picked.tolist(), flat.tolist()) == (1, [1], [0, 1, 2, 3])


def test_the_last_write_to_a_repeated_position_wins(device):
    x = uop.zeros(3, uop.int64)
    x[uop.arange(1000) % 2] = uop.arange(1000)
    assert x.tolist() == [998, 999, 0]


def test_an_assignment_casts_and_broadcasts_its_value():
    x = uop.zeros((2, 3), uop.int32)
    x[0] = 2.7
    x[1:] = uop.asarray([[[1.5, -1.5, 3.0]]])
    x[:, 0] = [uop.asarray(8), 9]
    assert_same(x, np.int32([[8, 2, 2], [9, -1, 3]]))


def test_take_matches_numpy(device):
    array, indices = counting(3, 4), np.array([[3, 0], [1, -1], [2, 2]])
    assert_same(uop.take(array, uop.asarray([5, -1])), np.take(array, [5, -1]))
    assert_same(uop.take(array, indices, axis=1), np.take(array, indices, axis=1))
    assert_same(uop.take_along_axis(array, indices), np.take_along_axis(array, indices, -1))


@pytest.mark.parametrize("index", [np.int8(4), np.int64(-5), np.int64(2**40), np.uint64(2**64 - 1)])
def test_a_gather_out_of_range_names_its_line_at_every_read(device, staged, index):
    def gather(x, i):
        return x[i]

    x = uop.asarray(counting(4))
    picked = staged(gather)(x, uop.asarray(np.array([0, index], index.dtype)))
    line = gather.__code__.co_firstlineno + 1
    for reader in (picked, picked, picked.sum()):
        with pytest.raises(
            IndexError, match=rf'(?s)out of range.*test_indexing.py", line {line}\b'
        ):
            reader.numpy()
    assert staged(gather)(x, uop.asarray(np.array([0, 3], index.dtype))).tolist() == [0, 3]


def test_a_scatter_out_of_range_leaves_shared_memory_alone(device):
    array = counting(4)
    tensor = uop.asarray(array, copy=False)
    tensor[uop.asarray([0, 4])] = -1
    with pytest.raises(IndexError, match="out of range"):
        uop.synchronize()
    assert array.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("key", "mask_shape", "value_shape"),
    [
        (lambda m: np.s_[:, m], (3,), ()),
        (lambda m: np.s_[:, m], (3,), (2, 1, 4)),
        (lambda m: np.s_[..., m], (3, 4), (2, 1)),
        (lambda m: np.s_[m, ::-2], (2,), (4,)),
        (lambda m: np.s_[1, :, m], (4,), (3,)),
        (lambda m: np.s_[None, 1:, m, -1], (3,), (1,)),
        (lambda m: np.s_[:, m], (), (3, 4)),
    ],
)
def test_one_value_is_written_through_a_mask_on_any_axis_under_jit(key, mask_shape, value_shape):
    def write(x, mask, value):
        x[key(mask)] = value

    rng = np.random.default_rng(1)
    expected, value = rng.random((2, 3, 4)), np.asarray(rng.random(value_shape))
    mask = np.arange(np.prod(mask_shape)).reshape(mask_shape) % 2 == 0
    with uop.options(device="interp"):
        x = uop.asarray(expected)
        uop.jit(write)(x, uop.asarray(mask), uop.asarray(value))
    write(expected, mask, value)
    assert_same(x, expected)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint32", "uint64"])
def test_an_array_of_indices_wraps_once_and_no_further(dtype):
    x, limits = uop.arange(5), np.iinfo(dtype)
    for index in (limits.min, limits.min + 5, -6, -5, -1, 4, 5, limits.max - 4, limits.max):
        if index < limits.min:
            continue
        picked = x[uop.asarray(np.full(70, index, dtype))]
        if -5 <= index < 5:
            assert picked.tolist() == [index % 5] * 70
        else:
            with pytest.raises(IndexError):
                picked.tolist()


def test_narrow_indices_wrap_by_a_symbolic_size_that_their_dtype_cannot_hold():
    pick = uop.jit(lambda x, indices, size: x[:size][indices])
    x, indices = uop.arange(300), uop.asarray([-128, -1, 127], uop.int8)
    for size in (300, 128):
        assert pick(x, indices, size).tolist() == [size - 128, size - 1, 127]
    for size in (127, 1, 0):
        with pytest.raises(IndexError):
            pick(x, indices, size).tolist()
