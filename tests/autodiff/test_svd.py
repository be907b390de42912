"""The gradient of a kernel's `svd` holds at the matrices that simulations start from."""

import numpy as np
import pytest

import uop


def rotation(m):
    for p in uop.parallel(len(m)):
        u, _, vh = np.linalg.svd(m[p])
        m[p] = u @ vh


def stretched(m):
    for p in uop.parallel(len(m)):
        u, s, vh = np.linalg.svd(m[p])
        m[p] = u @ np.diag(np.log(s)) @ vh


DISTINCT = {
    2: [np.diag([1, 2]), np.diag([-2, 1]), [[2, 1], [1, 2]], [[0, 3], [1, 0]]],
    3: [np.diag([1, 2, 3]), np.diag([2, -3, 1]), [[2, 1, 0], [1, 2, 0], [0, 0, 5]]],
}
EQUAL = {
    2: [np.eye(2), 3 * np.eye(2), [[0.6, -0.8], [0.8, 0.6]]],
    3: [np.eye(3), np.diag([1, 2, 2]), [[0, 0, 1], [1, 0, 0], [0, 1, 0]]],
}


@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize(("function", "cases"), [(stretched, DISTINCT), (rotation, EQUAL)])
def test_the_gradient_agrees_with_differences_of_numpys_svd(function, cases, n):
    matrices = np.array(cases[n], np.float64)
    weights, direction = np.random.default_rng(n).normal(size=(2, *matrices.shape))
    kernel = uop.kernel(function)

    def loss(m):
        kernel(m)
        return (m * uop.asarray(weights)).sum()

    ahead, behind = matrices + 1e-6 * direction, matrices - 1e-6 * direction
    function(ahead)
    function(behind)
    expected = ((ahead - behind) / 2e-6 * weights).sum(axis=(1, 2))
    found = (uop.grad(loss)(uop.asarray(matrices)).numpy() * direction).sum(axis=(1, 2))
    np.testing.assert_allclose(found, expected, atol=1e-6)
