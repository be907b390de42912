"""Central differences in float64, which know nothing of how uop differentiates."""

import numpy as np

import uop

STEP = 1e-6


def differences(function, arrays):
    """The gradient of a function from NumPy arrays to a number, by each array."""
    gradients = []
    for number, array in enumerate(arrays):
        gradient = np.zeros(array.shape)
        for position in np.ndindex(array.shape):
            for sign in (1, -1):
                moved = [np.array(other) for other in arrays]
                moved[number][position] += sign * STEP
                gradient[position] += sign * float(function(*moved)) / (2 * STEP)
        gradients.append(gradient)
    return gradients


def weights_like(shape):
    """Unequal, so that a gradient which goes to the wrong element shows."""
    return np.cos(1.0 + np.arange(int(np.prod(shape)))).reshape(shape)


def assert_gradients(function, arrays, expected, tolerance=1e-6):
    """`function` takes tensors, and returns a 0-d one."""
    found = uop.grad(function, argnums=range(len(arrays)))(*map(uop.asarray, arrays))
    for gradient, wanted in zip(found, expected, strict=True):
        assert gradient.shape == wanted.shape
        np.testing.assert_allclose(gradient.numpy(), wanted, rtol=tolerance, atol=tolerance)
