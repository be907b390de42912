"""A sample of gradients and transforms on `opencl`, against PyTorch."""

import numpy as np
import pytest
import torch

import uop
from support.against_torch import assert_near

FUNCTIONS = {
    "layers": lambda xp, x: xp.tanh(x @ x.T) / xp.exp(x).sum(1),
    "scans and indexing": lambda xp, x: xp.cumprod(x, 1)[[2, 0, 2]] * xp.cumsum(x, 0)[1:],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_batch_of_checkpointed_gradients_under_jit_is_that_of_pytorch(name):
    batch = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
    leaf = torch.tensor(batch, dtype=torch.float64, requires_grad=True)
    sum(FUNCTIONS[name](torch, x).square().sum() for x in leaf).backward()
    function = uop.checkpoint(lambda x: FUNCTIONS[name](uop, x))
    gradients = uop.jit(uop.vmap(uop.grad(lambda x: (function(x) ** 2).sum())))
    found = gradients(uop.asarray(batch, device="opencl"))
    assert found.device.startswith("opencl")
    assert_near(found, leaf.grad)


def test_a_repeated_step_updates_its_weights():
    w = uop.asarray([1.0, 2.0], device="opencl", requires_grad=True)

    @uop.jit
    def step(rate):
        (w * w).sum().backward()
        with uop.no_grad():
            w[...] -= rate * w.grad
        w.grad = None

    for rate in (0.25, 0.25, 0.125, 0.25):
        step(rate)
    assert w.tolist() == [3 / 32, 3 / 16]
