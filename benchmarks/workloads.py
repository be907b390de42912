"""Array workloads, each written as the users of each library would write it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import torch
import torch.nn.functional as TF

import uop.nn.functional as F

Function = Callable[..., Any]


class Workload(NamedTuple):
    name: str
    shapes: tuple[tuple[int, ...], ...]
    uop: Function
    numpy: Function
    """Run on float64 copies, it is also the reference for every result."""
    torch: Function
    jax: Function
    target: float | None = None
    """The most that uop's time may be, over that of `against`."""
    against: str = "fastest"


def _matmul(m: int, k: int, n: int, *, target: float | None = None) -> Workload:
    def product(a: Any, b: Any) -> Any:
        return a @ b

    name, shapes = f"matmul {m}x{k}x{n}", ((m, k), (k, n))
    against = "numpy" if target else "fastest"
    return Workload(name, shapes, product, product, product, product, target, against)


def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + scipy.special.erf(x / math.sqrt(2)))


def _gelu_tanh(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / (x.var(axis=-1, keepdims=True) + 1e-5) ** 0.5 * weight + bias


def _jax_attention(q: Any, k: Any, v: Any) -> Any:
    return jax.nn.softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v


ROWS = (4096, 1024)
HEADS = (1, 12, 1024, 64)

WORKLOADS = (
    _matmul(1024, 1024, 1024, target=1.15),
    _matmul(1021, 1031, 1019, target=1.15),
    _matmul(509, 521, 503, target=1.15),
    _matmul(2003, 1999, 2011, target=1.15),
    _matmul(251, 257, 241, target=1.15),
    _matmul(16, 2048, 2048),
    _matmul(1, 4096, 4096),
    Workload(
        "linear with GELU 1024x768x3072",
        ((1024, 768), (3072, 768), (3072,)),
        lambda x, w, b: F.gelu(F.linear(x, w, b)),
        lambda x, w, b: _gelu(x @ w.T + b),
        lambda x, w, b: TF.gelu(TF.linear(x, w, b)),
        lambda x, w, b: jax.nn.gelu(x @ w.T + b, approximate=False),
    ),
    Workload(
        "attention 12x1024x64",
        (HEADS, HEADS, HEADS),
        F.scaled_dot_product_attention,
        lambda q, k, v: _softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v,
        TF.scaled_dot_product_attention,
        _jax_attention,
    ),
    Workload(
        "GELU 4096x1024",
        (ROWS,),
        F.gelu,
        _gelu,
        TF.gelu,
        lambda x: jax.nn.gelu(x, approximate=False),
        1.25,
    ),
    Workload(
        "GELU (tanh) 4096x1024",
        (ROWS,),
        lambda x: F.gelu(x, approximate="tanh"),
        _gelu_tanh,
        lambda x: TF.gelu(x, approximate="tanh"),
        jax.nn.gelu,
        1.25,
    ),
    Workload(
        "softmax 4096x1024",
        (ROWS,),
        lambda x: F.softmax(x, -1),
        _softmax,
        lambda x: TF.softmax(x, -1),
        jax.nn.softmax,
        1.25,
    ),
    Workload(
        "layer norm 4096x1024",
        (ROWS, ROWS[1:], ROWS[1:]),
        lambda x, w, b: F.layer_norm(x, ROWS[1:], w, b),
        _layer_norm,
        lambda x, w, b: TF.layer_norm(x, ROWS[1:], w, b),
        _layer_norm,
        1.25,
    ),
    Workload("sum 4096x1024", (ROWS,), lambda x: x.sum(), np.sum, torch.sum, jnp.sum, 1.25),
    Workload(
        "column sums 4096x1024",
        (ROWS,),
        lambda x: x.sum(axis=0),
        lambda x: x.sum(axis=0),
        lambda x: x.sum(dim=0),
        lambda x: x.sum(axis=0),
    ),
)
