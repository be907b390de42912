"""Finds the compiled program for a captured graph, and compiles it if there is none.

A family is one structure under one set of options. Its first few lists of numbers are compiled
exactly, and each later miss compiles a more general program. Sizes that deserve their own code, as
`Variants` judges, never use a program that takes sizes at run time. A hit builds no node.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from uop.dtypes import Scalar
from uop.ir.node import UOp
from uop.ir.ops import Ops
from uop.plugins import registry
from uop.runtime.caches.cache_keys import code_options, disk_cache_for, disk_key
from uop.runtime.caches.memory_cache import MemoryCache
from uop.runtime.caches.stored_plans import decode_plan, encode_plan
from uop.runtime.locks import ProcessLock
from uop.runtime.lookup.capture import Template
from uop.runtime.lookup.checks import Check, checks_of, dependencies_of
from uop.runtime.lookup.lifting import Numbers, Pattern, generalize, size_positions
from uop.runtime.lookup.variants import Usage, Variants
from uop.runtime.planning.collector import collector_paused
from uop.runtime.planning.planner import NO_SLOT, Planner
from uop.runtime.running.plan import Plan
from uop.runtime.running.scalars import canonical_variables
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


class Found(NamedTuple):
    program: Program
    lifted: dict[str, Scalar]
    """The values of the numbers that the program takes as variables."""
    usage: Usage


class _Family:
    def __init__(self, template: Template) -> None:
        self._template, self._sizes = template, size_positions(template)
        self.variants = Variants(first=0)
        self._history: list[Numbers] = []
        self._exact: dict[Numbers, Program] = {}
        self._general: dict[Numbers | None, list[tuple[Pattern, Program]]] = {}
        """By the sizes that they are compiled for. Those under `None` take sizes at run time."""

    def sizes_in(self, numbers: Numbers) -> Numbers:
        return tuple(map(numbers.__getitem__, self._sizes))

    def find(self, numbers: Numbers, sizes: Numbers, usage: Usage) -> Found | None:
        if (program := self._exact.get(numbers)) is not None:
            return Found(program, {}, usage)
        for key in (sizes,) if usage.is_own else (sizes, None):
            for pattern, program in self._general.get(key, ()):
                if (lifted := pattern.match(numbers)) is not None:
                    return Found(program, lifted, usage)
        return None

    def pattern_for(self, numbers: Numbers, sizes: Numbers, usage: Usage) -> Pattern:
        """What to compile after a miss."""
        history, general = self._history, sum(map(len, self._general.values()))
        if usage.is_own:
            history = [each for each in history if self.sizes_in(each) == sizes]
            general = len(self._general.get(sizes, ()))
        if len(self._exact) < EXACT_VARIANTS or (usage.is_own and not history):
            return Pattern(numbers)
        return generalize(self._template, [*history, numbers], loosely=general >= NARROW_VARIANTS)

    def add(self, numbers: Numbers, sizes: Numbers, pattern: Pattern, program: Program) -> None:
        self._history.append(numbers)
        if pattern.nodes == numbers:
            self._exact[numbers] = program
        else:
            key = sizes if self.sizes_in(pattern.nodes) == sizes else None
            self._general.setdefault(key, []).append((pattern, program))


_families: MemoryCache[_Family] = MemoryCache(1024)
_compiling = ProcessLock()


def find_program(
    template: Template,
    numbers: Numbers,
    variables: Sequence[UOp],
    values: Mapping[str, Scalar],
    options: Options,
    work: Callable[[], float],
) -> Found:
    """Counts one call. `work` is as `Capture.work`."""
    key = (template, code_options(options), registry.fingerprint())
    family = _families.get(key) or _families.add(key, _Family(template))
    sizes = family.sizes_in(numbers)
    usage = family.variants.count(sizes, work)
    if (found := family.find(numbers, sizes, usage)) is not None:
        return found
    with _compiling.held:
        if (found := family.find(numbers, sizes, usage)) is not None:
            return found
        pattern = family.pattern_for(numbers, sizes, usage)
        lifted = pattern.match(numbers)
        assert lifted is not None
        program = _compile(template, pattern.nodes, variables, {**values, **lifted}, options)
        family.add(numbers, sizes, pattern, program)
        return Found(program, lifted, usage)


@collector_paused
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
