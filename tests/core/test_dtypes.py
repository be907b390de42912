"""Dtypes, their conversions of numbers and their promotion, against NumPy."""

import itertools
import math
import pickle

import numpy as np
import pytest

from uop import dtypes
from uop.dtypes import as_dtype, bfloat16, float16, float32, float64, int8, int32, promote, uint8
from uop.errors import DTypeError


@pytest.mark.parametrize("dtype", dtypes.TENSOR_DTYPES, ids=str)
def test_a_dtype_is_found_by_its_name_and_by_numpys(dtype):
    for spec in (dtype, dtype.name, dtype.numpy, dtype.numpy.type):
        assert as_dtype(spec) is dtype
    assert (dtype.name, dtype.itemsize) == (dtype.numpy.name, dtype.numpy.itemsize)


def test_pythons_types_and_other_byte_orders_are_dtypes():
    found = [as_dtype(spec) for spec in (bool, int, float, ">i4")]
    assert found == [dtypes.bool_, dtypes.int64, float32, int32]


@pytest.mark.parametrize(
    "spec",
    [None, complex, "float8", "U3", 3, dtypes.index, float32.vec(4), float32.memory],
    ids=str,
)
def test_anything_else_is_refused_with_the_list_of_dtypes(spec):
    with pytest.raises(DTypeError, match=r"no dtype .*Use one of: bool, int8"):
        as_dtype(spec)


@pytest.mark.parametrize("dtype", dtypes.INTEGERS, ids=str)
def test_the_limits_of_integers_are_numpys(dtype):
    assert (dtype.min, dtype.max) == (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)


def test_vector_and_memory_forms_are_interned():
    assert float32.vec(8) is float32.vec(4).vec(8) is float32.memory.vec(8)
    assert float32.vec(8).vec(1) is float32.vec(8).scalar is float32.memory.scalar is float32
    for dtype in (float32, float32.vec(8), int8.memory, dtypes.index):
        assert pickle.loads(pickle.dumps(dtype)) is dtype
    with pytest.raises(DTypeError, match="at least 1 lane, not 0"):
        float32.vec(0)


def test_promotion_is_numpys_but_for_an_integer_with_a_float():
    for a, b in itertools.product(dtypes.TENSOR_DTYPES, repeat=2):
        if a.is_float != b.is_float:
            expected = (a if a.is_float else b).numpy
        elif {a, b} == {float16, bfloat16}:  # NumPy has no answer, and neither holds the other.
            expected = np.float32
        else:
            expected = np.promote_types(a.numpy, b.numpy)
        assert promote(a, b).numpy == expected, (a, b)


@pytest.mark.parametrize("dtype", [float16, bfloat16, float32], ids=str)
@np.errstate(all="ignore")
def test_floats_round_as_numpys_do(dtype):
    rng = np.random.default_rng(0)
    # Few digits make many ties. ml_dtypes rounds through float32, which holds these.
    digits = 27 if dtype is float32 else 13
    span = 42 if dtype is float16 else 149
    values = np.ldexp(rng.integers(-(2**digits), 2**digits, 4000), rng.integers(-span, span, 4000))
    values = np.append(values, [0.0, -0.0, -1e-300, 65519.99, 65520, math.inf, math.nan])
    expected = values.astype(dtype.numpy).astype(np.float64)
    assert [dtype.convert(x).hex() for x in values.tolist()] == [x.hex() for x in expected.tolist()]


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        (uint8, 300, 44),
        (uint8, -1, 255),
        (int8, 128, -128),
        (int8, True, 1),
        (int8, -2.9, -2),
        (int8, 1e9, 127),
        (uint8, -math.inf, 0),
        (int32, math.nan, 0),
        (dtypes.bool_, math.nan, True),
        (dtypes.bool_, -0.0, False),
        (float64, 10**400, math.inf),
        (float32, True, 1.0),
        (float32, 2**53 + 2**29 + 1, float(2**53 + 2**30)),  # Through float64 it would be a tie.
        (float32, np.float32(-0.0), -0.0),
        (float16, np.float32("nan"), math.nan),
        (float32, np.int64(3), 3.0),
        (int8, np.float32(1e9), 127),
    ],
    ids=lambda x: repr(x)[:20],
)
def test_a_number_converts_as_a_cast_does(dtype, value, expected):
    assert repr(dtype.convert(value)) == repr(expected)
