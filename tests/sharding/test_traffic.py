"""Each op gives NumPy's answer, keeps a split where it can, and moves only what it must."""

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from support.sharding import numbers, split, traffic

ROW = 6 * 4
"""The bytes in a row of the 12 by 6 matrix."""
WHOLE = 12 * ROW

# The expression, the axis of its result that is split, and the bytes that move on 3 devices.
BY_ROWS = {
    "x * x + xp.arange(6, dtype=xp.float32)": (0, {}),
    "x.T": (1, {}),
    "x[:, 1:4]": (0, {}),
    "x[:, ::-1]": (0, {}),
    "x.sum(axis=1)": (0, {}),
    "xp.cumsum(x, axis=1)": (0, {}),
    "xp.argmax(x, axis=1)": (0, {}),
    "x.reshape(3, 4, 6) + 1": (0, {}),
    "x.reshape(72) + 1": (0, {}),
    "x @ xp.ones((6, 2), dtype=xp.float32)": (0, {}),
    "xp.concat([x, x], axis=1)": (0, {}),
    "x.sum(axis=0)": (None, {"all-reduce": ROW}),
    "x.max()": (None, {"all-reduce": 4}),
    "x.T @ x + (x * 2).T @ x": (None, {"all-reduce": 6 * ROW}),
    "x[5]": (None, {"halo": 2 * ROW}),
    "xp.roll(x, 1, axis=0)": (0, {"halo": 3 * ROW}),
    "x[2:] + x[:-2] - x[1:-1]": (0, {"halo": 5 * ROW}),
    "xp.pad(x, ((1, 2), (0, 0)))": (0, {"halo": ROW}),
    "x @ x.T": (0, {"gather": WHOLE}),
    "xp.cumsum(x, axis=0)": (0, {"all-reduce": 3 * ROW}),
    "xp.cumsum(x.reshape(72))": (0, {"all-reduce": 3 * 4}),
    "xp.cumulative_prod(xp.sign(x), axis=0)": (1, {"all-to-all": WHOLE * 2 // 3}),
}


@pytest.mark.parametrize("expression", BY_ROWS)
def test_an_op_on_split_rows_moves_only_what_it_must(three, expression):
    array = numbers(12, 6)
    x = split(array, three, 0)
    result, moved = traffic(lambda: eval(expression, {"xp": uop, "x": x}).copy())
    np.testing.assert_array_equal(result.numpy(), eval(expression, {"xp": np, "x": array}))
    assert (result.placement.axis, moved) == BY_ROWS[expression]


def test_a_gather_that_was_asked_for_has_another_name(three):
    x = split(numbers(12, 6), three, 0)
    assert traffic(lambda: x.shard(axis=None))[1] == {"all-gather": WHOLE}


def test_a_sum_that_is_wanted_split_is_scattered(three):
    array = numbers(12, 6)
    x = split(array, three, 0)
    result, moved = traffic(lambda: (x.T @ x).shard(axis=1))
    np.testing.assert_array_equal(result.numpy(), array.T @ array)
    assert moved == {"reduce-scatter": 2 * 6 * ROW}


def test_a_large_sum_over_three_devices_is_right(three):
    array = numbers(3, 150_001)
    np.testing.assert_array_equal(split(array, three, 0).sum(axis=0).numpy(), array.sum(axis=0))


def test_nan_and_the_sign_of_zero_survive_a_move(three):
    array = np.array([-0.0, np.nan, -0.0, -np.inf, 1.0, -0.0], np.float32)
    x, picks = split(array, three, 0), np.array([5, 1, 0])
    for got, wanted in [(uop.roll(x, 1), np.roll(array, 1)), (x[picks], array[picks])]:
        assert got.numpy().tobytes() == wanted.tobytes()
    assert np.isnan(x.max().item())


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_running_sum_along_the_split_keeps_edge_values(three, rows):
    floats = np.tile(np.array([-0.0, 1.0, 2.0], np.float32), (7, 1))
    floats[1, 1], floats[4, 1] = np.inf, -np.inf
    for array in (floats[:rows], numbers(rows, 3, dtype=np.int8) * 30):
        found = uop.cumsum(split(array, three, 0), axis=0, dtype=array.dtype).numpy()
        with np.errstate(invalid="ignore"):
            wanted = np.cumsum(array, axis=0, dtype=array.dtype)
        np.testing.assert_array_equal(found, wanted, strict=True)
        assert (np.signbit(found[:, 0]) == np.signbit(wanted[:, 0])).all()


def test_adds_of_picked_elements_and_strict_adds_keep_their_order(three):
    x, one = split(np.array([1e8, 1, -1e8], np.float32), three, 0), uop.asarray([1])
    assert ((x[one - 1] + x[one + 1]) + x[one]).tolist() == [1]
    a, b, c = (split(row, three, 0) for row in np.diag(x.numpy()))
    with uop.options(math="strict"):
        assert ((a.sum() + c.sum()) + b.sum()).item() == 1


def test_a_convolution_along_the_split_exchanges_halos(two):
    image, weight = numbers(1, 2, 16, 5), uop.asarray(numbers(3, 2, 3, 3)).shard(two).realize()
    x = split(image, two, 2)
    result, moved = traffic(lambda: F.conv2d(x, weight, padding=1))
    wanted = F.conv2d(uop.asarray(image), weight.to("interp"), padding=1)
    np.testing.assert_array_equal(result.numpy(), wanted.numpy())
    assert result.placement.axis == 2
    assert set(moved) == {"halo"} and moved["halo"] <= 2 * (2 * 7 * 4)


def test_a_step_of_a_stencil_sends_one_row_each_way(three):
    array = numbers(30, 6)
    u = split(array, three, 0)

    def step(u):
        u[1:-1, 1:-1] += u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2]
        return u

    for _ in range(2):
        assert traffic(lambda: step(u))[1] == {"halo": 4 * ROW}
        step(array)
    np.testing.assert_array_equal(u.numpy(), array)
    assert [part.shape for part in u.shards().values()] == [(10, 6)] * 3


def test_attention_with_split_heads_needs_one_all_reduce(two):
    def attend(x, w, out):
        q = uop.permute_dims((x @ w).reshape(2, 5, 4, 3), (0, 2, 1, 3))
        heads = F.scaled_dot_product_attention(q, q, q, is_causal=True)
        return uop.permute_dims(heads, (0, 2, 1, 3)).reshape(2, 5, 12) @ out

    arrays = numbers(2, 5, 6) / 4, numbers(6, 12) / 4, numbers(12, 6)
    given = [split(array, two, axis) for array, axis in zip(arrays, (None, 1, 0), strict=True)]
    result, moved = traffic(lambda: attend(*given))
    wanted = attend(*map(uop.asarray, arrays))
    np.testing.assert_allclose(result.numpy(), wanted.numpy(), atol=1e-4)
    assert moved == {"all-reduce": 2 * 5 * 6 * 4}


FLAG = 1
"""The devices agree on whether an index was out of range."""


@pytest.mark.parametrize(
    ("table_axis", "index_axis", "moved"),
    [(None, 0, {"all-reduce": FLAG}), (1, None, {}), (0, None, {"all-reduce": 4 * ROW})],
)
def test_an_embedding_never_gathers_its_table(three, table_axis, index_axis, moved):
    array, picks = numbers(12, 6), np.array([11, 0, 5, 5])
    table, indices = split(array, three, table_axis), split(picks, three, index_axis)
    result, found = traffic(lambda: F.embedding(indices, table))
    np.testing.assert_array_equal(result.numpy(), array[picks])
    assert found == moved


def test_a_label_picks_within_its_own_row_and_so_does_its_gradient(three):
    array, picks = numbers(12, 6), np.arange(12)[:, None] % 6
    x, labels = split(array, three, 0), split(picks, three, 0)
    gradient, moved = traffic(
        lambda: uop.grad(lambda x: (uop.take_along_axis(x, labels, axis=1) ** 2).sum())(x)
    )
    np.testing.assert_array_equal(gradient.numpy(), 2 * array * (np.arange(6) == picks))
    assert gradient.placement.axis == 0 and sum(moved.values()) <= 4 + FLAG


@pytest.mark.parametrize("picks", [[11, 0, 5, 0], [4, 4, 8, 1], [1, 2, 3, 2]])
def test_a_write_by_indices_keeps_the_split_and_the_last_value(three, picks):
    array, picks, rows = numbers(12, 6), np.array(picks), numbers(4, 6, seed=1)
    x = split(array, three, 0)
    x[picks], array[picks] = rows, rows
    assert (x.tolist(), x.placement.axis) == (array.tolist(), 0)


@pytest.mark.parametrize("key", [np.s_[::-1], np.s_[10:1:-3], np.s_[7::-2, ::-1]])
def test_a_write_through_a_reversed_view_gathers_nothing(three, key):
    array = numbers(12, 6)
    rows = numbers(*array[key].shape, seed=1)
    x = split(array, three, 0)
    x[key], array[key] = split(rows, three, 0), rows
    assert set(traffic(lambda: x)[1]) == {"halo"}
    np.testing.assert_array_equal(x.numpy(), array)


@pytest.mark.parametrize("key", [3, np.array([3, 100]), slice(None, 100, -9)])
def test_a_small_write_copies_no_shard(three, key):
    array = numbers(120, 50)
    x = split(array, three, 0)
    with uop.profile() as profile:
        x[key] = array[key] = 7
        x.realize()
    np.testing.assert_array_equal(x.numpy(), array)
    assert max(launch.bytes for launch in profile.launches) < array.nbytes // 3


@uop.kernel
def running_total(x: uop.Array[uop.float32, 1], out: uop.Array[uop.float32, 1]) -> None:
    total = 0.0
    for i in range(x.shape[0]):
        total += x[i]
        out[i] = total


@uop.kernel
def doubled(x: uop.Array[uop.float32, 1], out: uop.Array[uop.float32, 1]) -> None:
    for i in uop.parallel(x.shape[0]):
        out[i] = x[i] * 2


@pytest.mark.parametrize(("kernel", "moved"), [(running_total, {"gather": 2 * 48}), (doubled, {})])
def test_a_kernel_gathers_its_arguments_unless_it_is_pointwise(three, kernel, moved):
    array, wanted = numbers(12), np.zeros(12, np.float32)
    x, out = split(array, three, 0), split(wanted, three, 0)
    assert traffic(lambda: (kernel(x, out), kernel(out, x), (x, out))[-1])[1] == moved
    kernel(array, wanted), kernel(wanted, array)
    assert (x.tolist(), out.tolist()) == (array.tolist(), wanted.tolist())
    assert x.placement.axis == out.placement.axis == 0
