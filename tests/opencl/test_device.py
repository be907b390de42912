"""The device `opencl`: its queue, pool and cache, and what it says to bad input."""

import dataclasses
import os
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import uop
from support.cpu_kernels import params
from support.manuals import read_page, run_code
from support.opencl_kernels import compiled, kernel, opencl
from uop import dtypes
from uop.errors import CompileError, DeviceError, DTypeError
from uop.ir import Ops, UOp, loops
from uop_codegen.cstyle import EXCHANGE_BYTES
from uop_opencl.description import describe
from uop_opencl.device import OpenClDevice
from uop_opencl.platforms import find_device

DEVICE_QUERIES = """
    name type platform version driver_version profile extensions available compiler_available
    endian_little single_fp_config double_fp_config local_mem_size global_mem_cache_size
    max_parameter_size max_work_group_size max_work_item_sizes max_compute_units
"""


def in_new_process(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.check_output(command, env=os.environ | environment, text=True, timeout=120)


def doubled(values, device="opencl"):
    return (uop.asarray(values, dtype=uop.int32, device=device) * 2).tolist()


def test_a_write_returns_before_earlier_work_ends_and_its_array_may_be_reused():
    device = OpenClDevice()
    memory, host = device.allocate(1000), np.full(1000, 7, np.uint8)
    gate = cl.UserEvent(memory.buffer.context)
    cl.enqueue_barrier(device.queue._queue, wait_for=[gate])
    try:
        device.queue.write(memory, host)
        host[:] = 9
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    device.queue.read(host, memory)
    assert (host == 7).all()


def test_a_released_buffer_is_used_again_unless_a_view_holds_it():
    device = OpenClDevice()
    memory = device.allocate(5000)
    address, view = memory.buffer.int_ptr, memory.view(256, 8)
    del memory
    other = device.allocate(5000)
    assert other.buffer.int_ptr != address
    del view
    assert device.allocate(4900).buffer.int_ptr == address


def test_a_transfer_cannot_reach_past_its_memory():
    part = opencl().allocate(1024).view(256, 8)
    with pytest.raises(ValueError, match=r"9 bytes.*memory of 8"):
        opencl().queue.write(part, np.zeros(9, np.uint8))


def test_threads_that_share_a_kernel_each_get_their_own_arguments():
    def work(start):
        return all(doubled([start, n]) == [2 * start, 2 * n] for n in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_a_profile_has_the_devices_time_and_readable_source():
    x = uop.asarray(np.ones((3, 1111), np.float32), device="opencl")
    with uop.profile() as profile:
        (x * x + 1).realize()
    (launch,) = profile.launches
    assert launch.device == "opencl" and launch.time > 0
    assert re.search(r"(in1_\d) \* \1 \+ ", launch.source)


def test_another_process_loads_the_binary_without_any_source(tmp_path):
    code = """
        import uop
        with uop.profile() as profile:
            print((uop.arange(3, device="opencl") * 5).tolist())
        print(len(profile.compiles))
        """
    settings = {"UOP_CACHE_DIR": str(tmp_path), "UOP_VERIFY": "0"}
    assert in_new_process(code, **settings) == "[0, 5, 10]\n1\n"
    settings["POCL_CACHE_DIR"] = str(tmp_path / "empty")
    assert in_new_process(code, **settings) == "[0, 5, 10]\n0\n"


def test_with_no_disk_cache_the_driver_is_not_asked_for_a_binary():
    (memory,) = params(np.zeros(1, np.int32))
    seven = UOp.const(7, dtypes.int32)
    binary = opencl().compile(kernel(1, loops.store(memory, 0, seven)), uop.Options(cache_dir=""))
    assert binary.code.endswith(binary.source.encode())
    assert all(opencl().load(binary).entries for _ in range(2))


def like_the_real_device(**changes):
    device = mock.Mock()
    for name in DEVICE_QUERIES.split():
        setattr(device, name, changes.get(name, getattr(opencl()._device, name)))
    return device


@pytest.mark.parametrize("size", [32 << 10, 48 << 10])
def test_a_gpus_arrays_leave_local_memory_for_their_alignment_and_the_driver(size):
    described = describe(like_the_real_device(local_mem_size=size), as_gpu=True)
    assert size // 2 < described.local_memory <= size - EXCHANGE_BYTES - 1024


@pytest.mark.parametrize(("size", "buffers"), [(256, 12), (1024, 48), (4352, 256)])
def test_the_fewest_bytes_of_parameters_still_leave_room_for_buffers(size, buffers):
    device = like_the_real_device(max_parameter_size=size)
    assert describe(device, as_gpu=True).max_buffers == buffers


def test_gpus_are_numbered_first_and_a_broken_platform_hides_no_other(monkeypatch):
    def device(name, kind, available=True, **changes):
        return like_the_real_device(name=name, type=kind, available=available, **changes)

    def broken():
        cl.Buffer(opencl()._context, 0, 0)

    cpu, gpu = cl.device_type.CPU, cl.device_type.GPU
    opencl()
    listings = [
        lambda: [device("slow", cpu)],
        broken,
        lambda: [device("old", gpu, version="OpenCL 1.1 Mesa")],
        lambda: [device("with no int64", gpu, profile="EMBEDDED_PROFILE")],
        lambda: [device("big-endian", gpu, endian_little=False)],
        lambda: [device("with no NaN", gpu, single_fp_config=cl.device_fp_config.ROUND_TO_ZERO)],
        lambda: [device("busy", gpu, False), device("first", gpu), device("second", gpu)],
    ]
    monkeypatch.setattr(
        cl, "get_platforms", lambda: [SimpleNamespace(get_devices=x) for x in listings]
    )
    assert [find_device(index).name for index in range(3)] == ["first", "second", "slow"]


def test_a_wrong_index_lists_the_devices():
    with pytest.raises(DeviceError, match=r"no opencl:999.*opencl:0 is \S"):
        uop.zeros(3, device="opencl:999")
    assert doubled([1, 2]) == [2, 4]


def test_with_no_platform_the_error_says_what_to_install_and_cpu_works(tmp_path):
    code = """
        import uop
        from uop.errors import DeviceError
        try:
            uop.zeros(3, device="opencl")
        except DeviceError as error:
            print(error)
        print("opencl" in uop.devices(), (uop.ones(2) + 1).tolist())
        """
    output = in_new_process(code, OCL_ICD_VENDORS=str(tmp_path))
    assert "no platform" in output and "pocl-opencl-icd" in output
    assert output.endswith("False [2.0, 2.0]\n")


def test_a_forked_child_is_refused_and_both_processes_end_cleanly():
    code = """
        import os, sys, uop
        from uop.errors import DeviceError
        x = uop.asarray([1, 2], device="opencl")
        if os.fork() == 0:
            for use in (x.tolist, (x * 3).realize, lambda: uop.ones(2).to("opencl").numpy()):
                try:
                    use()
                except DeviceError as error:
                    print("spawn" in str(error))
            print((uop.ones(2) + 1).tolist())
            sys.exit()
        print(os.wait()[1], x.tolist())
        """
    assert in_new_process(code) == "True\nTrue\nTrue\n[2.0, 2.0]\n0 [1, 2]\n"


def test_exhausted_memory_is_an_error_after_which_the_tensor_can_still_be_computed(monkeypatch):
    x = uop.asarray([1, 2], dtype=uop.int32, device="opencl")
    with pytest.raises(MemoryError, match=r"opencl cannot allocate 8,796,093,022,208 bytes"):
        (uop.broadcast_to(x, (1 << 40, 2)) + 1).realize()
    lazy = uop.broadcast_to(x, (1 << 19, 2)) + 1
    with monkeypatch.context() as patch:
        opencl().pool.empty()
        patch.setattr(opencl().pool, "capacity", opencl().pool.held_bytes + (1 << 20))
        with pytest.raises(MemoryError, match=r"opencl is out of memory.*Drop some tensors"):
            lazy.realize()
    assert lazy.numpy()[-1].tolist() == [2, 3]


def test_memory_that_the_driver_cannot_get_is_an_error_and_no_crash():
    code = """
        import pathlib, resource, uop
        x = uop.asarray([1, 2], device="opencl")
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 28),) * 2)
        try:
            uop.plugins.registry.get_device("opencl").allocate(1 << 29)
        except MemoryError as error:
            print("out of memory" in str(error), x.tolist())
        """
    assert in_new_process(code) == "True [1, 2]\n"


def test_a_launch_with_no_memory_never_repeats_an_earlier_write(monkeypatch):
    x, enqueue, calls = uop.asarray(np.arange(8.0), device="opencl"), cl.enqueue_nd_range_kernel, []

    def fail_the_second(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            code = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE
            raise cl.MemoryError(cl._cl._ErrorRecord("clEnqueueNDRangeKernel", code, ""))
        return enqueue(*arguments)

    x += 1
    y = (x.sum().contiguous() + x[::-1]).contiguous().sum()
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", fail_the_second)
    with pytest.raises(DeviceError, match="ALLOCATION_FAILURE"):
        y.realize()
    with pytest.raises(RuntimeError, match="lost"):
        x.numpy()


def test_a_driver_that_is_out_of_resources_gets_the_idle_buffers_back(monkeypatch):
    device, buffer = OpenClDevice(), cl.Buffer
    device.allocate(1 << 20)

    def refuse_while_any_is_held(*arguments):
        if device.pool.held_bytes:
            record = cl._cl._ErrorRecord("clCreateBuffer", cl.status_code.OUT_OF_RESOURCES, "")
            raise cl.RuntimeError(record)
        return buffer(*arguments)

    monkeypatch.setattr(cl, "Buffer", refuse_while_any_is_held)
    assert device.allocate(2 << 20).nbytes == device.pool.held_bytes


def test_dlpack_gives_the_host_a_copy_and_a_refusal_leaves_the_tensor_lazy():
    x = uop.asarray([1, 2], device="opencl")
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2]
    with pytest.raises(BufferError, match="cannot address"):
        np.from_dlpack(x, device="cpu", copy=False)
    with uop.profile() as profile:
        x * 2
    assert not profile.launches


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(DeviceError, match=r"opencl.*cpu|cpu.*opencl"):
        uop.asarray([1], device="opencl") + uop.asarray([1], device="cpu")


def test_a_compilers_failure_has_its_log_and_the_saved_source():
    (memory,) = params(np.zeros(1, np.int32))
    text = UOp(Ops.CUSTOM, dtypes.int32, (), "no_such_variable")
    with pytest.raises(CompileError, match=r"undeclared identifier 'no_such_variable'") as caught:
        compiled(kernel(1, loops.store(memory, 0, text)))
    saved = Path(str(caught.value).rpartition("is saved in ")[2])
    assert "= no_such_variable;" in saved.read_text(encoding="utf-8")
    saved.unlink()
    assert doubled([1, 2]) == [2, 4]


@pytest.mark.parametrize("wrap", [np.asarray, uop.asarray])
def test_float64_on_a_device_without_it_names_the_way_out(monkeypatch, wrap):
    own = opencl()._own
    narrow = dataclasses.replace(own, dtypes=own.dtypes - {dtypes.float64})
    monkeypatch.setattr(opencl(), "_own", narrow)

    def dot(x):
        total = 0.0
        for i in range(x.shape[0]):
            total += x[i] * 0.25
        x[0] = total

    with uop.options(device="opencl"):
        x = wrap(np.array([4, 8], np.int32))
        with pytest.raises(DTypeError, match=r"float64.*opencl.*default_float"):
            (uop.kernel(dot)(x), x.tolist())
        x = wrap(np.array([4, 8], np.int32))
        uop.kernel(default_float=uop.float32)(dot)(x)
        assert x.tolist() == [3, 8]
        with pytest.raises(DTypeError, match="float64"):
            (uop.ones(2, dtype=uop.float64) + 1).realize()


def test_float32_ranges_need_no_float64(monkeypatch):
    own = opencl()._own
    narrow = dataclasses.replace(own, dtypes=own.dtypes - {dtypes.float64})
    monkeypatch.setattr(opencl(), "_own", narrow)
    with uop.options(device="opencl"):
        both = uop.stack([uop.linspace(0, 1, 5), uop.arange(1, 3.5, 0.5)])
        assert both.tolist() == [[0, 0.25, 0.5, 0.75, 1], [1, 1.5, 2, 2.5, 3]]


def test_the_code_of_the_manual_runs(tmp_path, capsys):
    run_code(read_page("opencl.md"), tmp_path)
    assert re.match(r"55\.0\n#pragma OPENCL.*kernel void", capsys.readouterr().out, re.DOTALL)
