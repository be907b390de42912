"""Gradients of kernels, against central differences of the same functions run by Python."""

import math

import numpy as np
import pytest

import uop
from support.differences import assert_gradients, differences, weights_like
from uop.ir import AxisKind, Ops
from uop_autodiff.kernels.adjoint import adjoint_of

N = 6
KERNELS = {}


def case(function):
    kernel = KERNELS[function.__name__] = uop.kernel(function)
    return kernel


@case
def pointwise(x, y):
    for i in uop.parallel(x.shape[0]):
        y[i] = math.sin(x[i]) * y[i] + x[i] ** 2


@case
def stencil(x, y):
    for i in uop.parallel(range(1, x.shape[0] - 1)):
        y[i] = x[i - 1] * x[i + 1] - x[0] * x[i]


@case
def branches(x, y):
    for i in uop.parallel(x.shape[0]):
        if x[i] > 0.3:
            y[i] = math.sqrt(x[i])
        elif x[i] < -0.3:
            y[i] = y[i] * math.log(-x[i])


@case
def recurrence(x, y):
    state = y[0]
    for i in range(x.shape[0]):
        state = math.tanh(state * x[i]) + y[i]
        y[i] = state


@case
def in_place_scan(x, y):
    for i in range(1, x.shape[0]):
        x[i] = x[i] * x[i - 1] + y[i]


@case
def swap(x, y):
    for i in range(x.shape[0]):
        x[i], y[-1 - i] = y[-1 - i] * x[i], x[i] ** 2


@case
def newton(x, y):
    for i in uop.parallel(x.shape[0]):
        target = 1.0 + x[i] * x[i] * 50
        root = target
        while abs(root * root - target) > 1e-13:
            root = 0.5 * (root + target / root)
        y[i] = root


@case
def while_that_writes(x, y):
    k = 0
    while x[k % 6] * x[k % 6] + k < 9.5:
        y[k % 4] = math.sin(y[k % 4] * x[k % 6] + y[5])
        k += 1


@case
def break_and_continue(x, y):
    product = 1.0
    for i in range(10**9):
        if x[i] < -0.3:
            continue
        product *= x[i] + y[i]
        if i > 3:
            break
    return product


@case
def early_return(x, y):
    total = 0.0
    for i in range(x.shape[0]):
        for j in range(i):
            total += x[i] * y[j] * (1 + total)
            if i + j > 5:
                return total * total
    return total


@case
def nested_whiles(x, y):
    value, i = x[0], 0
    while i < 3 + x[1]:
        j = 0
        while j < i + y[0]:
            value = math.sin(value * y[j]) + x[i]
            j += 1
        i += 1
    return value


@case
def scatter_by_data(x, y):
    for i in uop.parallel(x.shape[0]):
        place = 2.5 + 2 * x[i]
        cell = math.floor(place)
        y[cell] += (cell + 1 - place) * x[i]
        y[cell + 1] += (place - cell) * x[i]


