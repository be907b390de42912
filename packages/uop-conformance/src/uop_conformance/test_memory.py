"""The device protocol: allocations, views and copies."""

from __future__ import annotations

import gc

import numpy as np
import pytest
from numpy.typing import NDArray

import uop
from uop import dtypes
from uop.plugins.registry import get_device
from uop.runtime.description import Description
from uop.runtime.device import Device
from uop_conformance.direct import download, upload
from uop_conformance.plugin import NOT_SUPPORTED
from uop_conformance.samples import any_bits


def some_bytes(count: int, seed: int = 0) -> NDArray[np.uint8]:
    return any_bits(count, dtypes.uint8, seed).copy()


def test_the_description_is_stable_and_can_key_a_cache(
    device: Device, description: Description
) -> None:
    assert {description: 1}[device.describe(uop.current_options())] == 1
    assert {dtypes.bool_, dtypes.int32, dtypes.float32} <= description.dtypes
    assert get_device(device.name) is device


def test_an_index_with_no_device_is_an_error_that_names_it(device: Device) -> None:
    with pytest.raises(uop.DeviceError, match="9999") as raised:
        get_device(f"{device.name.partition(':')[0]}:9999")
    assert raised.value.__cause__ is None, "the factory itself must raise DeviceError"


@pytest.mark.parametrize("nbytes", [0, 1, 255, 4097, (5 << 20) + 3])
def test_bytes_come_back_as_they_were_written(device: Device, nbytes: int) -> None:
    memory = upload(device, some_bytes(nbytes))
    assert memory.nbytes == nbytes
    assert download(device, memory).tobytes() == some_bytes(nbytes).tobytes()


def test_the_host_may_reuse_an_array_as_soon_as_it_is_written(device: Device) -> None:
    array, memories = np.empty(1 << 20, np.uint8), []
    for value in range(8):
        array.fill(value)
        memories.append(upload(device, array))
    assert all((download(device, x) == value).all() for value, x in enumerate(memories))


def test_live_allocations_never_overlap_as_others_come_and_go(device: Device) -> None:
    random, live = np.random.default_rng(0), {}
    for seed in range(200):
        array = some_bytes(int(2 ** random.uniform(0, 17)), seed)
        live[int(random.integers(16))] = upload(device, array), array
    for memory, array in live.values():
        np.testing.assert_array_equal(download(device, memory), array)


def test_a_view_and_a_view_of_it_share_their_bytes_with_the_whole(device: Device) -> None:
    expected = some_bytes(4096)
    memory = upload(device, expected)
    view = memory.view(512, 1001)
    np.testing.assert_array_equal(download(device, view), expected[512:1513])
    expected[768:771] = 1, 2, 3
    device.queue.write(view.view(256, 3), expected[768:771])
    np.testing.assert_array_equal(download(device, memory), expected)
    assert (view.nbytes, memory.view(4096, 0).nbytes) == (1001, 0)


def test_a_view_keeps_its_memory_alive(device: Device) -> None:
    view = upload(device, some_bytes(1 << 16)).view(256, 100)
    gc.collect(0)
    others = [upload(device, np.zeros(1 << 16, np.uint8)) for _ in range(8)]
    np.testing.assert_array_equal(download(device, view), some_bytes(1 << 16)[256:356])
    assert not any(download(device, other).any() for other in others)


@pytest.mark.parametrize("nbytes", [0, 77, 1000])
def test_a_copy_moves_its_source_and_nothing_else(device: Device, nbytes: int) -> None:
    source, expected = some_bytes(2048, 1), some_bytes(2048, 2)
    target = upload(device, expected)
    device.queue.copy(target.view(512, nbytes), upload(device, source).view(256, nbytes))
    expected[512 : 512 + nbytes] = source[256 : 256 + nbytes]
    np.testing.assert_array_equal(download(device, target), expected)


def test_too_much_memory_is_an_error_after_which_the_device_works(device: Device) -> None:
    with pytest.raises(MemoryError):
        device.allocate(1 << 55)
    np.testing.assert_array_equal(download(device, upload(device, some_bytes(9))), some_bytes(9))


def test_a_host_array_is_the_same_bytes(device: Device) -> None:
    memory = upload(device, some_bytes(300))
    device.queue.record().wait()
    if (array := memory.host_array()) is None:
        pytest.skip(f"{NOT_SUPPORTED}: the host cannot address the device's memory")
    np.testing.assert_array_equal(array, some_bytes(300))
    array[7] ^= 0xFF
    np.testing.assert_array_equal(download(device, memory), array)


def test_adopted_memory_is_the_hosts_own(device: Device) -> None:
    array = np.zeros(300, np.uint8)
    try:
        memory = device.adopt(array)
    except uop.DeviceError:
        pytest.skip(f"{NOT_SUPPORTED}: the device cannot share the host's memory")
    device.queue.write(memory, some_bytes(300))
    device.queue.record().wait()
    np.testing.assert_array_equal(array, some_bytes(300))


def test_a_tensor_moves_to_another_device_and_back(device: Device) -> None:
    there = (uop.asarray([1, 2, 3]) * 2).to("interp") + 1
    assert there.to(device.name).tolist() == [3, 5, 7]
    if device.name != "interp":
        with pytest.raises(uop.DeviceError, match="interp"):
            there + uop.asarray([1, 2, 3])
