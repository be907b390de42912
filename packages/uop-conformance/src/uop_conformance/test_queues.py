"""The device protocol: binaries, batches, scalars, events and timing."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

import uop
from uop import dtypes
from uop.ir import Signature, UOp, loops
from uop.plugins.registry import get_device
from uop.runtime.description import Description
from uop.runtime.device import Binary, Device, Invocation
from uop_conformance.direct import compile_kernel, download, fill, upload
from uop_conformance.samples import counting

COUNT = 100
X = counting(COUNT, dtype=np.int32)


@pytest.fixture(scope="module")
def binary(device: Device) -> Binary:
    """`target[i] = source[i] * 3 + shift`"""
    target, source = (loops.param(slot, dtypes.int32, COUNT) for slot in range(2))
    shift = UOp.variable("shift", dtype=dtypes.int32)
    result = fill(target, COUNT, lambda i: loops.load(source, i) * 3 + shift)
    return compile_kernel(device, Signature("affine", 2, ("shift",)), [result])


@pytest.fixture(scope="module")
def program(device: Device, binary: Binary) -> Any:
    return device.load(binary)


def test_a_binary_is_plain_data_that_loads_again(device: Device, binary: Binary) -> None:
    assert [type(part) for part in binary] == [str, str, bytes]
    assert binary.source
    for shift in (1, 2):  # The first program is unloaded.
        batch = device.prepare([Invocation(device.load(Binary(*binary)), (0, 1), (0,))])
        buffers = [device.allocate(X.nbytes), upload(device, X)]
        device.queue.submit(batch, buffers, [shift], uop.current_options())
        del batch
        np.testing.assert_array_equal(download(device, buffers[0], np.int32), X * 3 + shift)


def test_a_batch_runs_in_order_on_the_places_that_it_names(device: Device, program: Any) -> None:
    places = [((4, 1), (2,)), ((3, 4), (0,)), ((4, 3), (2,))]
    batch = device.prepare([Invocation(program, *each) for each in places])
    foreign = get_device("interp").allocate(4)
    kept = []
    for run in range(5):  # A replay must see new buffers and new scalars.
        buffers = [None, upload(device, X + run), foreign, upload(device, X), upload(device, X)]
        device.queue.submit(batch, buffers, [2**32 - 1, 0, run], uop.current_options())
        kept.append(buffers[4])
    for run, memory in enumerate(kept):
        assert memory is not None
        expected = (((X + run) * 3 + run) * 3 - 1) * 3 + run
        np.testing.assert_array_equal(download(device, memory, np.int32), expected)


def test_a_launch_on_views_touches_only_their_bytes(device: Device, program: Any) -> None:
    expected = counting(512, dtype=np.int32)
    arena = upload(device, expected)
    batch = device.prepare([Invocation(program, (0, 1), (0,))])
    views = [arena.view(1024, X.nbytes), arena.view(256, X.nbytes)]
    device.queue.submit(batch, views, [5], uop.current_options())
    expected[256:356] = expected[64:164] * 3 + 5
    np.testing.assert_array_equal(download(device, arena, np.int32), expected)


def test_a_scalar_of_each_dtype_arrives_whole(device: Device, description: Description) -> None:
    held = [dtype for dtype in dtypes.TENSOR_DTYPES if dtype in description.dtypes]
    names = tuple(f"s{slot}" for slot in range(len(held)))
    stores = [
        loops.store(loops.param(slot, dtype, 1), 0, UOp.variable(names[slot], dtype=dtype))
        for slot, dtype in enumerate(held)
    ]
    program = device.load(compile_kernel(device, Signature("scalars", len(held), names), stores))
    places = tuple(range(len(held)))
    bits = [1 if x.is_bool else 0xC1A2_B3C4_D5E6_F708 >> 64 - x.bits for x in held]
    buffers = [device.allocate(dtype.itemsize) for dtype in held]
    batch = device.prepare([Invocation(program, places, places)])
    device.queue.submit(batch, buffers, bits, uop.current_options())
    assert [download(device, x, f"u{x.nbytes}").item() for x in buffers] == bits


def test_writes_launches_and_copies_keep_their_order_across_events(
    device: Device, program: Any
) -> None:
    queue, other = device.queue, get_device("interp").queue
    batch = device.prepare([Invocation(program, (0, 1), (0,))])
    target, source, *copies = (device.allocate(X.nbytes) for _ in range(12))
    events = []
    for step, copy in enumerate(copies):
        queue.write(source, (X + step).view(np.uint8))
        queue.submit(batch, [target, source], [0], uop.current_options())
        events.append(queue.record())
        queue.wait_for(events[-1] if step % 2 else other.record())
        queue.copy(copy, target)
    other.wait_for(events[0])
    for event in (*reversed(events), *events):
        event.wait()
    for step, copy in enumerate(copies):
        np.testing.assert_array_equal(download(device, copy, np.int32), (X + step) * 3)


def test_each_launch_is_timed_in_seconds(device: Device, program: Any) -> None:
    batch = device.prepare([Invocation(program, (0, 1), (0,)), Invocation(program, (1, 0), (0,))])
    buffers, times = [upload(device, X), upload(device, X)], [-1.0]
    start = time.perf_counter()
    device.queue.submit(batch, buffers, [0], uop.current_options(), times)
    elapsed = time.perf_counter() - start
    assert len(times) == 3
    assert min(times[1:]) >= 0
    assert 0 < sum(times[1:]) <= elapsed + 1e-3
    np.testing.assert_array_equal(download(device, buffers[1], np.int32), X * 9)


def test_threads_submit_one_batch_at_once(device: Device, program: Any) -> None:
    batch, options = device.prepare([Invocation(program, (0, 1), (0,))]), uop.current_options()

    def work(number: int) -> None:
        target, source = device.allocate(X.nbytes), upload(device, X + number)
        for shift in range(number, number + 10):
            device.queue.submit(batch, [target, source], [shift], options)
            found = download(device, target, np.int32)
            np.testing.assert_array_equal(found, (X + number) * 3 + shift)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4), timeout=120))


def test_a_host_function_has_written_when_it_returns(device: Device, program: Any) -> None:
    function = device.host_function(program, [True, False], [dtypes.int32])
    target, source = np.zeros_like(X), X.copy()
    addresses = [target.ctypes.data, source.ctypes.data]
    function(addresses, [X.nbytes] * 2, [-7], uop.current_options(), None)
    np.testing.assert_array_equal([target, source], [X * 3 - 7, X])


def test_a_profile_records_the_launch_and_its_source(device: Device) -> None:
    with uop.profile() as profile:
        assert (uop.asarray([1, 2, 3]) * 2).tolist() == [2, 4, 6]
    (launch,) = profile.launches
    assert (launch.device, launch.bytes) == (device.name, 48)
    assert launch.source
