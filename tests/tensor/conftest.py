"""Runs a test with and without `jit`."""

import pytest

import uop


@pytest.fixture(params=["eager", "jit"])
def staged(request):
    """A decorator: `jit`, or nothing."""
    return uop.jit if request.param == "jit" else lambda function: function
