"""Most tests run on `interp`, which compiles nothing. The graphs are the same on any device."""

import pytest

import uop


@pytest.fixture(autouse=True)
def _on_the_interpreter():
    with uop.options(device="interp"):
        yield


@pytest.fixture
def two():
    return ["interp:0", "interp:1"]


@pytest.fixture
def three():
    return ["interp:0", "interp:1", "interp:2"]
