"""One compiled program serves every size, offset and scalar, with `jit` and without."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from uop_conformance.comparisons import assert_close, assert_same
from uop_conformance.samples import counting, normal, whole

PROGRAMS: dict[str, Callable[[Any, int], Any]] = {
    "elementwise": lambda x, n: x[:n, 300 - n :] * n,
    "rows": lambda x, n: x[:, :n].sum(axis=1),
    "columns": lambda x, n: x[n // 2 : n].max(axis=0),
    "everything": lambda x, n: x[:n, :n].sum(),
    "matmul": lambda x, n: x[:n, :45] @ x[:45, :n],
    "depth of a matmul": lambda x, n: x[:37, :n] @ x[:n, :67],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_size_is_given_at_run_time(name: str) -> None:
    array = whole(300, 300)
    x, compiled = uop.asarray(array), uop.jit(PROGRAMS[name])
    for n in (130, 1, 2, 31, 64, 257, 300):
        assert_same(compiled(x, n), PROGRAMS[name](array, n), f"n={n}", signed_zeros=False)


def test_a_slice_may_turn_out_empty() -> None:
    x, total = uop.asarray(counting(50)), uop.jit(lambda x, start: x[start:].sum())
    assert [total(x, start).item() for start in (48, 50, 70, -1)] == [97, 0, 0, 49]


def test_a_cache_grows_in_place_under_attention() -> None:
    rows = normal(70, 2, 1, 16)

    def decode() -> list[uop.Tensor]:
        cache = uop.zeros((2, 70, 16)).realize()

        @uop.jit
        def step(row: uop.Tensor, at: int) -> uop.Tensor:
            cache[:, at : at + 1] = row
            return F.scaled_dot_product_attention(row, cache[:, : at + 1], cache[:, : at + 1])

        return [step(uop.asarray(row), at) for at, row in enumerate(rows)]

    found = decode()
    with uop.options(device="interp"):
        for at, wanted in enumerate(decode()):
            assert_close(found[at], wanted.numpy(), f"step {at}", atol=1e-5)


def test_a_loop_over_sizes_stops_compiling_without_jit() -> None:
    for n in range(2, 12):
        with uop.profile() as profile:
            assert_same(uop.asarray(counting(n * 29)) * 5 - n, counting(n * 29) * 5 - n)
    assert not profile.compiles


def test_a_replay_of_several_launches_follows_new_arguments_and_state() -> None:
    state, expected = uop.zeros((33, 65)).realize(), np.zeros((33, 65), np.float32)

    @uop.jit
    def step(x: uop.Tensor, scale: float) -> uop.Tensor:
        state[...] += (x * scale).contiguous()[::-1]
        return state.sum(axis=0)

    arrays = [whole(33, 65, seed=seed) for seed in range(6)]
    totals = [step(uop.asarray(array), float(scale)) for scale, array in enumerate(arrays)]
    for scale, array in enumerate(arrays):
        expected += array[::-1] * scale
        assert_same(totals[scale], expected.sum(axis=0), signed_zeros=False)
