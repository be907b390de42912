"""Strided accesses become contiguous ones and shuffles, and move the same elements."""

from itertools import cycle

import numpy as np
import pytest

import uop

pytestmark = pytest.mark.usefixtures("exact_sizes")

DTYPES = [np.float32, np.float64, np.int8, np.int16, np.bool_]


def numbered(*shape, dtype=np.float32):
    values = np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape)
    return values % 3 == 0 if dtype is np.bool_ else values.astype(dtype)


def without_gathers(function, *arrays):
    """The result of a function whose kernels hold no gather and no scatter."""
    with uop.profile() as profile:
        result = function(*map(uop.asarray, arrays)).numpy()
    for launch in profile.launches:
        assert "masked.gather" not in launch.source
        assert "masked.scatter" not in launch.source
    return result


@pytest.mark.parametrize(("dtype", "shape"), [*zip(DTYPES, cycle([(67, 133), (256, 192)]))])
def test_a_transpose_is_done_in_registers(dtype, shape):
    array = numbered(*shape, dtype=dtype)
    np.testing.assert_array_equal(without_gathers(lambda x: x.mT.contiguous(), array), array.T)


@pytest.mark.parametrize("width", [2, 3, 4, 5, 7])
def test_short_rows_are_taken_apart_and_put_together(width):
    tall, wide = numbered(257, width), numbered(width, 259)
    for array in (tall, wide):
        np.testing.assert_array_equal(without_gathers(lambda x: x.mT.contiguous(), array), array.T)
    np.testing.assert_array_equal(without_gathers(lambda x: x.sum(axis=1), tall), tall.sum(axis=1))


@pytest.mark.parametrize("side", [5, 13, 16])
def test_a_matrix_narrower_than_a_vector_is_transposed_in_registers(side):
    array = numbered(9, side, side)
    np.testing.assert_array_equal(without_gathers(lambda x: x.mT.contiguous(), array), array.mT)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(49, 64, 200), (30, 37, 128)])
def test_a_weight_and_a_result_are_transposed_in_squares(dtype, rows, depth, columns):
    x, weight = numbered(rows, depth, dtype=dtype) % 7, numbered(columns, depth, dtype=dtype) % 5
    np.testing.assert_array_equal(without_gathers(lambda x, w: x @ w.mT, x, weight), x @ weight.T)
    found = (uop.asarray(x) @ uop.asarray(weight.T.copy())).mT.contiguous().numpy()
    np.testing.assert_array_equal(found, weight @ x.T)


def test_a_mask_of_leading_lanes_leaves_zeros_in_the_others():
    array = numbered(11, 40) + 1
    found = uop.nn.functional.pad(uop.asarray(array).mT, (0, 5)).contiguous().numpy()
    np.testing.assert_array_equal(found, np.pad(array.T, ((0, 0), (0, 5))))


@pytest.mark.parametrize("step", [2, 3, 4])
def test_a_small_stride_is_read_whole(step):
    array = numbered(128 * step + 1)

    def differences(x):
        return x[step::step] - x[:-step:step] * x[1::step]

    np.testing.assert_array_equal(without_gathers(differences, array), differences(array))


def test_a_strided_write_leaves_the_gaps_alone():
    array, values = numbered(130, 7), -numbered(3, 130)
    x = uop.asarray(array)
    x[:, 1:4] = uop.asarray(values).mT
    array[:, 1:4] = values.T
    np.testing.assert_array_equal(x.numpy(), array)


def test_an_update_in_place_runs_no_point_twice():
    array, other = numbered(67, 133), numbered(133, 67)
    x = uop.asarray(array)
    x += uop.asarray(other).mT
    np.testing.assert_array_equal(x.numpy(), array + other.T)


def test_a_kernel_on_points_loads_and_stores_whole_vectors():
    @uop.kernel(boundscheck=False, wraparound=False)
    def rotate(points: uop.Array[uop.float32, 2], out: uop.Array[uop.float32, 2]):
        for i in uop.parallel(points.shape[0]):
            out[i, 0] = points[i, 1] + points[i, 2]
            out[i, 1] = points[i, 2] * 2
            out[i, 2] = points[i, 0]

    points = numbered(1001, 3)
    out = np.zeros_like(points)
    rotate(points, out)
    x, y, z = points.T
    np.testing.assert_array_equal(out, np.stack([y + z, z * 2, x], axis=1))


def test_a_position_that_wraps_in_32_bits_is_read_where_it_lands():
    @uop.kernel(boundscheck=False, wraparound=False)
    def decay(values: uop.Array[uop.float32, 1], out: uop.Array[uop.float32, 1]):
        for i in uop.parallel(128):
            out[i] = np.exp(-values[np.int32(2 * i + 2**32)])

    values, out = numbered(255) / 255, np.zeros(128, np.float32)
    decay(values, out)
    np.testing.assert_allclose(out, np.exp(-values[::2]), rtol=1e-6)


def test_a_scan_of_any_size_runs_inside_the_tiles_of_a_transpose():
    for more in range(5):  # The last ones share the code for all sizes.
        array = numbered(3 + more, 20 + more, 30 + more)
        sums = uop.cumulative_sum(uop.asarray(array).mT, axis=0)
        np.testing.assert_array_equal(sums.numpy(), array.mT.cumsum(axis=0))
