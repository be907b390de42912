"""Comparisons of tensors with NumPy's arrays, and the dtypes to try them on."""

import ml_dtypes
import numpy as np

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(np.float16), BFLOAT16, np.dtype(np.float32), np.dtype(np.float64)]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]


def assert_same(tensor, expected, note=""):
    """The same shape, dtype and values, down to the sign of a zero. Any NaN equals any other."""
    found, expected = tensor.numpy(), np.asarray(expected)
    assert (tensor.shape, found.shape) == (expected.shape, expected.shape), note
    assert (tensor.dtype.numpy, found.dtype) == (expected.dtype, expected.dtype), note
    if expected.dtype in FLOATS:
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        zeros = (expected == 0) & (found == 0)
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), note)
    np.testing.assert_array_equal(found, expected, note)


def assert_close(tensor, expected, note="", ulps=8, atol=0.0):
    """The same shape and dtype, and floats within some units in the last place."""
    expected = np.asarray(expected)
    if expected.dtype not in FLOATS:
        assert_same(tensor, expected, note)
        return
    assert (tensor.shape, tensor.dtype.numpy) == (expected.shape, expected.dtype), note
    limits = ml_dtypes.finfo(expected.dtype)
    np.testing.assert_allclose(
        tensor.numpy().astype(np.float64),
        expected.astype(np.float64),
        rtol=ulps * float(limits.eps),
        atol=atol + ulps * float(limits.smallest_subnormal),
        err_msg=note,
    )


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
