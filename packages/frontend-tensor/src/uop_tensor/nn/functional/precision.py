"""Half precision is computed in float32 and rounded once: `rounded(f(wide(x)), x)`."""

from __future__ import annotations

from uop.dtypes import widened
from uop_tensor.elementwise import result_type
from uop_tensor.graphs.promotion import floating
from uop_tensor.tensor import Tensor


def wide(x: Tensor) -> Tensor:
    return x.astype(widened(floating(x.dtype)), copy=False)


def rounded(result: Tensor, *inputs: Tensor | None) -> Tensor:
    dtype = result_type(*(x for x in inputs if x is not None))
    return result.astype(floating(dtype), copy=False)
