"""The methods of a tensor that give a view of it, in NumPy's spelling."""

from __future__ import annotations

from typing import Any, Self

from uop.errors import AxisError, ShapeError
from uop.ir import Ops, tensors
from uop_tensor import shapes, views
from uop_tensor.gradients.methods import Gradients
from uop_tensor.reduction_methods import Reductions
from uop_tensor.shapes import Axes, ShapeLike, shown
from uop_tensor.tracing.trace import ACTIVE
from uop_tensor.views import Step


class Movements(Reductions, Gradients):
    __slots__ = ()

    def _moved(self, *steps: Step) -> Self:
        cell, view = self._cell.current(), self._view + steps
        if len(view) > views.MAX_STEPS and ACTIVE.get() is None:
            view = views.shortened(cell.version.shape, view)
        return self._over(cell, view)

    def reshape(self, *shape: ShapeLike, copy: bool | None = None) -> Self:
        """A view wherever NumPy's would be one, and else a copy."""
        new = shapes.parse_reshape(self._dims, shape[0] if len(shape) == 1 else shape)  # type: ignore[arg-type]
        if not copy and views.can_reshape(self._cell.current().version.shape, self._view, new):
            return self._moved(Step(Ops.RESHAPE, new))
        if copy is False:
            raise ShapeError(
                f"this view of shape {shown(self._dims)} needs a copy to become {shown(new)}"
            )
        return self._map(tensors.reshape, new)

    def ravel(self) -> Self:
        """The elements along one axis: a view if they are contiguous and in order, else a copy."""
        is_view = views.is_contiguous(self._cell.current().version.shape, self._view)
        return self.reshape(-1, copy=not is_view)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        """A copy with one axis in place of these two and those between them."""
        dims = self._dims or (1,)
        first, last = (shapes.parse_axis(axis, dims, "flatten") for axis in (start_dim, end_dim))
        if first > last:
            raise AxisError(f"flatten cannot start at axis {start_dim} and end at {end_dim}")
        if last - first + 1 == len(dims):
            return self._map(tensors.flatten)
        joined = tensors.product(dims[first : last + 1])
        return self._map(tensors.reshape, (*dims[:first], joined, *dims[last + 1 :]))

    def squeeze(self, axis: Axes = None) -> Self:
        """A view without the given axes of size 1, or without all such axes."""
        return self._moved(views.squeezed(self._dims, axis))

    def transpose(self, *axes: ShapeLike) -> Self:
        """Reorder the axes, or reverse them if none are given."""
        if len(axes) == 2 and (len(self._dims) != 2 or axes not in ((1, 0), (-1, -2))):
            raise AxisError(
                f"transpose{axes} reorders all axes in NumPy and swaps two in PyTorch. Use "
                "uop.permute_dims(x, axes), x.swapaxes(a, b), or x.mT for the last two."
            )
        order: Any = axes[0] if len(axes) == 1 else axes or None
        order = range(len(self._dims))[::-1] if order is None else order
        return self._moved(views.permuted(self._dims, order, "transpose"))

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """A view with two axes exchanged."""
        a, b = (shapes.parse_axis(axis, self._dims, "swapaxes") for axis in (axis1, axis2))
        order = [{a: b, b: a}.get(axis, axis) for axis in range(len(self._dims))]
        return self._moved(views.permuted(self._dims, order, "swapaxes"))

    @property
    def T(self) -> Self:  # noqa: N802
        """The transposed view of a tensor that has at most two axes."""
        if len(self._dims) > 2:
            raise ShapeError(
                f".T is for matrices, not the shape {shown(self._dims)}. "
                "Use .mT or uop.permute_dims."
            )
        return self.transpose()

    @property
    def mT(self) -> Self:  # noqa: N802
        """A view with the last two axes exchanged."""
        if len(self._dims) < 2:
            raise ShapeError(f".mT needs at least two axes, not the shape {shown(self._dims)}")
        return self.swapaxes(-1, -2)
