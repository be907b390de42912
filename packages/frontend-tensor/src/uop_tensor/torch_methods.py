"""The methods that PyTorch's models use most, where NumPy gives the spelling no other meaning."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import uop_tensor as functions  # It finds each at its first use, when `Tensor` exists.
from uop_tensor.shapes import ShapeLike, integer, integers, parse_axis

if TYPE_CHECKING:
    from uop_tensor.tensor import Tensor, TensorLike


def _given(sizes: tuple[ShapeLike, ...], what: str) -> tuple[int, ...]:
    return integers(sizes[0] if len(sizes) == 1 else sizes, what)


class TorchMethods:
    __slots__ = ()

    def view(self: Any, *shape: ShapeLike) -> Tensor:
        """`reshape`, which must need no copy. For another dtype, use `uop.bitcast`."""
        sizes = _given(shape, "a size given to view (for a dtype, use uop.bitcast)")
        return functions.reshape(self, sizes, copy=False)

    def permute(self: Any, *axes: ShapeLike) -> Tensor:
        """`uop.permute_dims` of this tensor."""
        return functions.permute_dims(self, _given(axes, "an axis given to permute"))

    def unsqueeze(self: Any, dim: int) -> Tensor:
        """`uop.expand_dims` of this tensor."""
        return functions.expand_dims(self, dim)

    def expand(self: Any, *shape: ShapeLike) -> Tensor:
        """`uop.broadcast_to` of this tensor, where -1 keeps a size."""
        sizes = list(_given(shape, "a size given to expand"))
        for axis in range(-min(self.ndim, len(sizes)), 0):
            if sizes[axis] == -1:
                sizes[axis] = self.shape[axis]
        return functions.broadcast_to(self, sizes)

    def chunk(self: Any, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        """At most `chunks` views along an axis, of one size but for the last."""
        axis = parse_axis(dim, self._dims, "chunk")
        if integer(chunks, "the number of chunks") < 1:
            raise ValueError(f"chunk needs at least 1 chunk, not {chunks}")
        size, before = int(self.shape[axis]), (slice(None),) * axis
        step = -(-size // chunks)
        starts = range(0, size, step) if size else [0] * chunks
        return tuple(self[(*before, slice(start, start + step))] for start in starts)

    def masked_fill(self: Any, mask: TensorLike, value: TensorLike) -> Tensor:
        """A copy with `value` where `mask` is true."""
        return functions.where(mask, self._beside(value, self.dtype).astype(self.dtype), self)

    def numel(self: Any) -> int:
        """`x.size`."""
        size: int = self.size
        return size

    def clone(self: Any) -> Tensor:
        """`x.copy()`."""
        copy: Tensor = self.copy()
        return copy
