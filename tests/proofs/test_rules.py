"""Every rule in the packages keeps the value of each seeded node that it replaces."""

import ast
import random

import pytest

from proofs.checker import check, check_rule, find_rules, firings, modules_with_rules
from proofs.instances import TYPES, Instance
from uop import dtypes
from uop.ir import Ops, UOp, loops, simplify
from uop.ir.algebra import simplify_under

RULES = find_rules()

REASONS = {
    "constants.drop_float_zero": "floats only",
    "constants.drop_float_one": "floats only",
    "constants.drop_infinite_limit": "floats only",
    "constants.divide_by_power_of_two": "floats only",
    "late.divide_by_reciprocal": "floats only",
    "late.compare_with_constant": "floats only",
    "late.product_plus": "floats only, and it changes a rounding by design",
    "late.plus_product": "floats only, and it changes a rounding by design",
}
"""Why a rule has no proof. Every other rule must have one."""

PROOFS = 16
MORE_PROOFS = {
    "booleans.keep_tightest_limits": 60,
    "comparisons.choose_by_bounds": 100,
    "comparisons.decide_by_difference": 150,
    "comparisons.isolate_constant": 150,
    "constants.fold_constants": 40,
    "constants.fold_single_value": 40,
    "conversions.skip_lossless_cast": 60,
    "division.reduce_division": 200,
    "late.divide_by_multiplying": 40,
    "linear.collect_terms": 60,
    "sums.join_divisions": 40,
    "validity.choose_under_mask": 40,
    "validity.decide_under_mask": 100,
    "validity.divide_under_mask": 60,
}
"""For rules with many branches."""

NARROW = {"late.multiply_high_in_parts"}
"""z3 does not decide a 64-bit product of two variables. A test below fixes one of them."""


def function_of(name):
    return name.partition("/")[0]


PROVABLE = [name for name in RULES if function_of(name) not in REASONS]


def problem_with(name, seed, effort):
    function = function_of(name)
    types = [dtype for dtype in TYPES if dtype.bits == 8 or function not in NARROW]
    return check_rule(RULES[name], MORE_PROOFS.get(function, PROOFS) * effort, seed, types).problem


@pytest.mark.parametrize("name", PROVABLE)
def test_a_rule_keeps_every_value(name):
    assert not (problem := problem_with(name, seed=0, effort=1)), f"{name} {problem}"


@pytest.mark.slow
@pytest.mark.parametrize("name", PROVABLE)
def test_a_rule_keeps_every_value_of_many_more_nodes(name):
    assert not (problem := problem_with(name, seed=1, effort=3)), f"{name} {problem}"


@pytest.mark.parametrize("proofs", [4, pytest.param(16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", [dtype for dtype in dtypes.INTEGERS if dtype.bits > 8], ids=str)
def test_division_by_a_constant_holds_at_each_width(dtype, proofs):
    problem = check_rule(RULES["late.divide_by_multiplying/0"], proofs, proofs, [dtype]).problem
    assert not problem, problem


@pytest.mark.parametrize("dtype", [dtypes.int64, dtypes.uint64], ids=str)
def test_the_high_half_of_a_product_with_a_constant_holds_in_64_bits(dtype):
    x = UOp(Ops.BROADCAST, dtype.vec(4), (UOp.variable("x", dtype=dtype),))
    products = [x.apply(Ops.MULHI, x, c) for c in (0x6666666666666667, -5, 1 << 63, (1 << 32) + 1)]
    rule = RULES["late.multiply_high_in_parts/0"]
    pairs = [(node, rule.attempt(node, None)) for node in products]
    claims = [(*(UOp(Ops.LANE, dtype, (x,), 0) for x in pair), loops.TRUE) for pair in pairs]
    assert not (problem := check(claims, len(claims)).problem), problem


@pytest.mark.parametrize("proofs", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_the_rules_keep_every_value_when_they_run_together(proofs):
    def claims(source):
        for _ in range(10 * proofs):
            instance = Instance(source)
            node = instance.position(2)
            mask = instance.mask(node)
            yield node, simplify(node), loops.TRUE
            yield node, simplify_under(node, mask), mask

    changed = (claim for claim in claims(random.Random(proofs)) if claim[0] is not claim[1])
    assert not (problem := check(changed, proofs).problem), problem


@pytest.mark.parametrize("name", sorted(RULES.keys() - PROVABLE))
def test_a_rule_with_no_proof_leaves_integers_and_booleans_alone(name):
    assert not list(firings(RULES[name], 0, 300, (*TYPES, *dtypes.INTEGERS)))


def test_the_tables_name_only_rules_that_exist():
    assert {*REASONS, *MORE_PROOFS, *NARROW} <= set(map(function_of, RULES))


def test_no_rules_are_made_inside_a_function_or_a_class_where_they_would_not_be_found():
    hidden = [
        f"{module}:{node.lineno}"
        for module, tree in modules_with_rules()
        for statement in tree.body
        if not isinstance(statement, ast.Assign | ast.AnnAssign)
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("PatternMatcher")
    ]
    assert not hidden
