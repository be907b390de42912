"""`shard`, `placement` and `shards`, and what they refuse."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import uop
from support.sharding import numbers, split, traffic
from uop.errors import DeviceError, TraceError


@pytest.mark.parametrize(("shape", "axis"), [((7, 5), 0), ((7, 5), -1), ((2, 4), 0), ((1, 3), 0)])
def test_the_parts_are_those_of_numpys_array_split(three, shape, axis):
    array = numbers(*shape)
    x = uop.asarray(array).shard(three, axis)
    assert x.placement == (("interp", "interp:1", "interp:2"), axis % 2)
    for (member, part), wanted in zip(
        x.shards().items(), np.array_split(array, 3, axis), strict=True
    ):
        assert part.device == x.placement.devices[member]
        np.testing.assert_array_equal(part.numpy(), wanted, strict=True)
    np.testing.assert_array_equal(x.numpy(), array, strict=True)


def test_with_no_axis_each_device_has_all_of_it(two):
    array = numbers(3, 2)
    x = uop.asarray(array).shard(two)
    assert (x.placement.axis, uop.asarray(array).placement) == (None, None)
    assert [part.tolist() for part in x.shards().values()] == [array.tolist()] * 2


@pytest.mark.parametrize("before", [None, 0, 1])
@pytest.mark.parametrize("after", [None, 0, 1])
def test_a_tensor_can_be_sharded_again(two, three, before, after):
    array = numbers(5, 4)
    x = split(array, two, before)
    for y in (x.shard(axis=after), x.shard(three, after)):
        assert (y.placement.axis, y.tolist()) == (after, array.tolist())
    assert (x.to("interp").device, x.to("interp").tolist()) == ("interp", array.tolist())


@pytest.mark.parametrize("devices", [["interp"], ["interp", "interp"], ["interp", "cpu:1"]])
def test_a_list_may_have_one_device_or_repeat_one_or_mix_kinds(devices):
    array = numbers(5, 3)
    x = split(array, devices, 0)
    np.testing.assert_array_equal((x - x.max(axis=0)).numpy(), array - array.max(axis=0))


def test_more_shards_than_rows_and_no_rows_work(three):
    for array in (numbers(2, 3), numbers(0, 3)):
        x = split(array, three, 0)
        x += 1
        np.testing.assert_array_equal((x.T @ x).numpy(), (array + 1).T @ (array + 1))
        np.testing.assert_array_equal(x[::-1].numpy(), array[::-1] + 1)


def test_a_device_holds_only_its_part_of_what_is_made_in_place(three):
    uop.random.seed(1)
    x, moved = traffic(lambda: uop.random.uniform((30, 8)).shard(three, 0) + uop.ones((30, 8)))
    like = uop.zeros_like(x).realize()
    for tensor in (x, like):
        assert [part.shape for part in tensor.shards().values()] == [(10, 8)] * 3
    assert set(moved) <= {"copy"} and moved.get("copy", 0) <= 3 * 16  # The key and the count.
    uop.random.seed(1)
    np.testing.assert_array_equal(x.numpy(), uop.random.uniform((30, 8)).numpy() + 1)


def test_each_device_is_sent_only_its_rows_of_a_tensor_from_elsewhere(three):
    x = uop.asarray(numbers(9, 4))
    assert traffic(lambda: x.shard(three, 0))[1] == {"copy": 9 * 4 * 4}


def test_a_write_to_one_of_two_equal_results_leaves_the_other(two):
    array = numbers(4, 2)
    x = split(array, two, 0)
    a, b = x + 1, (x + 1).shard(axis=0)
    uop.realize(a, b)
    a += 1
    assert (a.tolist(), b.tolist()) == ((array + 2).tolist(), (array + 1).tolist())


def test_a_value_from_before_a_write_keeps_the_old_contents(two):
    array = numbers(4, 2)
    x = split(array, two, 0)
    before = x * 2
    x[1:3] = 9
    x.realize()
    assert (before.tolist(), x.tolist()[1]) == ((array * 2).tolist(), [9, 9])


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_write_keeps_the_placement_of_a_value_that_was_never_computed(two, axis):
    array = numbers(4, 2)
    for value in (uop.asarray(array), split(array, two, 0), split(array, two, 1)):
        y = split(array, two, axis) * 2
        y[...] = 0
        y += value
        assert (y.placement.axis, y.tolist()) == (axis, array.tolist())


def test_a_part_that_a_write_misses_is_not_shared_with_the_old_value(three):
    array = numbers(6, 2)
    x = split(array, three, 0)
    old = x * 1
    x[0] = 9
    x.realize()
    x += 1
    assert (x.tolist()[1:], old.tolist()) == ((array[1:] + 1).tolist(), array.tolist())


def test_an_unsharded_tensor_can_be_written_with_a_sharded_one(two):
    array = numbers(4, 2)
    plain = uop.asarray(array)
    plain += split(array, two, 0)
    assert (plain.device, plain.tolist()) == ("interp", (array * 2).tolist())


def test_a_sharded_tensor_pickles_and_prints(two):
    x = split(numbers(3), two, 0)
    copy = pickle.loads(pickle.dumps(x.requires_grad_()))
    assert (copy.tolist(), copy.placement, copy.requires_grad) == (x.tolist(), x.placement, True)
    assert "device='interp+interp:1'" in repr(x)


def test_tensors_over_different_lists_are_refused(two, three):
    a, b = split(numbers(6), two, 0), split(numbers(6), three, 0)
    with pytest.raises(
        DeviceError, match=r"different lists .*'interp:2'\]\. Move one with \.shard"
    ):
        a + b
    with pytest.raises(DeviceError, match="different lists"):
        a + split(numbers(6), two[::-1], 0)


@pytest.mark.parametrize("devices", [[], "interp", [0, 1], ["interp", None], 2, ["a+b"]])
def test_anything_but_a_list_of_names_is_refused(devices):
    with pytest.raises(DeviceError, match="over a list of devices"):
        uop.zeros(4).shard(devices, 0)


def test_a_wrong_device_or_axis_is_refused(two):
    with pytest.raises(DeviceError, match="no device 'tpu:1'"):
        uop.zeros(4).shard(["interp", "tpu:1"], 0)
    for shape, axis in [((4, 2), 2), ((4, 2), -3), ((), 0)]:
        with pytest.raises(ValueError, match=f"shard.*axis {axis}|axis {axis}.*shard"):
            uop.zeros(shape).shard(two, axis)


def test_sharded_memory_is_not_shared_with_another_library(two):
    with pytest.raises(BufferError, match="cannot address"):
        np.from_dlpack(split(numbers(4), two, 0))


def test_a_trace_cannot_ask_for_a_placement(two):
    with pytest.raises(TraceError, match="placement needs the data"):
        uop.jit(lambda x: x.placement)(split(numbers(4), two, 0))


def test_an_index_out_of_range_on_one_device_is_raised(two):
    picked = uop.asarray(numbers(5))[split(np.array([0, 1, 2, 7]), two, 0)]
    with pytest.raises(IndexError, match="out of range"):
        picked.numpy()


def test_parts_of_a_device_are_not_listed():
    assert not [name for name in uop.devices() if name.startswith(("cpu:", "interp:"))]


def test_a_program_that_shards_nothing_loads_none_of_it():
    program = (
        "import sys, uop; (uop.ones(3, device='interp') + 1).numpy();"
        "print([name for name in sys.modules if 'uop_schedule.shard' in name or '.mesh' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
