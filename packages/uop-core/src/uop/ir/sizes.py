"""Guesses at symbolic sizes, for heuristics. No answer may depend on them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from uop.ir.node import Dim, UOp

TYPICAL_SIZE = 1024
"""What is assumed of a size that may be large."""


def typical_size(size: Dim) -> int:
    if not isinstance(size, UOp):
        return size
    return int(max(size.bounds.low, min(size.bounds.high, TYPICAL_SIZE)))


def typical_count(sizes: Iterable[Dim]) -> int:
    return math.prod(map(typical_size, sizes))
