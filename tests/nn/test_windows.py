"""Convolution and pooling against PyTorch, with their gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import uop
import uop.nn.functional as F

DEVICES = [
    pytest.param("interp", 40),
    pytest.param("cpu", 4),
    pytest.param("cpu", 100, marks=pytest.mark.slow),
]


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, database=None, deadline=None)


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def agree(name, arrays, device="cpu", tolerance=1e-9, **keywords):
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    ours = [uop.asarray(array, device=device, requires_grad=True) for array in arrays]
    expected = getattr(torch.nn.functional, name)(*theirs, **keywords)
    found = getattr(F, name)(*ours, **keywords)
    if isinstance(expected, tuple):
        np.testing.assert_array_equal(found[1].numpy(), expected[1].numpy())
        expected, found = expected[0], found[0]
    weights = normal(*expected.shape, dtype=arrays[0].dtype)
    expected.backward(torch.tensor(weights))
    found.backward(uop.asarray(weights, device=device))
    pairs = [
        (found, expected.detach()),
        *((a.grad, b.grad) for a, b in zip(ours, theirs, strict=True)),
    ]
    for value, wanted in pairs:
        scale = tolerance * max(float(wanted.nan_to_num(0, 0, 0).abs().max()), 1)
        np.testing.assert_allclose(value.numpy(), wanted.numpy(), rtol=0, atol=scale, strict=True)


def each(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


@pytest.mark.parametrize(("device", "examples"), DEVICES)
@pytest.mark.parametrize("kind", ["conv", "conv_transpose"])
def test_convolutions_agree(kind, device, examples):
    @seeded(examples)
    @given(st.data())
    def check(data):
        rank = data.draw(st.sampled_from([2, 1]))
        groups, inputs, outputs, batch = data.draw(each(4, 1, 3))
        taps, stride = data.draw(each(rank, 1, 4)), data.draw(each(rank, 1, 3))
        dilation, padding = data.draw(each(rank, 1, 2)), data.draw(each(rank, 0, 3))
        sizes = data.draw(each(rank, 7, 11))
        keywords = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        shape = (groups * outputs, inputs)
        if kind == "conv_transpose":
            shape = (groups * inputs, outputs)
            keywords["output_padding"] = [data.draw(st.integers(0, s - 1)) for s in stride]
        arrays = normal(batch, groups * inputs, *sizes), normal(*shape, *taps)
        agree(f"{kind}{rank}d", [*arrays, normal(groups * outputs)], device, **keywords)

    check()


@pytest.mark.parametrize(
    ("image", "weight", "keywords"),
    [
        ((37, 20, 14, 13), (35, 20, 3, 3), {"padding": 1}),
        ((2, 3, 33, 30), (24, 3, 7, 7), {"padding": 3, "stride": 2}),
        ((2, 24, 9, 9), (24, 1, 3, 3), {"padding": 1, "groups": 24}),
        ((2, 12, 7, 37), (9, 4, 3, 2), {"padding": 1, "groups": 3, "stride": (2, 1)}),
        ((5, 6, 70), (1, 5, 3, 3), {"padding": (0, 3), "dilation": 2}),
        ((1, 3, 10, 21), (3, 1, 7, 7), {"padding": 3, "groups": 3}),
        ((40, 9, 10), (33, 40, 1, 1), {"stride": 2}),
        ((1, 2, 6, 7), (3, 2, 4, 3), {"padding": "same", "dilation": (1, 2)}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_tiled_convolutions_agree(image, weight, keywords):
    arrays = [normal(*shape, dtype=np.float32) for shape in (image, weight)]
    agree("conv2d", arrays, tolerance=1e-5, **keywords)


def test_an_infinity_reaches_only_the_outputs_that_its_window_covers():
    x = np.zeros((1, 1, 4), np.float32)
    x[0, 0, 1] = np.inf
    y = F.conv_transpose1d(uop.asarray(x), uop.ones((1, 1, 3)), stride=2)
    assert y.tolist() == [[[0, 0, np.inf, np.inf, np.inf, 0, 0, 0, 0]]]


@pytest.mark.parametrize(("device", "examples"), DEVICES)
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pools_agree(kind, device, examples):
    @seeded(examples)
    @given(st.data())
    def check(data):
        rank = data.draw(st.sampled_from([2, 1]))
        taps = data.draw(each(rank, 1, 4))
        keywords = {
            "kernel_size": taps,
            "stride": data.draw(st.none() | each(rank, 1, 3)),
            "padding": [data.draw(st.integers(0, size // 2)) for size in taps],
            "ceil_mode": data.draw(st.booleans()),
        }
        if kind == "max":
            keywords |= {"dilation": data.draw(each(rank, 1, 2)), "return_indices": True}
        else:
            keywords["count_include_pad"] = data.draw(st.booleans())
            if rank == 2:
                keywords["divisor_override"] = data.draw(st.sampled_from([None, 3]))
        batch = data.draw(st.sampled_from([(2,), ()]))
        with_ties = normal(*batch, 3, *data.draw(each(rank, 7, 11))).round()
        agree(f"{kind}_pool{rank}d", [with_ties], device, **keywords)

    check()


@pytest.mark.parametrize(("device", "examples"), DEVICES)
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_adaptive_pools_agree(kind, device, examples):
    @seeded(examples)
    @given(st.sampled_from([2, 1]).flatmap(lambda n: st.tuples(each(n, 1, 9), each(n, 1, 5))))
    def check(sizes):
        keywords = {"return_indices": True} if kind == "max" else {}
        x, name = normal(2, 3, *sizes[0]).round(), f"adaptive_{kind}_pool{len(sizes[0])}d"
        agree(name, [x], device, output_size=sizes[1], **keywords)

    check()


def test_a_convolution_has_second_derivatives():
    x, w = normal(2, 2, 6, 6), normal(3, 2, 3, 3)

    def penalty(library, convolve, pool, w, x):
        def score(x):
            return (pool(convolve(x, w, stride=2, padding=1), 2) ** 2).sum()

        return (library.grad(score)(x) ** 2).sum()

    layers = torch.nn.functional
    expected = torch.func.grad(penalty, argnums=3)(
        torch.func, layers.conv2d, layers.max_pool2d, torch.tensor(w), torch.tensor(x)
    )
    found = uop.grad(lambda w: penalty(uop, F.conv2d, F.max_pool2d, w, uop.asarray(x)))(w)
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-9)


def test_a_batch_may_be_symbolic():
    x, w = normal(9, 2, 6, 6), normal(3, 2, 3, 3)
    weight = uop.asarray(w)
    first_rows = uop.jit(lambda x, n: F.max_pool2d(F.conv2d(x[:n], weight, padding=1), 2))
    expected = torch.max_pool2d(torch.conv2d(torch.tensor(x), torch.tensor(w), padding=1), 2)
    for n in (2, 5, 9):
        np.testing.assert_allclose(first_rows(uop.asarray(x), n).numpy(), expected[:n], rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.conv2d(x, uop.ones((4, 2, 3, 3))), uop.ShapeError, "needs 2 channels.* has 3"),
        (
            lambda x: F.conv2d(x, uop.ones((4, 3, 9, 3))),
            uop.ShapeError,
            "window of 9 in an axis of 8",
        ),
        (lambda x: F.conv2d(x, uop.ones((4, 1, 3, 3)), groups=3), uop.ShapeError, "3 groups"),
        (lambda x: F.conv2d(x, uop.ones((4, 3, 3, 3)), uop.ones(3)), uop.ShapeError, "bias"),
        (lambda x: F.conv2d(x, uop.ones((4, 3, 3, 3)), stride=0), ValueError, "stride"),
        (lambda x: F.conv1d(x, uop.ones((4, 3, 3))), uop.ShapeError, "batch, channels, length"),
        (lambda x: F.max_pool2d(x, 2, padding=2), ValueError, "over half"),
        (lambda x: F.avg_pool2d(x.astype(uop.int32), 2), uop.DTypeError, "needs floats"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(uop.ones((1, 3, 8, 8)))


def test_a_windows_last_nan_has_its_index_and_its_gradient():
    x = np.array([[[np.nan, 5, np.nan, 1, 2, 2, 0, np.nan, 3]]], np.float32)
    theirs = torch.tensor(x, requires_grad=True)
    pooled, indices = torch.max_pool1d_with_indices(theirs, 3, 3, 0)
    pooled.sum().backward()
    assert (
        F.max_pool1d(uop.asarray(x), 3, 3, 0, return_indices=True)[1].tolist() == indices.tolist()
    )
    assert uop.grad(lambda x: F.max_pool1d(x, 3, 3, 0).sum())(x).tolist() == theirs.grad.tolist()
