"""Contexts, streams, copies, graphs and the pool, under a driver that reports every misuse."""

import gc
import os
import threading

import numpy as np
import pytest

import uop
from emulator.machine import ILLEGAL_ADDRESS, OUT_OF_MEMORY, Executable, Module
from uop.ir import Signature, loops
from uop.plugins.registry import get_device
from uop.runtime.device import Invocation
from uop_conformance.direct import compile_kernel, download, fill, upload
from uop_cuda.queue import PINNED_BYTES


@pytest.fixture(autouse=True)
def device():
    with uop.options(device="cuda"):
        yield get_device("cuda")


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def calls_in(machine, action):
    before = machine.calls.copy()
    action()
    return machine.calls - before


def increment(device):
    target = loops.param(0, uop.int32, 4)
    plus_one = fill(target, 4, lambda i: loops.load(loops.param(1, uop.int32, 4), i) + 1)
    return device.load(compile_kernel(device, Signature("increment", 2), [plus_one]))


def test_each_gpu_is_a_device_with_code_of_its_own():
    assert [name for name in uop.devices() if "cuda" in name] == ["cuda", "cuda:1"]
    assert get_device("cuda:0") is get_device("cuda")
    moved = (uop.asarray(counting(8)) + 1).to("cuda:1") + 1
    assert moved.device == "cuda:1" and moved.tolist() == list(range(2, 10))


def test_a_wrong_index_names_the_right_ones():
    with pytest.raises(uop.DeviceError, match="no cuda:2: the driver sees cuda:0, cuda:1"):
        uop.ones(3, device="cuda:2")


def test_tensors_on_two_gpus_do_not_mix():
    with pytest.raises(uop.DeviceError, match=r"cuda:1.*\.to\("):
        uop.ones(3, device="cuda") + uop.ones(3, device="cuda:1")


def test_copies_longer_than_the_pinned_buffers_arrive_whole(device):
    data = np.random.default_rng(0).integers(0, 256, 3 * PINNED_BYTES + 5, np.uint8)
    arrays = [data, data[:9] + 1, data[:7] + 2, data[:5] + 3]
    memories = [upload(device, array) for array in arrays]
    for memory, array in zip(memories, arrays, strict=True):
        assert np.array_equal(download(device, memory), array)


def test_nothing_waits_until_a_result_is_read(machine):
    x = uop.asarray(counting(8))
    (x + 1).realize()
    calls = calls_in(machine, (x + 1).realize)
    assert calls.keys() == {"cuCtxPushCurrent", "cuLaunchKernel", "cuCtxPopCurrent"}


def test_a_stream_waits_for_an_event_of_another_gpu(device, machine):
    other = get_device("cuda:1")
    upload(other, counting(4))
    device.queue.wait_for(other.queue.record())
    assert machine.gpus[1].streams[0].pending
    device.queue.record().wait()
    assert not machine.gpus[1].streams[0].pending


def test_launches_are_timed_by_events():
    with uop.profile() as profile:
        (uop.asarray(counting(8)) + 1).realize()
    assert [launch.time for launch in profile.launches] == [0.001 / 1024]  # As the emulator counts.


def test_every_lane_joins_the_shuffles_of_a_reduction_of_bools():
    array = counting(4, 300) % 401 == 0
    x = uop.asarray(array)
    assert (x.any(axis=1) & ~x.all(axis=1)).tolist() == array.any(axis=1).tolist()


def test_scalars_of_every_width_reach_a_kernel():
    @uop.kernel
    def gather(out, a: uop.int8, b: uop.float64, c: bool, d: uop.float16, e: int, f: uop.uint16):
        out[0], out[1], out[2], out[3], out[4], out[5] = a, b, c, d, e, f

    gather(out := np.zeros(6), -3, 0.1, True, 1.5, 2**40, 65535)
    assert out.tolist() == [-3, 0.1, 1, 1.5, 2**40, 65535]


class TestGraphs:
    @staticmethod
    def steps(x, scale):
        return ((x + 1).contiguous() * scale).contiguous().sum(axis=0)

    def test_replays_follow_their_buffers_and_scalars(self, machine):
        compiled, arrays = uop.jit(self.steps), [counting(4, 8) + n for n in range(6)]
        inputs, results = list(map(uop.asarray, arrays)), []
        compiled(inputs[0], 0.5)
        calls = calls_in(
            machine, lambda: results.extend(map(compiled, inputs, np.arange(6.0).tolist()))
        )
        assert (calls["cuGraphLaunch"], calls["cuLaunchKernel"]) == (6, 0)
        assert calls["cuGraphInstantiateWithFlags"] == 1
        for scale, (array, result) in enumerate(zip(arrays, results, strict=True)):
            assert result.tolist() == ((array + 1) * scale).sum(axis=0).tolist()

    def test_only_nodes_that_changed_are_updated(self, device, machine):
        program, options = increment(device), uop.current_options()
        batch = device.prepare([Invocation(program, (n + 1, n), ()) for n in range(3)])
        *memories, other = (upload(device, np.zeros(4, np.int32)) for _ in range(5))

        def updates(memories):
            calls = calls_in(machine, lambda: device.queue.submit(batch, memories, [], options))
            return calls["cuGraphExecKernelNodeSetParams"]

        assert [updates(memories) for _ in range(3)] == [0, 0, 0]
        assert updates([*memories[:3], other]) == 1
        assert download(device, other, np.int32).tolist() == [3] * 4

    def test_phases_that_change_with_a_scalar_are_followed(self, machine):
        @uop.kernel(boundscheck=False)  # A check would be read back at each step.
        def smooth(a, b, steps: int):
            for _ in range(steps):
                for i in uop.parallel(len(a)):
                    b[i] = a[len(a) - 1 - i] + 1
                for i in uop.parallel(len(a)):
                    a[i] = b[i]

        def check():
            for steps in (1, 2, 2, 0, 600, 3, 1, 4, 2, 5):
                smooth(a := counting(8), np.zeros(8, np.float32), steps)
                assert a.tolist() == (counting(8)[:: (-1) ** steps] + steps).tolist()

        assert 1 < calls_in(machine, check)["cuGraphInstantiateWithFlags"] <= 4

    def test_scratch_is_not_shared_with_later_tensors(self):
        total, x = uop.jit(lambda x: x.sum()), uop.ones(1 << 17).realize()
        kept = []
        for size in range(1, 6):
            assert total(x).item() == 1 << 17
            kept += [uop.asarray(counting(size * n)) for n in (1, 16, 64)]
        assert all(tensor.tolist() == list(range(tensor.size)) for tensor in kept)


