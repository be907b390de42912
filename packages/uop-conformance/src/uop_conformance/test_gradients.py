"""Gradients of tensor programs and of kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import uop
import uop.nn.functional as F
from uop import Tensor
from uop_conformance.comparisons import Results, close_to_interp
from uop_conformance.samples import normal, whole


def check(loss: Callable[..., Tensor], *arrays: NDArray[Any]) -> None:
    def gradients(*tensors: Tensor) -> Results:
        found = uop.grad(loss, argnums=tuple(range(len(tensors))))(*tensors)
        return {f"gradient by argument {number}": x for number, x in enumerate(found)}

    close_to_interp(gradients, *arrays, ulps=64)


def test_a_small_network() -> None:
    def loss(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return (F.softmax(uop.tanh(x @ weight / 8 + bias), dim=-1)[:, ::2] ** 2).sum()

    check(loss, normal(67, 45), normal(45, 67), normal(67))


@uop.kernel
def stencil(x: Any, scale: Any) -> Any:
    total = np.float32(0)
    for i in uop.parallel(range(1, len(x) - 1)):
        if x[i] > 0:
            total += (x[i - 1] - x[i + 1] * scale[i % 3]) ** 2
    return total


def test_parallel_iterations_that_read_the_same_elements() -> None:
    check(stencil, whole(301), whole(3))


@uop.kernel
def shrink(x: Any) -> None:
    for i in uop.parallel(len(x)):
        value = x[i]
        while abs(value) > 0.25:
            value = np.sin(value) / 2
        x[i] = value * x[i]


def test_a_loop_whose_length_depends_on_data_and_that_overwrites_its_input() -> None:
    def loss(x: Tensor) -> Tensor:
        shrink(x)
        return x.sum()

    check(loss, normal(131))


@uop.kernel
def deposit(grid: Any, weights: Any) -> None:
    for i in uop.parallel(len(weights)):
        grid[i * i % 7] += weights[i] * weights[i]
    for j in range(1, len(grid)):
        grid[j] += grid[j - 1] * grid[0] / 64


def test_atomics_and_then_a_serial_recurrence() -> None:
    def loss(weights: Tensor) -> Tensor:
        grid = uop.zeros(7)
        deposit(grid, weights)
        return grid[-1]

    check(loss, whole(131))
