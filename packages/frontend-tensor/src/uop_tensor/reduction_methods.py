"""The methods of a tensor that reduce it, in NumPy's spelling."""

from __future__ import annotations

from typing import Never, Self

from uop.ir import Ops
from uop_tensor.base import TensorBase
from uop_tensor.graphs import reductions
from uop_tensor.shapes import Axes
from uop_tensor.unsupported import refuse_keywords


class Reductions(TensorBase):
    __slots__ = ()

    def sum(
        self, axis: Axes = None, dtype: object = None, *, keepdims: bool = False, **other: Never
    ) -> Self:
        """`uop.sum` of this tensor."""
        refuse_keywords(other, "sum")
        return self._map(reductions.total, Ops.ADD, axis, dtype, keepdims)

    def prod(
        self, axis: Axes = None, dtype: object = None, *, keepdims: bool = False, **other: Never
    ) -> Self:
        """`uop.prod` of this tensor."""
        refuse_keywords(other, "prod")
        return self._map(reductions.total, Ops.MUL, axis, dtype, keepdims)

    def mean(
        self, axis: Axes = None, dtype: object = None, *, keepdims: bool = False, **other: Never
    ) -> Self:
        """`uop.mean` of this tensor."""
        refuse_keywords(other, "mean")
        return self._map(reductions.mean, axis, dtype, keepdims)

    def var(
        self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False, **other: Never
    ) -> Self:
        """`uop.var` of this tensor, with `ddof` as the correction."""
        refuse_keywords(other, "var")
        return self._map(reductions.spread, axis, ddof, keepdims, False)

    def std(
        self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False, **other: Never
    ) -> Self:
        """`uop.std` of this tensor, with `ddof` as the correction."""
        refuse_keywords(other, "std")
        return self._map(reductions.spread, axis, ddof, keepdims, True)

    def max(self, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Self:
        """`uop.max` of this tensor."""
        refuse_keywords(other, "max")
        return self._map(reductions.extreme, Ops.MAX, axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Self:
        """`uop.min` of this tensor."""
        refuse_keywords(other, "min")
        return self._map(reductions.extreme, Ops.MIN, axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False, **other: Never) -> Self:
        """`uop.argmax` of this tensor."""
        refuse_keywords(other, "argmax")
        return self._map(reductions.position_of_extreme, Ops.MAX, axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False, **other: Never) -> Self:
        """`uop.argmin` of this tensor."""
        refuse_keywords(other, "argmin")
        return self._map(reductions.position_of_extreme, Ops.MIN, axis, keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Self:
        """`uop.any` of this tensor."""
        refuse_keywords(other, "any")
        return self._map(reductions.truth, Ops.MAX, axis, keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False, **other: Never) -> Self:
        """`uop.all` of this tensor."""
        refuse_keywords(other, "all")
        return self._map(reductions.truth, Ops.MIN, axis, keepdims)

    def cumsum(self, axis: int | None = None, dtype: object = None, **other: Never) -> Self:
        """`uop.cumsum` of this tensor."""
        refuse_keywords(other, "cumsum")
        return self._map(reductions.running, Ops.ADD, axis, dtype)

    def cumprod(self, axis: int | None = None, dtype: object = None, **other: Never) -> Self:
        """`uop.cumprod` of this tensor."""
        refuse_keywords(other, "cumprod")
        return self._map(reductions.running, Ops.MUL, axis, dtype)
