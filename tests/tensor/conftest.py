"""Runs a test on each device, and with and without `jit`."""

import pytest

import uop


@pytest.fixture(params=["cpu", "interp"])
def device(request):
    with uop.options(device=request.param):
        yield request.param


@pytest.fixture(params=["eager", "jit"])
def staged(request):
    """A decorator: `jit`, or nothing."""
    return uop.jit if request.param == "jit" else lambda function: function
