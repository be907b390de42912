"""Creation, rearrangement, reductions and products: one expression, in NumPy and in uop."""

import copy
import pickle
from math import inf, nan

import numpy as np
import pytest

import uop
from support.numpy_dtypes import BFLOAT16, DTYPES
from uop_conformance.comparisons import assert_close, assert_same
from uop_conformance.samples import counting

EXPRESSIONS = """
    xp.zeros((2, 0, 3), xp.int8)
    xp.ones((), xp.bool)
    xp.full((2, 3), -0.0, xp.float16)
    xp.full((2, 4), x[0, 0])
    xp.full(2, 2**64 - 1, xp.uint64)
    xp.full_like(i, 2.7)
    xp.zeros_like(x, xp.uint8)
    xp.ones_like(i)
    xp.arange(5)
    xp.arange(5, 2)
    xp.arange(10, -3, -4, xp.int8)
    xp.arange(2**62, 2**62 + 3)
    xp.arange(2**63 - 1, 2**63 + 2, 1, xp.uint64)
    xp.arange(2**64 - 1, 2**63, -(2**62), xp.uint64)
    xp.arange(-0.0, 2, 1, xp.float32)
    xp.arange(-0.0, -2, -1, xp.float64)
    xp.arange(1, 2, inf, xp.float32)
    xp.arange(0.5, 3, 0.25, xp.float64)
    xp.linspace(-1, 2, 7, dtype=xp.float64)
    xp.linspace(0, 1, 4, dtype=xp.float32, endpoint=False)
    xp.linspace(3, 9, 1, dtype=xp.float32)
    xp.linspace(-3, 4, 5, dtype=xp.int32)
    xp.eye(3, 4, 1, xp.int16)
    xp.tril(x, -1)
    xp.triu(x, 2)
    xp.asarray([i[0], i[1] + 1])
    xp.asarray([[i[0, 0], 3], [4, 5]], xp.int16)
    xp.asarray(range(3))
    xp.reshape(x.mT, (4, -1))
    xp.squeeze(x[:1, :, :1])
    xp.expand_dims(i, (0, -1))
    xp.moveaxis(x, (0, 1), (2, 0))
    x.transpose(2, 0, 1).swapaxes(0, 1)
    xp.flip(x, (0, 2))
    xp.broadcast_to(i[:, :1], (2, 3, 5))
    xp.broadcast_arrays(x[:, :1], i)[1]
    xp.unstack(x, axis=-1)[2]
    xp.concat([x, -x[:, :0], x[:, 1:], x * -0.0, x], axis=1)
    xp.concat([i, i > 0], axis=None)
    xp.stack([i, -i, i], axis=-1)
    xp.pad(i, ((1, 0), (2, 3)))
    xp.pad(x, 1, constant_values=-inf)
    xp.pad(x[0, 0], (0, 2), constant_values=-0.0)
    xp.pad(i[:0], 1, constant_values=7)
    xp.sum(x, (0, -1), keepdims=True)
    xp.sum(x, ())
    xp.sum(i * 20, dtype=xp.int8)
    xp.prod(i, 0)
    xp.prod(x[:, :0], 1)
    xp.max(x, 1) - xp.min(x, (0, 1))
    xp.any(i > 3, 1) ^ xp.all(i, -1)
    xp.all(x[:0])
    xp.argmax(x)
    xp.argmin(x, keepdims=True)
    xp.argmax(i // 3, 1)
    xp.argmin(i > 0, 0, keepdims=True)
    xp.argmax(xp.where(x > 3, nan, x), -1)
    xp.argmax(xp.full_like(x, -inf), 1)
    xp.cumsum(x)
    xp.cumsum(i, 0)
    xp.cumsum(x[::-1, :, ::2], 1)
    xp.cumulative_sum(i > 0, axis=-1, include_initial=True)
    x[0, 0] @ x[1, 1]
    x @ x[0, 0]
    x[0, :, 0] @ x
    x[:, None] @ x.mT
    x[..., :0] @ x.mT[:, :0]
    (i * 20) @ i.T
    (i > 0) @ (i < 0).T
""".strip().splitlines()


@pytest.mark.parametrize("expression", [line.strip() for line in EXPRESSIONS])
def test_an_expression_gives_exactly_what_numpy_gives(device, expression):
    def evaluated(xp):
        x = xp.asarray(counting(2, 3, 4) * 7 % 11 - 5)
        i = xp.asarray(counting(3, 4, dtype=np.int8) * 5 % 12 - 6)
        return eval(expression, {"xp": xp, "x": x, "i": i, "inf": inf, "nan": nan})

    assert_same(evaluated(uop), evaluated(np))


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != BFLOAT16], ids=str)
def test_reductions_of_each_dtype_match_numpy(device, dtype):
    array = np.random.default_rng(0).integers(-3, 9, (3, 37)).astype(dtype)
    names = ["sum", "max", "min", "argmax", "argmin", "any", "all", "cumsum"]
    tensor = uop.asarray(array)
    results = [getattr(tensor, name)(axis=1) for name in names]
    uop.realize(*results)
    for name, result in zip(names, results, strict=True):
        assert_same(result, getattr(array, name)(axis=1), name)


