"""Memory that is shared with NumPy and PyTorch."""

import ctypes
import gc

import numpy as np
import pytest
import torch

import uop
from support.numpy_dtypes import BFLOAT16, DTYPES
from uop_conformance.comparisons import assert_same
from uop_conformance.samples import counting
from uop_tensor import dlpack

pytestmark = pytest.mark.usefixtures("device")
LAYOUTS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "with gaps": lambda x: x[1::2, 4:0:-3],
    "one element": lambda x: x[1, 2, ...],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_imported_array_is_read_and_written_in_place(staged, layout):
    def double(x):
        x *= 2

    view, whole, expected = LAYOUTS[layout], counting(4, 5), counting(4, 5)
    tensor = uop.from_dlpack(view(whole))
    before = tensor + 0
    whole += 1
    expected += 1
    staged(double)(tensor)
    double(view(expected))
    np.testing.assert_array_equal(whole, expected)
    assert_same(tensor, view(expected))
    assert_same(before, view(counting(4, 5)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_exported_view_follows_writes_from_both_sides(layout):
    view, expected = LAYOUTS[layout], counting(4, 5)
    tensor = uop.asarray(expected)
    earlier = tensor * 1
    array = np.from_dlpack(view(tensor))
    tensor[...] = tensor[::-1] + 1
    expected[...] = expected[::-1] + 1
    np.testing.assert_array_equal(array, view(expected))
    array[...] = view(expected)[...] = -1
    assert_same(tensor, expected)
    assert_same(earlier, counting(4, 5))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_dtype_passes_to_pytorch_and_back_without_a_copy(dtype):
    array = counting(2, 3).astype(dtype)
    theirs = torch.from_dlpack(uop.asarray(array))
    assert theirs.dtype == getattr(torch, dtype.name)
    assert theirs.tolist() == array.astype(np.float32 if dtype == BFLOAT16 else dtype).tolist()
    ours = uop.from_dlpack(theirs)
    assert_same(ours, array)
    assert torch.from_dlpack(ours).data_ptr() == theirs.data_ptr()


def test_shared_memory_outlives_its_first_owner():
    exported = torch.from_dlpack(uop.asarray(counting(1000)))
    imported = uop.from_dlpack(torch.arange(1000.0))
    gc.collect()
    others = [uop.asarray(-counting(1000)) for _ in range(4)], torch.zeros(1000)
    assert exported.tolist() == imported.tolist() == (-others[0][0]).tolist()


def test_two_tensors_over_overlapping_memory_behave_as_the_arrays_do(staged):
    def step(a, b):
        a += b
        return b * 1

    array, expected = counting(40), counting(40)
    result = staged(step)(uop.from_dlpack(array[1:]), uop.from_dlpack(array[:-1]))
    assert_same(result, step(expected[1:], expected[:-1]))
    np.testing.assert_array_equal(array, expected)


def test_a_copy_is_not_shared():
    array = counting(3)
    tensor = uop.from_dlpack(array, copy=True)
    array[0] = 5
    np.from_dlpack(tensor, copy=True)[1] = 5
    assert tensor.tolist() == [0, 1, 2]


def test_read_only_memory_is_never_written():
    array = counting(3)
    array.flags.writeable = False
    for source in (array, np.broadcast_to(counting(1), (3,))):
        tensor = uop.from_dlpack(source)
        assert_same(tensor + 1, source + 1)
        assert not np.from_dlpack(tensor).flags.writeable
        with pytest.raises(ValueError, match="read-only"):
            tensor[0] = 1


def header_of(capsule):
    """A versioned tensor as 32-bit words, of which 0 is the major version and 6 has the flags."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return (ctypes.c_uint32 * 20).from_address(pointer(capsule, b"dltensor_versioned"))


class Producer:
    """Gives a capsule that was made beforehand, and claims to be on a type of device."""

    def __init__(self, array, kind=1):
        self.capsule, self.kind = array.__dlpack__(max_version=(1, 0)), kind
        self.header = header_of(self.capsule)

    def __dlpack_device__(self):
        return self.kind, 0

    def __dlpack__(self, **protocol):
        self.protocol = protocol
        return self.capsule


@pytest.mark.parametrize(("copy", "flags"), [(None, 0), (False, 0), (True, 2)])
def test_a_capsule_says_whether_it_is_a_copy(copy, flags):
    capsule = uop.asarray(counting(3)).__dlpack__(max_version=(1, 0), copy=copy)
    assert header_of(capsule)[6] == flags


def test_a_later_major_version_is_refused_untouched():
    producer = Producer(torch.ones(3, dtype=torch.bfloat16))
    producer.header[0] = 2
    before = producer.header[:]
    with pytest.raises(BufferError, match="DLPack 2"):
        uop.from_dlpack(producer)
    assert producer.header[:] == before


def test_the_producers_description_is_left_as_it_was():
    producer = Producer(torch.ones(3, dtype=torch.bfloat16))
    before = producer.header[:]
    tensor = uop.from_dlpack(producer)
    assert (tensor.dtype, producer.header[:]) == (uop.bfloat16, before)


def test_a_byte_offset_moves_the_first_element():
    producer = Producer(counting(5)[:3])
    producer.header[18] = 8
    assert uop.from_dlpack(producer).tolist() == [2, 3, 4]


def test_a_producer_on_an_unknown_device_is_asked_for_a_copy_if_a_device_is_named():
    metal, device = Producer(counting(3), kind=8), uop.zeros(1).device
    for request in ({}, {"device": device, "copy": False}):
        with pytest.raises(BufferError, match=r"type 8.*with a device"):
            uop.from_dlpack(metal, **request)
    assert uop.from_dlpack(metal, device=device).tolist() == [0, 1, 2]
    assert metal.protocol["dl_device"] == (1, 0)


@pytest.mark.parametrize("dtype", [uop.float32, uop.bfloat16])
def test_an_empty_tensor_is_exported_with_no_address(dtype):
    x = uop.zeros((0, 3), dtype=dtype)
    capsule = x.__dlpack__(max_version=(1, 0))
    assert dlpack._labels(capsule).data is None
    assert uop.from_dlpack(x).shape == torch.from_dlpack(x).shape == (0, 3)


@uop.kernel
def count_both(first, second):
    for i in range(len(first)):
        first[i] += 1
        second[i] += 2


def add_to_both(first, second):
    first += 1
    second += 2


@pytest.mark.parametrize(
    "function",
    [count_both, uop.checkpoint(add_to_both), uop.vmap(add_to_both)],
    ids=["kernel", "checkpoint", "vmap"],
)
def test_one_graph_never_writes_two_borrowings_of_one_memory(staged, function):
    array, call = np.zeros(6, np.float32), staged(function)
    for first, second in [(array[1:], array[:-1]), (array[::2], array[1::2])]:
        with pytest.raises((ValueError, uop.TraceError), match=r"same memory|in another way"):
            call(uop.from_dlpack(first), uop.from_dlpack(second))
    assert not array.any()
    call(uop.from_dlpack(array[:3]), uop.from_dlpack(array[3:]))
    assert array.tolist() == [1, 1, 1, 2, 2, 2]
