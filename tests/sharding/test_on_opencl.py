"""Sharding over the queues of an OpenCL device, whose memory the host cannot address."""

import numpy as np
import pytest

import uop
from support.sharding import numbers, split
from uop_conformance.random_placements import check_sharded

pytest.importorskip("pyopencl", reason="the opencl backend is not installed")


@pytest.fixture(autouse=True)
def _on_opencl(_on_the_interpreter):
    if "opencl" not in uop.devices():
        pytest.skip("there is no OpenCL device")
    with uop.options(device="opencl"):
        yield


def queues(count):
    """A lone GPU has no numbered parts, and then holds every shard."""
    try:
        uop.zeros(1, device=f"opencl:{count - 1}")
    except uop.DeviceError:
        return ["opencl"] * count
    return [f"opencl:{n}" for n in range(count)]


@pytest.mark.parametrize(
    "seed", [300, 301, *(pytest.param(n, marks=pytest.mark.slow) for n in range(302, 320))]
)
def test_a_random_program_agrees_with_one_device(seed):
    check_sharded(seed, queues(2 + seed % 2), statements=8 if seed > 301 else 3)


def test_sums_halos_and_writes_cross_between_opencl_and_cpu():
    array = numbers(6, 4)
    x = split(array, ["opencl", "cpu"], 0)
    x[1:] = x[:-1] + x.sum(axis=0)
    array[1:] = array[:-1] + array.sum(axis=0)
    np.testing.assert_array_equal(x.numpy(), array)
