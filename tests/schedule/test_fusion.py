"""What fuses into one launch, and what is kept out of memory."""

import dataclasses
import math

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from uop import dtypes
from uop.ir import Ops, UOp, tensors
from uop.ir.evaluate import evaluate
from uop.plugins import PassContext
from uop.plugins.registry import get_device
from uop.runtime.schedule import Request
from uop.settings import Options
from uop_schedule.schedulers import fuse


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def launches(*outputs, **options):
    with uop.options(**options), uop.profile() as profile:
        uop.realize(*outputs)
    return len(profile.launches)


def assert_close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-4, atol=1e-5)


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("multi_output", [True, False])
def test_two_results_of_one_sum_share_a_launch(multi_output):
    r = uop.ones((256, 256)).sum(axis=1)
    b, c = r + 1, r + 2
    count = launches(b, c, multi_output=multi_output)
    assert count == 1 if multi_output else count > 1
    assert (b.tolist(), c.tolist()) == ([257] * 256, [258] * 256)


def test_softmax_is_one_launch():
    x = normal(4096, 1024)
    y = F.softmax(uop.asarray(x), -1)
    assert launches(y) == 1
    assert_close(y, softmax(x))


def test_layer_norm_is_one_launch():
    x, weight, bias = normal(4096, 1024), normal(1024, seed=1), normal(1024, seed=2)
    y = F.layer_norm(uop.asarray(x), (1024,), uop.asarray(weight), uop.asarray(bias))
    assert launches(y) == 1
    scaled = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    assert_close(y, scaled * weight + bias)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_mean_with_variance_is_one_launch(axis):
    array = normal(512, 1024) + 3
    x = uop.asarray(array)
    mean, variance = x.mean(axis=axis), x.var(axis=axis)
    assert launches(mean, variance) == 1
    assert_close(mean, array.mean(axis=axis, dtype=np.float64))
    assert_close(variance, array.var(axis=axis, dtype=np.float64))


def adam(weight, first, second, gradient):
    first *= 0.9
    first += 0.1 * gradient
    second *= 0.999
    second += 0.001 * gradient * gradient
    weight -= 0.01 * first / (second**0.5 + 1e-8)
    return weight, first, second


@pytest.mark.parametrize("shapes", [[(300, 70)], [(300, 70), (70,), (5, 3, 9)]])
def test_an_adam_update_is_one_launch(shapes):
    states = [[abs(normal(*shape, seed=seed)) for seed in range(4)] for shape in shapes]
    results = [x for state in states for x in adam(*map(uop.asarray, state))]
    assert launches(*results) == 1
    for result, expected in zip(results, [x for s in states for x in adam(*s)], strict=True):
        assert_close(result, expected)


def test_matmul_with_bias_and_gelu_is_one_launch():
    x, weight, bias = normal(200, 96), normal(96, 330, seed=1) / 10, normal(330, seed=2)
    y = F.gelu(uop.asarray(x) @ uop.asarray(weight) + uop.asarray(bias))
    assert launches(y) == 1
    z = x.astype(np.float64) @ weight + bias
    assert_close(y, z * (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2)


def test_attention_is_one_launch():
    q, k, v = (normal(2, 3, 150, 32, seed=seed) for seed in range(3))
    y = F.softmax(uop.asarray(q) @ uop.asarray(k).mT / 8, -1) @ uop.asarray(v)
    assert launches(y) == 1
    assert_close(y, softmax(q @ k.mT / 8) @ v)


def test_contiguous_cuts_a_kernel_and_fuse_joins_one():
    column, row = uop.asarray(normal(300, 1)), uop.asarray(normal(200))
    expected = np.exp(normal(200)) * normal(300, 1)
    for hint, count in [(lambda x: x, 2), (lambda x: x.fuse(), 1)]:
        y = hint(uop.exp(row)) * column
        assert launches(y) == count
        assert_close(y, expected)
    assert launches((row + 1).contiguous() * 2) == 2
    assert launches((row + 1).detach() * 3) == 1


def test_the_per_op_scheduler_launches_each_op():
    y = uop.exp(uop.asarray(normal(50)) * 2 + 1).sum()
    assert launches(y, scheduler="per_op") == 4
    assert_close(y, np.exp(normal(50) * 2 + 1).sum())


def test_debug_says_why_a_value_was_staged(capsys):
    launches(F.softmax(uop.asarray(normal(37, 211)), -1), debug=2)
    report = capsys.readouterr().err
    assert "EXP" in report
    assert "staged over axes (1,): each element would be computed 2 times" in report


def schedule(outputs, inputs, **changes):
    device = dataclasses.replace(get_device("cpu").describe(Options()), **changes)
    request = Request(UOp.sink(*outputs), frozenset(range(inputs)), inputs)
    return fuse(request, PassContext(device, Options()))


def buffer(number, *shape):
    return tensors.reshape(tensors.buffer(number, "cpu", dtypes.float32, math.prod(shape)), shape)


def test_no_kernel_takes_more_buffers_than_the_device_allows():
    total = sum(buffer(number, 64) for number in range(40))
    calls = schedule([total], 40, max_buffers=8).calls
    assert max(len(call.buffers) for call in calls) <= 8
    assert len(calls) <= 12


def test_temporaries_share_memory_by_lifetime():
    x = buffer(0, 1000)
    for _ in range(20):
        x = UOp(Ops.CONTIGUOUS, x.dtype, (tensors.flip(x, [0]) + 1,))
    result = schedule([x], 1)
    assert len(result.calls) == 20
    assert len({call.kernel for call in result.calls}) == 1
    assert sum(evaluate(size, {}) for size in result.new_slots.values()) == 3 * 4000


def test_loops_over_one_range_are_merged():
    x = buffer(0, 8, 100)
    (call,) = schedule([tensors.reduce(x, op, [1]) for op in (Ops.MAX, Ops.ADD)], 1).calls
    assert sum(node.op is Ops.RANGE for node in call.kernel.toposort()) == 2


def update(x, start, value):
    return tensors.assign(x, tensors.shrink(tensors.positions_of(x), [start], value.shape), value)


def test_an_update_is_in_place_after_the_readers_of_the_old_version():
    x = buffer(0, 100)
    result = schedule([update(x, 5, buffer(1, 10)), tensors.reduce(x, Ops.ADD, [0])], 2)
    assert result.outputs[0] == 0
    assert result.overwritten == {0}
    assert [call.kernel.arg.name for call in result.calls] == ["reduce_100", "map_10"]


def test_an_update_is_copied_when_one_kernel_needs_both_versions():
    x = buffer(0, 100)
    assert not schedule([update(x, 5, buffer(1, 10)) - x], 2).overwritten


def test_an_overlapping_update_stores_its_value_and_not_its_base():
    x = buffer(0, 100_000)
    result = schedule([update(x, 1, tensors.shrink(x, [0], [10]))], 1)
    assert result.outputs == (0,)
    assert [evaluate(size, {}) for size in result.new_slots.values()] == [40]


def test_sums_between_updates_do_not_make_each_update_copy_its_base():
    array = normal(25, 512)
    x, total, expected = uop.asarray(array), 0, 0
    for t in range(5):
        x[t + 1], array[t + 1] = x[t] / 2, array[t] / 2
        total, expected = total + (x[t] ** 2).sum(), expected + (array[t] ** 2).sum()
    with uop.profile() as profile:
        uop.realize(total, x)
    assert sum(launch.bytes >= array.nbytes for launch in profile.launches) <= 1
    assert_close(total, expected)
    assert_close(x, array)
