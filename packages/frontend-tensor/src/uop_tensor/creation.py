"""Functions that make tensors. Constants and ranges take no memory until they are realized."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.errors import DTypeError, ShapeError
from uop.ir import Dim, Ops, UOp, tensors
from uop.plugins.registry import get_device
from uop.runtime.device import MESH_JOINER
from uop.settings import current_options
from uop_tensor import dlpack, gpu_sharing, host, shapes
from uop_tensor.graphs.arithmetic import build
from uop_tensor.graphs.promotion import convert
from uop_tensor.operands import device_named
from uop_tensor.shapes import ShapeLike
from uop_tensor.tensor import Tensor, TensorLike, as_tensor, compute, from_cell, from_graph
from uop_tensor.tracing.symbols import Symbol


def _dtype(given: object, default: DType) -> DType:
    return default if given is None else dtypes.as_dtype(given)


def asarray(
    obj: Any,
    /,
    dtype: object = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Copy the host's data, or with `copy=False` share its memory. A tensor is left as it is.

    `requires_grad` makes a new leaf, with no history.
    """
    if requires_grad:
        leaf = asarray(obj, dtype, device=device, copy=copy)
        return (leaf.detach() if leaf is obj or leaf.requires_grad else leaf).requires_grad_()
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if not isinstance(obj, Tensor) and gpu_sharing.is_on_gpu(obj):
        obj, copy = from_cell(*gpu_sharing.share_in(obj)), copy is not False
    if isinstance(obj, Tensor):
        result = obj.astype(wanted or obj.dtype, copy=False).to(device or obj.device)
        if copy is False and result is not obj:
            raise ValueError(
                f"copy=False cannot turn {obj.dtype} on {obj.device} into {result.dtype} on "
                f"{result.device}"
            )
        return result.copy() if copy else result
    if copy is False:
        return _share(obj, wanted, device_named(device))
    return as_tensor(obj, device, wanted)


def _share(obj: Any, dtype: DType | None, device: str) -> Tensor:
    is_producer = hasattr(obj, "__dlpack__") and not isinstance(obj, np.generic)
    try:
        array = dlpack.to_array(obj) if is_producer else np.asarray(obj, copy=False)
    except ValueError:
        raise ValueError(f"copy=False cannot share the memory of a {type(obj).__name__}") from None
    if not host.can_share(array):
        raise ValueError("copy=False needs aligned elements in the machine's byte order")
    if dtype is not None and dtype.numpy != array.dtype:
        raise ValueError(f"copy=False cannot turn {array.dtype} into {dtype}")
    return from_cell(*host.share_in(array, device))


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over another library's memory, of any strides."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)[...]
    if gpu_sharing.is_on_gpu(x):
        return asarray(from_cell(*gpu_sharing.share_in(x)), device=device, copy=copy)
    array = dlpack.to_array(x, may_move=device is not None and copy is not False)
    return asarray(array, device=device, copy=copy or (copy is None and not host.can_share(array)))


def full(
    shape: ShapeLike, fill_value: TensorLike, dtype: object = None, *, device: str | None = None
) -> Tensor:
    """A tensor with one value everywhere."""
    dims = shapes.parse_shape(shape, "full")
    return asarray(fill_value, dtype, device=device)._map(shapes.stretch, dims, "full")


def _filled(name: str, shape: ShapeLike, value: int, dtype: object, device: str | None) -> Tensor:
    if isinstance(shape, int) and isinstance(dtype, int):
        raise DTypeError(f"{name} takes a shape as one argument. Use {name}(({shape}, {dtype})).")
    constant = UOp.const(value, _dtype(dtype, dtypes.float32))
    return from_graph(tensors.expand(constant, shapes.parse_shape(shape, name)), device)


def zeros(shape: ShapeLike, dtype: object = None, *, device: str | None = None) -> Tensor:
    """A tensor of zeros, float32 by default."""
    return _filled("zeros", shape, 0, dtype, device)


def ones(shape: ShapeLike, dtype: object = None, *, device: str | None = None) -> Tensor:
    """A tensor of ones, float32 by default."""
    return _filled("ones", shape, 1, dtype, device)


def empty(shape: ShapeLike, dtype: object = None, *, device: str | None = None) -> Tensor:
    """A tensor to be written later. It starts as zeros."""
    return _filled("empty", shape, 0, dtype, device)


def full_like(
    x: TensorLike, /, fill_value: TensorLike, dtype: object = None, *, device: str | None = None
) -> Tensor:
    """One value everywhere, in the shape, dtype and device of `x`, and split as it is."""
    x = as_tensor(x)
    filled = full(x.shape, fill_value, _dtype(dtype, x.dtype), device=device or x.device)
    if MESH_JOINER in x.device and filled.device == x.device:
        return compute(tensors.placed_like, filled, x)
    return filled


