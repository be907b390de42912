"""Each test captures its graphs afresh."""

import pytest
import torch


@pytest.fixture(autouse=True)
def _no_earlier_graphs():
    torch.compiler.reset()


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call():
    """Given pytest's handlers, PyTorch would print every graph and tensor that it traces."""
    log = torch._logging._internal.trace_log
    handlers, log.handlers = log.handlers, []
    try:
        return (yield)
    finally:
        log.handlers = handlers
