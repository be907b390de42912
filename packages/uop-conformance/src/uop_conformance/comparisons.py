"""Compares what a device computed with NumPy's arrays, with `interp`, and with CPython."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import uop
from uop.dtypes import as_dtype
from uop.ir import verify
from uop_conformance.samples import finfo

Results = Mapping[str, uop.Tensor]


def assert_same(
    tensor: uop.Tensor, expected: ArrayLike, note: str = "", *, signed_zeros: bool = True
) -> None:
    """The same shape, dtype and values, down to the sign of a zero. Any NaN equals any other."""
    found, wanted = tensor.numpy(), np.asarray(expected)
    assert (tensor.shape, found.shape) == (wanted.shape, wanted.shape), note
    assert (tensor.dtype.numpy, found.dtype) == (wanted.dtype, wanted.dtype), note
    if tensor.dtype.is_float:
        with np.errstate(invalid="ignore"):
            found, wanted = found.astype(np.float64), wanted.astype(np.float64)
        zeros = (wanted == 0) & (found == 0) & signed_zeros
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(wanted[zeros]), note)
    np.testing.assert_array_equal(found, wanted, note)


def assert_close(
    tensor: uop.Tensor, expected: ArrayLike, note: str = "", ulps: float = 8, atol: float = 0.0
) -> None:
    """The same shape and dtype, and floats within some units in the last place."""
    wanted = np.asarray(expected)
    if not as_dtype(wanted.dtype).is_float:
        assert_same(tensor, wanted, note)
        return
    assert (tensor.shape, tensor.dtype.numpy) == (wanted.shape, wanted.dtype), note
    limits = finfo(wanted.dtype)
    np.testing.assert_allclose(
        tensor.numpy().astype(np.float64),
        wanted.astype(np.float64),
        rtol=ulps * float(limits.eps),
        atol=atol + ulps * float(limits.smallest_subnormal),
        err_msg=note,
    )


def beside_interp(
    function: Callable[..., Results], *arrays: NDArray[Any]
) -> list[tuple[str, uop.Tensor, NDArray[Any]]]:
    """Each named result on the current device, with its value on `interp`.

    The results are realized together, so those of one shape share a kernel.
    """

    def run() -> Results:
        results = function(*map(uop.asarray, arrays))
        uop.realize(*results.values())
        return results

    found = run()
    with uop.options(device="interp"):
        return [(name, found[name], wanted.numpy()) for name, wanted in run().items()]


def same_as_interp(function: Callable[..., Results], *arrays: NDArray[Any]) -> None:
    """Exactly, but for the sign of a zero, which depends on the order of a reduction."""
    for name, found, wanted in beside_interp(function, *arrays):
        assert_same(found, wanted, name, signed_zeros=False)


def close_to_interp(
    function: Callable[..., Results], *arrays: NDArray[Any], ulps: float = 16
) -> None:
    """Within some units in the last place of each result's largest element."""
    for name, found, wanted in beside_interp(function, *arrays):
        sizes = np.abs(wanted.astype(np.float64))
        largest = sizes.max(initial=0, where=np.isfinite(sizes))
        atol = ulps * float(finfo(wanted.dtype).eps) * largest
        assert_close(found, wanted, name, ulps=0, atol=atol)


def agree(function: Callable[..., Any], *args: Any, tolerance: float = 0.0) -> Any:
    """A kernel and CPython give the same result, and leave the same in their arguments.

    Returns the kernel's result.
    """
    kernel = function if isinstance(function, uop.Kernel) else uop.kernel(function)
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with uop.options(math="default" if tolerance else "strict"):
        verify(kernel.graph(*ours))
        found = kernel(*ours)
    with np.errstate(all="ignore"):
        expected = kernel.python(*theirs)
    _compare((found, ours), (expected, theirs), tolerance)
    return found


def _compare(found: Any, expected: Any, tolerance: float) -> None:
    if isinstance(expected, tuple | list):
        for ours, theirs in zip(found, expected, strict=True):
            _compare(ours, theirs, tolerance)
    elif not isinstance(expected, np.ndarray | np.generic | int | float):
        assert found == expected
    else:
        if isinstance(expected, np.ndarray):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if tolerance:
            np.testing.assert_allclose(found, np.asarray(expected), rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(found, expected)
