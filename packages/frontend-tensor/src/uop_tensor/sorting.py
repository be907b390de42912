"""Sorting, and searching what is sorted. Every sort is stable, and NaN is the largest value."""

from __future__ import annotations

from typing import Literal, NamedTuple, Never

from uop.errors import ShapeError
from uop.ir import UOp
from uop_tensor.gradients.history import history_of
from uop_tensor.graphs import ordering
from uop_tensor.graphs.promotion import Operand, common_dtype, convert, fits
from uop_tensor.operands import device_among, dtype_beside
from uop_tensor.shapes import integer, parse_axis
from uop_tensor.tensor import Tensor, TensorLike, as_tensor, compute
from uop_tensor.unsupported import refuse_keywords


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _lines(x: TensorLike, axis: int | None, name: str) -> tuple[Tensor, int]:
    x = as_tensor(x)
    return (x.flatten(), 0) if axis is None else (x, parse_axis(axis, x._dims, name))


def _order(x: Tensor, axis: int, descending: bool, k: int | None = None) -> Tensor:
    return x._map(ordering.stable_order, axis, descending, ordering.machine_of(x.device), k)


def reordered(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return compute(lambda node, at: ordering.reordered(node, at, axis), x, indices)


def argsort(
    x: TensorLike,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    **other: Never,
) -> Tensor:
    """The indices that sort `x` along an axis. Equal elements keep their order."""
    refuse_keywords(other, "argsort")
    return _order(*_lines(x, axis, "argsort"), descending)


def sort(
    x: TensorLike,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    **other: Never,
) -> Tensor:
    """A sorted copy. Each element's gradient goes back to where the element came from."""
    refuse_keywords(other, "sort")
    x, line = _lines(x, axis, "sort")
    machine, is_recorded = ordering.machine_of(x.device), history_of(x._cell.current()) is not None
    if not is_recorded and ordering.has_network(x._dims, line, machine):
        return x._map(ordering.sorted_values, line, descending, machine)
    return reordered(x, _order(x, line, descending), line)


def topk(x: TensorLike, /, k: int, axis: int = -1, *, largest: bool = True, **other: Never) -> TopK:
    """The `k` largest or smallest values along an axis, the most extreme first, and their indices.

    Of equal values, the earlier comes first.
    """
    refuse_keywords(other, "topk")
    (x, line), k = _lines(x, axis, "topk"), integer(k, "the k of topk")
    if not 0 <= k <= x.shape[line]:
        raise ShapeError(
            f"topk cannot take {k} elements along axis {axis} of the shape {x.shape}: "
            f"k must be from 0 to {x.shape[line]}"
        )
    is_argmax = k == 1 and largest
    indices = x.argmax(line, keepdims=True) if is_argmax else _order(x, line, largest, k)
    return TopK(reordered(x, indices, line), indices)


def searchsorted(
    x1: TensorLike,
    x2: TensorLike,
    /,
    side: Literal["left", "right"] = "left",
    sorter: TensorLike | None = None,
) -> Tensor:
    """Where each value of `x2` would go in the ascending 1-D `x1`, or in `x1[sorter]`."""
    line = as_tensor(x1, device_among([x2]), dtype_beside(x1, [x2]))
    if side not in ("left", "right"):
        raise ValueError(f'the side of searchsorted is "left" or "right", not {side!r}')
    if line.ndim != 1:
        raise ShapeError(f"searchsorted searches a 1-D tensor, not the shape {line.shape}")
    if sorter is not None:
        sorter = as_tensor(sorter, line.device)
        if sorter.shape != line.shape:
            raise ShapeError(
                f"a sorter of shape {sorter.shape} cannot order the shape {line.shape}"
            )
        line = line.take(sorter)

    def search(sorted_line: UOp, values: Operand) -> UOp:
        dtype = common_dtype((sorted_line, values))
        is_right = side == "right"
        if not isinstance(values, UOp) and not fits(values, dtype):
            values, is_right = (dtype.max, True) if values > 0 else (dtype.min, False)
        operands = convert(sorted_line, dtype), convert(values, dtype)
        return ordering.insertion_points(*operands, is_right=is_right)

    return compute(search, line, x2)
