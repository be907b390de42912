"""NumPy's indexing: integers and slices give a view, and arrays then pick positions in that view.

Positions are clamped into range, so no index ever touches memory outside its tensor. One that had
to be clamped is a fault.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.ir import Dim, Fault, Ops, UOp, tensors
from uop.ir.node import as_node
from uop_tensor.graphs.arithmetic import checked
from uop_tensor.shapes import (
    Shape,
    along,
    broadcast_shape,
    count,
    integer,
    number,
    shown,
    stretch,
    to_dim,
)
from uop_tensor.tracing.symbols import Symbol
from uop_tensor.views import Step, View

_OUT_OF_RANGE = Fault("IndexError", "an index tensor holds a value that is out of range")


class Key(NamedTuple):
    view: View
    arrays: dict[int, Any]
    """For axes of the view, the indices along each: a node, or a NumPy array that is in range."""
    place: int
    """Where the axes of the arrays go among the view's other axes."""
    is_element: bool
    """Whether integers alone name one element, which NumPy copies."""


class _MaskAxis(NamedTuple):
    """Along one axis of a mask: where its true elements are, and its size."""

    indices: NDArray[np.intp] | UOp
    size: int


class _MaskScalar(NamedTuple):
    """A 0-d mask names no axis. It adds one of size 1, and picks from it once or never."""

    indices: NDArray[np.intp] | UOp


def is_basic(item: Any) -> bool:
    """Whether one part of a key only makes a view."""
    is_integer = isinstance(item, int | np.integer | Symbol) and not isinstance(item, bool)
    return is_integer or item is None or item is Ellipsis or isinstance(item, slice)


def host_items(item: Any) -> list[Any]:
    """What one part of a key stands for, if it is no tensor. A mask names several axes."""
    if not isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        return [item]
    array = np.asarray(item)
    if array.dtype.kind != "b":
        return [array]
    if not array.ndim:
        return [_MaskScalar(np.flatnonzero(array))]
    return list(map(_MaskAxis, array.nonzero(), array.shape))


def mask_items(shape: Sequence[int], positions: UOp) -> list[Any]:
    """What a boolean tensor stands for, given the row-major positions at which it is true.

    Its axes are neighbours, so a step along the last one reaches any of their elements.
    """
    positions = positions.cast(dtypes.index)
    if not shape:
        return [_MaskScalar(positions)]
    return list(map(_MaskAxis, [*[UOp.const(0)] * (len(shape) - 1), positions], shape))


def parse_key(shape: Shape, items: Sequence[Any]) -> Key:
    """`items` come from `host_items` or `mask_items`, or are the graphs of index tensors."""
    ellipses = sum(item is Ellipsis for item in items)
    named = len(items) - ellipses - sum(item is None or type(item) is _MaskScalar for item in items)
    if ellipses > 1:
        raise IndexError(f"an index can have one ellipsis, not {ellipses}")
    if named > len(shape):
        raise IndexError(f"{named} indices are too many for a tensor of shape {shown(shape)}")
    offsets: list[Dim] = [0] * len(shape)
    sizes, steps = list(shape), [1] * len(shape)
    flips: list[int] = []
    result: list[Dim] = []
    arrays: dict[int, Any] = {}
    picks: list[int] = []  # Which items are integers or arrays.
    axis = place = 0
    for position, item in enumerate(items):
        if item is None or item is Ellipsis:
            skipped = 0 if item is None else len(shape) - named
            result.extend((1,) if item is None else shape[axis : axis + skipped])
            axis += skipped
            continue
        if isinstance(item, slice):
            offsets[axis], sizes[axis], step = _parse_slice(item, shape[axis])
            steps[axis] = abs(step)
            flips.extend([axis] * (step < 0))
            result.append(sizes[axis])
        else:
            place = place if picks else len(result)
            picks.append(position)
            if isinstance(item, _MaskScalar):
                arrays[len(result)] = item.indices
                result.append(1)
                continue
            if isinstance(item, UOp | np.ndarray | _MaskAxis):
                arrays[len(result)] = _parse_array(item, axis, shape)
                result.append(shape[axis])
            else:
                offsets[axis], sizes[axis] = _parse_integer(item, axis, shape), 1
        axis += 1
    result.extend(shape[axis:])

    view: list[Step] = []
    if tuple(sizes) != shape:
        view.append(Step(Ops.SHRINK, tuple(sizes), tuple(steps), tuple(offsets)))
    if flips:
        view.append(Step(Ops.FLIP, tuple(sizes), tuple(flips)))
    if result != sizes:
        view.append(Step(Ops.RESHAPE, tuple(result)))
    are_adjacent = bool(picks) and picks[-1] - picks[0] == len(picks) - 1
    return Key(tuple(view), arrays, place if are_adjacent else 0, not result and not ellipses)


def _out_of_range(index: Any, axis: int, shape: Shape) -> IndexError:
    return IndexError(f"index {index} is out of range for axis {axis} of shape {shown(shape)}")


