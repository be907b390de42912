"""Loops leave no objects behind. `nox -s memory` runs the same ones at length, and weighs them."""

import gc

import pytest

import uop
from support import workloads
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.lookup import programs
from uop.runtime.planning import kernels
from uop_llvm import jit


@pytest.fixture(autouse=True)
def _small_caches(monkeypatch):
    monkeypatch.setattr(programs, "_families", MemoryCache(4))
    monkeypatch.setattr(kernels, "_binaries", MemoryCache(4))
    monkeypatch.setattr(kernels, "_loaded", MemoryCache(4))
    with uop.options(device="cpu", threads=1, verify=False, cache_dir=""):
        yield


def live_objects(body, trips):
    for trip in trips:
        body(trip)
    gc.collect()
    return gc.get_objects()


# A kernel keeps a bounded number of launches by size, which only the long run can fill.
@pytest.mark.parametrize(
    "loop", [x for x in workloads.REPEATED if x is not workloads.kernel_on_arrays]
)
def test_repeated_calls_leave_nothing(loop):
    body = loop()
    before = len(live_objects(body, range(20)))
    assert len(live_objects(body, range(20, 60))) - before < 20


@pytest.mark.parametrize("loop", workloads.DISTINCT)
def test_the_code_of_forgotten_kernels_is_unloaded(loop):
    def libraries(trips):
        return sum(type(x) is jit.Library for x in live_objects(body, trips))

    body = loop()
    before = libraries(range(6))
    with uop.profile() as p:
        assert libraries(range(6, 16)) == before
    assert len({record.source for record in p.compiles}) >= 10
