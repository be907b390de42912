"""`print`. A kernel appends records to a log, and the host shows them when it has finished.

Word 0 of the log counts the words that were asked for. A record is the number of its `print`, from
1, and then the bits of each number in it.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uop import dtypes
from uop.ir import Ops, UOp, loops
from uop_kernel.library.rules import stands_for
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays
from uop_kernel.translate.builder import LOG, Builder
from uop_kernel.translate.values import Number, ScalarType, Value, View

LOG_WORDS = 1 << 17


@dataclass(frozen=True)
class Text:
    """An f-string, or all that one `print` shows."""

    parts: tuple[Value, ...]


@dataclass(frozen=True)
class Formatted:
    value: Value
    conversion: int
    spec: str


@dataclass(frozen=True)
class Logged:
    """Stands for a value of the run."""

    kind: ScalarType
    shape: tuple[int, ...]


def formatted(value: Value, conversion: int, spec: Text) -> Formatted:
    parts = [part.value if isinstance(part, Formatted) else part for part in spec.parts]
    if not all(isinstance(part, str | int) for part in parts):
        raise RefusalError("a format must be a constant", "Write it out, as in `{x:8.3f}`.")
    return Formatted(value, conversion, "".join(map(str, parts)))


@stands_for(print)
def _print(
    builder: Builder, *values: Value, sep: Value = " ", end: Value = "\n", flush: Value = False
) -> None:
    parts = [part for value in values for part in (sep, value)][1:]
    words: list[UOp] = []
    text = _template(builder, Text((*parts, end)), words)
    try:
        _spell(text, iter([0] * len(words)))
    except (ValueError, TypeError) as error:
        raise RefusalError(f"cannot format this: {error}", "Use a format of its type.") from None
    builder.prints.append(text)
    words.insert(0, UOp.const(len(builder.prints), dtypes.int64))
    log = builder.own_buffer(LOG, dtypes.int64, LOG_WORDS)
    counter, count = builder.after_checks(UOp.const(0)), UOp.const(len(words), dtypes.int64)
    version, used = loops.atomic(builder.version(log), counter, count, Ops.ADD)
    start = used.cast(dtypes.index) + 1
    for position, word in enumerate(words):
        version = loops.store(version, start + position, word, start + len(words) < LOG_WORDS)
    builder.write(log, version)


def _template(builder: Builder, value: Value, words: list[UOp]) -> Value:
    if isinstance(value, Text):
        return Text(_template(builder, value.parts, words))
    if isinstance(value, Formatted):
        return Formatted(_template(builder, value.value, words), value.conversion, value.spec)
    if type(value) is tuple:
        return tuple(_template(builder, item, words) for item in value)
    if not isinstance(value, Number | View):
        return value
    shape, items = arrays.elements_of(builder, value)
    for node in (item.node for item in items):
        bits = node.bitcast(dtypes.signed(node.dtype.bits)) if node.dtype.is_float else node
        words.append(bits.cast(dtypes.int64))
    if isinstance(value, View):
        return Logged(ScalarType(value.place.dtype), shape)
    return Logged(builder.scalars.type_of(value), shape)


def _spell(part: Value, words: Iterator[int]) -> Any:
    if isinstance(part, Text):
        return "".join(map(str, _spell(part.parts, words)))
    if isinstance(part, Formatted):
        value = _spell(part.value, words)
        convert = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(part.conversion)
        return format(convert(value) if convert else value, part.spec)
    if type(part) is tuple:
        return tuple(_spell(item, words) for item in part)
    if not isinstance(part, Logged):
        return part
    dtype, is_weak = part.kind
    bits = np.array([next(words) for _ in range(math.prod(part.shape))], np.int64)
    array = bits.astype(f"i{dtype.itemsize}").view(dtype.numpy).reshape(part.shape)
    return array.item() if is_weak else array[()]


def show(log: NDArray[np.int64], prints: Sequence[Value]) -> None:
    """Print the records of a log."""
    asked = int(log[0])
    words = iter(log[1 : asked + 1].tolist())
    while number := next(words, 0):
        sys.stdout.write(_spell(prints[number - 1], words))
    if asked + 1 >= LOG_WORDS:
        print("uop: this call printed more than its log holds; the rest is lost", file=sys.stderr)