def _parse_integer(item: Any, axis: int, shape: Shape) -> Dim:
    if not hasattr(item, "__index__"):
        raise IndexError(
            "an index is an integer, a slice, None, ... or an array of integers or booleans, "
            f"not {type(item).__name__} {item!r}"
        )
    index, size = integer(item, "an index"), number(shape[axis])
    wrapped = index + size if index < 0 else index
    if not 0 <= wrapped < size:
        raise _out_of_range(index, axis, shape)
    return to_dim(wrapped, 0, to_dim(size - 1))


def _parse_slice(item: slice, dim: Dim) -> tuple[Dim, Dim, int]:
    """The lowest index, how many there are, and the step. Ends are clamped as Python's are."""
    step = 1 if item.step is None else int(integer(item.step, "the step of a slice"))
    if step == 0:
        raise ValueError("the step of a slice cannot be 0")
    if item.start is None and item.stop is None and abs(step) == 1:
        return 0, dim, step
    size = number(dim)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamp(end: Any, default: int) -> int:
        if end is None:
            return default
        given = integer(end, "the end of a slice")
        return max(given + size, low) if given < 0 else min(given, high)

    start = clamp(item.start, low if step > 0 else high)
    stop = clamp(item.stop, high if step > 0 else low)
    span = stop - start if step > 0 else start - stop
    if span <= 0:
        return 0, 0, 1
    length = (span + abs(step) - 1) // abs(step)
    first = start if step > 0 else start + (length - 1) * step
    length_dim = to_dim(length, 1, dim)
    step = 1 if length_dim == 1 else step
    least_reach = (as_node(length_dim).bounds.low - 1) * abs(step) + 1
    return to_dim(first, 0, to_dim(size - least_reach)), length_dim, step


def _parse_array(item: Any, axis: int, shape: Shape) -> Any:
    if isinstance(item, UOp):
        if not item.dtype.is_integer:
            raise IndexError(f"an index tensor must hold integers, not {item.dtype}")
        if number(shape[axis]) == 0 and count(item.shape) != 0:
            raise _out_of_range("of any value", axis, shape)
        return item
    if isinstance(item, _MaskAxis):
        if item.size != number(shape[axis]):
            raise IndexError(
                f"a mask of size {item.size} does not fit axis {axis} of shape {shown(shape)}"
            )
        return item.indices
    if item.size and item.dtype.kind not in "iu":
        raise IndexError(f"an index array must hold integers, not {item.dtype}")
    for index in (int(item.min()), int(item.max())) if item.size else ():
        if not -number(shape[axis]) <= index < number(shape[axis]):
            raise _out_of_range(index, axis, shape)
    return item.astype(np.int64)


class Picked(NamedTuple):
    positions: UOp
    """Row-major, and in range."""
    checks: list[tuple[UOp, Dim]]
    """Which indices are in range, and the size of their axis."""

    def guard(self, x: UOp) -> UOp:
        for ok, size in self.checks:
            detail = f" for an axis of size {size}" if isinstance(size, int) else ""
            x = checked(x, ok, _OUT_OF_RANGE, detail)
        return x


def pick(shape: Shape, arrays: dict[int, UOp], place: int, trusted: Sequence[int] = ()) -> Picked:
    """Where index arrays point. Those for the `trusted` axes are known to be in range.

    An array of dtype `index` comes from no user, and is taken as it is.
    """
    try:
        common = broadcast_shape([array.shape for array in arrays.values()], "indexing")
    except ValueError as error:
        raise IndexError(str(error)) from None
    others = [axis for axis in range(len(shape)) if axis not in arrays]
    sizes = [shape[axis] for axis in others]
    result = (*sizes[:place], *common, *sizes[place:])
    terms, checks = [], []
    for axis, size in enumerate(shape):
        stride = tensors.product(shape[axis + 1 :])
        if axis in arrays:
            index = arrays[axis]
            if index.dtype is not dtypes.index:
                index, ok = _wrap(index, size)
                checks.extend([] if axis in trusted else [(ok, size)])
            term = stretch(index * stride, common, "indexing")
            term = tensors.reshape(term, (*common, *(1,) * (len(others) - place)))
            terms.append(tensors.expand(term, result))
        else:
            rank = others.index(axis)
            rank += len(common) if rank >= place else 0
            terms.append(along(tensors.iota(size) * stride, rank, result))
    return Picked(sum(terms[1:], terms[0]), checks)


def _wrap(given: UOp, size: Dim) -> tuple[UOp, UOp]:
    """Indices from 0 that are in range, and which of them were so without clamping."""
    if given.dtype is dtypes.uint64:
        given = given.minimum(dtypes.index.max)  # A larger one would turn negative, and wrap.
    index = given.cast(dtypes.index)
    if index.bounds.low >= 0:
        return index.minimum(size - 1).maximum(0), index < size
    # Without its sign a negative index is huge, and is the only kind that adding the size lowers.
    length = as_node(size)
    is_narrow = given.dtype.bits <= 32 and length.bounds.high <= dtypes.int32.max
    word = dtypes.uint32 if is_narrow else dtypes.uint64
    bits, end, last = (x.cast(word) for x in (given, length, (length - 1).maximum(0)))
    from_start = bits.minimum(bits + end)
    return from_start.minimum(last).cast(dtypes.index), from_start < end


def gather(x: UOp, picked: Picked) -> UOp:
    return picked.guard(tensors.gather(x, picked.positions))
