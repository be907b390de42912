"""Functions that find elements, and sets.

Where a result's shape depends on data, that one number is computed and read at once. The result
itself is as lazy as any other.
"""

from __future__ import annotations

from typing import NamedTuple

from uop import dtypes
from uop.errors import ShapeError
from uop.ir import UOp, tensors
from uop_tensor.graphs.promotion import WEAK_TYPES
from uop_tensor.manipulation import concat, on_one_device, pad
from uop_tensor.operands import device_among
from uop_tensor.reading import realize
from uop_tensor.shapes import Axes
from uop_tensor.sorting import argsort, reordered, searchsorted, sort
from uop_tensor.tensor import Tensor, TensorLike, as_tensor, compute

_FEW_CANDIDATES = 32
"""`isin` compares with each of so many, which costs less than a search."""


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are not 0, in row-major order."""
    x = as_tensor(x)
    if x.ndim == 0:
        raise ShapeError("nonzero needs at least one axis. Use uop.reshape(x, (1,)).")
    rest, indices = x.astype(dtypes.bool_, copy=False)._true_positions("nonzero"), []
    for size in reversed(x.shape[1:]):
        rest, index = divmod(rest, size)
        indices.append(index)
    return rest, *reversed(indices)


def count_nonzero(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not 0. A NaN is not."""
    return as_tensor(x).astype(dtypes.bool_, copy=False).sum(axis, keepdims=keepdims)


def _unique(x: TensorLike, name: str) -> UniqueAll:
    x = as_tensor(x)
    x._decide_shape(name)
    order = argsort(x, axis=None)
    ordered = reordered(x.flatten(), order)
    realize(order, ordered)
    is_new = pad(ordered[1:] != ordered[:-1], (min(x.size, 1), 0), constant_values=True)
    starts = is_new._true_positions(name)
    ends = concat([starts, as_tensor([x.size], x.device)])[1:]

    def scattered(groups: UOp, order: UOp) -> UOp:
        unset = tensors.full(0, groups.dtype, x._dims)
        return tensors.assign(unset, order.cast(dtypes.index), groups)

    inverse = compute(scattered, is_new.cumsum() - 1, order)
    return UniqueAll(reordered(ordered, starts), reordered(order, starts), inverse, ends - starts)


def unique_all(x: TensorLike, /) -> UniqueAll:
    """The distinct values, where each first is, which of them each element is, and their counts."""
    return _unique(x, "unique_all")


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    found = _unique(x, "unique_counts")
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """The distinct values, and which of them each element is."""
    found = _unique(x, "unique_inverse")
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct values, in ascending order. Each NaN is distinct."""
    return _unique(x, "unique_values").values


def isin(x1: TensorLike, x2: TensorLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`."""
    device = device_among((x1, x2))
    if type(x2) in WEAK_TYPES:
        found = as_tensor(x1, device) == x2
    elif type(x1) in WEAK_TYPES:
        found = (as_tensor(x2, device) == x1).any()
    else:
        values, candidates = on_one_device((x1, x2))
        found = _is_among(values, candidates.flatten())
    return ~found if invert else found


def _is_among(values: Tensor, candidates: Tensor) -> Tensor:
    if candidates.size <= _FEW_CANDIDATES:
        return (values[..., None] == candidates).any(-1)
    line = sort(candidates)
    # Signed integers and uint64 have only a float in common. The last comparison is by value.
    are_integers = values.dtype.is_integer and line.dtype.is_integer
    places = searchsorted(line, values.astype(line.dtype) if are_integers else values)
    nearest = reordered(line, places.minimum(line.size - 1).flatten())
    return nearest.reshape(values.shape) == values
