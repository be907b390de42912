"""Compares a kernel with the same function run by CPython."""

import copy

import numpy as np

import uop
from uop.ir import verify


def agree(function, *args, tolerance=0.0):
    """Both give the same result, and leave the same in their arguments. Gives the kernel's."""
    kernel = function if isinstance(function, uop.Kernel) else uop.kernel(function)
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with uop.options(math="default" if tolerance else "strict"):
        verify(kernel.graph(*ours))
        found = kernel(*ours)
    with np.errstate(all="ignore"):
        expected = kernel.python(*theirs)
    _compare((found, ours), (expected, theirs), tolerance)
    return found


def _compare(found, expected, tolerance):
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            _compare(*pair, tolerance)
    elif not isinstance(expected, np.ndarray | np.generic | int | float):
        assert found == expected
    else:
        if isinstance(expected, np.ndarray):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if tolerance:
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(found, expected)
