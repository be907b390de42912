"""Drawn programs of views and in-place writes, differentiated here and by PyTorch."""

import torch
from hypothesis import strategies as st

import uop
from support.against_torch import assert_near, examples, for_draws
from support.differences import weights_like

SIZE = 4
VIEWS = [
    lambda x: x[1:3],
    lambda x: x[::2],
    lambda x: x.T[:2],
    lambda x: x[:, 1::2].T,
    lambda x: x.reshape(2, 8)[:, 3:7],
    lambda x: x.reshape(4, 2, 2).swapaxes(0, 2)[1],
]
"""Each has the shape (2, 4). Values are copied before use, since PyTorch keeps no old version."""
WRITES = [
    lambda xp, view, value: view.__setitem__(..., value),
    lambda xp, view, value: view.__iadd__(value[0]),
    lambda xp, view, value: view.__setitem__(..., (view + 0) * value),
    lambda xp, view, value: view.__setitem__(1, value.sum(0)),
    lambda xp, view, value: view.__setitem__((slice(None), [3, 0]), value[:, :2]),
    lambda xp, view, value: view.__setitem__(value > 0.3, 0.5),
    lambda xp, view, value: view.__isub__(xp.cumsum(value, 1)),
]
STATEMENT = st.tuples(*[st.sampled_from(x) for x in (WRITES, VIEWS, VIEWS, (0, 1), (0, 1))])


def run(xp, program, x, y):
    pair, total = [x * 1, y * 1], 0
    for write, to, of, target, source in program:
        value = xp.sin(of(pair[source]) + 0)
        write(xp, to(pair[target]), value)
        total = total + (value * value).sum()
    return total + ((pair[0] * pair[1]) * xp.asarray(weights_like((SIZE, SIZE)))).sum()


@examples(4)
def test_first_and_second_derivatives_of_writes_through_views_are_those_of_pytorch(count):
    def check(draw, rng):
        program = draw(st.lists(STATEMENT, min_size=3, max_size=6))
        wrap = draw(st.sampled_from([lambda f: f, uop.checkpoint, uop.jit]))
        arrays = rng.normal(size=(2, SIZE, SIZE))
        leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
        first = torch.autograd.grad(run(torch, program, *leaves), leaves, create_graph=True)
        second = torch.autograd.grad((first[0] * first[1]).sum(), leaves)
        gradient = uop.grad(wrap(lambda x, y: run(uop, program, x, y)), (0, 1))
        found = gradient(*arrays)
        with uop.options(device="interp"):
            found += uop.grad(lambda *x: uop.multiply(*gradient(*x)).sum(), (0, 1))(*arrays)
        for pair in zip(found, first + second, strict=True):
            assert_near(*pair, tolerance=1e-9)

    for_draws(count, check)
