"""Random kernels give exactly what CPython gives for the same functions."""

import numpy as np
import pytest

import uop
from uop_conformance.random_kernels import define, random_arguments, random_kernel


def outcome(function, seed):
    arguments = random_arguments(seed)
    try:
        with np.errstate(all="ignore"):
            return [*function(*arguments), *arguments]
    except IndexError:
        return ["IndexError"]


def check(seed, aliasing=False, **options):
    text = random_kernel(seed, aliasing)
    function = define(text)
    kernel = uop.kernel(function)
    for data in (seed, seed + 300, seed + 600):  # One layout, so one compilation.
        with uop.options(math="strict", **options):
            found = outcome(kernel, data)
        for got, expected in zip(found, outcome(function, data), strict=True):
            np.testing.assert_array_equal(got, expected, err_msg=text)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_a_random_kernel_agrees_with_python_on_cpu(seed, optimize):
    check(seed, device="cpu", optimize=optimize, verify=False)


@pytest.mark.parametrize("seed", range(24, 48))
def test_a_random_kernel_is_valid_and_agrees_with_python_on_interp(seed):
    uop.ir.verify(uop.kernel(define(random_kernel(seed))).graph(*random_arguments(seed)))
    check(seed, device="interp")


def test_names_that_may_be_one_array_agree_with_python_or_are_refused():
    refusals = []
    for seed in range(40):
        try:
            check(seed, aliasing=True, device="interp", verify=False, cache_dir="")
        except uop.CompileError as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < 30
    assert all("`.copy()`" in message for message in refusals)