def zeros_like(x: TensorLike, /, dtype: object = None, *, device: str | None = None) -> Tensor:
    """Zeros in the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: TensorLike, /, dtype: object = None, *, device: str | None = None) -> Tensor:
    """Ones in the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype, device=device)


def empty_like(x: TensorLike, /, dtype: object = None, *, device: str | None = None) -> Tensor:
    """`empty` in the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype, device=device)


def _real(value: Any, name: str) -> Scalar:
    number = value.item() if isinstance(value, np.generic | np.ndarray | Tensor) else value
    if not isinstance(number, int | float):
        raise TypeError(f"{name} takes real numbers, not {type(value).__name__} {value!r}")
    return number


def working_float(result: DType, device: str | None) -> DType:
    """float64, so that a result is rounded once, unless the device has none and floats suffice."""
    held = get_device(device).describe(current_options()).dtypes
    is_narrow = dtypes.float64 not in held and result.is_float
    return dtypes.float32 if is_narrow else dtypes.float64


def _progression(start: Scalar, step: Scalar, length: int, name: str, dtype: DType) -> UOp:
    line = tensors.iota(shapes.parse_shape(length, name)[0]).cast(dtype)
    if isinstance(step, Symbol) or step != 1:
        line = build(Ops.MUL, line, convert(step, dtype))
    if dtype.is_float or isinstance(start, Symbol) or start != 0:  # 0 times a step may be -0.0.
        line = build(Ops.ADD, line, convert(start, dtype))
    return line


def _with_element(line: UOp, position: Dim, value: Scalar) -> UOp:
    return tensors.iota(line.shape[0]).eq(position).where(convert(value, line.dtype), line)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: object = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Numbers from `start` in equal steps, up to but without `stop`."""
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (_real(value, "arange") for value in given)
    if step == 0:
        raise ValueError(f"arange cannot go from {start} to {stop} in steps of 0")
    if not isinstance(start + stop + step, float):
        line = _integer_range(start, stop, step)
        return from_graph(line.cast(_dtype(dtype, dtypes.int64)), device)
    result, steps = _dtype(dtype, dtypes.float32), (stop - start) / step
    if not abs(steps) < math.inf:
        raise ShapeError(f"arange from {start} to {stop} in steps of {step} has no length")
    has_start = start < stop if step > 0 else start > stop  # Even if the step dwarfs the span.
    length = max(math.ceil(steps), 1) if has_start else 0
    line = _progression(start, step, length, "arange", working_float(result, device))
    if abs(step) == math.inf or (start == 0 and math.copysign(1, start) < 0):
        line = _with_element(line, 0, start)  # Adding 0 steps to it would change it.
    return from_graph(line.cast(result), device)


def _integer_range(start: Any, stop: Any, step: Any) -> UOp:
    length = max((stop - start + step + (1 if step < 0 else -1)) // step, 0)
    if start > dtypes.index.max or stop > dtypes.index.max + 1:
        convert(start + max(length - 1, 0) * step, dtypes.uint64)  # Raises unless the last fits.
        return _progression(start, step % 2**64, length, "arange", dtypes.uint64)
    return _progression(start, step, length, "arange", dtypes.index)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: object = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`."""
    start, stop = _real(start, "linspace") * 1.0, _real(stop, "linspace") * 1.0
    num = shapes.integer(num, "the num of linspace")
    result, step = _dtype(dtype, dtypes.float32), (stop - start) / max(num - endpoint, 1)
    line = _progression(start, step, num, "linspace", working_float(result, device))
    if endpoint and num > 1:
        line = _with_element(line, line.shape[0] - 1, stop)
    return from_graph((build(Ops.FLOOR, line) if result.is_integer else line).cast(result), device)


def _diagonals(shape: shapes.Shape) -> UOp:
    """Each element's column minus its row."""
    return shapes.coordinates(shape, len(shape) - 1) - shapes.coordinates(shape, len(shape) - 2)


def _diagonal(k: int) -> UOp:
    return convert(shapes.integer(k, "the diagonal k"), dtypes.index)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: object = None,
    *,
    device: str | None = None,
) -> Tensor:
    """A matrix with ones on diagonal `k`, which is above the main one if positive."""
    shape = shapes.parse_shape((n_rows, n_rows if n_cols is None else n_cols), "eye")
    return from_graph(
        _diagonals(shape).eq(_diagonal(k)).cast(_dtype(dtype, dtypes.float32)), device
    )


def _triangle(x: UOp, k: int, name: str) -> UOp:
    if len(x.shape) < 2:
        raise ShapeError(f"{name} needs at least two axes, not the shape {shapes.shown(x.shape)}")
    diagonals = _diagonals(x.shape)
    return (diagonals <= _diagonal(k) if name == "tril" else diagonals >= _diagonal(k)).where(x, 0)


def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`."""
    return as_tensor(x)._map(_triangle, k, "tril")


def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`."""
    return as_tensor(x)._map(_triangle, k, "triu")
