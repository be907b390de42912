"""Seeded random kernels give exactly what CPython gives. A failure prints the kernel."""

from __future__ import annotations

import pytest

from uop_conformance.random_kernels import check_random_kernel


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_a_random_kernel_agrees_with_python(seed: int) -> None:
    check_random_kernel(seed, optimize=seed % 4 > 0)
