"""Tensor programs that between them take every path of the GPU schedule, with NumPy's answers.

Inputs are small whole numbers, so sums are exact in any order.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import uop
import uop.nn.functional as F
from support.numpy_dtypes import BFLOAT16


class Case(NamedTuple):
    function: Callable
    inputs: tuple
    reference: Callable | None = None
    """On NumPy's arrays, where `function` itself does not run on them."""

    def check(self):
        found = self.function(*map(uop.asarray, self.inputs)).numpy()
        wide = [x.astype(np.float64 if x.dtype.kind in "fV" else x.dtype) for x in self.inputs]
        with np.errstate(invalid="ignore"):
            expected = np.asarray((self.reference or self.function)(*wide)).astype(found.dtype)
        assert found.shape == expected.shape
        np.testing.assert_allclose(found.astype(float), expected.astype(float), 1e-4, 2e-5)


def whole(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def factors(*shapes, dtype=np.float32):
    return tuple(whole(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(q, k, v, mask=True):
    """Rows that may attend to nothing are zero."""
    weights = softmax(np.where(mask, q @ k.mT / np.sqrt(q.shape[-1]), -np.inf))
    return np.nan_to_num(weights) @ v


def causal(q, k, v):
    return attention(q, k, v, np.tri(q.shape[-2], k.shape[-2], dtype=bool))


def layer_norm(x, weight):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + weight


def convolution(x, weight):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight)


def gather_gradient(table, rows, slopes):
    return uop.grad(lambda t: (t[rows] * slopes).sum())(table)


def add_at(table, rows, slopes):
    total = np.zeros_like(table)
    np.add.at(total, rows, slopes)
    return total


def assign(table, rows, values):
    table[rows] = values
    return table


def accumulate(total, a, b):
    total += a @ b
    return total


def product(a, b):
    return a @ b


ROWS = np.random.default_rng(0).integers(0, 9, 30)
LATE_KEYS = (np.arange(37) >= 3 * np.arange(14)[:, None]) & (np.arange(37) != 35)
"""Each row attends to later keys than the one before, and the last row to none."""

PLAIN = {
    "map with a tail": Case(lambda a, b: a * b + 1, factors((301,), (301,))),
    "broadcast": Case(lambda a, b: a + b, factors((13, 20), (20,))),
    "unaligned slices": Case(lambda a: a[1:, 1:] - a[:-1, :-1], factors((9, 21))),
    "transpose": Case(lambda a: a.T + 1, factors((12, 16))),
    "short sum": Case(lambda a: a.sum(), factors((31,))),
    "long variance": Case(lambda a: a.var(), factors((1301,))),
    "row sums": Case(lambda a: a.sum(axis=1), factors((9, 132))),
    "short rows": Case(lambda a: a.sum(axis=1), factors((70, 3))),
    "few long rows": Case(lambda a: a.max(axis=1), factors((2, 1132))),
    "column sums": Case(lambda a: a.sum(axis=0), factors((150, 12))),
    "two axes": Case(lambda a: a.sum(axis=(0, 2)), factors((15, 3, 28))),
    "argmax": Case(lambda a: a.argmax(axis=1), factors((5, 70))),
    "softmax": Case(F.softmax, factors((9, 37)), softmax),
    "layer norm": Case(
        lambda x, w: F.layer_norm(x, 40, w, w), factors((19, 40), (40,)), layer_norm
    ),
    "scan": Case(lambda a: uop.cumulative_sum(a, axis=0), factors((9, 21)), lambda a: a.cumsum(0)),
    "atomic scatter": Case(gather_gradient, (whole(9), ROWS, whole(30)), add_at),
    "scatter of rows": Case(assign, (whole(9, 20), ROWS, whole(30, 20))),
    "vector by matrix": Case(product, factors((1, 200), (200, 12))),
    "matrix by vector": Case(product, factors((12, 200), (200,))),
}
PRODUCTS = {
    "odd": Case(product, factors((19, 13), (13, 21))),
    "transposed, with a bias": Case(
        lambda a, b, c: a @ b.T + c, factors((20, 16), (24, 16), (24,))
    ),
    "batched": Case(lambda a, b: a.mT @ b, factors((3, 12, 14), (3, 12, 20))),
    "with a producer": Case(lambda a, b: (a + 1) @ (b * b), factors((17, 13), (13, 18))),
    "two at once": Case(lambda x, a, b: (x @ a) * (x @ b), factors((13, 17), (17, 20), (17, 20))),
    "in place": Case(accumulate, factors((13, 18), (13, 17), (17, 18))),
    "split sum": Case(product, factors((5, 600), (600, 4))),
    "int32": Case(product, factors((13, 17), (17, 12), dtype=np.int32)),
    "float64": Case(product, factors((13, 17), (17, 12), dtype=np.float64)),
    "bfloat16": Case(product, factors((19, 21), (21, 24), dtype=BFLOAT16)),
    "float16": Case(lambda a, b: a @ b.T, factors((16, 32), (16, 32), dtype=np.float16)),
    "convolution": Case(
        lambda x, w: F.conv2d(x, w, padding=1), factors((2, 3, 6, 5), (6, 3, 3, 3)), convolution
    ),
}
HEADS = factors((2, 11, 8), (2, 21, 8), (2, 21, 6))
ATTENTION = {
    "causal": Case(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), HEADS, causal),
    "masked": Case(
        F.scaled_dot_product_attention, (*factors((14, 9), (37, 9), (37, 5)), LATE_KEYS), attention
    ),
    "shared keys": Case(
        F.scaled_dot_product_attention, factors((3, 9, 8), (1, 13, 8), (1, 13, 8)), attention
    ),
    "by hand, where a masked row is NaN": Case(
        lambda q, k, v, mask: F.softmax(uop.where(mask, q @ k.T, -np.inf)) @ v,
        (*factors((14, 9), (37, 9), (37, 5)), LATE_KEYS),
        lambda q, k, v, mask: softmax(np.where(mask, q @ k.T, -np.inf)) @ v,
    ),
    "one query": Case(
        F.scaled_dot_product_attention, factors((2, 1, 8), (2, 45, 8), (2, 45, 6)), attention
    ),
}
CASES = PLAIN | PRODUCTS | {f"attention, {name}": case for name, case in ATTENTION.items()}
