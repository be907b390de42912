"""Checks the shapes and axes that users give, and makes operands' shapes agree.

A size has two forms: a `Dim` in a graph, and a number in Python, which is a symbol under `jit`.
Comparing numbers leaves guards, so code that is written for integers is right for symbols too.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from uop import dtypes
from uop.errors import AxisError, ShapeError, TraceError
from uop.ir import Dim, UOp, tensors
from uop.ir.node import as_node
from uop_tensor.tracing.scalars import Scalars
from uop_tensor.tracing.symbols import IntegerSymbol, symbol
from uop_tensor.tracing.trace import ACTIVE

Shape = tuple[Dim, ...]
ShapeLike = int | Sequence[int]
Axes = int | Sequence[int] | None


def _scalars() -> Scalars:
    trace = ACTIVE.get()
    if trace is None:
        raise TraceError("a size from a trace of jit is used outside that trace")
    return trace.scalars


def number(dim: Dim) -> int:
    """A size as Python code sees it."""
    return symbol(dim, _scalars()) if isinstance(dim, UOp) else dim


def numbers(shape: Shape) -> tuple[int, ...]:
    return tuple(map(number, shape))


def count(shape: Iterable[Dim]) -> int:
    """How many elements a shape has."""
    return number(tensors.product(shape))


def to_dim(size: int, low: int | None = None, high: Dim | None = None) -> Dim:
    """A number as a graph holds it. Limits that guards have shown become its bounds."""
    if not isinstance(size, IntegerSymbol):
        return size
    if not size.is_live:
        return int(size)
    node = size.node
    if low is not None and node.bounds.low < low:
        node = node.maximum(low)
    limit = high.bounds.high if isinstance(high, UOp) else high
    if limit is not None and node.bounds.high > limit:
        node = node.minimum(limit)
    return int(node.bounds.low) if node.bounds.low == node.bounds.high else node


def shown(value: Any) -> Any:
    """A size, or a shape, with its actual numbers, for a message."""
    if isinstance(value, tuple | list):
        return tuple(map(shown, value))
    return _scalars().peek(value) if isinstance(value, UOp) else value


def integer(value: Any, what: str) -> int:
    """Anything that Python takes as an index, but no bool. A symbol stays one."""
    if type(value) is int or type(value) is IntegerSymbol:
        return value  # type: ignore[return-value]
    if not isinstance(value, bool) and hasattr(value, "__index__"):
        return operator.index(value)
    raise TypeError(f"{what} must be an integer, not {type(value).__name__} {value!r}")


def integers(values: Any, what: str) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    several = isinstance(values, Sequence) or getattr(values, "ndim", 0) > 0
    return tuple([integer(value, what) for value in (values if several else (values,))])


def parse_shape(shape: ShapeLike, name: str) -> Shape:
    sizes = integers(shape, f"a size given to {name}")
    if any(size < 0 for size in sizes):
        raise ShapeError(f"{name} cannot make the shape {sizes}: a size is negative")
    dims = tuple([to_dim(size, low=0) for size in sizes])
    if math.prod(size or 1 for size in shown(dims)) > dtypes.index.max:
        raise ShapeError(f"{name} cannot make the shape {sizes}: it has over 2**63 elements")
    return dims


def parse_reshape(source: Shape, shape: ShapeLike) -> Shape:
    """The new shape, with its -1 worked out."""
    given = integers(shape, "a size given to reshape")
    sizes, total = list(given), count(source)
    unknown = [axis for axis, size in enumerate(sizes) if size < 0]
    if len(unknown) > 1 or any(sizes[axis] != -1 for axis in unknown):
        raise ShapeError(f"reshape takes at most one -1 and no other negative size, not {given}")
    known = math.prod(size for size in sizes if size >= 0)
    if (known == 0 or total % known != 0) if unknown else known != total:
        raise ShapeError(
            f"reshape cannot turn {shown(source)}, of {total} elements, into the shape {given}"
        )
    if unknown:
        sizes[unknown[0]] = total // known
    # No size is above the total, unless another is 0.
    most = to_dim(total) if as_node(to_dim(total)).bounds.low > 0 else None
    return tuple([to_dim(size, 0, most) for size in sizes])


def parse_axis(axis: Any, shape: Shape, name: str, extra: int = 0) -> int:
    """An axis from 0, of a tensor that has `extra` more axes than `shape`."""
    axis, rank = int(integer(axis, f"the axis of {name}")), len(shape) + extra
    if not -rank <= axis < rank:
        valid = f"from {-rank} to {rank - 1}" if rank else "none"
        raise AxisError(
            f"{name} got axis {axis} for a tensor of shape {shown(shape)}. "
            f"The valid axes are {valid}."
        )
    return int(axis % rank)


def parse_axes(axes: Axes, shape: Shape, name: str, extra: int = 0) -> tuple[int, ...]:
    """Distinct axes from 0, in the given order. `None` is all of them."""
    if axes is None:
        return tuple(range(len(shape)))
    given = integers(axes, f"the axis of {name}")
    parsed = tuple([parse_axis(axis, shape, name, extra) for axis in given])
    if len(set(parsed)) < len(parsed):
        raise AxisError(f"{name} got the axes {given}, which name one axis twice")
    return parsed


def replaced(shape: Sequence[Dim], axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def common_size(a: Dim, b: Dim) -> Dim | None:
    """If two sizes are equal in value, the one with the tighter bounds."""
    if a == b:
        return a
    if number(a) != number(b):
        return None
    return min(a, b, key=lambda dim: dim.bounds.high if isinstance(dim, UOp) else -1)


def broadcast_shape(shapes: Sequence[Shape], name: str) -> Shape:
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            old = result[axis]
            if size == 1 or old == 1:
                result[axis] = old if size == 1 else size
            elif (common := common_size(old, size)) is not None:
                result[axis] = common
            elif number(old) == 1:
                result[axis] = size
            elif number(size) != 1:
                listed = " and ".join(str(shown(shape)) for shape in shapes)
                raise ShapeError(
                    f"{name} cannot broadcast {listed}: {shown(old)} != {shown(size)}, "
                    "and neither is 1"
                )
    return tuple(result)


def align(source: Shape, shape: Shape, name: str) -> Shape:
    """`source` with as many axes as `shape`, and each size the very same as there, or else 1."""
    sizes: list[Dim] = [1] * (len(shape) - len(source))
    if len(source) <= len(shape):
        for size, wanted in zip(source, shape[len(sizes) :], strict=True):
            if size != 1 and common_size(size, wanted) is not None:
                sizes.append(wanted)
            elif number(size) == 1:
                sizes.append(1)
    if len(sizes) != len(shape) or len(source) > len(shape):
        raise ShapeError(f"{name} cannot broadcast {shown(source)} to {shown(shape)}")
    return tuple(sizes)


def stretch(x: UOp, shape: Shape, name: str) -> UOp:
    """`x` broadcast to exactly `shape`."""
    if x.shape == shape:
        return x
    return tensors.expand(tensors.reshape(x, align(x.shape, shape, name)), shape)


def broadcast(nodes: Sequence[UOp], name: str) -> Sequence[UOp]:
    """Operands for an elementwise op: each has the common shape, or is 0-d."""
    shapes = [node.shape for node in nodes if node.shape]
    if len(shapes) < 2 or shapes.count(shapes[0]) == len(shapes):
        return nodes
    shape = broadcast_shape(shapes, name)
    return [stretch(node, shape, name) if node.shape else node for node in nodes]


def along(line: UOp, axis: int, shape: Shape) -> UOp:
    """A 1-D node laid along one axis of `shape`, and repeated over the others."""
    return tensors.expand(
        tensors.reshape(line, replaced((1,) * len(shape), axis, shape[axis])), shape
    )


def coordinates(shape: Shape, axis: int) -> UOp:
    """Each element's index along one axis."""
    return along(tensors.iota(shape[axis]), axis, shape)
