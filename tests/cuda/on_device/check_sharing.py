"""DLPack and `__cuda_array_interface__` on the emulated machine, whose memory NumPy can see."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import uop
from emulator.libcuda import MACHINE
from emulator.machine import Allocation, Stream
from uop.plugins.registry import get_device

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def header_of(capsule):
    """A versioned tensor's device type, device index, dimensions, and type code."""
    start = _pointer(capsule, b"dltensor_versioned") + 40
    return np.frombuffer((ctypes.c_int32 * 4).from_address(start), np.int32)


@pytest.fixture
def foreign(machine):
    """Makes `0, 1, ...` in memory that another library has on the second GPU."""

    def make(*shape):
        allocation = Allocation(4 * np.prod(shape).item())
        machine.gpus[1].allocations[allocation.address] = allocation
        data = (ctypes.c_char * allocation.nbytes).from_address(allocation.address)
        array = np.frombuffer(data, np.float32)
        array[:] = np.arange(array.size)
        return array.reshape(shape)

    return make


class ByDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return 2, 1

    def __dlpack__(self, *, stream=None, **protocol):
        if MACHINE.stack[-1:] != [MACHINE.gpus[1]]:
            raise BufferError("as PyTorch does, this exports only from the current GPU")
        self.stream, capsule = stream, self.array.__dlpack__(**protocol)
        header_of(capsule)[:2] = self.__dlpack_device__()
        return capsule


class ByInterface:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__ | changes


class Consumer:
    """Takes a GPU's tensor as NumPy would take the host's."""

    def __init__(self, tensor, **protocol):
        self.capsule = tensor.__dlpack__(stream=1, max_version=(1, 0), **protocol)
        self.device = tuple(header_of(self.capsule)[:2])
        header_of(self.capsule)[:2] = 1, 0

    def __dlpack__(self, **_):
        return self.capsule


@pytest.mark.parametrize("producer", [ByDlpack, ByInterface])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:], np.s_[::-1, 1::2]], ids=str)
def test_another_librarys_memory_is_used_in_place(foreign, producer, part):
    array, expected = foreign(5, 9), np.arange(45.0).reshape(5, 9)
    tensor = uop.asarray(producer(array[part]), copy=False)
    assert tensor.device == "cuda:1"
    tensor *= 2
    expected[part] *= 2
    np.testing.assert_array_equal(array, expected)
    array += 1
    assert tensor.tolist() == (expected + 1)[part].tolist()


def test_a_slice_that_is_not_aligned_is_never_read_in_vectors(foreign):
    array = foreign(4099)
    assert (uop.from_dlpack(ByDlpack(array[3:])) + 1).tolist() == list(range(4, 4100))


def test_asarray_copies_unless_told_not_to(foreign):
    array = foreign(3)
    copies = uop.asarray(ByInterface(array)), uop.from_dlpack(ByDlpack(array), device="interp")
    array[:] = 7
    assert [(x.device, x.tolist()) for x in copies] == [
        ("cuda:1", [0, 1, 2]),
        ("interp", [0, 1, 2]),
    ]


def test_the_producer_is_told_of_the_stream_and_is_kept_until_the_end(foreign):
    producer = ByDlpack(foreign(6)[:])
    tensor, array = uop.from_dlpack(producer), weakref.ref(producer.array)
    assert producer.stream == get_device("cuda:1").queue.handle
    del producer
    gc.collect()
    assert array() is not None
    del tensor
    gc.collect()
    assert array() is None


def test_work_on_the_producers_stream_comes_first(foreign, machine):
    array, stream = foreign(3), Stream(machine.gpus[1])
    stream.add(lambda: array.fill(5))
    assert uop.asarray(ByInterface(array, stream=machine.new(stream))).tolist() == [5, 5, 5]


def test_memory_that_cannot_be_shared_is_refused(foreign):
    with pytest.raises(BufferError, match="on no CUDA device"):
        uop.asarray(ByInterface(np.ones(3, np.float32)))
    with pytest.raises(BufferError, match="not aligned"):
        uop.asarray(ByInterface(foreign(8)[:2], strides=(6,)))
    with pytest.raises(BufferError, match="masked"):
        uop.asarray(ByInterface(foreign(8), mask=object()))
    with pytest.raises(uop.DTypeError, match="complex64"):
        uop.from_dlpack(ByDlpack(foreign(8).view(np.complex64)))
    (array := foreign(3)).flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        uop.from_dlpack(ByDlpack(array))[0] = 1


def test_a_tensor_is_handed_over_finished_and_outlives_its_name():
    tensor = uop.arange(6.0, device="cuda:1").reshape(2, 3) + 1
    assert tensor.__dlpack_device__() == (2, 1)
    consumer = Consumer(tensor.T)
    array = np.from_dlpack(consumer)
    assert (consumer.device, array.tolist()) == ((2, 1), [[1, 4], [2, 5], [3, 6]])
    array[0, 1] = 9
    assert tensor.tolist() == [[1, 2, 3], [9, 5, 6]]
    del tensor
    gc.collect()
    others = [uop.asarray(np.zeros(6, np.float32), device="cuda:1") for _ in range(20)]
    assert others[-1].tolist() == [0] * 6 and array[0].tolist() == [1, 9]


def test_a_consumer_may_ask_for_a_copy_there_or_on_the_host():
    tensor = uop.arange(3.0, device="cuda").realize()
    np.from_dlpack(Consumer(tensor, copy=True))[0] = 9
    assert np.from_dlpack(tensor, device="cpu").tolist() == tensor.tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="cannot address"):
        np.from_dlpack(tensor, device="cpu", copy=False)


def test_bfloat16_keeps_its_type_by_both_protocols():
    tensor = uop.asarray([1.5, 2.5], uop.bfloat16, device="cuda")
    capsule = tensor.__dlpack__(max_version=(1, 0))
    assert header_of(capsule)[3] & 0xFFFF == 4 + (16 << 8)

    class Wrapper:
        __cuda_array_interface__ = tensor.__cuda_array_interface__

    back = uop.asarray(Wrapper())
    assert (back.dtype, back.tolist()) == (uop.bfloat16, [1.5, 2.5])


def test_the_array_interface_describes_a_view_and_exists_only_on_cuda():
    view = (uop.arange(12, dtype=uop.int16, device="cuda").reshape(3, 4) + 1)[1:, ::2]

    class Seen:
        __array_interface__ = view.__cuda_array_interface__

    assert np.asarray(Seen()).tolist() == [[5, 7], [9, 11]]
    assert not hasattr(uop.ones(3, device="interp"), "__cuda_array_interface__")