@case
def atomic_extremes(x, y):
    for i in uop.parallel(x.shape[0]):
        uop.atomic_max(y, i % 2, x[i] * x[i])
        uop.atomic_min(y, 2 + i // 3, x[i])
        y[4 + i % 2] *= x[i] + 2


@case
def old_values_in_order(x, y):
    total = 0.0
    for i in range(x.shape[0]):
        total += uop.atomic_add(y, i % 2, x[i] * total + x[i]) ** 2
    return total


@case
def reductions(x, y):
    total, high, low = y[0], y[1] - 5, y[2] - 5
    for i, j in uop.parallel(x.shape[0], 3):
        total -= x[i] * y[j]
        high = max(high, x[i] * y[j])
        low = min(low, x[i])
    return total * high * low


@case
def parallel_product(x, y):
    product = y[0]
    for i in uop.parallel(x.shape[0]):
        product *= x[i] + 2
    return product


@case
def two_loops(x, y):
    n = x.shape[0]
    for i in uop.parallel(n):
        y[i] = y[i] * x[i]
    for i in uop.parallel(n):
        x[i] = y[n - 1 - i] ** 2 * x[i]


@case
def time_steps(x, y):
    for _ in range(3):
        for i in uop.parallel(x.shape[0]):
            y[i] += 0.3 * math.sin(x[i - 1] * x[i])
        for i in uop.parallel(x.shape[0]):
            x[i] += 0.3 * y[i] * y[i - 1]


@case
def local_array(x, y):
    n = x.shape[0]
    for i in uop.parallel(n):
        powers = np.ones(n, np.float64)
        for k in range(1, n):
            powers[k] = powers[k - 1] * x[i] + powers[k // 2]
        for k in range(n):
            y[i] += powers[k] * powers[n - 1 - k] * x[k] / 100


@case
def small_matrices(x, y):
    a = np.array([[x[0], x[1], x[2]], [x[3], x[4], x[5]], [y[0], y[1], y[2]]])
    v = np.array([y[3], y[4], y[5]])
    return np.linalg.norm(np.cross(a @ v, v))


@case
def several_results(x, y):
    squares = np.zeros(x.shape[0], np.float64)
    total = 0.0
    for i in uop.parallel(x.shape[0]):
        squares[i] = x[i] * x[i]
        total += y[i] * x[i]
    return squares, total


@case
def no_trips(x, y):
    value = x[0]
    for i in range(x.shape[0], 2):
        value *= math.sqrt(-1 - y[0] * y[0]) * x[i]
    return value * y[1]


@case
def remainders(x, y):
    return (x[0] * 9) % y[1] + math.copysign(x[1], y[2]) * x[2]


def loss_of(call):
    """Weighs both arrays after the call, and whatever it returns."""

    def loss(x, y):
        result = call(x, y)
        results = result if isinstance(result, tuple) else () if result is None else (result,)
        parts = enumerate((x, y, *results), 1)
        return sum((part * weights_like(np.shape(part))).sum() * n for n, part in parts)

    return loss


def arrays():
    return list(np.random.default_rng(1).uniform(-1, 1, (2, N)))


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_has_the_gradient_of_its_python_function(name):
    expected = differences(loss_of(KERNELS[name].python), arrays())
    assert_gradients(loss_of(KERNELS[name]), arrays(), expected)


def _adjoint(kernel):
    return adjoint_of(kernel.graph(*arrays()), (0, 1)).backward.kernel.toposort()


@pytest.mark.parametrize("kernel", [pointwise, stencil, branches, scatter_by_data])
def test_the_adjoint_of_a_parallel_loop_is_one_parallel_loop_with_no_tape(kernel):
    nodes = _adjoint(kernel)
    assert [node.arg.kind for node in nodes if node.op is Ops.RANGE] == [AxisKind.FREE]
    assert not [node for node in nodes if node.op is Ops.ALLOC]


def test_tensor_ops_and_kernels_share_one_gradient():
    def loss(call, sin):
        def function(x, y):
            y = sin(x[::-1] + y)
            call(x * 2, y[:])
            return (y[1:] * y[:-1]).sum()

        return function

    expected = differences(loss(recurrence.python, np.sin), arrays())
    assert_gradients(loss(recurrence, uop.sin), arrays(), expected)
    found = uop.jit(uop.grad(loss(recurrence, uop.sin)))(*arrays())
    np.testing.assert_allclose(found.numpy(), expected[0], atol=1e-6)


def test_one_tensor_may_be_both_arguments():
    def loss(call):
        def function(x):
            call(x, x)
            return (x * weights_like((N,))).sum()

        return function

    expected = differences(loss(swap.python), arrays()[:1])
    assert_gradients(loss(swap), arrays()[:1], expected)


def test_a_gradient_reaches_a_0d_tensor_argument():
    @uop.kernel
    def decay(x, rate):
        for i in range(1, x.shape[0]):
            x[i] = x[i - 1] * rate
        return x[-1]

    by_x, by_rate = uop.grad(decay, (0, 1))(np.array([3.0, 0, 0]), np.float64(5))
    assert (by_x.tolist(), by_rate.item()) == ([25, 0, 0], 30)


def test_a_replay_sizes_its_tapes_for_the_new_data():
    @uop.kernel
    def doubled_past_one(x):
        value = x[0]
        while value < 1:
            value = 2 * value + value * value * 1e-300
        return value

    gradient = uop.jit(uop.grad(doubled_past_one))
    for trips in (1, 500, 0):
        assert gradient(np.array([1.5 * 0.5**trips])).tolist() == [2.0**trips]


def test_a_second_derivative_passes_through_a_kernel():
    def slope(call, gradient):
        return lambda x, y: (gradient(loss_of(call))(x, y) * weights_like((N,))).sum()

    expected = differences(
        lambda x, y: slope(recurrence, uop.grad)(x, uop.asarray(y)).item(), arrays()
    )
    assert_gradients(slope(recurrence, uop.grad), arrays(), expected)


def test_an_index_out_of_range_raises_from_the_gradient_too():
    @uop.kernel
    def pick(x, i):
        return x[i] * x[i]

    found = uop.grad(pick)(np.ones(3), 10**9)
    with pytest.raises(IndexError):
        found.numpy()


def test_a_gradient_that_depends_on_the_order_of_atomics_is_refused():
    @uop.kernel
    def compact(x, out, count):
        for i in uop.parallel(x.shape[0]):
            out[uop.atomic_add(count, 0, 1)] = x[i]

    def loss(x):
        out = uop.zeros(N, uop.float64)
        compact(x, out, uop.zeros(1, uop.int32))
        return out[0]

    with pytest.raises(uop.GradientError, match=r"compact.*order of the iterations"):
        uop.grad(loss)(arrays()[0])


def test_a_float_that_is_made_from_bits_is_refused():
    @uop.kernel
    def truncated(x):
        return (x[0].view(np.int64) & ~255).view(np.float64)

    with pytest.raises(uop.GradientError, match="bits"):
        uop.grad(truncated)(np.ones(1))


def test_a_kernel_cannot_write_a_leaf_while_gradients_are_recorded():
    x = uop.asarray(np.full(N, 2.0), requires_grad=True)
    with pytest.raises(uop.GradientError, match="no_grad"):
        in_place_scan(x, np.zeros(N))
    with uop.no_grad():
        in_place_scan(x, np.zeros(N))
    assert x.tolist() == [2, 4, 8, 16, 32, 64]
