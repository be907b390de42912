"""Gradients of views, writes, layers and edge cases, against differences and against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as TF

import uop
import uop.nn.functional as F
from support.differences import assert_gradients, differences, weights_like
from uop.ir import Ops, tensors

ROWS = [2, 0, 2, 1]


def _write(key, update=None):
    def function(x, y):
        x = x * 1.5
        x[key] = y if update is None else update(x[key], y)
        return x * x

    return function


def _write_through_a_view(x, y):
    x = x * 2
    before = x * x
    view = x.T[1:3]
    view *= y
    return x + before


def _scale_columns(x, y):
    """The same with no write, which PyTorch could not differentiate."""
    x = x * 2
    return torch.cat([x[:, :1], x[:, 1:3] * y[:, None], x[:, 3:]], 1) + x * x


def _write_overlapping(x):
    x = x * x
    x[1:] = x[:-1] * 1
    return x * x


def _both(function, *shapes):
    return function, function, shapes


M = (3, 4)
CASES = {
    "negative abs": _both(lambda x: abs(x - 1), M),
    "negative remainder": _both(lambda x, y: (x - 1) * 7 % (y - 1), M, M),
    "copysign": (
        lambda x, y: uop.copysign(x - 1, y - 1),
        lambda x, y: torch.copysign(x - 1, y - 1),
        (M, M),
    ),
    "small powers": _both(lambda x: x**2 + x**3 + x**-1 + x**0.5 + x**-0.5 + x**0 + 2**x, M),
    "a 0-d operand": _both(lambda x, y: x / y + y, M, ()),
    "broadcast both ways": _both(lambda x, y: x * y, (3, 1, 2), (4, 1)),
    "where": (
        lambda x, y: uop.where(x > y, x * x, y),
        lambda x, y: torch.where(x > y, x * x, y),
        (M, (4,)),
    ),
    "clip": (lambda x: uop.clip(x, 0.8, 1.2), lambda x: torch.clip(x, 0.8, 1.2), (M,)),
    "sum": _both(lambda x: x.sum(1), (2, 3, 2)),
    "mean": _both(lambda x: x.mean((0, 2)), (2, 3, 2)),
    "prod": (lambda x: x.prod((0, 2)), lambda x: x.prod(2).prod(0), ((2, 3, 2),)),
    "max": (lambda x: x.max(1), lambda x: x.amax(1), (M,)),
    "min": _both(lambda x: x.min(), M),
    "var": (lambda x: x.var(1, ddof=1), lambda x: x.var(1), (M,)),
    "std": (lambda x: x.std(0), lambda x: x.std(0, correction=0), (M,)),
    "cumsum": _both(lambda x: x.cumsum(1), M),
    "matmul": _both(lambda a, b: a @ b, M, (4, 2)),
    "batched matmul": _both(lambda a, b: a @ b, (2, 1, 2, 3), (2, 3, 2)),
    "matrix by vector": _both(lambda a, b: a @ b @ a, M, (4,)),
    "reshape and transpose": _both(lambda x: x.reshape(2, 6).T.reshape(4, 3), M),
    "permute": (
        lambda x: uop.permute_dims(x, (1, 2, 0)),
        lambda x: x.permute(1, 2, 0),
        ((2, 3, 2),),
    ),
    "slice": _both(lambda x: x[1:, None, 1:3], M),
    "strided slice": _both(lambda x: x[::2, 1::2], M),
    "reversed slice": (lambda x: x[:, ::-2], lambda x: x.flip(1)[:, ::2], (M,)),
    "empty slice": _both(lambda x: x[2:2].sum() + x[0, 1], M),
    "repeated rows": _both(lambda x: x[ROWS] * x[0], M),
    "pad": (
        lambda x: uop.pad(x, ((1, 0), (2, 1)), constant_values=2.0),
        lambda x: TF.pad(x, (2, 1, 1, 0), value=2.0),
        (M,),
    ),
    "concat": (
        lambda x, y: uop.concat([x, y, x], axis=1),
        lambda x, y: torch.cat([x, y, x], 1),
        (M, (3, 2)),
    ),
    "stack": (lambda x, y: uop.asarray([x, y]), lambda x, y: torch.stack([x, y]), ((2,), (2,))),
    "hints": (lambda x: (x * x).contiguous().fuse(), lambda x: x * x, (M,)),
    "write a row": _both(_write(1), M, (4,)),
    "write a broadcast": _both(_write((slice(None), slice(0, 4, 2))), M, ()),
    "write everything": _both(_write(...), M, (4,)),
    "write rows": _both(_write([2, 0]), M, (2, 4)),
    "multiply in place": _both(_write(slice(1, 3), lambda old, y: (old + 0) * y), M, (4,)),
    "write through a view": (_write_through_a_view, _scale_columns, (M, (3,))),
    "overlapping write": _both(_write_overlapping, (5,)),
    "sigmoid": (lambda x: F.sigmoid(x - 1), lambda x: TF.sigmoid(x - 1), (M,)),
    "softmax": (F.softmax, lambda x: TF.softmax(x, -1), (M,)),
    "gelu": (
        lambda x: F.gelu(x) + F.gelu(x, "tanh"),
        lambda x: TF.gelu(x) + TF.gelu(x, approximate="tanh"),
        (M,),
    ),
    "linear": (F.linear, TF.linear, (M, (2, 4), (2,))),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, 4, w, b),
        lambda x, w, b: TF.layer_norm(x, (4,), w, b),
        (M, (4,), (4,)),
    ),
    "attention": (
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        lambda *qkv: TF.scaled_dot_product_attention(*qkv, is_causal=True),
        ((3, 2),) * 3,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_has_the_gradient_of_pytorch_and_of_differences(name):
    ours, theirs, shapes = CASES[name]
    generator = np.random.default_rng(0)
    arrays = [np.array(generator.uniform(0.3, 1.7, shape)) for shape in shapes]

    def reference(*operands):
        result = theirs(*operands)
        return (result * torch.tensor(weights_like(result.shape))).sum()

    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    by_torch = torch.autograd.grad(reference(*leaves), leaves, materialize_grads=True)
    by_differences = differences(lambda *x: reference(*map(torch.tensor, x)), arrays)
    for a, b in zip(by_torch, by_differences, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)

    def loss(*operands):
        result = ours(*operands)
        return (result * weights_like(result.shape)).sum()

    assert_gradients(loss, arrays, [gradient.numpy() for gradient in by_torch], 1e-10)


def _gradient(function, values, dtype=np.float32):
    return uop.grad(lambda x: function(x).sum())(np.array(values, dtype)).tolist()


def test_of_two_writes_to_one_element_only_the_last_gets_a_gradient():
    def function(values):
        x = uop.zeros(3)
        x[[1, 2, 1]] = values
        return x * uop.asarray([1.0, 10.0, 100.0])

    assert _gradient(function, [1, 2, 3]) == [0, 100, 10]


def test_a_masked_write_stops_the_gradient_of_what_it_replaces():
    def function(x):
        x[x < 0] = 0.0
        return 3 * x

    assert _gradient(function, [-1, 2]) == [0, 3]


@pytest.mark.parametrize(
    "sigmoid", [F.sigmoid, lambda x: 1 / (1 + uop.exp(-x))], ids=["built in", "written out"]
)
def test_sigmoid_has_a_finite_gradient_far_out_and_a_quarter_at_zero(sigmoid):
    np.testing.assert_allclose(_gradient(sigmoid, [-100, 0, 100]), [0, 0.25, 0], atol=1e-30)


def test_gelu_has_a_finite_gradient_far_out():
    assert _gradient(lambda x: F.gelu(x, "tanh"), [-100, 100]) == [0, 1]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: uop.where(x > 0, uop.sqrt(x), 0.0), [0, 0, 0.25]),
        (lambda x: uop.where(x > 0, x * uop.log(x), x), [1, 1, np.log(4) + 1]),
        (lambda x: uop.where(x[None] == 0, 1.0, (1 / x)[None]), [-1, 0, -1 / 16]),
        (lambda x: uop.maximum(uop.log(abs(x)), 0.5), [0, 0, 0.25]),
    ],
)
def test_a_branch_that_is_not_selected_gives_no_nan(function, expected):
    np.testing.assert_allclose(_gradient(function, [-1, 0, 4]), expected, rtol=1e-6)


def test_an_infinite_derivative_that_is_selected_stays_infinite():
    assert _gradient(uop.sqrt, [0]) == [np.inf]


def test_ties_share_a_gradient():
    assert _gradient(lambda x: x.max(), [2, 1, 2]) == [0.5, 0, 0.5]
    assert _gradient(lambda x: uop.minimum(x, 1.0), [0, 1, 2]) == [1, 0.5, 0]


def test_a_product_with_zeros_has_the_product_of_the_others():
    assert _gradient(lambda x: x.prod(1), [[2, 0, 3], [0, 0, 3]]) == [[0, 6, 0], [0, 0, 0]]


def test_powers_of_zero_have_finite_gradients():
    assert _gradient(lambda x: x ** uop.asarray([0.0, 1.0, 2.5]), [0, 0, 0]) == [0, 1, 0]
    assert _gradient(lambda y: uop.zeros(2) ** y, [0, 2]) == [0, 0]


def test_an_exact_multiple_has_the_gradient_of_its_remainder():
    assert _gradient(lambda x: x % 2.0 + x % -2.0, [-4, 0, 4]) == [2, 2, 2]


def test_a_half_gradient_is_summed_in_float32():
    assert _gradient(lambda x: x * uop.ones(4096, uop.float16), [1], np.float16) == [4096]


def test_a_gradient_comes_back_in_its_own_dtype_and_to_its_own_device():
    x = uop.asarray([1.0, 2.0])
    found = uop.grad(lambda x: (x.to("interp").astype(uop.float64) ** 2).sum())(x)
    assert (found.tolist(), found.dtype, found.device) == ([2, 4], uop.float32, "cpu")


def test_the_gradient_of_a_bad_index_raises_as_its_value_does():
    found = uop.grad(lambda x: x[uop.asarray([5])].sum())(uop.ones(3))
    with pytest.raises(IndexError):
        found.numpy()


def test_a_gradient_stays_right_once_its_sizes_have_become_variables():
    def function(x):
        return x[1:].prod() + x[::2].sum() + x.max()

    for size in range(3, 9):
        x = np.arange(1.0, size + 1)
        expected = x.prod() / x * (x > 1) + x % 2 + (x == size)
        np.testing.assert_allclose(uop.grad(function)(x).numpy(), expected)


def _running(op):
    return lambda x: x.__uop_wrap__(tensors.scan(x.uop, op, 0))


@pytest.mark.parametrize(("op", "theirs"), [(Ops.MAX, torch.cummax), (Ops.MIN, torch.cummin)])
def test_a_running_extreme_has_the_gradient_of_pytorch_at_ties_too(op, theirs):
    array, weights = np.random.default_rng(0).integers(-2, 3, (6, 4)) * 1.0, weights_like((6, 4))
    leaf = torch.tensor(array, requires_grad=True)
    (theirs(leaf, 0).values * torch.tensor(weights)).sum().backward()
    assert_gradients(lambda x: (_running(op)(x) * weights).sum(), [array], [leaf.grad.numpy()])


def test_a_running_product_of_halves_has_a_gradient_of_halves():
    assert _gradient(uop.cumprod, [2, 0, 3], np.float16) == [1, 8, 0]


def test_gradients_that_share_a_loop_share_a_kernel():
    arrays = np.random.default_rng(0).uniform(size=(3, 64, 32)).astype(np.float32)
    leaves = [uop.asarray(array, requires_grad=True) for array in arrays]
    result, ones = leaves[0] * uop.exp(leaves[1]) * leaves[2], uop.ones((64, 32))
    with uop.profile() as profile:
        result.backward(ones)
    assert len(profile.launches) == 1
    for leaf, factor in zip(leaves, (arrays[0], 1, arrays[2]), strict=True):
        expected = arrays[0] * np.exp(arrays[1]) * arrays[2] / factor
        np.testing.assert_allclose(leaf.grad.numpy(), expected, rtol=1e-5)


def test_contiguous_backward_stores_a_gradient_that_would_have_been_fused():
    def launches(hint):
        x = uop.asarray(np.full((64, 32), 2, np.float32))
        with uop.profile() as profile:
            found = uop.grad(lambda x: (hint(x * x) ** 2).sum())(x)
        assert found.tolist() == [[32] * 32] * 64
        return len(profile.launches)

    assert launches(uop.Tensor.contiguous_backward) == launches(uop.Tensor.copy) + 1


@pytest.mark.parametrize("dtype", [uop.bfloat16, uop.float16])
def test_a_half_that_is_picked_many_times_gets_all_of_its_gradient(dtype):
    table = uop.ones((2, 1), dtype).requires_grad_()
    F.embedding(uop.asarray([0] * 4096 + [1]), table).sum().backward()
    assert table.grad.tolist() == [[4096], [1]]


def test_an_empty_selection_gives_its_leaf_zeros_and_an_unused_leaf_nothing():
    for select in (
        lambda x: x[x > 9],
        lambda x: uop.topk(x, 0).values,
        lambda x: uop.sqrt(x - 1)[:0],
        lambda x: x[:, :0] @ x[:, :0].T,
    ):
        x, unused = (uop.ones((1, 2), device="interp").requires_grad_() for _ in range(2))
        (select(x).sum() * unused.detach().sum()).backward()
        assert (x.grad.tolist(), unused.grad) == ([[0, 0]], None)
