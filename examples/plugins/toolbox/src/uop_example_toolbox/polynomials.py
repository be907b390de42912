"""A frontend: `uop.polyval`. It takes and returns tensors without importing them."""

from collections.abc import Sequence
from typing import TypeVar

from uop import DTypeError, ShapeError
from uop.ir import UOp
from uop.runtime.arrays import LazyArray

Array = TypeVar("Array", bound=LazyArray)


def polyval(coefficients: Sequence[float], x: Array) -> Array:
    """The polynomial at each element of `x`, by Horner's rule. The highest power comes first."""
    graph = x.uop
    if not graph.dtype.is_float:
        raise DTypeError(f"polyval takes floats, not {graph.dtype}. Cast x with astype.")
    if len(coefficients) < 2:
        raise ShapeError(f"polyval needs at least 2 coefficients, not {len(coefficients)}")
    value = UOp.const(coefficients[0], graph.dtype)
    for coefficient in coefficients[1:]:
        value = value * graph + coefficient
    (result,) = x.__uop_commit__(reads=[x], writes=[], results=[value])
    return result
