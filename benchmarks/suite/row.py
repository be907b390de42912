"""What a row of the benchmark is, and the inputs that rows are made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

LIBRARIES = {
    "uop": "uop",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "compiled": "torch.compile",
    "jax": "JAX",
    "tinygrad": "tinygrad",
    "numba": "Numba",
    "taichi": "Taichi",
}
PEERS = tuple(LIBRARIES)[1:]
ARRAY_PEERS = ("numpy", "torch", "compiled", "jax", "tinygrad")
NETWORK_PEERS = ARRAY_PEERS[1:]

Form = Literal["traced", "eager", "gradient", "kernel", "model"]
"""How a program is run. A gradient's last input is the cotangent of the program's result."""


class Input(NamedTuple):
    shape: tuple[int, ...]
    draw: Callable[[np.random.Generator, tuple[int, ...]], Any]


class Row(NamedTuple):
    name: str
    size: str
    program: str
    inputs: tuple[Input, ...]
    flops: float = 0
    """The adds and multiplies that the plain algorithm needs, where they could be the limit."""
    read: float | None = None
    """The least bytes that a call reads. By default, its inputs."""
    peers: tuple[str, ...] = ARRAY_PEERS
    too_slow: tuple[str, ...] = ()
    """Those of the peers that are not run, since they would take seconds or compile for minutes."""
    form: Form = "traced"
    settings: Mapping[str, Any] = {}
    """Keywords of the program."""
    out: tuple[tuple[int, ...], str] | None = None
    """The shape and dtype of the array that a kernel is given first, to fill."""
    reference: Literal["numpy", "torch"] = "numpy"
    """NumPy's program in float64, or else PyTorch's own result."""
    tolerance: float = 1e-4
    """Of the largest expected value."""
    outliers: float = 0.0
    """The share of elements that may differ, where a rounding decides a branch."""
    kind: str = ""

    def draw(self) -> list[Any]:
        generator = np.random.default_rng(0)
        return [draw(generator, shape) for shape, draw in self.inputs]


def normal(*shape: int, scale: float = 1.0) -> Input:
    return Input(shape, lambda random, shape: scale * random.standard_normal(shape, np.float32))


def uniform(*shape: int, low: float = 0.0, high: float = 1.0) -> Input:
    return Input(shape, lambda random, shape: low + (high - low) * random.random(shape, np.float32))


def integers(*shape: int, below: int, dtype: str = "int64") -> Input:
    return Input(shape, lambda random, shape: random.integers(0, below, shape, dtype))


def permutation(length: int, dtype: str = "int64") -> Input:
    return Input((length,), lambda random, _: random.permutation(length).astype(dtype))


def by(*sizes: int) -> str:
    return " x ".join(map(str, sizes))
