"""The checker catches rules that are wrong on purpose, most of them only at an edge."""

import pytest

from proofs.checker import check_rule, find_rules
from uop import dtypes
from uop.ir import Ops, PatternMatcher, UOp, UPat
from uop.ir.algebra.facts import Facts
from uop.ir.pattern import Rule
from uop_codegen.decompose import division

wrong = PatternMatcher()
n, k = UPat.var("n", dtypes.INTEGERS), UPat.var("k")
i, j, c = UPat.var("i", dtypes.index), UPat.var("j"), UPat.const("c")


@wrong.add((n < n + c).named("u"))
def forget_wrapping(u, c):
    return UOp.const(c.arg > 0, u.dtype)


@wrong.add(i // i)
def forget_the_zero_divisor(i):
    return UOp.const(1, i.dtype)


@wrong.add(i % j)
def allow_one_too_many(i, j):
    return i if i.bounds.low >= 0 and i.bounds.high <= j.bounds.low else None


@wrong.add(UPat(Ops.TRUNCDIV, src=(i, c)))
def floor_for_truncating(i, c):
    return i // c


@wrong.add((abs(n) < 0).named("u"))
def forget_the_least_value(u):
    return UOp.const(False, u.dtype)


@wrong.add((n << UPat.const("k")) << c)
def add_any_counts(n, k, c):
    return n << k.arg + c.arg


@wrong.add(UPat(Ops.CAST, src=(UPat(Ops.CAST, src=(k,), name="middle"),), name="u"))
def forget_the_sign(u, middle, k):
    is_wider = middle.dtype.bits > k.dtype.bits
    return u.replace(src=(k,)) if is_wider else None


@wrong.add(UPat(Ops.LANE, src=(UPat(Ops.VECTOR, name="vector"),)))
def pick_the_first_lane(vector):
    return vector.src[0]


@wrong.add((i - j) < c)
def move_a_term_across(i, j, c):
    """True of the integers, but the new sum may leave 64 bits."""
    return i < j + c


@pytest.mark.parametrize("rule", wrong.rules, ids=lambda rule: rule.name)
def test_a_wrong_rule_is_refuted(rule):
    assert check_rule(rule, 60).problem.startswith("is wrong at")


@pytest.mark.parametrize(
    ("method", "fault"),
    [("is_less", Facts.is_at_most), ("is_positive", lambda facts, p: p.span()[0] >= 0)],
)
def test_a_fault_in_what_the_rules_know_is_found(method, fault, monkeypatch):
    # Both remember their answers, and a wrong one must not reach another test.
    monkeypatch.setattr("proofs.instances.simplify", lambda node: node)
    monkeypatch.setattr(Facts, "recall", lambda facts, kind, given, find: find())
    monkeypatch.setattr(Facts, method, fault)
    report = check_rule(find_rules()["comparisons.decide_by_difference/0"], 150)
    assert report.problem.startswith("is wrong at")


def test_a_multiplier_that_is_too_coarse_is_found(monkeypatch):
    exact = division._multiplier
    monkeypatch.setattr(division, "_multiplier", lambda d, largest: exact(d, largest // 4))
    report = check_rule(find_rules()["late.divide_by_multiplying/0"], 40)
    assert report.problem.startswith("is wrong at")


def test_a_rule_that_never_fires_has_no_proof():
    assert check_rule(Rule(n + k, lambda: None), 1).problem.startswith("never fired")


def test_a_rule_that_changes_the_type_has_no_proof():
    rule = Rule(n + k, lambda n, k: (n + k).cast(dtypes.int32))
    assert check_rule(rule, 1).problem.startswith("changes the dtype")


def test_a_true_rule_that_z3_does_not_decide_has_no_proof():
    rule = Rule(n % k, lambda n, k: k.ne(0).where(n - n // k * k, 0))
    assert check_rule(rule, 4, steps=10).problem.startswith("is too often undecided")
    assert check_rule(rule, 4, steps=10**8).problem is None
