"""`uop.nn.functional` against PyTorch's functions of the same names, in float64."""

import numpy as np
import pytest
import torch

import uop
import uop.nn.functional as F
from support.numpy_dtypes import BFLOAT16
from uop_conformance.comparisons import assert_close

pytestmark = pytest.mark.usefixtures("device")
ATTENTION = "scaled_dot_product_attention"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def is_float_array(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def check(name, arguments, keywords, dtype=np.float32, atol=2e-6):
    ours, theirs = [], []
    for value in arguments:
        given = value.astype(dtype) if is_float_array(value) else value
        exact = given.astype(np.float64) if is_float_array(value) else value
        ours.append(uop.asarray(given) if isinstance(value, np.ndarray) else value)
        theirs.append(torch.tensor(exact) if isinstance(value, np.ndarray) else value)
    expected = getattr(torch.nn.functional, name)(*theirs, **keywords).numpy().astype(dtype)
    ulps = 8 if dtype is np.float32 else 1
    assert_close(getattr(F, name)(*ours, **keywords), expected, ulps=ulps, atol=atol)


WIDE = np.float32([-1e4, -100, -5, -0.5, 0, 1e-3, 2, 100, 1e4])
QKV = [normal(2, 3, 5, 8), normal(2, 3, 7, 8), normal(2, 3, 7, 4)]
SOME_BLIND = np.tril(np.ones((5, 7), bool), -2)
CASES = {
    "linear": ("linear", [normal(2, 3, 17), normal(5, 17), normal(5)], {}),
    "linear of a vector": ("linear", [normal(17), normal(5, 17)], {}),
    "softmax": ("softmax", [normal(3, 37) * 50], {"dim": -1}),
    "softmax of columns": ("softmax", [normal(5, 3, 2)], {"dim": 0}),
    "softmax of nothing": ("softmax", [normal(3, 0)], {"dim": 1}),
    "layer_norm": ("layer_norm", [normal(3, 37), (37,), normal(37), normal(37) + 1], {}),
    "layer_norm of planes": ("layer_norm", [normal(2, 3, 5), (3, 5)], {"eps": 0.1}),
    "layer_norm of a constant": ("layer_norm", [np.ones((2, 8), np.float32), (8,)], {}),
    "gelu": ("gelu", [WIDE], {}),
    "gelu by tanh": ("gelu", [WIDE], {"approximate": "tanh"}),
    "sigmoid": ("sigmoid", [WIDE], {}),
    "embedding": ("embedding", [np.int32([[2, 0], [4, 2]]), normal(5, 3)], {}),
    "attention": (ATTENTION, QKV, {}),
    "causal attention": (ATTENTION, QKV, {"is_causal": True, "scale": 0.2}),
    "attention with a bias": (ATTENTION, [*QKV, normal(3, 1, 7)], {}),
    "queries that a mask blinds": (ATTENTION, [*QKV, SOME_BLIND], {}),
    "queries that a bias blinds": (ATTENTION, [*QKV, np.where(SOME_BLIND, 0, -np.inf)], {}),
    "attention to no keys": (ATTENTION, [normal(2, 8), normal(0, 8), normal(0, 4)], {}),
}


@pytest.mark.parametrize("case", CASES)
def test_float32_agrees_with_pytorch(case):
    check(*CASES[case])


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16], ids=["float16", "bfloat16"])
@pytest.mark.parametrize("case", ["linear", "softmax", "layer_norm", "gelu", "attention"])
def test_half_precision_is_rounded_once(case, dtype):
    check(*CASES[case], dtype)


@pytest.mark.parametrize("index", [-1, 200])
def test_an_embedding_refuses_an_index_that_names_no_row(index):
    with pytest.raises(IndexError, match=r"test_functional\.py"):
        F.embedding(uop.asarray([0, index], uop.int16), uop.ones((200, 2))).numpy()


def test_attention_drops_weights_and_scales_the_rest():
    uop.random.seed(0)
    q, k, v = uop.zeros((500, 1)), uop.zeros((8, 1)), uop.eye(8)
    weights = F.scaled_dot_product_attention(q, k, v, None, 0.75).numpy()
    assert np.unique(weights).tolist() == [0, 1 / 8 / 0.25]
    assert abs((weights == 0).mean() - 0.75) < 0.03
    assert not F.scaled_dot_product_attention(q, k, v, dropout_p=1).any()
