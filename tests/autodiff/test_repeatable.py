"""A gradient's scattered sums have the same bits on every run, and on any number of threads."""

import numpy as np
import pytest

import uop


@uop.kernel
def weighted_lookup(table, keys, weights):
    total = 0.0
    for i in uop.parallel(keys.shape[0]):
        total += table[keys[i]] * weights[i]
    return total


@pytest.mark.parametrize("size", [64, 4_000_000], ids=["private copies", "too large to copy"])
def test_a_scattered_gradient_does_not_depend_on_threads(size):
    generator = np.random.default_rng(0)
    keys, weights = generator.integers(0, 64, 1_000_000), generator.random(1_000_000, np.float32)
    arguments = [uop.zeros(size), uop.asarray(keys), uop.asarray(weights)]
    gradients = []
    for threads in (1, 2, 4, 4):
        with uop.options(threads=threads):
            gradients.append(uop.grad(weighted_lookup)(*arguments).numpy())
    np.testing.assert_allclose(gradients[0], np.bincount(keys, weights, size), rtol=1e-4)
    assert len({gradient.tobytes() for gradient in gradients}) == 1
