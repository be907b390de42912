"""Every exact op and every cast, on every dtype, on special values and on random bits."""

from __future__ import annotations

import numpy as np
import pytest

import uop
from uop import Tensor, dtypes
from uop.dtypes import DType
from uop.runtime.description import Description
from uop_conformance.comparisons import Results, assert_same, beside_interp, same_as_interp
from uop_conformance.samples import normal, operands

_COMPARISONS = "equal not_equal less less_equal maximum minimum"
_ARITHMETIC = "add subtract multiply floor_divide remainder fmod"
_BITWISE = "bitwise_and bitwise_or bitwise_xor"
_SHIFTS = "bitwise_left_shift bitwise_right_shift"
_ROUNDINGS = "floor ceil trunc round"


def _ops(x: Tensor, y: Tensor) -> dict[str, Tensor]:
    if x.dtype.is_bool:
        unary, binary = "logical_not", f"{_COMPARISONS} {_BITWISE}"
    elif x.dtype.is_float:
        unary = f"negative abs sqrt isnan isinf signbit {_ROUNDINGS}"
        binary = f"{_COMPARISONS} {_ARITHMETIC} divide copysign"
    else:
        unary = "negative abs sign bitwise_invert"
        binary = f"{_COMPARISONS} {_ARITHMETIC} {_BITWISE} {_SHIFTS} trunc_divide"
    results = {name: getattr(uop, name)(x) for name in unary.split()}
    results |= {name: getattr(uop, name)(x, y) for name in binary.split()}
    results["where"] = uop.where(x < y, y, x)
    if not x.dtype.is_bool:
        results |= {"literal": x * 3 - 1, "lowest": uop.where(x < y, x, x.dtype.min)}
        results["highest"] = uop.where(x < y, x, x.dtype.max)
    if x.dtype in dtypes.INTEGERS:
        results |= {f"// {n}": x // n for n in (7, 8)} | {f"% {n}": x % n for n in (10, 16)}
        results["wrapping"] = (x + 1 > x) ^ (x * y // 2 > 0)
    return results


@pytest.mark.parametrize("dtype", dtypes.TENSOR_DTYPES, ids=str)
def test_ops_and_casts_are_exact(dtype: DType, description: Description) -> None:
    def compute(x: Tensor, y: Tensor) -> Results:
        results = _ops(x, y)
        for other in dtypes.TENSOR_DTYPES:
            if other in description.dtypes and other is not dtype:
                results[f"cast to {other}"] = uop.astype(x, other)
                if other.bits == dtype.bits and not (other.is_bool or dtype.is_bool):
                    results[f"bitcast to {other}"] = uop.bitcast(x, other)
        return results

    with uop.options(math="strict"):
        compared = beside_interp(compute, *operands(dtype))
    wrong = []
    for name, found, wanted in compared:
        try:
            assert_same(found, wanted, name, signed_zeros=name not in ("maximum", "minimum"))
        except AssertionError as error:
            wrong.append(str(error))
    assert not wrong, "\n".join(wrong)


def test_strict_math_rounds_a_product_before_it_is_added() -> None:
    x, y = normal(1001), normal(1001, seed=1)
    with uop.options(math="strict"):
        found = uop.asarray(x) * uop.asarray(y) - uop.asarray(x * y)
    assert_same(found, np.zeros_like(x))


def test_a_seed_gives_the_same_random_numbers() -> None:
    def draw() -> Results:
        uop.random.seed(7)
        return {"whole": uop.random.randint(0, 1000, (1001,)), "real": uop.random.uniform((1001,))}

    same_as_interp(draw)
