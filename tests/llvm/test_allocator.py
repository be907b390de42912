"""The pooling allocator, and memory's views and copies."""

import gc
import mmap
import os
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.cpu_kernels import cpu
from support.interrupts import interrupt
from uop.errors import DeviceError
from uop_llvm import host
from uop_llvm.allocator import Allocator

MIB = 1 << 20
SIZES = [0, 1, 64, 65, 5000, 200_000, 3 * MIB + 1, 9 * MIB]


@pytest.mark.parametrize("nbytes", SIZES)
def test_memory_is_aligned_writable_and_reused(nbytes):
    allocator = Allocator()
    first, second = allocator.allocate(nbytes), allocator.allocate(nbytes)
    address = first.address
    assert address % 64 == 0
    first.host_array()[:], second.host_array()[:] = 1, 2
    assert first.host_array().sum() == nbytes
    del first
    assert allocator.allocate(nbytes).address == address


@pytest.mark.parametrize("keep", [lambda x: x.view(256, 10), lambda x: x.host_array()[5:]])
def test_a_view_or_an_array_keeps_memory_out_of_the_pool(keep):
    allocator = Allocator()
    memory = allocator.allocate(1000)
    address, kept = memory.address, keep(memory)
    del memory
    other = allocator.allocate(1000)
    assert other.address != address
    del kept
    assert allocator.allocate(1000).address == address


def test_idle_memory_is_capped_and_the_oldest_goes_first():
    allocator = Allocator(capacity=64 * MIB)
    blocks = [allocator.allocate(MIB) for _ in range(20)]
    addresses = [block.address for block in blocks]
    while blocks:
        del blocks[0]
    assert allocator.idle_bytes == 8 * MIB
    again = [allocator.allocate(MIB) for _ in range(8)]
    assert [block.address for block in again] == addresses[:-9:-1]
    assert allocator.idle_bytes == 0


@pytest.mark.parametrize("nbytes", [host.memory_capacity() + 1, 1 << 46, 1 << 70])
def test_an_absurd_request_is_refused_and_the_process_goes_on(nbytes):
    with pytest.raises(MemoryError, match=f"{nbytes:,} bytes"):
        cpu().allocate(nbytes)
    assert cpu().allocate(100).nbytes == 100


