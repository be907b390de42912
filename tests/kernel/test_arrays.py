"""Views, small vectors and matrices, local arrays, and arrays as results."""

import numpy as np
import pytest

import uop
from uop.ir import Ops
from uop_conformance.comparisons import agree
from uop_conformance.random_kernels import define

pytestmark = pytest.mark.usefixtures("device")
GRAVITY = np.array([0.0, -9.8, 0.0])


def numbers(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).uniform(-2, 2, shape).astype(dtype)


def test_a_row_is_a_view_and_its_copy_is_a_value():
    def f(x):
        view, value = x[1], x[1].copy()
        x[1, 0] = 50
        view[2] = 60
        x[0], x[2] = x[2], x[0]
        return view[0], value[0], value[2]

    agree(f, numbers(3, 3))


def test_two_names_of_a_small_array_see_each_others_writes():
    def clear(vector):
        vector[0] = 0

    def f(n):
        m = np.ones((2, 3))
        same, row, column = m, m[n], m.T[2]
        same[0, 1] = 5
        row += 10
        column *= 2
        clear(m[1])
        return m, row, column

    for n in (0, -1):
        agree(f, n)


def test_small_arrays_cross_branches_and_loops():
    def f(x, n):
        p, a, b = x[0], np.zeros(2, np.float32), np.ones(2)
        for i in range(n):
            p = p * 0.5 + x[i] if i % 2 else x[i]
            new = np.zeros(2)
            new[0] = b[1]
            new[1] = b[0] + a[0]
            a, b = b, new
        return p, a + b

    agree(f, numbers(6, 3), 5)


def test_a_variable_may_be_a_view_of_one_row_or_another():
    def f(x, n):
        best = x[0]
        for i in range(n):
            if x[i, 0] > best[0]:
                best = x[i]
        best[8] = 99

    agree(f, numbers(6, 9), 6)


@pytest.mark.parametrize(
    "key", ["i:j", "j:i:-1", "i::2", ":j:-3", "-2:", ":-1", "::-1", "None, i:", "..., j:"]
)
def test_slices_clamp_as_pythons_do(key):
    kernel = uop.kernel(define(f"def f(a, i, j):\n    a[{key}] = 7\n    return a[{key}].size\n"))
    for i, j in [(1, 4), (-2, 50), (-50, -3), (4, 1), (50, -50)]:
        agree(kernel, np.zeros(9), i, j)


def test_vector_arithmetic_agrees_with_numpy():
    def f(u, v, m):
        products = u @ v, m @ u, u @ m, m @ m.T, np.dot(u, v), np.cross(u, v), np.outer(u, v)
        totals = np.trace(m), m.sum(), m.sum(axis=0), m.max(1), u.min(), np.prod(u), m.mean(axis=-1)
        others = np.linalg.norm(u), np.linalg.norm(m), np.diag(u), np.diag(m), np.eye(3) * 2 - m
        tests = (u > v).any(), np.all(u > v), np.where(u > 0, u, v), np.sqrt(abs(u)), m + u[:, None]
        x, y, z = u
        built = np.array([[x, 0.5], [y, z]]), np.array([k * k for k in range(3)]), u + GRAVITY
        return products, totals, others, tests, built, u.astype(np.int8), np.full(2, x)

    for dtype, tolerance in ((np.float64, 1e-14), (np.float32, 1e-5)):
        arguments = (
            numbers(3, dtype=dtype),
            numbers(2, 3, dtype=dtype)[1],
            numbers(3, 3, dtype=dtype),
        )
        agree(f, *arguments, tolerance=tolerance)


def test_a_vector_argument_is_compiled_for_each_length_that_it_comes_with():
    kernel = uop.kernel(lambda u: u @ u)
    assert [kernel(np.ones(n)) for n in (2, 7, 2, 7)] == [2, 7, 2, 7]


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_det_inv_and_solve_agree_with_numpy(n):
    def f(m, b):
        return np.linalg.det(m), np.linalg.inv(m), np.linalg.solve(m, b)

    agree(f, numbers(n, n), numbers(n), tolerance=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [2, 3])
