"""Random kernels give exactly what CPython gives for the same functions."""

import pytest

import uop
from uop_conformance.random_kernels import (
    check_random_kernel,
    define,
    random_arguments,
    random_kernel,
)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_a_random_kernel_agrees_with_python_on_cpu(seed, optimize):
    check_random_kernel(seed, device="cpu", optimize=optimize, verify=False)


@pytest.mark.parametrize("seed", range(24, 48))
def test_a_random_kernel_is_valid_and_agrees_with_python_on_interp(seed):
    uop.ir.verify(uop.kernel(define(random_kernel(seed))).graph(*random_arguments(seed)))
    check_random_kernel(seed, device="interp")


def test_names_that_may_be_one_array_agree_with_python_or_are_refused():
    refusals = []
    for seed in range(40):
        try:
            check_random_kernel(seed, aliasing=True, device="interp", verify=False, cache_dir="")
        except uop.CompileError as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < 30
    assert all("`.copy()`" in message for message in refusals)
