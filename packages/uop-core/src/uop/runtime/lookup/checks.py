"""Which checks and inputs each output of a graph depends on, so a fault marks no other output."""

from __future__ import annotations

from typing import NamedTuple

from uop.ir.args import Fault
from uop.ir.ops import Ops
from uop.runtime.lookup.capture import Template


class Check(NamedTuple):
    faults: Fault | tuple[Fault, ...]
    device: str
    """Where its flag is computed."""


class Dependencies(NamedTuple):
    """Sets, as one bit for each input and each check, in their order of capture."""

    inputs: int = 0
    checks: int = 0


def dependencies_of(template: Template) -> list[Dependencies]:
    found: list[Dependencies] = []
    all_positions: set[object] = set()
    next_input = next_check = 1
    for op, *_, sources in template.entries:
        inputs = checks = 0
        if op is Ops.BUFFER:
            inputs, next_input = next_input, next_input << 1
        elif op is Ops.CHECK:
            checks, next_check = next_check, next_check << 1
        elif op is Ops.IOTA or (op is Ops.RESHAPE and sources[0] in all_positions):
            all_positions.add(len(found))
        # An assignment's positions are a view of all of them. If they are all, nothing old is left.
        replaces_all = op is Ops.ASSIGN and sources[1] in all_positions
        for source in sources[1:] if replaces_all else sources:
            if isinstance(source, int):
                inputs |= found[source].inputs
                checks |= found[source].checks
        found.append(Dependencies(inputs, checks))
    return [found[s] if isinstance(s, int) else Dependencies() for s in template.outputs]


def checks_of(template: Template) -> list[Check]:
    devices: dict[object, str] = dict(zip(template.outputs, template.devices, strict=True))
    checks = []
    for index in reversed(range(len(template.entries))):
        op, _, arg, _, _, sources = template.entries[index]
        if op is Ops.CHECK:
            checks.append(Check(arg, devices[index]))
        devices.update(dict.fromkeys(sources, arg.source if op is Ops.COPY else devices[index]))
    return checks[::-1]
