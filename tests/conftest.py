"""Every run has a disk cache of its own, verifies each graph, and ignores the user's options.

They are set in the environment, so that they hold in other threads and processes too.
"""

import gc
import os
import tempfile
import zlib

import pytest

import uop
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.lookup import programs
from uop.runtime.running import faults


def pytest_configure(config: pytest.Config) -> None:
    cache = tempfile.TemporaryDirectory(prefix="uop-test-cache-", ignore_cleanup_errors=True)
    config.add_cleanup(cache.cleanup)
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    for name in [name for name in os.environ if name.startswith("UOP_")]:
        environment.delenv(name)
    environment.setenv("UOP_CACHE_DIR", cache.name)
    environment.setenv("UOP_VERIFY", "1")
    # Each worker has its own, since two processes that fill one of PoCL's caches can break it.
    environment.setenv("POCL_CACHE_DIR", os.path.join(cache.name, "pocl"))


def pytest_collection_finish() -> None:
    """Or each full collection of garbage would walk PyTorch, JAX and every test's parameters."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_earlier_faults():
    """`synchronize` would raise a fault that an earlier test had left unread."""
    faults._unreported.clear()


@pytest.fixture(autouse=True)
def _exact_or_general_kernels(request, monkeypatch):
    """Most tests call a kernel with one set of sizes. Half get the code that serves all sizes."""
    if zlib.crc32(request.node.name.encode()) % 2:
        monkeypatch.setattr("uop_kernel.host.launcher.EXACT_VARIANTS", 0)


@pytest.fixture
def exact_sizes(monkeypatch):
    """Forgets the shapes that earlier tests gave a graph, so that the next ones are compiled in."""
    monkeypatch.setattr(programs, "_families", MemoryCache(1024))


@pytest.fixture(params=["cpu", "interp"])
def device(request):
    """Runs a test on the compiler and on the interpreter."""
    with uop.options(device=request.param):
        yield request.param