def test_the_pool_is_emptied_before_a_request_is_refused(monkeypatch):
    allocator, real_mmap = Allocator(), mmap.mmap
    allocator.allocate(MIB)

    def scarce(*args, **kwargs):
        if allocator.idle_bytes:
            raise OSError("no memory")
        return real_mmap(*args, **kwargs)

    monkeypatch.setattr(mmap, "mmap", scarce)
    assert allocator.idle_bytes == MIB
    assert allocator.allocate(9 * MIB).nbytes == 9 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_assorted_sizes_waste_little_and_are_given_back():
    allocator, before = Allocator(), host.memory_in_use()
    sizes = [3072, 768 * 768 * 4, 768 * 2304 * 4, 768 * 3072 * 4, 300_000, 2 * MIB + 1] * 5
    blocks = [allocator.allocate(size) for size in sizes]
    for block in blocks:
        block.host_array()[:] = 1
    assert 0.9 < (host.memory_in_use() - before) / sum(sizes) < 1.1
    del blocks, block
    allocator.empty()
    assert host.memory_in_use() - before < 0.1 * sum(sizes)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_block_is_given_back_though_its_neighbours_in_a_huge_page_live():
    allocator = Allocator()
    blocks = [allocator.allocate(MIB // 2) for _ in range(200)]
    for number, block in enumerate(blocks):
        block.host_array()[:] = number
    assert blocks[1].address == blocks[0].address + MIB // 2
    before = host.memory_in_use()
    blocks = blocks[3::4]
    allocator.empty()
    assert before - host.memory_in_use() > 70 * MIB
    for number, block in enumerate(blocks):
        assert (block.host_array() == 4 * number + 3).all()


def test_a_block_that_the_collector_returned_keeps_what_its_next_user_writes():
    """That user may be another thread, before the collection is over."""
    again, reused = [], []

    class NextUser:
        def __del__(self):
            again.append(allocator.allocate(MIB).host_array())
            again[-1][:] = 1

    for order in (1, -1):
        allocator = Allocator()
        cycle = [allocator.allocate(MIB), NextUser()][::order]
        address = cycle[::order][0].address
        cycle.append(cycle)
        gc.collect()  # What survives is put in the order in which it was reached.
        del cycle
        gc.collect()
        reused.append(again[-1].ctypes.data == address)
        assert again[-1].all()
    assert any(reused)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_block_that_the_collector_returned_is_still_given_back():
    allocator = Allocator()
    cycle = [allocator.allocate(4 * MIB) for _ in range(8)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    blocks = [allocator.allocate(4 * MIB) for _ in range(8)]
    for number in range(8):
        blocks[number].host_array()[:] = 1
    before = host.memory_in_use()
    del blocks[1:]
    allocator.empty()
    assert before - host.memory_in_use() > 26 * MIB


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("nbytes", [100, MIB, 9 * MIB])
def test_ctrl_c_at_any_point_leaves_blocks_pooled_apart_and_within_the_limit(nbytes):
    def churn():
        for _ in range(2):
            [allocator.allocate(nbytes) for _ in range(3)]

    def fresh():
        allocator = Allocator()
        allocator.idle_limit = 2 * nbytes
        return allocator

    allocator = fresh()
    for point in range(interrupt(churn, -1).points):
        allocator = fresh()
        assert interrupt(churn, point).error
        blocks = [allocator.allocate(nbytes) for _ in range(8)]
        addresses = [block.address for block in blocks]
        assert min(np.diff(sorted(addresses))) >= nbytes
        assert nbytes != MIB or addresses[-1] - addresses[-2] == MIB  # They still share a slab.
        last = blocks[-1].owner
        while blocks:
            del blocks[0]
        assert allocator.idle_bytes <= 2 * nbytes
        assert allocator.allocate(nbytes).owner is last


def test_no_block_is_given_twice_amid_threads_and_garbage_collection():
    allocator, thresholds, interval = (
        Allocator(32 * MIB),
        gc.get_threshold(),
        sys.getswitchinterval(),
    )

    def work(mark):
        sizes, held = random.Random(mark), []
        for _ in range(300):
            cycle = [allocator.allocate(sizes.choice(SIZES))]
            cycle.append(cycle)  # The collector frees it, in the middle of any line.
            held.append(allocator.allocate(sizes.choice(SIZES[1:])).host_array())
            held[-1][0] = mark
            if len(held) > 4:
                assert held.pop(0)[0] == mark

    gc.set_threshold(1)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(work, range(4)))
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)
    gc.collect()
    allocator.empty()
    assert allocator.idle_bytes == 0


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("nbytes", [100, 4 * MIB])
def test_a_forked_child_writes_only_its_own_copy(nbytes):
    array = cpu().allocate(nbytes).host_array()
    array[:] = 1
    if (child := os.fork()) == 0:
        array[:] = 2
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert (array == 1).all()


def test_adopted_memory_is_shared_and_keeps_its_array_alive():
    array = np.zeros(1024, np.uint8)
    view, alive = cpu().adopt(array).view(512, 4), weakref.ref(array)
    del array
    cpu().queue.write(view, np.arange(1, 5, dtype=np.uint8))
    assert alive()[511:517].tolist() == [0, 1, 2, 3, 4, 0]
    del view
    assert alive() is None


def test_bytes_travel_through_writes_copies_and_reads():
    queue, source, out = cpu().queue, np.arange(200, dtype=np.uint8), np.zeros(200, np.uint8)
    first, second = cpu().allocate(200), cpu().allocate(200)
    queue.write(first, source)
    queue.copy(second, first)
    queue.record().wait()
    queue.read(out, second)
    np.testing.assert_array_equal(out, source)


def test_nothing_reaches_outside_a_memory():
    memory = cpu().allocate(300)
    with pytest.raises(ValueError, match="45 bytes at 256"):
        memory.view(256, 45)
    with pytest.raises(ValueError, match="301 bytes"):
        cpu().queue.write(memory, np.zeros(301, np.uint8))
    with pytest.raises(DeviceError, match="contiguous"):
        cpu().adopt(np.zeros(8, np.uint8)[::-1])
