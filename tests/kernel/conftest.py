"""Most tests of kernels run on both the compiler and the interpreter."""

import pytest

import uop


@pytest.fixture(params=["cpu", "interp"])
def device(request):
    with uop.options(device=request.param):
        yield request.param