def test_svd_factors_any_matrix(n, dtype, device):
    @uop.kernel
    def factor(a, u, s, vh):
        for p in uop.parallel(len(a)):
            u[p], s[p], vh[p] = np.linalg.svd(a[p])

    count = 20_000 if device == "cpu" else 4
    plain, eps = numbers(count, n, n), np.finfo(dtype).eps
    rotations = np.linalg.qr(plain)[0]
    graded = rotations * 10 ** (2 * numbers(count, 1, n)) @ rotations[::-1]
    singular = plain[:, :, :1] * plain[:, :1, :]
    special = [np.zeros((n, n)), np.eye(n), -np.eye(n)[::-1], np.ones((n, n)), np.eye(n, k=1)]
    kinds = [plain, rotations, graded, singular, np.eye(n) + plain * 1e-3, special]
    a = np.concatenate([*kinds, plain[:2] * 1e30, plain[:2] * 1e-30]).astype(dtype)
    u, s, vh = np.empty_like(a), np.empty_like(a[:, 0]), np.empty_like(a)
    factor(a, u, s, vh)
    expected = np.linalg.svd(a.astype(np.float64), compute_uv=False)
    bound = 16 * eps * expected[:, :1]
    assert (abs(s - expected) <= bound).all() and (np.diff(s) <= 0).all()
    assert (abs(u * s[:, None, :] @ vh - a) <= bound[:, None]).all()
    for orthogonal in (u, vh):
        assert (abs(orthogonal @ orthogonal.mT - np.eye(n)) <= 16 * eps).all()


def test_vectors_are_never_in_memory():
    @uop.kernel
    def step(x, v):
        for p in uop.parallel(len(x)):
            force = np.zeros(3)
            for k in range(3):
                force[k] = -x[p, k]
            v[p] = v[p] + force

    assert Ops.ALLOC not in {node.op for node in step.graph(*numbers(2, 5, 3)).toposort()}


def test_a_parallel_loop_reduces_vectors_and_fills_outer_small_arrays():
    def f(x):
        centre, high, bins = np.zeros(2), np.full(2, -9.0), np.zeros(4, np.int64)
        alias = centre
        for p in uop.parallel(len(x)):
            centre += x[p]
            high = np.maximum(high, x[p])
            bins[int(x[p, 0] + 2)] += 1
        return alias, high, bins

    agree(f, numbers(50, 2), tolerance=1e-13)


