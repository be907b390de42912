"""The runtime on a device that works late, and whose memory the host cannot address."""

import gc
import os
import threading

import numpy as np
import pytest

import uop
from support.simulated_gpu import CAPACITY, simulated_gpu
from uop_codegen.gpu.host.pool import Pool


@pytest.fixture
def gpu():
    with simulated_gpu() as device:
        yield device


def test_memory_is_used_again_while_work_on_it_is_pending(gpu):
    x, kept = uop.asarray(np.arange(8)).realize(), []
    for step in range(6):
        x = (x * 2).realize()
        kept += [(x + 1).realize()] if step == 2 else []
    assert gpu.queue.reads == 0 and gpu.pool.held_bytes <= 4 * 256
    assert (x.tolist(), kept[0].tolist()) == (list(range(0, 512, 64)), list(range(1, 65, 8)))


def test_a_copy_between_devices_waits_for_its_source_and_not_for_later_writes(gpu):
    x = uop.asarray(np.arange(4), device="cpu").to("simulated") + 1
    y = (x.to("simulated:1") * 2).to("cpu").realize()
    z = y.to("simulated").realize()
    y[...] = 0
    y.realize()
    assert z.tolist() == [2, 4, 6, 8]


def test_tensors_on_two_gpus_do_not_mix(gpu):
    with pytest.raises(uop.DeviceError, match="simulated:1"):
        uop.ones(3) + uop.ones(3, device="simulated:1")


def test_synchronize_waits_for_an_update_that_allocated_nothing(gpu):
    x = uop.asarray(np.arange(4))
    x += 1
    x.realize()
    assert gpu.queue.pending
    uop.synchronize()
    assert not gpu.queue.pending


def test_a_profile_has_one_record_for_a_kernel_of_several_phases(gpu):
    @uop.kernel
    def twice(a):
        for i in uop.parallel(len(a)):
            a[i] += 1
        for i in uop.parallel(len(a) // 2):
            a[i] += a[-1 - i]

    with uop.profile() as profile:
        twice(np.ones(5000))
    assert [record.time for record in profile.launches] == [len(gpu.queue.launched)] != [1]


def test_too_much_scratch_is_a_memory_error_before_any_write(gpu):
    @uop.kernel
    def spread(a, n):
        a[0] += 1
        wide = np.empty(n)
        wide[a[1]] = 5
        a[2] += wide[a[3]]

    a = uop.asarray([0, 1, 2, 1])
    spread(a, CAPACITY)
    with pytest.raises(MemoryError, match="simulated"):
        a.realize()
    assert not gpu.queue.launched
    b = uop.asarray([0, 1, 2, 1])
    spread(b, 2)
    assert b.tolist() == [1, 1, 7, 1]


@uop.kernel
def shift(target, source):
    for i in range(len(target)):
        target[i] = source[i] + 1


@pytest.mark.parametrize("views", [np.s_[1:, :-1], np.s_[::2, 1::2], np.s_[::-1, :], np.s_[:0, :0]])
def test_host_arrays_may_overlap_and_have_strides(gpu, views):
    found, expected = np.arange(8), np.arange(8)
    shift(*[found[view] for view in views])
    shift.python(*[expected[view] for view in views])
    assert found.tolist() == expected.tolist()


def test_a_call_keeps_what_another_thread_writes_between_its_elements(gpu, monkeypatch):
    a, read = np.zeros(6, np.int64), gpu.queue.read
    is_running, has_written = threading.Event(), threading.Event()

    def write_meanwhile():
        is_running.wait(60)
        a[1::2] = 7
        has_written.set()

    def read_late(*arguments):
        is_running.set()
        has_written.wait(60)
        read(*arguments)

    monkeypatch.setattr(gpu.queue, "read", read_late)
    (writer := threading.Thread(target=write_meanwhile)).start()
    shift(a[::2], np.arange(3))
    writer.join()
    assert a.tolist() == [1, 7, 2, 7, 3, 7]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_the_gpu_and_keeps_the_other_devices(gpu):
    x = (uop.asarray(np.arange(4)) + 1).realize()
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(uop.DeviceError, match="spawn"):
                (x + 1).realize()
            total = (uop.asarray(np.arange(4), device="interp") + 1).sum().realize()
            uop.synchronize()
            status = int(total.item() != 10)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert x.tolist() == [1, 2, 3, 4]


def test_a_full_pool_frees_idle_blocks_and_cycles_before_it_gives_up():
    pool = Pool("small", bytearray, lambda: None, capacity=4096)
    pool.take(1024)
    cycle = [pool.take(2048)]
    cycle.append(cycle)
    del cycle
    lease = pool.take(3072)
    assert (pool.held_bytes, pool.idle_bytes) == (3072, 0)
    with pytest.raises(MemoryError, match=r"small is out of memory.* 2,000 bytes.* 3,072 of"):
        pool.take(2000)
    block = lease.block
    del lease
    assert pool.take(3000).block is block


def test_a_block_outlives_a_lease_that_dies_in_a_cycle():
    freed = []

    class Block:
        def __init__(self, nbytes):
            self.nbytes = nbytes

        def __del__(self):
            freed.append(self.nbytes)

    pool = Pool("small", Block, lambda: None, capacity=4096)
    cycle = [pool.take(8)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert (freed, pool.idle_bytes) == ([], 256)
    pool.empty()
    assert freed == [256]


def test_a_pool_tries_again_when_the_driver_refuses():
    drained = []

    def create(nbytes):
        if not drained:
            raise MemoryError
        return bytearray(nbytes)

    assert len(Pool("busy", create, lambda: drained.append(1), 4096).take(0).block) == 256
