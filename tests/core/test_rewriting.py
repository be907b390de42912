"""Patterns, sets of rules, and rewrites of whole graphs."""

import pytest

from uop.dtypes import float32, int32
from uop.errors import RewriteError
from uop.ir import Ops, Origin, PatternMatcher, UOp, UPat, graph_rewrite, substitute, transform

x, y, z = (UOp.variable(name) for name in "xyz")
a, b, c = UPat.var("a"), UPat.var("b"), UPat.const("c")


def matcher(*pairs):
    rules = PatternMatcher()
    for pattern, function in pairs:
        rules.add(pattern)(function)
    return rules


def matches(pattern, node):
    return matcher((pattern, UOp.sink)).match(node) is not None


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [
        (UPat(Ops.ADD), x + y, x * y),
        (UPat((Ops.ADD, Ops.MUL)), x * y, x - y),
        (UPat(dtype=float32), UOp.const(0, float32.vec(4)), UOp.const(0, int32)),
        (UPat(Ops.SINK, src=(a,)), UOp.sink(x), UOp.sink(x, y)),
        (UPat(Ops.SINK, arg=None), UOp.sink(x), UOp.sink(x, arg="named")),
        (a + 1, 1 + x, x + 2),
        (a - c, x - 1, 1 - x),
        (a - a, x - x, x - y),
        (a * b + a, y + x * y, z + x * y),
        ((a < b).where(a, b), (x < y).where(x, y), (x < y).where(y, x)),
    ],
)
def test_a_pattern_tells_nodes_apart(pattern, matched, unmatched):
    assert matches(pattern, matched)
    assert not matches(pattern, unmatched)


def test_a_rule_gets_the_names_that_it_asks_for_and_the_context():
    rules = matcher(((a * c + b).named("whole"), lambda whole, c, ctx: UOp.sink(ctx, c, whole)))
    new, _ = rules.match(y + 3 * x, ctx=z)
    assert new.src == (z, UOp.const(3), y + 3 * x)


def test_a_rule_that_declines_is_offered_the_other_order_and_then_the_next_rule_is():
    rules = matcher(
        (a + b, lambda a: a if a is y else None),
        (UPat(name="node"), lambda node: node),
        (a + b, lambda: z),
    )
    assert rules.match(x + y)[0] is y
    assert rules.match(x + x)[0] is z
    assert rules.match(x * x) is None


def test_joined_matchers_try_the_left_first_and_leave_both_as_they_were():
    left, right = matcher((a + b, lambda a: a)), matcher((a + b, lambda b: b), (-a, lambda a: a))
    assert (left + right).match(x + y)[0] is x
    assert (right + left).match(x + y)[0] is y
    assert left.match(-x) is None


def test_rules_still_spare_their_nodes_when_joined_with_rules_that_do_not():
    careful = matcher((a + b, lambda a: a)).sparing(lambda node: node is x + y)
    rules = careful + matcher((a + b, lambda b: b))
    assert rules.match(x + z)[0] is x
    assert rules.match(x + y)[0] is y


@pytest.mark.parametrize("top_down", [False, True])
def test_replacements_are_rewritten_until_no_rule_matches(top_down):
    rules = matcher((a - b, lambda a, b: a + -b), (-UPat(Ops.NEG, src=(a,)), lambda a: a))
    assert graph_rewrite((x - -y) * (z - x), rules, top_down=top_down) is (x + y) * (z + -x)


def test_top_down_a_rule_sees_a_node_before_its_sources_change():
    rules = matcher((a * 2, lambda a: a << 1), (a * 2 // 2, lambda a: a))
    assert graph_rewrite(x * 2 // 2, rules, top_down=True) is x
    assert graph_rewrite(x * 2 // 2, rules) is (x << 1) // 2


def test_a_shared_node_is_rewritten_once_even_across_calls():
    seen, done, node = [], {}, -x
    rules = matcher((-a, lambda ctx, a: ctx.append(a)))
    for _ in range(200):  # As a tree, this has 2^200 leaves.
        node = node + node
    for root in (node, node * -x):
        assert graph_rewrite(root, rules, seen, done=done) is root
    assert seen == [x]


@pytest.mark.parametrize("top_down", [False, True])
def test_a_deep_graph_is_not_taken_for_an_endless_rewrite(top_down):
    before = after = x
    for _ in range(15_000):
        before, after = before - y, after + y
    assert graph_rewrite(before, matcher((a - b, lambda a, b: a + b)), top_down=top_down) is after


def test_a_replacement_takes_the_origin_of_what_it_replaces():
    def on_line(node, line):
        node.origin = Origin("model.py", line)
        return node

    root = on_line(on_line(x - 7001, 3) * 7002, 4)
    rewritten = graph_rewrite(root, matcher((a - b, lambda a, b: a ^ b)))
    swept = transform(root, lambda node, src: src[0] | src[1] if node.op is Ops.SUB else None)
    for new in (rewritten, swept):
        assert (new.src[0].origin.line, new.origin.line) == (3, 4)


def to_shift(a):
    return a << 1


def to_product(a):
    return a * 2


def wrap(a):
    return -a + 1


def count_up(a, c):
    return a + (c.value + 1)


def grow(a, c):
    """Each step leaves several replacements waiting, through the innocent rule."""
    return a - 0 - 0 + (c.value + 1) - 0 - 0


def innocent(a):
    return a


@pytest.mark.parametrize("top_down", [False, True])
@pytest.mark.parametrize(
    ("rules", "names"),
    [
        ([(a * 2, to_shift), (a << 1, to_product)], "to_shift, to_product"),
        ([(-a, wrap)], "wrap"),
        ([(a + c, count_up)], "count_up"),
        ([(a + c, grow)], ".*grow.*"),
    ],
    ids=["undoing", "containing", "counting", "growing"],
)
def test_an_endless_rewrite_names_the_rules_at_fault(rules, names, top_down):
    root = UOp.sink(y - 0, (x * 2 | -x | x + 1) - 0)
    with pytest.raises(RewriteError, match=rf"does not end.* are: {names}\. "):
        graph_rewrite(root, matcher((a - 0, innocent), *rules), top_down=top_down)


def test_substitution_is_simultaneous():
    assert substitute(x - y, {x: y, y: x}) is y - x
    assert substitute(x * y, {x: x + 1}) is (x + 1) * y
    assert substitute(x, {x: y}) is y


def test_a_sweep_does_not_visit_its_own_results():
    def wrap_negation(node, src):
        return -src[0] + 1 if node.op is Ops.NEG else None

    assert transform(-(-x * y), wrap_negation) is -((-x + 1) * y) + 1
