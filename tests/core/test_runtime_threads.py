"""Threads and forked children that share storages and caches."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.storages import DEVICES, stored, total, written
from uop.plugins.registry import get_device
from uop.runtime.driver import realize
from uop.runtime.lookup import programs
from uop.runtime.profile import profile
from uop.runtime.storage import Storage

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as threads:
        yield threads
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("shared", [False, True])
def test_an_update_that_many_threads_realize_happens_once(device, pool, shared):
    x = stored(np.zeros(64), device)
    if shared:
        x.share()
    for step in range(1, 30):
        x.version = written(x.version, 0, x.version + 1.0)
        assert set(pool.map(lambda _: x.to_array().sum(), range(8))) == {64 * step}


def test_threads_that_update_one_buffer_each_get_their_own(device, pool):
    for _ in range(20):
        base = stored(np.zeros(8), device).version
        copies = [Storage(written(base, n, 1.0), device) for n in range(8)]
        del base
        np.testing.assert_array_equal(list(pool.map(Storage.to_array, copies)), np.eye(8))


def test_a_buffer_is_not_read_before_it_is_filled(device, pool, monkeypatch):
    kind = type(get_device(device).queue)
    submit, readers = kind.submit, []
    x = stored([1, 2], device)
    x.version = written(x.version, 0, 10.0)

    def start_readers_first(*arguments):
        if threading.current_thread() is threading.main_thread():
            assert x.is_realized
            readers.extend(pool.submit(s.to_array) for s in (x, Storage(total(x.version), device)))
            with pytest.raises(TimeoutError):
                readers[0].result(timeout=0.05)
        submit(*arguments)

    monkeypatch.setattr(kind, "submit", start_readers_first)
    realize([x])
    assert [reader.result().tolist() for reader in readers] == [[10, 2], 12]


def test_a_profile_sees_only_its_own_thread(device, pool):
    with profile() as p:
        pool.submit(Storage(stored([1], device).version + 1.0, device).to_array).result()
    assert p.launches == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_compiles_though_another_thread_was_compiling_at_the_fork(device, pool):
    x = stored([1, 2], device).version
    started, forked = threading.Event(), threading.Event()

    def compile_slowly():
        with programs._compiling.held:
            started.set()
            forked.wait()

    pool.submit(compile_slowly)
    started.wait()
    if (child := os.fork()) == 0:
        try:
            os._exit(int(Storage(total(-x * x * -x * x), device).to_array()))
        finally:
            os._exit(1)
    forked.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 17
