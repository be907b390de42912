"""NumPy's attributes and methods that are other spellings of the package's functions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Never

import uop_tensor as functions  # It finds each at its first use, when `Tensor` exists.

if TYPE_CHECKING:
    from uop_tensor.tensor import Tensor, TensorLike


class NumpyMethods:
    __slots__ = ()

    @property
    def itemsize(self: Any) -> int:
        """The bytes of one element."""
        return int(self.dtype.itemsize)

    @property
    def nbytes(self: Any) -> int:
        """The bytes of all elements."""
        size: int = self.size * self.itemsize
        return size

    @property
    def real(self: Any) -> Tensor:
        """`uop.real` of this tensor."""
        return functions.real(self)

    @property
    def imag(self: Any) -> Tensor:
        """`uop.imag` of this tensor."""
        return functions.imag(self)

    def conj(self: Any) -> Tensor:
        """`uop.conj` of this tensor."""
        return functions.conj(self)

    def clip(self: Any, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
        """`uop.clip` of this tensor."""
        return functions.clip(self, min, max)

    def round(self: Any, decimals: int = 0) -> Tensor:
        """`uop.round` of this tensor."""
        return functions.round(self, decimals)

    def fill(self: Any, value: TensorLike) -> None:
        """`x[...] = value`."""
        self[...] = value

    def dot(self: Any, other: TensorLike, /) -> Tensor:
        """`uop.dot` of this tensor."""
        return functions.dot(self, other)

    def take(self: Any, indices: TensorLike, axis: int | None = None) -> Tensor:
        """`uop.take` of this tensor."""
        return functions.take(self, indices, axis)

    def repeat(self: Any, repeats: TensorLike, /, *, axis: int | None = None) -> Tensor:
        """NumPy's. The axis is a keyword, so that PyTorch's `x.repeat(2, 1)` is an error."""
        return functions.repeat(self, repeats, axis)

    def nonzero(self: Any) -> tuple[Tensor, ...]:
        """`uop.nonzero` of this tensor."""
        return functions.nonzero(self)

    def argsort(self: Any, axis: int | None = -1, **options: Any) -> Tensor:
        """`uop.argsort` of this tensor."""
        return functions.argsort(self, axis, **options)

    def sort(self: Any, *arguments: object, **keywords: object) -> Never:
        raise TypeError(
            "x.sort() works in place in NumPy, and gives values and indices in PyTorch. "
            "Use uop.sort(x) or uop.argsort(x)."
        )

    def searchsorted(self: Any, values: TensorLike, /, *options: Any, **named: Any) -> Tensor:
        """`uop.searchsorted` of this tensor."""
        return functions.searchsorted(self, values, *options, **named)

    def diagonal(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """A copy of the diagonal of two axes, which becomes the last axis."""
        matrices = functions.moveaxis(self, (axis1, axis2), (-2, -1))
        return functions.linalg.diagonal(matrices, offset=offset)

    def trace(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """The sum of the diagonal of two axes."""
        return NumpyMethods.diagonal(self, offset, axis1, axis2).sum(-1)
