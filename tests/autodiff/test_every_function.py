"""The gradient of each function of the namespace against PyTorch's, at drawn shapes and values."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as TF
from hypothesis import strategies as st

import uop
import uop_tensor
from support.against_torch import assert_near, for_draws
from support.differences import weights_like


class Case(NamedTuple):
    """Each operand's axes are letters, which stand for drawn sizes, or digits."""

    ours: object
    theirs: object
    operands: str = "abc"
    low: float = -2.0
    high: float = 2.0
    has_zeros: bool = False


def named(names, *rest, **options):
    return {x: Case(getattr(uop, x), getattr(torch, x), *rest, **options) for x in names.split()}


def either(function, *rest, **options):
    """For a function that takes the library first."""
    return Case(lambda *x: function(uop, *x), lambda *x: function(torch, *x), *rest, **options)


def along(name, theirs=None, **options):
    ours, theirs = getattr(uop, name), theirs or getattr(torch, name)
    return {name: Case(lambda x: ours(x, axis=1), lambda x: theirs(x, 1), **options)}


def both_linalg(name, *rest):
    return Case(getattr(uop.linalg, name), getattr(torch.linalg, name), *rest)


def norms(name, orders):
    def function(xp, x):
        return xp.stack([getattr(xp.linalg, name)(x, ord=order) for order in orders])

    return {f"linalg.{name}": either(function, "ab")}


def joined(xp, parts):
    return xp.concat([part.reshape(-1) for part in parts])


def sorted_flat(x):
    return x.flatten().sort().values


ROWS = [1, 0, -1, 1]
CASES = {
    **named("asinh atan cos cosh erf exp exp2 expm1 sin sinh square tanh", has_zeros=True),
    **named("abs negative positive reciprocal ceil floor round sign trunc conj real", "ab"),
    **named("acos asin atanh tan", low=-0.95, high=0.95, has_zeros=True),
    **named("log log2 log10 log1p sqrt", low=0.05, high=5),
    **named("acosh", low=1.05, high=5),
    **named("add subtract multiply divide atan2 hypot logaddexp copysign", "a1c bc"),
    **named("maximum minimum fmod remainder", "abc c"),
    **named("pow", "ab b", low=0.2),
    **named("tril triu"),
    **named("matmul", "1ab cbd"),
    **named("dot", "a a"),
    "floor_divide": Case(uop.floor_divide, lambda x, y: (x / y).floor(), "ab b"),
    "trunc_divide": Case(uop.trunc_divide, lambda x, y: (x / y).trunc(), "ab b"),
    "clip": either(lambda xp, x, a, b: xp.clip(x, -abs(a), abs(b)), "ab b a1"),
    "where": either(lambda xp, x, y: xp.where(x > y, x * x, y), "ab b"),
    "astype": Case(lambda x: uop.astype(x, uop.float64), torch.clone),
    "asarray": Case(lambda x, y: uop.asarray([x, y]), lambda x, y: torch.stack([x, y]), "a a"),
    "full": Case(lambda x: uop.full((2, 3), x[0]), lambda x: x[0].expand(2, 3), "a"),
    "full_like": Case(lambda x: uop.full_like(x, x[0]), lambda x: x[0].expand(x.shape), "a"),
    **along("sum"),
    **along("mean"),
    **along("prod", has_zeros=True),
    **along("max", torch.amax, has_zeros=True),
    **along("min", torch.amin, has_zeros=True),
    **along("var", lambda x, axis: x.var(axis, correction=0)),
    **along("std", lambda x, axis: x.std(axis, correction=0)),
    **along("cumsum"),
    **along("cumulative_sum", torch.cumsum),
    **along("cumprod", has_zeros=True),
    **along("cumulative_prod", torch.cumprod),
    **along("sort", lambda x, axis: x.sort(axis).values),
    **along("diff", lambda x, axis: x.diff(dim=axis)),
    **along("flip", lambda x, axis: x.flip(axis)),
    **along("squeeze", operands="a1b"),
    **along("expand_dims", torch.unsqueeze),
    "topk": either(lambda xp, x: xp.topk(x, 2).values),
    "unique_values": Case(uop.unique_values, sorted_flat, "ab"),
    **{
        name: Case(lambda x, name=name: getattr(uop, name)(x).values, sorted_flat, "ab")
        for name in ("unique_all", "unique_counts", "unique_inverse")
    },
    "reshape": either(lambda xp, x: xp.reshape(x.mT, (-1, x.shape[0]))),
    "permute_dims": Case(lambda x: uop.permute_dims(x, (1, 2, 0)), lambda x: x.permute(1, 2, 0)),
    "matrix_transpose": Case(uop.matrix_transpose, lambda x: x.mT),
    "moveaxis": either(lambda xp, x: xp.moveaxis(x, 0, 2)),
    "broadcast_to": either(lambda xp, x: xp.broadcast_to(x, (2, len(x), 3)), "a1"),
    "broadcast_arrays": Case(
        lambda *x: joined(uop, uop.broadcast_arrays(*x)),
        lambda *x: joined(torch, torch.broadcast_tensors(*x)),
        "a1 b",
    ),
    "meshgrid": either(lambda xp, *x: joined(xp, xp.meshgrid(*x, indexing="xy")), "a b"),
    "unstack": Case(lambda x: uop.unstack(x, axis=1)[1], lambda x: x[:, 1]),
    "concat": either(lambda xp, x, y: xp.concat([x, y, x], axis=1), "ab ac"),
    "stack": either(lambda xp, x, y: xp.stack([x, y, x], axis=1), "ab ab"),
    "pad": Case(lambda x: uop.pad(x, ((1, 0), (2, 1))), lambda x: TF.pad(x, (2, 1, 1, 0)), "ab"),
    "roll": either(lambda xp, x: xp.roll(x, (1, -2), (0, 2))),
    "tile": either(lambda xp, x: xp.tile(x, (2, 1, 2)), "ab"),
    "repeat": Case(lambda x: uop.repeat(x, 2, axis=1), lambda x: x.repeat_interleave(2, 1)),
    "take": Case(lambda x: uop.take(x, ROWS, axis=1), lambda x: x[:, ROWS]),
    "take_along_axis": Case(
        lambda x, y: uop.take_along_axis(x, (y > 0).astype(uop.int32), axis=1),
        lambda x, y: x.gather(1, (y > 0).long()),
        "ab ac",
    ),
    "einsum": either(lambda xp, *x: xp.einsum("iij,jk,k->ik", *x), "aab bc c"),
    "tensordot": Case(uop.tensordot, torch.tensordot, "abc bcd"),
    "vecdot": Case(uop.vecdot, torch.linalg.vecdot, "ab b"),
    "linalg.cross": both_linalg("cross", "a3 a3"),
    "linalg.diagonal": both_linalg("diagonal"),
    "linalg.norm": both_linalg("norm", "ab"),
    "linalg.outer": Case(uop.linalg.outer, torch.outer, "a b"),
    "linalg.trace": Case(uop.linalg.trace, torch.trace, "ab"),
    "linalg.matrix_power": either(lambda xp, x: xp.linalg.matrix_power(x, 3), "abb"),
    **norms("vector_norm", (1, 2, 3, 0.5, np.inf, -np.inf)),
    **norms("matrix_norm", ("fro", 1, -1, np.inf, -np.inf)),
}
NO_GRADIENT = """
    all any argmax argmin argsort bitcast count_nonzero equal greater greater_equal imag isfinite
    isin isinf isnan less less_equal nextafter nonzero not_equal searchsorted signbit
    bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    logical_and logical_not logical_or logical_xor
    arange empty empty_like eye from_dlpack linspace ones ones_like zeros zeros_like
    Tensor __array_namespace_info__ broadcast_shapes can_cast finfo iinfo isdtype result_type
    checkpoint custom_vjp grad jit load no_grad realize save value_and_grad vmap
"""
NEEDS_DATA = [name for name in CASES if name.startswith("unique")]


