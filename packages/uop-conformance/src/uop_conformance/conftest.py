"""Puts every test on the device that `--device` names, with no disk cache to hide its compiler."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

import uop
from uop.dtypes import TENSOR_DTYPES
from uop.errors import DeviceError, DTypeError, MissingPackageError
from uop.plugins.registry import get_device
from uop.runtime.description import Description
from uop.runtime.device import Device
from uop_conformance.plugin import NOT_RUN, NOT_SUPPORTED, PROPERTY, capability_of


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    ours = [item for item in items if item.path.parent == Path(__file__).parent]
    if ours and config.getoption("uop_device", None) is None:
        raise pytest.UsageError("uop_conformance needs a device to check, as in --device cpu")
    for item in ours:
        item.user_properties.append((PROPERTY, capability_of(item.path)))


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> Device:
    try:
        return get_device(pytestconfig.getoption("uop_device"))
    except (DeviceError, MissingPackageError) as error:
        pytest.skip(f"{NOT_RUN}: {error}")


@pytest.fixture(autouse=True)
def _on_device(device: Device) -> Iterator[None]:
    with uop.options(device=device.name, cache_dir=""):
        yield


@pytest.fixture
def description(device: Device) -> Description:
    return device.describe(uop.current_options())


@pytest.fixture(params=["eager", "jit"])
def staged(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """A decorator: `jit`, or nothing."""
    return uop.jit if request.param == "jit" else lambda function: function


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    """A dtype is excused only if the description lacks it, and uop's error says so."""
    try:
        return (yield)
    except DTypeError as error:
        held = get_device().describe(uop.current_options()).dtypes
        for dtype in TENSOR_DTYPES:
            if dtype not in held and re.search(rf"\b{dtype.name}\b", str(error)):
                pytest.skip(f"{NOT_SUPPORTED}: the description has no {dtype.name}")
        raise