def test_variance_survives_a_large_mean(device):
    array = np.random.default_rng(0).standard_normal((5, 300), np.float32) + 1000
    exact = array.astype(np.float64)
    assert_close(uop.mean(array, axis=1), exact.mean(1).astype(np.float32))
    assert_close(uop.var(array, axis=1), exact.var(1).astype(np.float32), ulps=32)
    assert_close(uop.std(array, correction=1), np.float32(exact.std(ddof=1)), ulps=32)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16], ids=str)
def test_halves_accumulate_in_float32(device, dtype):
    ones = uop.asarray(np.ones(4096, dtype))
    assert_same(ones @ ones, np.array(4096, dtype))
    assert_same(ones.cumsum()[-1], np.array(4096, dtype))
    assert_same((ones * 64).mean(), np.array(64, dtype))


def test_pythons_floats_give_float32_and_numpys_keep_their_dtype():
    made = [uop.asarray(0.5), uop.asarray([1, 0.5]), uop.asarray([]), uop.zeros(1), uop.empty(1)]
    made += [uop.arange(2.0), uop.linspace(0, 1, 2), uop.eye(1), uop.arange(2).mean()]
    assert {tensor.dtype for tensor in made} == {uop.float32}
    assert_same(uop.asarray(np.float64(0.1)), np.float64(0.1))
    assert_same(uop.asarray([0.1], uop.float64), np.float64([0.1]))
    assert_same(uop.asarray([0, np.float64(0.1)]), np.float64([0, 0.1]))
    assert_same(uop.asarray(np.array([1, 2], ">i4")), np.int32([1, 2]))


def test_asarray_copies_and_numpy_is_a_snapshot(device):
    array = counting(3)
    tensor = uop.asarray(array)
    array[0] = 7
    snapshot = tensor.numpy()
    snapshot[1] = 8
    tensor[2] = 9
    assert (tensor.tolist(), snapshot.tolist()) == ([0, 1, 9], [0, 8, 2])


def test_copies_and_pickles_do_not_follow_a_write():
    x = uop.asarray([1, 2])
    copies = [x.copy(), +x, copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))]
    copies += [x.to("interp"), x.contiguous(), x.fuse(), x.detach()]
    x += 1
    assert [tensor.tolist() for tensor in copies] == [[1, 2]] * len(copies)


def test_a_tensor_converts_to_pythons_values():
    x = uop.asarray([[1.5, 2.0]])
    assert (float(x[0, 0]), int(x[0, 0]), bool(x[0, 0]), f"{x[0, 1]:.2f}") == (1.5, 1, True, "2.00")
    assert [10, 20][uop.asarray(1)] == 20
    assert (2 in x, 3 in x, None in x) == (True, False, False)
    assert repr(x) == "Tensor([[1.5, 2. ]], dtype=float32, device='cpu')"


def test_nothing_is_computed_until_a_value_is_read():
    with uop.profile() as profile:
        result = (uop.asarray(counting(4, 4)) @ uop.ones(4)).max()
        assert not profile.launches
        assert result.item() == 54
    assert profile.launches


def test_numpys_reductions_take_a_tensor():
    x = uop.asarray([1.0, 3.0])
    assert [float(f(x)) for f in (np.sum, np.mean, np.var, np.max, np.argmax)] == [4, 2, 1, 3, 1]


def test_a_falling_range_starts_at_a_positive_zero():
    for falling in (uop.arange(0.0, -1.5, -1), uop.linspace(0, -1, 2)):
        assert np.signbit(falling.numpy()).tolist() == [False, True]


@pytest.mark.parametrize(
    "expression",
    [
        "x + [0.1, 0.2]",
        "x == (0.1, 0.7)",
        "xp.where(x > 0.5, [0.3, 0.3], x)",
        "xp.concat([[0.3], x])",
        "xp.stack([x[0], 0.3])",
        "xp.asarray([[x[0], 1], [0.3, 0.6]])",
        "xp.isin(x, [0.1])",
        "xp.searchsorted([0.1, 0.7], x)",
        "xp.diff(x, prepend=[0.3])",
        "xp.take_along_axis(x, xp.asarray([1]), 0)",
    ],
)
def test_pythons_floats_are_not_rounded_on_their_way_to_a_float64(expression):
    with uop.options(device="interp"):
        found, expected = (
            eval(expression, {"xp": xp, "x": xp.asarray(np.array([0.1, 0.7]))}) for xp in (uop, np)
        )
        assert_same(found, expected)


@pytest.mark.parametrize("view", ["x", "x[1:]", "x[:, ::2]", "x.T", "x[::-1, ::-1]", "x[:1, :3]"])
def test_ravel_writes_through_only_where_numpys_does(view):
    arrays = [xp.asarray(counting(3, 4)) for xp in (uop, np)]
    for x in arrays:
        eval(view, {"x": x}).ravel()[...] = -1
    assert_same(*arrays)
