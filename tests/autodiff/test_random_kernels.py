"""Seeded random kernels, whose gradients must be those of the same functions run by Python."""

import pytest

from fuzzing.comparisons import compare_kernel_gradient
from fuzzing.setups import Setup
from fuzzing.smooth_kernels import random_smooth_kernel


@pytest.mark.parametrize("seed", range(20))
def test_a_random_kernel_has_the_gradient_of_its_python_function(seed):
    compare_kernel_gradient(random_smooth_kernel(seed), Setup("interp", verify=True))