def test_each_function_is_compared_or_is_known_to_pass_no_gradient():
    functions = {name: getattr(uop, name) for name in uop_tensor.__all__ if "complex" not in name}
    for name in uop.linalg.__all__:
        if getattr(uop.linalg, name) not in functions.values():
            functions[f"linalg.{name}"] = getattr(uop.linalg, name)
    names = {name for name, function in functions.items() if callable(function)}
    assert names - set(NO_GRADIENT.split()) == set(CASES)


def drawn(case, draw, rng):
    sizes = {"1": 1, "3": 3} | {letter: draw(st.integers(2, 5)) for letter in "abcd"}
    shapes = [[sizes[axis] for axis in axes] for axes in case.operands.split()]
    arrays = [rng.uniform(case.low, case.high, shape) for shape in shapes]
    return [x * (rng.random(x.shape) > 0.25) if case.has_zeros else x for x in arrays]


def loss_of(function, convert):
    """It is not linear, so that a linear function has a second derivative too."""

    def loss(*args):
        result = function(*args)
        weights = convert(weights_like(result.shape))
        return (result * weights + result * result * 0.1).sum()

    return loss


def gradients_by_torch(case, arrays, order):
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    value = loss_of(case.theirs, torch.tensor)(*leaves)
    for _ in range(order):
        value = value + 0 * leaves[0].sum()
        found = torch.autograd.grad(value, leaves, create_graph=True, materialize_grads=True)
        value = loss_of(lambda *x: joined(torch, x), torch.tensor)(*found)
    return found


def gradient_function(case, count, order):
    if order == 1:
        return uop.grad(loss_of(case.ours, uop.asarray), range(count))
    lower = gradient_function(case, count, order - 1)
    return uop.grad(loss_of(lambda *x: joined(uop, lower(*x)), uop.asarray), range(count))


def compare(name, count, order):
    def check(draw, rng):
        arrays = drawn(CASES[name], draw, rng)
        found = gradient_function(CASES[name], len(arrays), order)(*arrays)
        for pair in zip(found, gradients_by_torch(CASES[name], arrays, order), strict=True):
            assert_near(*pair, name, 1e-8)

    for_draws(count, check)


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_is_that_of_pytorch(name):
    compare(name, 1, order=1)


@pytest.mark.parametrize("name", CASES)
def test_a_second_derivative_is_that_of_pytorch(name):
    with uop.options(device="interp"):
        compare(name, 1, order=2)


@pytest.mark.parametrize("name", [name for name in CASES if name not in NEEDS_DATA])
def test_a_batch_of_gradients_is_that_of_pytorch(name):
    case, rng = CASES[name], np.random.default_rng(0)
    examples = [drawn(case, lambda sizes: 3, rng) for _ in range(2)]
    batches = [np.stack(operand) for operand in zip(*examples, strict=True)]
    with uop.options(device="interp"):
        found = uop.vmap(gradient_function(case, len(batches), 1))(*batches)
    for n, arrays in enumerate(examples):
        for ours, theirs in zip(found, gradients_by_torch(case, arrays, 1), strict=True):
            assert_near(ours[n], theirs, name, 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_compiled_derivatives_are_those_of_pytorch_at_many_shapes(name, order):
    compare(name, 6, order)


@pytest.mark.parametrize("name", ["cumprod", "prod", "tanh", "sort"])
def test_a_third_derivative_is_that_of_pytorch(name):
    with uop.options(device="interp"):
        compare(name, 1, order=3)
