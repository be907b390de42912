"""Finds the compiled program for a captured graph, and compiles it if there is none.

A family is one structure under one set of options. Its first few lists of numbers are compiled
exactly, and each later miss compiles a more general program. A hit builds no node.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from uop.dtypes import Scalar
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.plugins import registry
from uop.runtime.cache_keys import code_options, disk_cache_for, disk_key
from uop.runtime.capture import Template
from uop.runtime.checks import Check, checks_of, dependencies_of
from uop.runtime.collector import collector_paused
from uop.runtime.lifting import Numbers, Pattern, generalize
from uop.runtime.locks import ProcessLock
from uop.runtime.memory_cache import MemoryCache
from uop.runtime.plan import Plan
from uop.runtime.planner import NO_SLOT, Planner
from uop.runtime.scalars import canonical_variables
from uop.runtime.stored_plans import decode_plan, encode_plan
from uop.settings import Options

EXACT_VARIANTS = 3
NARROW_VARIANTS = 3
"""After this many general programs, a family lifts even the scalars that have not changed."""


class Program:
    """A plan, whose outputs are those of the graph followed by the flag of each check."""

    def __init__(self, plan: Plan, template: Template, checks: Sequence[Check]) -> None:
        self.plan, self.devices = plan, template.devices
        self.dependencies = dependencies_of(template)
        self.slots = plan.outputs[: len(template.outputs)]
        flags = enumerate(zip(checks, plan.outputs[len(template.outputs) :], strict=True))
        self.flags = [(number, check, slot) for number, (check, slot) in flags if slot != NO_SLOT]
        """The checks that may fail: the number of each, and the slot of its flag."""
        # Outputs in one slot are one buffer, unless a fault could mark some and not the others.
        self.identities = list(zip(self.slots, self.dependencies, strict=True))
        self.buffers_in_slot = Counter(slot for slot, _ in set(self.identities))


class _Family:
    def __init__(self) -> None:
        self.history: list[Numbers] = []
        self.exact: dict[Numbers, Program] = {}
        self.general: list[tuple[Pattern, Program]] = []

    def find(self, numbers: Numbers) -> tuple[Program, dict[str, Scalar]] | None:
        if (program := self.exact.get(numbers)) is not None:
            return program, {}
        for pattern, program in self.general:
            if (lifted := pattern.match(numbers)) is not None:
                return program, lifted
        return None


_families: MemoryCache[_Family] = MemoryCache(1024)
_compiling = ProcessLock()


def find_program(
    template: Template,
    numbers: Numbers,
    variables: Sequence[UOp],
    values: Mapping[str, Scalar],
    options: Options,
) -> tuple[Program, dict[str, Scalar]]:
    """The program, and the values of the numbers that it takes as variables."""
    key = (template, code_options(options), registry.fingerprint())
    family = _families.get(key) or _families.add(key, _Family())
    if (found := family.find(numbers)) is not None:
        return found
    with _compiling.held:
        if (found := family.find(numbers)) is not None:
            return found
        history = [*family.history, numbers]
        is_exact = len(family.exact) < EXACT_VARIANTS
        loosely = len(family.general) >= NARROW_VARIANTS
        pattern = Pattern(numbers) if is_exact else generalize(template, history, loosely=loosely)
        lifted = pattern.match(numbers)
        assert lifted is not None
        program = _compile(template, pattern.nodes, variables, {**values, **lifted}, options)
        family.history = history
        if is_exact:
            family.exact[numbers] = program
        else:
            family.general.append((pattern, program))
        return program, lifted


@collector_paused()
def _compile(
    template: Template,
    numbers: Numbers,
    variables: Sequence[UOp],
    values: Mapping[str, Scalar],
    options: Options,
) -> Program:
    flags: list[UOp] = []

    def strip(check: UOp) -> UOp:
        flags.append(check.src[1])
        return check.src[0]

    inputs = sum(entry[0] is Ops.BUFFER for entry in template.entries)
    outputs = template.build(numbers, canonical_variables(variables), range(inputs), strip)
    outputs += flags
    checks = checks_of(template)
    devices = [*template.devices, *(check.device for check in checks)]
    disk, options = disk_cache_for(options), code_options(options)
    planner = Planner(inputs, options, disk, values)
    if disk is None:
        return Program(planner.plan(outputs, devices, len(flags)), template, checks)
    key = disk_key(f"plan with {len(flags)} flags", outputs, devices, options)
    if (entry := disk.load(key)) is not None:
        return Program(decode_plan(*entry), template, checks)
    plan = planner.plan(outputs, devices, len(flags))
    disk.store(key, *encode_plan(plan))
    return Program(plan, template, checks)
