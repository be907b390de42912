"""The derivatives of a kernel's `math` functions, also where their formulas change branch."""

import math

import numpy as np
import pytest

import uop
from support.differences import assert_gradients, differences

ANYWHERE = [-3.0, -1.0, -0.4, -0.0, 0.0, 0.75, 1.0, 2.0]
INSIDE_ONE = [-0.9, -(0.5**0.5), 0.0, 0.3]
POSITIVE = [0.2, 1.0, 5.0]
POINTS = {
    **dict.fromkeys(
        ["sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh", "exp", "expm1", "erf"],
        ANYWHERE,
    ),
    **dict.fromkeys(["asin", "acos", "atanh", "log1p"], INSIDE_ONE),
    **dict.fromkeys(["log", "log2", "log10", "sqrt", "cbrt"], POSITIVE),
    "acosh": [1.2, 4.0],
}
PAIRS = [[1.0, 1.0], [-2.0, 2.0], [0.0, 1.0], [1.0, 0.0], [-1.0, -0.0], [0.5, -3.0]]


@pytest.mark.parametrize("name", POINTS)
def test_a_function_of_one_number_has_its_derivative(name):
    function = getattr(math, name)

    @uop.kernel
    def total(x):
        result = 0.0
        for value in x:
            result += function(value)
        return result

    arrays = [np.array(POINTS[name])]
    assert_gradients(total, arrays, differences(total.python, arrays))


@pytest.mark.parametrize("function", [math.atan2, math.hypot])
def test_a_function_of_two_numbers_has_both_derivatives(function):
    @uop.kernel
    def total(pairs):
        result = 0.0
        for i in range(pairs.shape[0]):
            result += function(pairs[i, 0], pairs[i, 1])
        return result

    arrays = [np.array(PAIRS)]
    assert_gradients(total, arrays, differences(total.python, arrays))
