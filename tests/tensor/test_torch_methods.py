"""The methods that are spelt as in PyTorch give its answers."""

import numpy as np
import pytest
import torch

import uop

ARRAY = np.arange(30, dtype=np.float32).reshape(2, 5, 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.view(-1, 3),
        lambda x: x.view((30,)),
        lambda x: x.permute(2, 0, 1),
        lambda x: x.unsqueeze(-1),
        lambda x: x[:, :1].expand(4, -1, 7, -1),
        lambda x: x.flatten(1),
        lambda x: x.flatten(0, -2),
        lambda x: x[0, 0, 0].flatten(),
        lambda x: x.chunk(2, dim=1)[1],
        lambda x: x.chunk(4, 1)[-1] * len(x.chunk(4, 1)),
        lambda x: x.masked_fill(x[0] > 7, -np.inf),
        lambda x: x.clone() * x.numel(),
    ],
)
def test_a_method_agrees(call):
    found = call(uop.asarray(ARRAY, device="interp")).numpy()
    np.testing.assert_array_equal(found, call(torch.tensor(ARRAY)).numpy(), strict=True)


def test_a_view_writes_through_or_is_refused():
    x = uop.asarray(ARRAY, device="interp")
    x.view(-1)[0] = 9
    assert x[0, 0, 0].item() == 9
    with pytest.raises(uop.ShapeError, match="needs a copy"):
        x.permute(2, 1, 0).view(-1)
    with pytest.raises(TypeError, match=r"use uop\.bitcast"):
        x.view(uop.int32)


def test_masked_fill_with_a_float_keeps_the_digits_of_the_other_integers():
    x = uop.asarray([2**40 + 1, 5])
    assert x.masked_fill(x == 5, 0.0).tolist() == [2**40 + 1, 0]
