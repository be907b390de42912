"""Random numbers from Threefry: each element is a function of the seed and of a running count.

The key and the count are tensors, so a function under `jit` draws new numbers at each call, and
the same ones that it would draw without `jit`. Each device counts for itself.
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from uop import dtypes
from uop.dtypes import DType
from uop.errors import DTypeError, StateError, TraceError
from uop.ir import Ops, UOp, tensors
from uop.ranks import world
from uop.runtime.device import MESH_JOINER
from uop.runtime.locks import ProcessLock
from uop.runtime.storage import Storage
from uop_tensor import shapes
from uop_tensor.cells import StoredCell, new_cell, realize_aside
from uop_tensor.elementwise import cos, log, sqrt
from uop_tensor.graphs.promotion import convert
from uop_tensor.operands import device_named
from uop_tensor.shapes import ShapeLike
from uop_tensor.sharding import mesh_over
from uop_tensor.tensor import Tensor, compute, from_cell
from uop_tensor.tracing.trace import ACTIVE

__all__ = ["get_state", "normal", "randint", "seed", "set_state", "uniform"]

_DIGITS = {dtypes.float16: 11, dtypes.bfloat16: 8, dtypes.float32: 24, dtypes.float64: 53}


class _Stream(NamedTuple):
    key: Tensor
    drawn: Tensor


class _Streams:
    def __init__(self) -> None:
        self.lock = ProcessLock()
        self.seed = world().seed
        """The key for a device that has not drawn yet."""
        self.by_device: dict[str, _Stream] = {}
        self.restored: dict[str, tuple[int, int]] = {}
        """The key and the count that `set_state` gave a device, which may not exist here."""

    def start_of(self, device: str) -> list[Tensor]:
        return [_word(value, device) for value in self.restored.get(device, (self.seed, 0))]

    def restart(self, seed: int, restored: dict[str, tuple[int, int]]) -> None:
        """In place, since traces have captured the tensors."""
        self.seed, self.restored = seed, restored
        for device, stream in self.by_device.items():
            for word, value in zip(stream, self.start_of(device), strict=True):
                word.__uop_assign__(value.uop)

    def on(self, device: str) -> _Stream:
        if device not in self.by_device:
            self.by_device[device] = _Stream(*self.start_of(device))
        return self.by_device[device]


_streams = _Streams()


def _word(value: int, device: str) -> Tensor:
    """A tensor that belongs to no trace, and is data, so that its value is never compiled in."""
    return from_cell(StoredCell(Storage.from_array(np.array(value, np.uint64), device)))


def seed(value: int, /) -> None:
    """Start every device's numbers again, from a seed in `[0, 2**64)`."""
    value = shapes.integer(value, "a seed")
    if not 0 <= value < 2**64:
        raise ValueError(f"a seed is from 0 to 2**64 - 1, not {value}")
    with _streams.lock.held:
        if ACTIVE.get() is None:
            _streams.restart(value, {})
            return
        _streams.on(device_named(None))
        for key, count in _streams.by_device.values():
            key.__uop_assign__(convert(value, key.dtype))
            count.__uop_assign__(convert(0, key.dtype))


def _require_no_trace(name: str) -> None:
    if ACTIVE.get() is not None:
        raise TraceError(f"jit cannot repeat random.{name}. Call it outside the function.")


def get_state() -> dict[str, Any]:
    """Where every device's numbers have got to, as plain data that `uop.save` takes."""
    _require_no_trace("get_state")
    with _streams.lock.held:
        drawing = {name: (a.item(), b.item()) for name, (a, b) in _streams.by_device.items()}
        return {"seed": _streams.seed, "devices": _streams.restored | drawing}


