"""Run-time scalars: their values, and the bits in which a kernel takes them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from uop.dtypes import DType, Scalar
from uop.ir.node import UOp
from uop.ir.ops import Ops


def canonical_variables(variables: Sequence[UOp]) -> list[UOp]:
    """Named by their order, so that two bindings of one variable stay apart."""
    plain = [node.src[0] if node.op is Ops.BIND else node for node in variables]
    return [node.replace(arg=node.arg._replace(name=f"v{n}")) for n, node in enumerate(plain)]


def canonical_values(variables: Sequence[UOp], given: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """The value of each of `canonical_variables`. Kernels rely on bounds, so they are checked."""
    values = {}
    for number, node in enumerate(variables):
        if node.op is Ops.BIND:
            variable, value = node.src[0], node.src[1].arg
        elif node.arg.name in given:
            variable, value = node, given[node.arg.name]
        else:
            raise ValueError(f"the variable {node.arg.name!r} has no value")
        values[f"v{number}"] = within_bounds(variable, value)
    return values


def within_bounds(variable: UOp, value: Scalar) -> Scalar:
    name, low, high = variable.arg
    if value < low or value > high:
        raise ValueError(f"the variable {name!r} is {value}, outside its bounds {low} to {high}")
    return value


def encoder(dtype: DType) -> Callable[[Any], int]:
    """From a value of the dtype to its bits, as an unsigned integer."""
    if not dtype.is_float:
        mask = (1 << dtype.bits) - 1
        return lambda value: int(value) & mask
    if dtype.is_half:
        return lambda value: int(np.array(value, dtype.numpy).view(np.uint16))
    pack = struct.Struct(">f" if dtype.bits == 32 else ">d").pack
    return lambda value: int.from_bytes(pack(value))
