"""`einsum` and `norm`, which the standard leaves to NumPy."""

import numpy as np
import pytest

import uop
from uop_conformance.comparisons import assert_close, assert_same

SIZES = {"i": 2, "j": 3, "k": 4, "l": 5, "J": 3, "z": 0}
SUBSCRIPTS = """
    ij,jk->ik ij,jk ji kJ jj jj->j iji->ji ij-> ij->ji i,j i,i ,ij ij,ij->ij lij,ljk->lki
    ijk,jkl->li ij,kl->i ij,jk,kl ij,kl,jk->li i,i,i->i ...j,...j ...ij,jk j...->...
    i...j,j...->i... iz,zk jj,jk->k
"""


def operand(term, dtype=np.float32):
    shape = [
        size for x in term.replace("...", ".") for size in ([SIZES[x]] if x != "." else [2, 1])
    ]
    return np.random.default_rng(len(term)).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("subscripts", SUBSCRIPTS.split())
def test_einsum_is_numpys(subscripts):
    arrays = [operand(term) for term in subscripts.partition("->")[0].split(",")]
    assert_close(uop.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays), ulps=0)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16])
def test_einsum_keeps_its_dtype_and_broadcasts_axes_of_one(dtype):
    a, b = operand("ijk", dtype)[:, :1], operand("jk", dtype)
    assert_same(uop.einsum("ijk,jk->i", a, b), np.einsum("ijk,jk->i", a, b))


def test_a_chain_is_multiplied_in_its_cheap_order():
    matrix, vector = uop.asarray(np.eye(200, dtype="f")), uop.asarray(np.ones(200, "f"))
    with uop.profile() as profile:
        assert uop.einsum("ij,jk,k->i", matrix, matrix, vector).tolist() == [1] * 200
    assert sum(launch.flops for launch in profile.launches) < 200**3 / 10


@pytest.mark.parametrize(
    ("order", "axis"), [(None, None), (None, 1), (1, -1), ("fro", (2, 0)), (np.inf, (2, 0))]
)
def test_norm_is_numpys(order, axis):
    array = operand("ijk")
    for keepdims in (False, True):
        expected = np.linalg.norm(array, order, axis, keepdims)
        assert_close(uop.linalg.norm(array, order, axis, keepdims), expected)


@pytest.mark.parametrize("order", [2, 1, 3])
def test_the_norm_of_zeros_has_a_gradient_of_zeros(order):
    gradient = uop.grad(lambda x: uop.linalg.vector_norm(x, ord=order))(uop.zeros(3))
    assert gradient.tolist() == [0, 0, 0]