def test_each_iteration_has_its_own_local_array():
    def medians(a, out):
        for p in uop.parallel(len(a)):
            window = a[p].copy()
            counts = np.zeros((5, 5), np.int32)
            for i in range(1, len(window)):
                while i > 0 and window[i - 1] > window[i]:
                    window[i - 1], window[i] = window[i], window[i - 1]
                    counts[i % 5, p % 5] += 1
                    i -= 1  # noqa: PLW2901
            out[p] = window[len(window) // 2] + counts[2, p % 5]

    agree(medians, numbers(20, 9), np.zeros(20))


def test_a_kernel_returns_new_arrays_and_its_arguments():
    def f(a, n):
        squares = np.empty((len(a), n), a.dtype)
        for i, j in uop.parallel(len(a), n):
            squares[i, j] = a[i] * j
        return squares, np.ones_like(a), a[::-1].copy(), np.zeros(max(n - 2, 0), bool), a

    kernel = uop.kernel(f)
    for size, n in ((5, 3), (100, 1), (0, 0)):
        agree(kernel, numbers(size, dtype=np.float32), n)
    a = numbers(4)
    assert kernel(a, 2)[-1] is a


def test_a_later_call_does_not_change_a_result():
    kernel = uop.kernel(lambda x: (np.full(3, x), np.full(40, x)))
    kept = kernel(1.0)
    kernel(2.0)
    assert [array.tolist() for array in kept] == [[1.0] * 3, [1.0] * 40]


def test_a_negative_size_is_a_value_error():
    with pytest.raises(ValueError, match="negative size"):
        uop.kernel(lambda n: np.zeros(n))(-1)  # noqa: PLW0108


def test_an_array_of_no_dimensions_is_a_number_that_can_be_written():
    def f(total, step: float):
        total[()] += step * total
        total += 1

    agree(f, np.array(2.0), np.array(0.5))


def test_a_new_array_can_be_returned_from_inside_a_loop():
    def f(a):
        out = np.zeros((len(a), len(a)))
        for i in range(len(a)):
            if a[i] < 0:
                return out, a
            out[i, i] = a[i]
        return out, a

    for last in (1.0, -1.0):
        agree(f, np.array([1, 2, last, 4]))


def test_a_local_array_whose_size_would_wrap_is_a_memory_error():
    @uop.kernel
    def f(n):
        table = np.empty((n, n, n, n))
        for i in range(n):
            table[0, 0, i, i] = i
        return table[0, 0, n // 2, n // 2]

    assert f(3) == 1
    with pytest.raises(MemoryError):
        f(2**16)


@pytest.mark.parametrize("x", [np.inf, -np.inf, 1e30, 2.0**62, -(2.0**62)])
def test_an_index_from_a_float_that_has_blown_up_is_out_of_range(x):
    def near(grid, x):
        for k in range(len(grid)):
            grid[int(x) + k + 1, 0] = 1

    def scaled(grid, x):
        grid[0, int(x) + int(x) + int(x) - 1] = 1

    for function in (near, scaled):
        with pytest.raises(IndexError):
            uop.kernel(function)(np.zeros((9, 9)), x)


def test_a_window_is_a_small_array_if_it_is_whole():
    def f(image, out, margin):
        weights = np.outer(np.arange(1, 4), np.arange(3) + 0.5)
        for i, j in uop.parallel(range(1, len(image) - margin), range(1, image.shape[1] - 1)):
            window = image[i - 1 : i + 2, j - 1 : j + 2]
            out[i, j] = (window * weights).sum() + np.argmax(window) - window.argmin()
        return image[0, :2] * 2, image[1, -2:] + 1, np.stack([image[2, 4:1:-2], image[3, 0:4:3]])

    kernel, image = uop.kernel(f), numbers(6, 70)
    agree(kernel, image, np.zeros((6, 70)), 1, tolerance=1e-13)
    with pytest.raises(IndexError, match="reaches past the end"):
        kernel(image, np.zeros((6, 70)), 0)


def test_large_arrays_are_assigned_as_in_numpy():
    def f(a, b, n):
        a[1:] = a[:-1]
        b[::-1] = a[:n]
        a[n:] = 0

    kernel = uop.kernel(f)
    agree(kernel, numbers(100), np.zeros(70, np.float32), 70)
    with pytest.raises(ValueError, match="shapes differ"):
        kernel(numbers(100), np.zeros(70, np.float32), 69)


def test_a_step_of_the_material_point_method_agrees_with_python():
    def scatter(grid, x, v, deformation, affine, dt: float):
        cells = len(grid)
        for p in uop.parallel(len(x)):
            base = (x[p] * cells - 0.5).astype(int)
            fx = x[p] * cells - base
            w = [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]
            deformation[p] = (np.eye(2) + dt * affine[p]) @ deformation[p]
            f = deformation[p]
            u, s, vh = np.linalg.svd(f)
            stress = 2 * (f - u @ vh) @ f.T + np.eye(2) * s.prod() * (np.linalg.det(f) - 1)
            for i in range(3):
                for j in range(3):
                    weight = w[i][0] * w[j][1]
                    offset = (np.array([i, j]) - fx) / cells
                    node = grid[base[0] + i, base[1] + j]
                    node[:2] += weight * (v[p] + (affine[p] - dt * stress) @ offset)
                    node[2] += weight

    x, deformation = numbers(30, 2) / 8 + 0.5, np.eye(2) + numbers(30, 2, 2) / 10
    arguments = np.zeros((8, 8, 3)), x, x[::-1] - 1, deformation, numbers(30, 2, 2), 0.01
    agree(scatter, *arguments, tolerance=1e-12)