def set_state(state: Mapping[str, Any], /) -> None:
    """Go on from what `get_state` gave."""
    _require_no_trace("set_state")
    try:
        restored = {name: (key, count) for name, (key, count) in state["devices"].items()}
        words = [state["seed"], *(word for pair in restored.values() for word in pair)]
    except (AttributeError, LookupError, TypeError, ValueError):
        words = [None]
    if not all(type(word) is int and 0 <= word < 2**64 for word in words):
        raise StateError(f"set_state takes what get_state gave, not {reprlib.repr(state)}")
    with _streams.lock.held:
        _streams.restart(words[0], restored)


def _bits(shape: ShapeLike, device: str | None, name: str) -> Tensor:
    """64 random bits for each element."""
    dims = shapes.parse_shape(shape, name)

    def draw(key: UOp, count: UOp) -> UOp:
        counters = tensors.iota(tensors.product(dims)).cast(dtypes.uint64) + count
        return tensors.reshape(counters.apply(Ops.THREEFRY, counters, key), dims)

    place = device_named(device)
    is_sharded = MESH_JOINER in place
    with _streams.lock.held:
        key, count = _streams.on(mesh_over(place).home.name if is_sharded else place)
        bits = compute(draw, key, count)
        count += shapes.count(dims)
        realize_aside(count._cell.current())  # Or each draw would have a longer graph.
    # On a mesh they are the same numbers, and each member computes only those that it uses.
    return from_cell(new_cell(bits.uop, place, [bits._cell])) if is_sharded else bits


def _float_dtype(dtype: object, name: str) -> DType:
    found = dtypes.as_dtype(dtypes.float32 if dtype is None else dtype)
    if not found.is_float:
        raise DTypeError(f"{name} gives floats, not {found}. For integers, use randint.")
    return found


def _fraction(bits: Tensor, digits: int, dtype: DType) -> Tensor:
    """A multiple of `2**-digits` in `[0, 1)`, from the highest bits."""
    whole = (bits >> 64 - digits).astype(dtypes.int32 if digits < 32 else dtypes.int64)
    return whole.astype(dtype) * math.ldexp(1, -digits)


def uniform(
    shape: ShapeLike = (),
    *,
    low: float = 0.0,
    high: float = 1.0,
    dtype: object = None,
    device: str | None = None,
) -> Tensor:
    """Floats in `[low, high)`. With limits other than 0 and 1, rounding may give `high`."""
    result = _float_dtype(dtype, "uniform")
    unit = _fraction(_bits(shape, device, "uniform"), _DIGITS[result], dtypes.widened(result))
    return (unit * (high - low) + low).astype(result)


def normal(
    shape: ShapeLike = (),
    *,
    mean: float = 0.0,
    std: float = 1.0,
    dtype: object = None,
    device: str | None = None,
) -> Tensor:
    """Normally distributed floats, by the Box-Muller transform."""
    result = _float_dtype(dtype, "normal")
    if std < 0:
        raise ValueError(f"normal needs a std of at least 0, not {std}")
    wide = dtypes.widened(result)
    first = _bits(shape, device, "normal")
    second = _bits(shape, device, "normal") if wide is dtypes.float64 else first << 32
    radius = sqrt(-2 * log(1 - _fraction(first, _DIGITS[wide], wide)))
    angle = _fraction(second, _DIGITS[wide], wide) * math.tau
    return (radius * cos(angle) * std + mean).astype(result)


def randint(
    low: int, high: int, shape: ShapeLike = (), *, dtype: object = None, device: str | None = None
) -> Tensor:
    """Integers in `[low, high)`. Each one's probability is right to within `2**-64`."""
    result = dtypes.as_dtype(dtypes.int64 if dtype is None else dtype)
    if not result.is_integer:
        raise DTypeError(f"randint gives integers, not {result}")
    low, high = (shapes.integer(limit, "a limit of randint") for limit in (low, high))
    if not result.min <= low < high <= result.max + 1:
        raise ValueError(
            f"randint needs low < high within the range of {result}, not {low} and {high}"
        )
    bits = _bits(shape, device, "randint")
    offset = bits if high - low == 2**64 else bits.apply(Ops.MULHI, bits, high - low)
    return offset.astype(result) + low