class TestLifetimes:
    def test_pending_work_outlives_its_program_which_is_then_unloaded(self, device, machine):
        gc.collect()
        before = machine.count(Module), machine.count(Executable)
        memories = [upload(device, np.zeros(4, np.int32)) for _ in range(2)]
        program = increment(device)
        batch = device.prepare([Invocation(program, (0, 1), ()), Invocation(program, (1, 0), ())])
        for _ in range(3):
            device.queue.submit(batch, memories, [], uop.current_options())
        last = [program, batch]
        del program, batch
        (thread := threading.Thread(target=last.clear)).start()
        thread.join()
        assert (machine.count(Module), machine.count(Executable)) == before
        assert download(device, memories[1], np.int32).tolist() == [6] * 4

    def test_freed_memory_is_used_again_and_given_back_from_any_thread(self, device, machine):
        address = device.allocate(123_456).address
        assert device.allocate(123_000).address == address
        (thread := threading.Thread(target=device.pool.empty)).start()
        thread.join()
        assert address not in machine.gpus[0].allocations

    def test_memory_in_a_cycle_of_garbage_is_pooled_and_not_freed(self, device, machine):
        cycle = [device.allocate(54_321)]
        cycle.append(cycle)
        address = cycle[0].address
        del cycle
        gc.collect()
        assert device.allocate(54_321).address == address
        assert address in machine.gpus[0].allocations

    def test_another_librarys_context_stays_current(self, machine):
        machine.stack.append(machine.gpus[1])
        assert (uop.asarray(counting(8)) + 1).tolist() == list(range(1, 9))
        assert machine.stack.pop() is machine.gpus[1]


class TestBadInput:
    def test_exhausted_memory_is_an_error_that_loses_nothing(self, device, machine, monkeypatch):
        x, gpu = uop.asarray(counting(8)), machine.gpus[0]
        device.pool.empty()
        used = sum(allocation.nbytes for allocation in gpu.allocations.values())
        monkeypatch.setattr(gpu, "capacity", used + (3 << 20))
        held, wide = device.allocate(2 << 20), uop.broadcast_to(x, (48 << 10, 8)) + 1
        with pytest.raises(MemoryError, match=r"cuda is out of memory.*1,572,864 bytes"):
            wide.realize()
        del held
        assert wide.numpy()[-1].tolist() == list(range(1, 9))

    def test_a_launch_with_no_memory_never_repeats_an_earlier_write(self, machine, monkeypatch):
        x = uop.asarray(counting(8))
        x += 1
        y = (x.sum().contiguous() + x[::-1]).contiguous().sum()
        monkeypatch.setitem(machine.refusals, "cuLaunchKernel", [0, OUT_OF_MEMORY])
        with pytest.raises(uop.DeviceError, match="no memory left to launch"):
            y.realize()
        with pytest.raises(RuntimeError, match="lost"):
            x.numpy()

    @pytest.mark.parametrize("call", ["cuGraphInstantiateWithFlags", "cuGraphLaunch"])
    def test_a_graph_with_no_memory_is_launched_directly(self, device, machine, monkeypatch, call):
        memories, program = [upload(device, np.zeros(4, np.int32)) for _ in "ab"], increment(device)
        batch = device.prepare([Invocation(program, (0, 1), ()), Invocation(program, (1, 0), ())])
        monkeypatch.setitem(machine.refusals, call, [OUT_OF_MEMORY])
        for _ in range(3):
            device.queue.submit(batch, memories, [], uop.current_options())
        assert not machine.refusals[call]
        assert download(device, memories[1], np.int32).tolist() == [6] * 4

    def test_a_faulted_gpu_says_so_and_the_other_works(self, machine, monkeypatch):
        x = uop.asarray(counting(8), device="cuda:1")
        monkeypatch.setattr(machine.gpus[1], "error", ILLEGAL_ADDRESS)
        with pytest.raises(uop.DeviceError, match=r"cuda:1 failed.*until the process restarts"):
            x.numpy()
        assert (uop.asarray(counting(8)) + 1).tolist() == list(range(1, 9))

    @pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
    def test_a_forked_child_is_refused_and_never_calls_the_driver(self, device, machine):
        x, program = (uop.asarray(counting(8)) + 1).realize(), increment(device)
        if (child := os.fork()) == 0:
            status = 1
            try:
                with pytest.raises(uop.DeviceError, match=r"fork.*spawn"):
                    x.numpy()
                with pytest.raises(uop.DeviceError, match=r"fork.*spawn"):
                    uop.asarray(counting(8))
                del x, program
                gc.collect()
                assert uop.ones(3, device="interp").sum().item() == 3
                uop.synchronize()
                status = 2 * bool(machine.violations)
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert x.tolist() == list(range(1, 9))
