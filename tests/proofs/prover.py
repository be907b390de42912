"""Asks z3 whether two nodes are equal for every value of their variables.

Each question has a context of its own and a limit counted in z3's steps, never in seconds, so its
answer depends on neither the machine's load nor the questions before it.
"""

import itertools
import math
import re
from enum import Enum
from typing import NamedTuple

import z3

from proofs.formulas import BitVectors, Integers
from uop.ir import Group, Ops, UOp, loops, substitute

STEPS = 200_000
MOST_CASES = 32


class Outcome(Enum):
    PROVED = "proved"
    REFUTED = "refuted"
    UNKNOWN = "unknown"
    """z3 ran out of steps. This is no proof."""
    VACUOUS = "vacuous"
    """No values meet the premises, as in an empty range. This is no proof either."""


class Verdict(NamedTuple):
    outcome: Outcome
    counterexample: str = ""


def solve(lines, steps=STEPS, context=None):
    """z3's answer, and its solver."""
    solver = z3.SimpleSolver(ctx=context or z3.Context())
    solver.set(rlimit=steps)
    solver.from_string("\n".join(lines))
    return solver.check(), solver


def prove_equal(before, after, where=loops.TRUE, steps=STEPS):
    """Whether `after` is `before` wherever `where` holds, and no index in those two overflows.

    `after` must then not divide, compare or convert an index that overflows either.
    """
    claim = before, after, where
    is_wide = any(node.dtype.bits > 8 for node in before.toposort())
    for attempt in (_as_integers, _by_cases, _as_bit_vectors) if is_wide else (_as_bit_vectors,):
        if (verdict := attempt(claim, steps)).outcome is not Outcome.UNKNOWN:
            break
    return verdict


def _as_integers(claim, steps):
    return _prove_in(Integers(), *claim, steps)


def _as_bit_vectors(claim, steps):
    return _prove_in(BitVectors(), *claim, steps)


def _by_cases(claim, steps):
    """One proof for each value of the small variables in divisors, which leaves it linear."""
    graph = UOp.sink(*claim)
    divisors = UOp.sink(*(x.src[1] for x in graph.toposort() if x.op in Group.DIVISION))
    values = {
        x: [UOp.const(value, x.dtype) for value in range(x.arg.low, x.arg.high + 1)]
        for x in divisors.toposort()
        if x.op is Ops.VARIABLE and x.arg.high - x.arg.low < MOST_CASES
    }
    if not values or math.prod(map(len, values.values())) > MOST_CASES:
        return Verdict(Outcome.UNKNOWN)
    outcome = Outcome.VACUOUS
    for case in itertools.product(*values.values()):
        fixed = dict(zip(values, case, strict=True))
        verdict = _as_integers(substitute(graph, fixed).src, steps)
        if verdict.outcome is Outcome.PROVED:
            outcome = Outcome.PROVED
        elif verdict.outcome is not Outcome.VACUOUS:
            shown = [f"{x.arg.name} = {value.arg}" for x, value in fixed.items()]
            return Verdict(verdict.outcome, ", ".join([*shown, verdict.counterexample]))
    return Verdict(outcome)


def _values(model):
    names = [name for name in model if not re.fullmatch(r"t\d+|bitand|(div|mod)0", name.name())]
    return ", ".join(sorted(f"{name} = {model[name]}" for name in names))


def _prove_in(formula, before, after, where, steps):
    formula.assume(formula.lanes(where, given=True)[0])
    old = formula.lanes(before, given=True)
    premises = list(formula.lines)
    new = formula.lanes(after, given=False)
    differences = [f"(distinct {a} {b})" for a, b in zip(old, new, strict=True)]
    formula.assume(f"(or false {' '.join(differences + formula.overflows)})")
    context = z3.Context()
    answer, solver = solve(formula.lines, steps, context)
    if answer == z3.sat and formula.is_exact:
        return Verdict(Outcome.REFUTED, _values(solver.model()))
    if answer != z3.unsat:
        return Verdict(Outcome.UNKNOWN)
    answer, _ = solve(premises, steps, context)
    if answer == z3.unknown:
        return Verdict(Outcome.UNKNOWN)
    return Verdict(Outcome.PROVED if answer == z3.sat else Outcome.VACUOUS)
