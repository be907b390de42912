"""A kernel's layout, as plain data that is stored beside its compiled code.

Buffers are named by slot: the kernel's own come first, and then its scratch. Sizes and conditions
are expressions of variables, which are the kernel's scalars and those that steps set.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from uop.dtypes import Scalar
from uop.ir import UOp
from uop.ir.evaluate import compile_scalars
from uop.ir.printers import from_table, to_table

Evaluator = Callable[[Mapping[str, Scalar]], tuple[Any, ...]]


@dataclass(frozen=True)
class Run:
    """Launches one phase, unless it has no groups."""

    entry: str
    groups: UOp
    threads: int
    buffers: tuple[int, ...]
    scalars: tuple[UOp, ...]

    @cached_property
    def evaluate(self) -> Evaluator:
        return compile_scalars([self.groups])


@dataclass(frozen=True)
class Assign:
    """Sets variables, all at once."""

    variables: tuple[UOp, ...]
    values: tuple[UOp, ...]

    @cached_property
    def evaluate(self) -> Evaluator:
        return compile_scalars(self.values)


@dataclass(frozen=True)
class Fetch:
    """Waits for the device, and sets a variable to an element of a buffer."""

    variable: UOp
    slot: int
    position: int


@dataclass(frozen=True)
class Stop:
    """Waits for the device, and ends the kernel if the status in a buffer shows a failed check."""

    slot: int


@dataclass(frozen=True)
class Choose:
    condition: UOp
    yes: tuple[Step, ...]
    no: tuple[Step, ...]

    @cached_property
    def evaluate(self) -> Evaluator:
        return compile_scalars([self.condition])


@dataclass(frozen=True)
class Repeat:
    """Runs its body while the condition holds."""

    condition: UOp
    body: tuple[Step, ...]

    @cached_property
    def evaluate(self) -> Evaluator:
        return compile_scalars([self.condition])


Step = Run | Assign | Fetch | Stop | Choose | Repeat


@dataclass(frozen=True)
class Layout:
    scalars: tuple[UOp | None, ...]
    """The variable of each of the kernel's scalars, if anything uses it."""
    scratch: tuple[UOp, ...]
    """The bytes in each buffer of scratch."""
    steps: tuple[Step, ...]

    @cached_property
    def scratch_bytes(self) -> Evaluator:
        return compile_scalars(self.scratch)

    @cached_property
    def entries(self) -> tuple[str, ...]:
        """The names of the phases."""
        return tuple(dict.fromkeys(x.entry for x in _walk(self.steps) if isinstance(x, Run)))

    @cached_property
    def is_static(self) -> bool:
        """The launches follow from the scalars alone, and nothing is read back."""
        return not any(isinstance(step, Fetch | Stop) for step in _walk(self.steps))


def _walk(steps: Sequence[Step]) -> Iterator[Step]:
    pending = list(reversed(steps))
    while pending:
        yield (step := pending.pop())
        if isinstance(step, Choose):
            pending += reversed(step.yes + step.no)
        elif isinstance(step, Repeat):
            pending += reversed(step.body)


_RECORDS = {kind.__name__: kind for kind in (Layout, Run, Assign, Fetch, Stop, Choose, Repeat)}


def pack(layout: Layout, code: bytes) -> bytes:
    """Two lines of JSON, and then the code."""
    nodes: dict[UOp, int] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, UOp):
            return {"node": nodes.setdefault(value, len(nodes))}
        return {type(value).__name__: [getattr(value, field.name) for field in fields(value)]}

    text = json.dumps(layout, default=encode)
    return b"\n".join([json.dumps(to_table(nodes)).encode(), text.encode(), code])


def unpack(data: bytes) -> tuple[Layout, bytes]:
    """What `pack` was given."""
    table, text, code = data.split(b"\n", 2)
    nodes = from_table(json.loads(table))

    def decode(record: dict[str, Any]) -> Any:
        ((kind, value),) = record.items()
        if kind == "node":
            return nodes[value]
        parts: list[Any] = [tuple(x) if isinstance(x, list) else x for x in value]
        return _RECORDS[kind](*parts)

    return json.loads(text, object_hook=decode), code
