"""The transforms on whole layers and kernels, and on long chains."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as TF

import uop
import uop.nn.functional as F
from support.against_torch import assert_near
from uop import nn, optim

RNG = np.random.default_rng(0)


def test_a_batch_of_gradients_of_a_convolution_is_that_of_pytorch():
    def loss(functions, w, image, label):
        features = functions.max_pool2d(functions.conv2d(image[None], w, None, 1, 1), 2)
        return functions.cross_entropy(features.reshape(1, -1), label[None])

    arrays = RNG.normal(size=(2, 2, 3, 3)), RNG.normal(size=(3, 2, 4, 4)), np.array([1, 7, 0])
    found = uop.vmap(uop.grad(lambda *x: loss(F, *x)), (None, 0, 0))(
        uop.asarray(arrays[0]), *arrays[1:]
    )
    theirs = torch.vmap(torch.func.grad(lambda *x: loss(TF, *x)), (None, 0, 0))
    assert_near(found, theirs(*map(torch.tensor, arrays)))


def test_a_model_trains_alike_with_its_layers_checkpointed_or_under_jit():
    def train(wrap, stage):
        uop.random.seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.25))
        optimizer, forward = optim.SGD(model.parameters(), 0.1, momentum=0.5), wrap(model)

        @stage
        def step(x):
            optimizer.zero_grad()
            (forward(x) ** 3).mean().backward()
            optimizer.step()

        for is_training in (True, True, False, True):
            model.train(is_training)
            step(x)
        return np.concatenate([value.numpy().ravel() for value in model.state_dict().values()])

    with uop.options(device="interp"):
        x = uop.asarray(RNG.normal(size=(6, 3)), uop.float32)
        expected = train(lambda f: f, lambda f: f)
        for way in [
            (uop.checkpoint, uop.jit),
            (uop.checkpoint, lambda f: f),
            (uop.jit, lambda f: f),
        ]:
            np.testing.assert_allclose(train(*way), expected, atol=1e-5)


def test_a_long_sort_is_batched():
    x = RNG.normal(size=(2, 130))
    np.testing.assert_array_equal(uop.vmap(uop.sort)(x).numpy(), np.sort(x))


@uop.kernel
def iterate(x, out):
    for i in uop.parallel(x.shape[0]):
        value = x[i]
        while value < 20:
            value = value * value + math.sin(x[i - 1])
        out[i] = value


def test_a_kernel_has_a_second_derivative():
    def ours(x):
        out = uop.zeros_like(x)
        iterate(x, out)
        return out.sum()

    def theirs(x):
        total = 0
        for i in range(len(x)):
            value = x[i]
            while value < 20:
                value = value * value + torch.sin(x[i - 1])
            total = total + value
        return total

    x = np.array([1.5, 2.0, 3.0])
    hessian = uop.vmap(lambda row: uop.grad(lambda x: uop.grad(ours)(x) @ row)(x))(np.eye(3))
    assert_near(hessian, torch.autograd.functional.hessian(theirs, torch.tensor(x)))


@pytest.mark.parametrize("wrap", [uop.checkpoint, uop.jit])
def test_a_chain_that_is_cut_into_stretches_passes_through_rules(wrap):
    @uop.custom_vjp
    def scaled(x):
        return x

    scaled.defvjp(lambda x: (x, None), lambda _, d: (d * 1.01,))

    @wrap
    def step(x):
        for _ in range(20):
            x = x * 1.001
        return scaled(x)

    with uop.options(device="interp"):
        x = start = uop.asarray(np.ones(2), requires_grad=True)
        for _ in range(60):
            x = step(x)
        x.sum().backward()
    np.testing.assert_allclose(start.grad.numpy(), 1.001**1200 * 1.01**60)
