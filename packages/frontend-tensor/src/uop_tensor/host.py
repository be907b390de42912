"""Makes cells from the host's data, by copying it or by sharing its memory."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DTypeError, ShapeError
from uop.ir import UOp
from uop.plugins.registry import get_device
from uop.runtime.arrays import is_lazy_array
from uop.runtime.storage import Storage
from uop_tensor import views
from uop_tensor.cells import Cell, StoredCell, burden_of, new_cell
from uop_tensor.tracing.symbols import Symbol
from uop_tensor.tracing.trace import ACTIVE
from uop_tensor.views import Layout, View


def to_numpy(data: Any, dtype: DType | None = None) -> NDArray[Any]:
    """An array of a dtype that tensors have. Python's floats become float32."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"the nested sequences do not form an array: {error}") from None
    # Python's widest integers are objects to NumPy. So is None, which it would turn into NaN.
    are_numbers = array.dtype.kind != "O" or (
        dtype is not None and all(isinstance(item, Real) for item in array.flat)
    )
    if array.dtype.kind == "c":
        raise DTypeError(
            f"complex numbers are not supported, and this {type(data).__name__} gives the dtype "
            f"{array.dtype}. Keep the real and imaginary parts in two tensors."
        )
    if array.dtype.kind in "US" or not are_numbers:
        raise DTypeError(
            f"a tensor holds booleans, integers of up to 64 bits or real floats, but this "
            f"{type(data).__name__} gives the dtype {array.dtype}"
        )
    if dtype is None:
        dtype = dtypes.as_dtype(array.dtype)
        dtype = _in_place_of_float64(data) if dtype is dtypes.float64 else dtype
    with np.errstate(all="ignore"):
        # From the Python numbers themselves, so that one that does not fit is an error.
        return np.asarray(data if dtype.is_integer else array, dtype.numpy)


def _in_place_of_float64(data: Any) -> DType:
    """The dtype of nested lists to which NumPy gives float64.

    It is that only if some part has it of its own, as Python's floats do not. NumPy also gives it
    to Python's integers once one of them needs uint64, which would lose their digits.
    """
    kinds: set[type] = set()
    pending = [data]
    while pending:
        item = pending.pop()
        if isinstance(item, list | tuple | range):
            types = set(map(type, item))
            kinds |= types - {list, tuple, range}
            pending.extend(() if types <= {bool, int, float} else item)
        elif isinstance(item, np.float64) or (
            not isinstance(item, int | float) and np.asarray(item).dtype.type is np.float64
        ):
            return dtypes.float64
    return dtypes.uint64 if int in kinds and kinds <= {bool, int} else dtypes.float32


def holds_graphs(data: Any) -> bool:
    """Whether nested lists hold tensors or symbols, whose values NumPy would have to read."""
    pending = [data] if isinstance(data, list | tuple) else []
    while pending:
        items = pending.pop()
        samples = dict(zip(map(type, items), items, strict=True))
        if any(is_lazy_array(item) or isinstance(item, Symbol) for item in samples.values()):
            return True
        if list in samples or tuple in samples:
            pending.extend(item for item in items if isinstance(item, list | tuple))
    return False


def copy_in(array: NDArray[Any], device: str) -> Cell:
    if array.ndim == 0:
        return new_cell(UOp.const(array.item(), dtypes.as_dtype(array.dtype)), device)
    return fresh_cell(Storage.from_array(array, device))


def fresh_cell(storage: Storage) -> Cell:
    """A cell for new data. If a trace makes it, each replay starts from the same contents."""
    cell = StoredCell(storage)
    cell.burden = burden_of(storage.version)
    return cell if ACTIVE.get() is None else new_cell(cell.current().version, cell.device)


def can_share(array: NDArray[Any]) -> bool:
    whole_elements = all(stride % array.itemsize == 0 for stride in array.strides)
    return whole_elements and array.flags.aligned and array.dtype.isnative


def share_in(array: NDArray[Any], device: str) -> tuple[Cell, View]:
    """A cell over all the memory between the array's ends, and the view that is the array."""
    dtype = dtypes.as_dtype(array.dtype)
    if array.size == 0:
        return copy_in(array, device), ()
    layout = Layout(0, array.shape, tuple(stride // array.itemsize for stride in array.strides))
    low, high = layout.reach
    span = high - low + 1
    backward = tuple(axis for axis, stride in enumerate(array.strides) if stride < 0)
    bits = np.flip(array.view(f"u{array.itemsize}")[..., None], backward)
    flat = np.lib.stride_tricks.as_strided(bits, (span,), (array.itemsize,))
    memory = get_device(device).adopt(flat.view(np.uint8))
    is_plain = array.flags.c_contiguous
    base = array.shape if is_plain else (span,)
    storage = Storage.from_memory(memory, dtype, base, device, shared=True)
    cell = StoredCell(storage, is_writable=array.flags.writeable and not may_repeat(layout))
    return cell.current(), () if is_plain else views.with_layout(base, layout._replace(offset=-low))


def may_repeat(layout: Layout) -> bool:
    """Whether two elements may have one address."""
    reach = 0
    for stride, size in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def can_address(device: str) -> bool:
    return get_device(device).allocate(0).host_array() is not None


def share_out(cell: StoredCell, view: View) -> NDArray[Any]:
    """An array over the cell's own memory, which stays where it is from now on."""
    data = cell.storage.share().host_array() if can_address(cell.device) else None
    if data is None:
        raise BufferError(f"the host cannot address the memory of {cell.device}: use .numpy()")
    dtype = cell.version.dtype
    offset, shape, strides = views.layout_of(cell.version.shape, view)
    if 0 in shape:
        return np.empty(shape, dtype.numpy)
    strides = tuple(stride * dtype.itemsize for stride in strides)
    array: NDArray[Any] = np.ndarray(shape, dtype.numpy, data, offset * dtype.itemsize, strides)
    if not cell.is_writable or views.is_broadcast(view):
        array.flags.writeable = False
    return array
