"""Ctrl-C at any point leaves the process usable, and each tensor with a value that it may have."""

import gc
import itertools
import os
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import uop
from support.interrupts import interrupt
from uop.runtime.caches.disk_cache import open_cache
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.lookup import programs
from uop.runtime.planning import kernels
from uop_llvm import jit
from uop_llvm.pool import the_pool

SIZE = 8
START = np.arange(SIZE, dtype=np.float32)


@pytest.fixture(autouse=True)
def _plain_options():
    with uop.options(device="cpu", threads=1, verify=False, cache_dir=""):
        yield


@pytest.fixture(params=[10, pytest.param(300, marks=pytest.mark.slow)])
def samples(request):
    """Of the points of a call that has too many to try them all."""
    return request.param


def sweep(scenario, samples):
    """A scenario is a generator that yields what to interrupt, and then checks what is left."""
    options = uop.current_options()

    def attempt(point):
        steps = scenario()
        outcome = interrupt(next(steps), point)
        try:
            assert outcome.error or not 0 <= point < outcome.points
            assert gc.isenabled()
            assert uop.current_options() is options
            assert not jit._LOCK._is_owned()
            assert (uop.asarray(1.0, requires_grad=True) * 2).requires_grad
            next(steps, None)
        except Exception as failure:
            stack = traceback.format_tb(outcome.error and outcome.error.__traceback__)
            failure.add_note(f"after an interrupt at point {point}:\n{''.join(stack[-4:])}")
            raise
        return outcome.points

    attempt(-1)
    points = attempt(-1)
    for point in range(0, points, max(points // samples, 1)):
        attempt(point)


def forget_compiles(monkeypatch):
    monkeypatch.setattr(programs, "_families", MemoryCache(1024))
    monkeypatch.setattr(kernels, "_binaries", MemoryCache(64))
    monkeypatch.setattr(kernels, "_loaded", MemoryCache(64))


@pytest.mark.parametrize("shared", [False, True])
def test_pending_writes_are_applied_once(shared, samples):
    def scenario():
        array = START.copy()
        a, b = uop.asarray(array, copy=not shared), uop.asarray(START)

        def write():
            a.__iadd__(1)

        if not shared:
            write()
        b[2:4] = 9.0
        yield write if shared else lambda: uop.realize(a, b)
        assert a.tolist() == (START + 1).tolist() or (shared and a.tolist() == START.tolist())
        assert not shared or array.tolist() == a.tolist()
        assert b.tolist() == [0, 1, 9, 9, 4, 5, 6, 7]

    sweep(scenario, samples * 15)


def test_a_write_to_a_sharded_tensor_is_never_applied_twice(samples):
    def scenario():
        x = uop.asarray(START).shard(["cpu:0", "cpu:1"], 0).realize()
        x += 1
        yield x.realize
        try:
            assert x.tolist() == (START + 1).tolist()
        except RuntimeError as error:
            assert "was lost" in str(error)  # noqa: PT017

    sweep(scenario, samples * 10)


def test_one_that_comes_as_an_entry_of_the_disk_cache_is_renamed_is_raised(tmp_path, monkeypatch):
    cache, replace = open_cache(str(tmp_path)), os.replace

    def interrupted(*paths):
        replace(*paths)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cache.store("key", 1, [b"code"])
    assert cache.load("key") == (1, [b"code"])


class Counter:
    """Every tensor counts the steps, each by another kind of write."""

    def __init__(self, passes_one_on=False):
        self.in_place, self.turned, self.copied = (uop.asarray(START) for _ in range(3))
        self.passes_one_on, self.order = passes_one_on, uop.arange(SIZE).realize()
        self.step = uop.jit(self._step)

    def _step(self):
        if self.passes_one_on:
            self.copied[...] = self.turned
        self.in_place += 1
        self.turned[...] = self.turned[self.order] + 1
        return self.in_place.sum()

    def steps_taken(self):
        steps = int(self.in_place[0].item())
        assert self.in_place.tolist() == self.turned.tolist() == (START + steps).tolist()
        lag = max(steps - 1, 0) if self.passes_one_on else 0
        assert self.copied.tolist() == (START + lag).tolist()
        return steps

    def check(self, before):
        steps = self.steps_taken()
        assert steps in (before, before + 1)
        assert self.step().item() == START.sum() + SIZE * (steps + 1)
        assert self.steps_taken() == steps + 1


@pytest.mark.parametrize("passes_one_on", [False, True], ids=["repeated", "general"])
@pytest.mark.parametrize("is_held", [False, True], ids=["in_place", "on_a_copy"])
def test_a_replayed_step_is_taken_whole_or_not_at_all(passes_one_on, is_held, samples):
    counter = Counter(passes_one_on)
    for _ in range(4):
        counter.step()

    def scenario():
        before = counter.steps_taken()
        held = counter.in_place + 0 if is_held else None
        yield counter.step
        counter.check(before)
        assert held is None or held.tolist() == (START + before).tolist()

    sweep(scenario, samples * 15)


def test_a_trace_changes_nothing(samples):
    def scenario():
        counter = Counter()
        yield counter.step
        counter.check(0)

    sweep(scenario, samples * 10)


def test_a_training_step_can_be_taken_again(samples):
    def scenario():
        weight = uop.nn.Parameter(uop.asarray(START))
        optimizer = uop.optim.SGD([weight], lr=1.0)

        @uop.jit
        def step():
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()

        yield step
        first = weight.tolist()[0]
        assert first in (0, -1)
        step()
        assert weight.tolist() == (START + first - 1).tolist()

    sweep(scenario, samples * 10)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_compile_can_be_started_again_on_any_thread(threads, samples, monkeypatch):
    def scenario():
        forget_compiles(monkeypatch)
        x = uop.asarray(START)
        x += 1
        y = x[:3] * 2
        yield lambda: uop.realize(x, y)
        with ThreadPoolExecutor(1) as other:
            other.submit(uop.realize, x, y).result(60)
        assert (x.tolist(), y.tolist()) == ((START + 1).tolist(), [2, 4, 6])

    with uop.options(threads=threads):
        sweep(scenario, samples)


def test_a_kernel_can_be_compiled_again(samples, monkeypatch):
    def scenario():
        @uop.kernel
        def fill(x):
            for i in range(x.shape[0]):
                x[i] = i

        forget_compiles(monkeypatch)
        x = np.zeros(SIZE, np.float32)
        yield lambda: fill(x)
        fill(x)
        assert x.tolist() == START.tolist()

    sweep(scenario, samples // 2)


@pytest.mark.parametrize("calls_before", [0, 4], ids=["first", "repeated"])
def test_a_real_signal_during_a_native_replay_waits_for_its_end(calls_before, monkeypatch):
    @uop.kernel
    def count_slowly(total, trips):
        state = 1
        for _ in range(trips[0]):
            state = (state * state + 1) % 1_000_003
        total[0] += 1
        total[1] = state

    total, trips = uop.zeros(2, dtype=uop.int64).realize(), uop.asarray([1])
    step = uop.jit(lambda: count_slowly(total, trips))
    for _ in range(calls_before):
        step()
    pool, is_replaying = the_pool(), threading.Event()
    replay = pool.replay
    trips[0] = 20_000_000
    uop.realize(trips)
    monkeypatch.setattr(pool, "replay", lambda frame: is_replaying.set() or replay(frame))

    def press():
        is_replaying.wait()
        threading.Event().wait(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    calls, presser = itertools.count(calls_before), threading.Thread(target=press)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    presser.start()
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        while True:
            before = next(calls)
            step()
    presser.join()
    signal.signal(signal.SIGINT, handler)
    monkeypatch.undo()
    assert total[0].item() in (before, before + 1)
