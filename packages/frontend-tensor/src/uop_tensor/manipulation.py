"""Functions that rearrange elements. Each gives a view wherever NumPy's does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Never

from uop.errors import AxisError, ShapeError
from uop.ir import Ops, tensors
from uop_tensor import shapes, views
from uop_tensor.graphs import joining
from uop_tensor.operands import device_among, dtype_beside
from uop_tensor.shapes import Axes, ShapeLike, parse_axes, parse_axis
from uop_tensor.tensor import Tensor, TensorLike, as_tensor, compute, from_graph
from uop_tensor.unsupported import refuse_keywords
from uop_tensor.views import Step


def reshape(x: TensorLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, of which one size may be -1."""
    return as_tensor(x).reshape(shape, copy=copy)


def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    """A view with the axes in the given order."""
    x = as_tensor(x)
    return x._moved(views.permuted(x._dims, axes, "permute_dims"))


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """A view with the last two axes swapped."""
    return as_tensor(x).mT


def moveaxis(x: TensorLike, source: ShapeLike, destination: ShapeLike, /) -> Tensor:
    """A view with some axes moved, and the others in their order."""
    x = as_tensor(x)
    moved, places = (parse_axes(axes, x._dims, "moveaxis") for axes in (source, destination))
    if len(moved) != len(places):
        raise AxisError(f"moveaxis cannot move the axes {source} to the places {destination}")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def expand_dims(x: TensorLike, /, axis: ShapeLike = 0) -> Tensor:
    """A view with new axes of size 1."""
    x, given = as_tensor(x), shapes.integers(axis, "the axis of expand_dims")
    shape = list(x._dims)
    for position in sorted(parse_axes(given, x._dims, "expand_dims", extra=len(given))):
        shape.insert(position, 1)
    return x._moved(Step(Ops.RESHAPE, tuple(shape)))


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """A view without the given axes of size 1, or without all of them."""
    return as_tensor(x).squeeze(axis)


def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """A view that is reversed along the given axes, or along all."""
    x = as_tensor(x)
    return x._moved(Step(Ops.FLIP, x._dims, parse_axes(axis, x._dims, "flip")))


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """A read-only view."""
    x, dims = as_tensor(x), shapes.parse_shape(shape, "broadcast_to")
    aligned = shapes.align(x._dims, dims, "broadcast_to")
    return x._moved(Step(Ops.RESHAPE, aligned), Step(Ops.EXPAND, dims))


def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    """Read-only views of one common shape."""
    parts = on_one_device(arrays)
    shape = shapes.broadcast_shape([part._dims for part in parts], "broadcast_arrays")
    return tuple(broadcast_to(part, shapes.numbers(shape)) for part in parts)


def broadcast_shapes(*given: ShapeLike) -> tuple[int, ...]:
    """The shape that tensors of these shapes have together."""
    dims = [shapes.parse_shape(shape, "broadcast_shapes") for shape in given]
    return shapes.numbers(shapes.broadcast_shape(dims, "broadcast_shapes"))


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along an axis."""
    x = as_tensor(x)
    return tuple(moveaxis(x, parse_axis(axis, x._dims, "unstack"), 0))


def on_one_device(arrays: Sequence[TensorLike]) -> list[Tensor]:
    """Tensors as they are, and the host's data on the device of the first."""
    device = device_among(arrays)
    return [
        x if isinstance(x, Tensor) else as_tensor(x, device, dtype_beside(x, arrays))
        for x in arrays
    ]


def _parts(arrays: Sequence[TensorLike], name: str, other: dict[str, Never]) -> list[Tensor]:
    refuse_keywords(other, name)
    parts = on_one_device(list(arrays))
    if not parts:
        raise ShapeError(f"{name} needs at least one tensor")
    return parts


def concat(arrays: Sequence[TensorLike], /, axis: int | None = 0, **other: Never) -> Tensor:
    """Tensors joined along an axis that they have, or flattened and joined if it is `None`."""
    return compute(lambda *parts: joining.concat(parts, axis), *_parts(arrays, "concat", other))


def stack(arrays: Sequence[TensorLike], /, axis: int = 0, **other: Never) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    return compute(lambda *parts: joining.stack(parts, axis), *_parts(arrays, "stack", other))


def pad(x: TensorLike, /, pad_width: Any, *, constant_values: TensorLike = 0) -> Tensor:
    """`pad_width` is one width, one `(before, after)`, or a `(before, after)` for each axis."""
    x = as_tensor(x)
    given = pad_width.tolist() if hasattr(pad_width, "tolist") else pad_width
    is_nested = isinstance(given, Sequence) and any(isinstance(row, Sequence) for row in given)
    rows = [shapes.integers(row, "a width of pad") for row in (given if is_nested else [given])]
    rows = rows * x.ndim if len(rows) == 1 else rows
    if len(rows) != x.ndim or any(
        len(row) not in (1, 2) or row[0] < 0 or row[-1] < 0 for row in rows
    ):
        raise ShapeError(
            f"pad needs a (before, after) of widths from 0 for each axis of {x.shape}, "
            f"not {pad_width}"
        )
    widths = [(row[0], row[-1]) for row in rows]
    return compute(lambda node, value: joining.pad(node, value, widths), x, constant_values)


def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """The slices at integer indices along an axis, or the elements of the flattened `x`."""
    x = as_tensor(x)
    if as_tensor(indices, x.device).dtype.is_bool:
        raise IndexError("take needs integer indices, not bool")
    if axis is None:
        return x.flatten()[indices,].copy()
    return x[(*(slice(None),) * parse_axis(axis, x._dims, "take"), indices)].copy()


def take_along_axis(x: TensorLike, indices: TensorLike, /, axis: int = -1) -> Tensor:
    """From each line along an axis, the elements at that line's indices."""
    x, indices = on_one_device([x, indices])
    line = parse_axis(axis, x._dims, "take_along_axis")
    if indices.ndim != x.ndim:
        raise ShapeError(
            f"take_along_axis needs as many axes in its indices {indices.shape} as in {x.shape}"
        )
    key = [indices] * x.ndim
    for position, size in enumerate(x._dims):
        if position != line:
            upright = shapes.replaced((1,) * x.ndim, position, size)
            key[position] = from_graph(tensors.reshape(tensors.iota(size), upright), x.device)
    return x[tuple(key)]
