"""Finds every rule in the packages, runs it on seeded nodes, and proves what it gives."""

import ast
import importlib
import inspect
import itertools
import random
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from proofs.instances import TYPES, candidates
from proofs.prover import STEPS, Outcome, prove_equal
from uop import dtypes
from uop.ir import Group, Ops, PatternMatcher, Stage, UOp, loops, pretty, render, simplify
from uop.ir.algebra import validity
from uop.ir.algebra.booleans import clauses_of
from uop.plugins import PassContext
from uop.runtime.description import Description
from uop.settings import Options
from uop_codegen import late

PACKAGES = Path(__file__).parents[2] / "packages"
TRIES_FOR_EACH_PROOF = 300


def modules_with_rules():
    """The name and the syntax tree of each module that makes a `PatternMatcher`."""
    for root in sorted(PACKAGES.glob("*/src")):
        for path in sorted(root.rglob("*.py")):
            text = path.read_text(encoding="utf-8")
            name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            if "PatternMatcher(" in text and name != PatternMatcher.__module__:
                yield name, ast.parse(text)


def find_rules():
    """Each pattern of each rule, under a name such as `bits.merge_shifts/1`."""
    distinct = {
        (rule.function, rule.pattern): rule
        for name, _ in modules_with_rules()
        for matcher in vars(importlib.import_module(name)).values()
        if isinstance(matcher, PatternMatcher)
        for rule in matcher.rules
    }
    found, counts = {}, Counter()
    for rule in distinct.values():
        name = f"{rule.function.__module__.rpartition('.')[2]}.{rule.name}"
        found[f"{name}/{counts[name]}"] = rule
        counts[name] += 1
    return found


def _device(ops):
    native = frozenset(itertools.product(ops, dtypes.BY_NAME.values()))
    return Description("proofs", Stage.LOOPS, frozenset(dtypes.TENSOR_DTYPES), native)


_DECOMPOSED = {Ops.FLOORDIV, Ops.MOD, Ops.MULHI, Ops.MIN, Ops.MAX}
_DEVICES = (_device(Group.ELEMENTWISE), _device(Group.ELEMENTWISE - _DECOMPOSED))


def _on_a_device(node, instance):
    return late._Context(node, PassContext(instance.pick(*_DEVICES), Options())), loops.TRUE


def _under_a_mask(node, instance):
    mask = instance.mask(node)
    clauses = clauses_of(simplify(mask) if instance.chance(0.5) else mask)
    return validity.Mask(frozenset(clauses), validity._assumptions(clauses)), mask


CONTEXTS = {late.__name__: _on_a_device, validity.__name__: _under_a_mask}
"""For the rules of a module that take a `ctx`: one for a node, and what they may then assume."""


def firings(rule, seed, tries, types=TYPES):
    """`(before, after, where)` for each distinct node that the rule replaces."""
    takes_context = "ctx" in inspect.signature(rule.function).parameters
    seen = set()
    nodes = candidates(rule.pattern, random.Random(f"{rule.name} {seed}"), types)
    for node, instance in itertools.islice(nodes, tries):
        if node is None or node in seen or node.dtype.scalar not in types:
            continue
        if node.op not in (rule.pattern.ops or Ops):
            continue
        context, where = None, loops.TRUE
        if takes_context:
            context, where = CONTEXTS[rule.function.__module__](node, instance)
        if (after := rule.attempt(node, context)) is not None:
            seen.add(node)
            yield node, after, where


class Report(NamedTuple):
    outcomes: Counter
    problem: str | None


def _describe(before, after, where):
    limits = [x.arg for x in UOp.sink(where, before).toposort() if x.op is Ops.VARIABLE]
    return (
        f"{render(before)}  ->  {render(after)}\nwhere {render(where)}, {limits}\n{pretty(before)}"
    )


def check(claims, wanted, steps=STEPS):
    """Proves `wanted` of the claims. It is a problem if one is false, or too few can be proved."""
    outcomes = Counter()
    for before, after, where in claims:
        if after.dtype is not before.dtype:
            return Report(outcomes, f"changes the dtype: {_describe(before, after, where)}")
        outcome, values = prove_equal(before, after, where, steps)
        outcomes[outcome] += 1
        if outcome is Outcome.REFUTED:
            return Report(outcomes, f"is wrong at {values}: {_describe(before, after, where)}")
        if outcomes[Outcome.UNKNOWN] > wanted // 4:
            return Report(outcomes, f"is too often undecided: {_describe(before, after, where)}")
        if outcomes[Outcome.PROVED] == wanted:
            return Report(outcomes, None)
    if not outcomes:
        return Report(outcomes, "never fired: give it a shape in instances.py, or a reason")
    return Report(outcomes, f"has {outcomes[Outcome.PROVED]} proofs of the {wanted} wanted")


def check_rule(rule, wanted, seed=0, types=TYPES, steps=STEPS):
    return check(firings(rule, seed, wanted * TRIES_FOR_EACH_PROOF, types), wanted, steps)
