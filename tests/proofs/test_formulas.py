"""The translation to z3 means what `evaluate` computes, and the prover's four answers are right."""

import itertools

import pytest
import z3

from proofs.formulas import BitVectors, Integers
from proofs.instances import TYPES, takes
from proofs.prover import Outcome, prove_equal, solve
from uop import dtypes
from uop.dtypes import bool_, index, int8, int64, uint8, uint64
from uop.ir import Group, Ops, UOp, evaluate, loops

# Threefry is left to the test vectors of its authors: no rule looks inside it.
OPS = sorted(op for op in Group.UNARY | Group.BINARY if takes(op, int8))
ENCODINGS = [Integers, BitVectors]


def edges(dtype):
    values = (dtype.min, dtype.max, -3, -1, 0, 1, 6, dtype.bits - 1, dtype.bits)
    return list(dict.fromkeys(map(dtype.convert, values)))


def operands(dtype):
    """Each edge as a constant and as a variable, for the translation tells the two apart."""
    constants = [UOp.const(value, dtype) for value in edges(dtype)]
    return constants, [UOp.variable(f"{dtype} {c.arg}", c.arg, c.arg, dtype) for c in constants]


def value_of(node):
    return evaluate(node, {x.arg.name: x.arg.low for x in node.src if x.op is Ops.VARIABLE})


def overflows(node):
    """By Python's own integers."""
    if node.dtype is not index or node.op in Group.CONVERSION:
        return False
    a, b = value_of(node.src[0].cast(int64)), value_of(node.src[-1].cast(int64))
    exact = {Ops.NEG: -a, Ops.ABS: abs(a), Ops.ADD: a + b, Ops.SUB: a - b, Ops.MUL: a * b}
    exact |= dict.fromkeys((Ops.FLOORDIV, Ops.TRUNCDIV), -a if b == -1 else 0)
    exact[Ops.SHL] = a << b if 0 <= b < 64 else 0
    return not index.min <= exact.get(node.op, 0) <= index.max


def assert_agree(encoding, nodes):
    formula = encoding()
    claims = [
        f"(= {formula.lanes(node, given=True)[0]} {formula.literal(value_of(node), node.dtype)})"
        for node in nodes
    ]
    agree, context = f"(and true {' '.join(claims)})", z3.Context()
    assert solve([*formula.lines, f"(assert {agree})"], 10**8, context)[0] == z3.sat
    if formula.is_exact:
        assert solve([*formula.lines, f"(assert (not {agree}))"], 10**8, context)[0] == z3.unsat


def applications(op, firsts, seconds):
    if op in Group.UNARY:
        return [a.apply(op, a) for a in firsts]
    return [a.apply(op, a, b) for a, b in itertools.product(firsts, seconds)]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("op", OPS, ids=str)
def test_an_op_has_the_value_that_evaluate_gives(op, encoding):
    with_constants, with_variables = [], []
    for dtype in filter(lambda dtype: takes(op, dtype), (*TYPES, uint64)):
        constants, variables = operands(dtype)
        if encoding is Integers and op in (Ops.AND, Ops.OR, Ops.XOR, Ops.SHL, Ops.SHR):
            with_constants += applications(op, variables, constants)
            with_constants += applications(op, constants[:4], variables[:4]) * (op is Ops.AND)
            variables = variables[:: 1 if dtype.bits == 8 else 2]
            with_variables += applications(op, variables, variables)
        else:
            with_constants += applications(op, constants, constants)
    for nodes in (with_constants, with_variables):
        assert_agree(encoding, [node for node in nodes if not overflows(node)])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_conversions_and_selections_have_the_values_that_evaluate_gives(encoding):
    types = (bool_, index, *dtypes.INTEGERS)
    values = [x for dtype in types for x in operands(dtype)[1][:4]]
    nodes = [UOp(Ops.CAST, dtype, (x,)) for x in values for dtype in types]
    nodes += [
        UOp(Ops.BITCAST, dtype, (x,))
        for x, dtype in itertools.product(values, types[1:])
        if x.dtype.bits == dtype.bits and not x.dtype.is_bool
    ]
    nodes += [p.where(x, 1) for p in operands(bool_)[1] for x in values]
    assert_agree(encoding, nodes)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_index_that_overflows_is_outside_the_premises(encoding):
    constants, context = operands(index)[0][:5], z3.Context()
    nodes = [x for op in OPS for x in applications(op, constants, [*constants, UOp.const(6)])]
    overflowing = list(filter(overflows, nodes))
    assert len({node.op for node in overflowing}) == 8
    for node in overflowing:
        formula = encoding()
        formula.lanes(node, given=True)
        assert solve(formula.lines, context=context)[0] == z3.unsat


n, i, x = UOp.variable("n", 0, 9), UOp.variable("i"), UOp.variable("x", dtype=uint8)
r, p = loops.new_range(n), UOp.variable("p", dtype=bool_)
memory, pair = loops.param(0, int8, 8), UOp(Ops.VECTOR, index.vec(2), (n, i))


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (i + 1 > i, loops.TRUE, Outcome.PROVED),
        (x + 1 > x, loops.TRUE, Outcome.REFUTED),
        (i.ne(123456789012), loops.TRUE, Outcome.REFUTED),
        (n < 10, loops.TRUE, Outcome.PROVED),
        (n < 9, loops.TRUE, Outcome.REFUTED),
        (r < n, loops.TRUE, Outcome.PROVED),
        (r < n - 1, loops.TRUE, Outcome.REFUTED),
        (r > 0, loops.TRUE, Outcome.REFUTED),
        (loops.new_range(0), n, Outcome.VACUOUS),
        (i & n, n & i, Outcome.PROVED),
        (i & n, n, Outcome.REFUTED),
        (loops.index(memory, n, p), p.where(loops.index(memory, n + 0), 0), Outcome.PROVED),
        (loops.index(memory, n), loops.index(memory, r), Outcome.REFUTED),
        (loops.index(memory, n), loops.index(loops.param(1, int8, 8), n), Outcome.REFUTED),
        (UOp(Ops.LANE, index, (pair + 1,), 1), i + 1, Outcome.PROVED),
        (pair, UOp(Ops.BROADCAST, pair.dtype, (n,)), Outcome.REFUTED),
    ],
)
def test_the_prover_answers_for_every_value(before, after, outcome):
    assert prove_equal(before, after).outcome is outcome


def test_a_true_claim_is_not_proved_when_z3_runs_out_of_steps():
    y = UOp.variable("y", 1, 255, uint8)
    assert prove_equal(x // y * y + x % y, x, steps=100).outcome is Outcome.UNKNOWN
    assert prove_equal(x // y * y + x % y, x, steps=10**8).outcome is Outcome.PROVED
