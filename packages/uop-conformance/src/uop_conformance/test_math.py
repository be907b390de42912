"""The elementary functions keep their documented bounds, whether native or decomposed."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

import uop
from uop import Tensor, dtypes
from uop.dtypes import DType
from uop_conformance.samples import finfo, operands

BOUNDS = {
    "exp2": 1,
    "log2": 1,
    "sin": 1,
    "exp": 2,
    "log": 2,
    "cos": 4,
    "tanh": 4,
    "erf": 4,
    "pow": 4,
}
"""In units of the last place of the true value."""


def _functions(x: Tensor, y: Tensor) -> list[NDArray[Any]]:
    results = [uop.pow(x, y) if name == "pow" else getattr(uop, name)(x) for name in BOUNDS]
    uop.realize(*results)
    return [result.numpy() for result in results]


def _errors(found: NDArray[Any], truth: NDArray[np.float64]) -> NDArray[np.float64]:
    """In last places. A wrong NaN, infinity or sign is infinitely wrong."""
    info = finfo(found.dtype)
    rounded, found = truth.astype(found.dtype).astype(np.float64), found.astype(np.float64)
    exponent = np.where(truth == 0, info.minexp, np.frexp(truth)[1] - 1)
    place = np.ldexp(1.0, np.maximum(exponent, info.minexp) - info.nmant)
    errors: NDArray[np.float64] = np.abs(found - truth) / place
    errors[np.isnan(errors) | (np.signbit(found) != np.signbit(truth))] = np.inf
    errors[(np.isinf(rounded) & (found == rounded)) | (np.isnan(truth) & np.isnan(found))] = 0
    return errors


@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
def test_each_function_is_within_its_bound(dtype: DType) -> None:
    x, y = operands(dtype)
    found = _functions(uop.asarray(x), uop.asarray(y))
    # In float64 the oracle has no digits to spare, and may itself be one place off.
    slack = 1 if dtype is dtypes.float64 else 0
    wrong = []
    with uop.options(device="interp"), np.errstate(all="ignore"):
        truths = _functions(*(uop.asarray(each.astype(np.float64) * 1) for each in (x, y)))
        for (name, bound), values, truth in zip(BOUNDS.items(), found, truths, strict=True):
            errors = _errors(values, truth)
            if errors[at := errors.argmax()] > bound + slack:
                wrong.append(f"{name} at x={x[at]}, y={y[at]} is {values[at]}, not {truth[at]}")
    assert not wrong, "\n".join(wrong)
