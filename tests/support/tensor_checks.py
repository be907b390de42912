"""Comparisons of tensors with NumPy's arrays, and the dtypes to try them on."""

import ml_dtypes
import numpy as np

from uop_conformance.comparisons import assert_close, assert_same
from uop_conformance.samples import counting

__all__ = ["BFLOAT16", "DTYPES", "FLOATS", "INTEGERS", "assert_close", "assert_same", "counting"]

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(np.float16), BFLOAT16, np.dtype(np.float32), np.dtype(np.float64)]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]
