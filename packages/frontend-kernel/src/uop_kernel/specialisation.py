"""What a kernel is compiled for: the kinds of its arguments, but not their sizes or values."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from uop.dtypes import DType

NARROW = 2**31 - 1
"""Sizes and integers up to this are compiled apart, so that a product of two cannot wrap."""
WIDE = 2**56
SMALL = 4
"""A size up to this, on any axis but the first, is compiled in."""


class ScalarKind(NamedTuple):
    dtype: DType
    weak: bool
    is_natural: bool = False
    """An `int` from 0 to `NARROW`."""


class ArrayKind(NamedTuple):
    dtype: DType
    sizes: tuple[int | None, ...]
    """`None` is a size that is given at run time."""
    strides: tuple[int | None, ...] | None
    """`None` as a whole is a contiguous array that fills its buffer."""
    owner: int
    """The position of the first argument in its buffer. Arguments that overlap share one."""
    has_offset: bool = False
    is_wide: bool = False


@dataclass(frozen=True)
class ConstantKind:
    snapshot: Hashable
    value: object = field(compare=False)


Kind = ScalarKind | ArrayKind | ConstantKind


class Measure(NamedTuple):
    """A number that a kernel is told about an array argument."""

    position: int
    name: str
    """`shape`, `strides`, `offset`, or `extent`, which is the size of its buffer."""
    axis: int = 0
