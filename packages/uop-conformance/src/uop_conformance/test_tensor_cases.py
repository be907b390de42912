"""Programs that tensor compilers are known to get wrong.

Each runs with and without `jit`, on constants that the algebra can fold and on data that it cannot
see.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

import uop
import uop.nn.functional as F
from uop import Tensor
from uop.runtime.device import Device
from uop.runtime.storage import Storage
from uop_conformance.comparisons import assert_close, assert_same
from uop_conformance.plugin import NOT_RUN
from uop_conformance.samples import counting

Staged = Callable[..., Any]
Run = Callable[..., Any]


def f32(*values: float) -> NDArray[np.float32]:
    return np.array(values, np.float32)


def i32(*values: int) -> NDArray[np.int32]:
    return np.array(values, np.int32)


def u8(*values: int) -> NDArray[np.uint8]:
    return np.array(values, np.uint8)


def as_constants(array: NDArray[Any]) -> Tensor:
    """A graph that holds the values, and reads no memory."""
    if (array == array.flat[0]).all():
        return uop.full(array.shape, array.flat[0].item(), array.dtype)
    return uop.concat([uop.full((1,), value, array.dtype) for value in array.tolist()])


@pytest.fixture(params=["constants", "data"])
def run(request: pytest.FixtureRequest, staged: Staged) -> Run:
    """Calls a function on tensors that hold the given arrays."""
    if request.param == "data":
        return lambda function, *arrays: staged(function)(*map(uop.asarray, arrays))
    return lambda function, *arrays: staged(lambda: function(*map(as_constants, arrays)))()


def divided_by_its_largest(a: Tensor) -> Tensor:
    a /= a.max()
    return a


def read_before_a_write(x: Tensor) -> Tensor:
    r = x + 10
    x[0] = 9
    return r


def twin_of_a_written_tensor(a: Tensor, b: Tensor) -> Tensor:
    a += 1
    return uop.concat([a, b])


EXACT: dict[str, tuple[Callable[..., Tensor], list[Any], Any]] = {
    "infinity times zero": (lambda x: x * 0, [f32(inf)], f32(nan)),
    "adding zero to minus zero": (lambda x: 1 / (uop.ceil(x) + 0.0), [f32(-0.5)], f32(inf)),
    "selection beside infinity": (lambda x: x[[0]], [f32(1, inf)], f32(1)),
    "selection by a tensor": (lambda x, i: x[i], [f32(1, inf), i32(0)], f32(1)),
    "NaN last in max": (uop.max, [f32(1, nan)], np.float32(nan)),
    "NaN first in min": (uop.min, [f32(nan, 1)], np.float32(nan)),
    "one rounding": (lambda x: F.softmax(x * 1e10), [f32(1.1, 2.3, 3.7)], f32(0, 0, 1)),
    "narrow sums wrap": (lambda a, b: (a + b) // 2, [u8(250)] * 2, u8(122)),
    "division floors": (lambda x: x // 2, [i32(-3)], i32(-2)),
    "modulo floors": (lambda x: x % 2, [i32(-3)], i32(1)),
    "exact division": (lambda a, b: a // b, [i32(110), i32(55)], i32(2)),
    "exact float division": (lambda a, b: a // b, [f32(110), f32(55)], f32(2)),
    "minimum modulo a number": (lambda x: x % -1, [i32(-(2**31))], i32(0)),
    "minimum modulo a tensor": (lambda a, b: a % b, [i32(-(2**31)), i32(-1)], i32(0)),
    "minimum over minus one": (lambda a, b: a // b, [i32(-(2**31)), i32(-1)], i32(-(2**31))),
    "division by zero": (lambda a, b: a // b, [i32(1), i32(0)], i32(0)),
    "odd power": (lambda x: x**3, [f32(-2)], f32(-8)),
    "odd power from a tensor": (uop.pow, [f32(-2), f32(3)], f32(-8)),
    "fractional power": (lambda x: x**-2.3, [f32(-2)], f32(nan)),
    "long half sum": (uop.sum, [np.ones(20000, np.float16)], np.float16(20000)),
    "padding after exp": (lambda x: uop.pad(uop.exp(x), 1), [f32(0, 0)], f32(0, 1, 1, 0)),
    "write of a reduction": (divided_by_its_largest, [f32(1, 2, 4)], f32(0.25, 0.5, 1)),
    "read before a write": (read_before_a_write, [f32(1, 2)], f32(11, 12)),
    "equal allocations": (twin_of_a_written_tensor, [f32(0, 0, 0)] * 2, f32(1, 1, 1, 0, 0, 0)),
}


def test_the_results_are_exact(run: Run) -> None:
    def compute(*tensors: Tensor) -> list[Tensor]:
        unused = iter(tensors)
        return [function(*(next(unused) for _ in inputs)) for function, inputs, _ in EXACT.values()]

    results = run(compute, *(array for _, inputs, _ in EXACT.values() for array in inputs))
    uop.realize(*results)  # Together, so that they share kernels.
    for (name, (_, _, expected)), result in zip(EXACT.items(), results, strict=True):
        assert_same(result, expected, name)


def test_exp_is_within_two_ulp_near_its_overflow(run: Run) -> None:
    exact = math.exp(float(np.float32(88.7)))
    assert abs(run(uop.exp, f32(88.7)).item() - exact) <= 2 * np.spacing(np.float32(exact))


def test_sigmoid_has_a_finite_gradient_far_out(run: Run) -> None:
    slopes = run(uop.grad(lambda x: F.sigmoid(x).sum()), f32(-100, 0, 100))
    assert_close(slopes, f32(0, 0.25, 0), atol=1e-30)


def test_an_empty_tensor_has_no_mean_and_a_sum_of_zero(staged: Staged) -> None:
    def both(x: Tensor) -> Tensor:
        return uop.stack([x.mean(), x.sum()])

    assert_same(staged(both)(uop.asarray(f32())), f32(nan, 0))
    assert_same(staged(lambda: both(uop.ones((0,))))(), f32(nan, 0))


@pytest.mark.parametrize("mask_is_data", [False, True])
def test_attention_survives_a_long_masked_prefix(staged: Staged, mask_is_data: bool) -> None:
    generator = np.random.default_rng(0)
    q, k, v = (generator.standard_normal((rows, 8), np.float32) for rows in (2, 4096, 4096))
    powers = np.exp(q.astype(np.float64) @ k[3000:].T / math.sqrt(8))
    expected = powers @ v[3000:] / powers.sum(-1, keepdims=True)

    def make_mask() -> Tensor:
        return uop.where(uop.arange(4096) < 3000, -inf, 0.0)

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, make_mask() if mask is None else mask)

    mask = make_mask().realize() if mask_is_data else None
    found = staged(attend)(*map(uop.asarray, (q, k, v)), mask)
    assert_close(found, expected.astype(np.float32), atol=1e-6)


@pytest.mark.parametrize("is_data", [False, True])
def test_a_long_sum_does_not_stall(staged: Staged, is_data: bool) -> None:
    def total(x: Tensor | None) -> Tensor:
        return (uop.ones((2**25, 2)) if x is None else x).sum(axis=0)

    x = uop.asarray(np.ones((2**25, 2), np.float32)) if is_data else None
    assert_same(staged(total)(x), f32(2**25, 2**25))


def mostly_untouched(device: Device, length: int, tail: NDArray[np.uint8]) -> Tensor:
    """An int8 tensor of which only the end is written, so that it needs few real pages."""
    try:
        memory = device.adopt(np.zeros(length, np.uint8))
    except uop.DeviceError:
        try:
            memory = device.allocate(length)
        except MemoryError as error:
            pytest.skip(f"{NOT_RUN}: {error}")
    device.queue.write(memory.view(length - tail.size, tail.size), tail)
    storage = Storage.from_memory(memory, uop.int8, (length,), device.name)
    return uop.zeros(()).__uop_wrap__(storage.version)


def test_positions_beyond_32_bits_are_reached(staged: Staged, device: Device) -> None:
    x = mostly_untouched(device, 2**31 + 8, u8(0, 0, 0, 0, 0, 0, 5, 7))
    assert staged(lambda x: x[-1] + 0)(x).item() == 7
    assert staged(lambda x, i: x[i] + 0)(x, 2**31 + 6).item() == 5
    assert staged(lambda x, i: x[i])(x, uop.asarray([2**31 + 7, -2])).tolist() == [7, 5]


@pytest.mark.parametrize(("source", "length"), [("constants", 17), ("data", 2), ("data", 100_003)])
@pytest.mark.parametrize(
    ("target", "value"), [np.s_[:, ::-1], np.s_[1:, :-1], np.s_[:-1, 1:]], ids=str
)
def test_overlapping_writes_read_the_old_contents(
    staged: Staged, source: str, length: int, target: slice, value: slice
) -> None:
    def shifted(a: Any) -> Any:
        a = uop.arange(length, dtype=uop.float32) if a is None else a
        a[target] = a[value]
        return a

    given = uop.asarray(counting(length)) if source == "data" else None
    assert_same(staged(shifted)(given), shifted(counting(length)))


def test_equal_allocations_stay_apart_once_realized(staged: Staged) -> None:
    a, b = uop.zeros(3), uop.zeros(3)
    uop.realize(a, b)
    assert_same(staged(twin_of_a_written_tensor)(a, b), f32(1, 1, 1, 0, 0, 0))
    assert (a.tolist(), b.tolist()) == ([1, 1, 1], [0, 0, 0])


def test_later_calls_leave_a_kept_result_alone(staged: Staged) -> None:
    double = staged(lambda x: x * 2)
    results = [double(uop.asarray(f32(n, n + 1))).realize() for n in range(6)]
    assert [result.tolist() for result in results] == [[2 * n, 2 * n + 2] for n in range(6)]


@pytest.mark.parametrize(
    ("run", "staged"), [("constants", "eager"), ("data", "jit")], indirect=True
)
def test_a_chain_of_ten_thousand_ops_is_computed(run: Run) -> None:
    def chain(x: Tensor) -> Tensor:
        for _ in range(10_000):
            x = x + 1
        return x

    assert_same(run(chain, f32(0, 0)), f32(10_000, 10_000))
