"""The linearizer places each node, and no legal order lets a load see a later write."""

from random import Random

import numpy as np
import pytest

from support.cpu_kernels import each, kernel
from support.loop_cases import Case, on_cpu, on_cpu_after_all_passes, on_interp
from support.loop_programs import ORDERED, assertion
from support.loop_source import Source
from support.random_loops import random_program
from uop import dtypes
from uop.errors import CompileError
from uop.ir import Ops, UOp, load_pyrender, loops, pyrender, verify
from uop.ir.loops import after, branch, load, store
from uop_codegen.linearize import linearize

X, OUT = loops.param(0, dtypes.int32, 4), loops.param(1, dtypes.int32, 4)
N = UOp.variable("n", 0, 3)
V = UOp.variable("v", dtype=dtypes.int32)

# In each, a load's only user comes after the write that replaces the load's version.
HAZARDS = {
    "a store": "old = a[0]\na[0] = 50",
    "an atomic": "old = a[0]\na[0] += 50",
    "a loop that carries the buffer": "old = a[0]\nfor i in range(n):\n  a[i] = 50",
    "a while loop": "old = a[0]\nwhile a[0] < 50:\n  a[0] = a[0] * 2",
    "a store in a branch": "old = a[0]\nif n > 1:\n  a[0] = 50",
    "a store after a load in a branch": "old = 0\nif n > 1:\n  old = a[0]\na[0] = 50",
    "a store after a load in a loop": "old = 0\nfor i in range(n):\n  old += a[i]\na[0] = 50",
    "a store after a branch that wrote nothing": "old = a[0]\nif n > 5:\n  a[1] = 2\na[0] = 50",
    "a store in a sibling branch": "old = 0\nif n > 1:\n  old = a[0]\nif n > 2:\n  a[0] = 50",
    "an inner loop": """
        old = 0
        for i in range(n):
          seen = a[0]
          for j in range(n):
            a[0] = a[0] + j
          old = old * 10 + seen + a[0]
        """,
}
CHECKS = {
    "a check outlives its unused load": "unused = a[checked(n + 2, 4, 7)]\nout[0] = 1",
    "the first failure is reported": "x = checked(n + 2, 4, 1)\nout[checked(n * 9, 4, 2)] = 1",
    "a check stays in its branch": "if n == 1:\n  out[0] = a[checked(9, 4, 3)]\nout[1] = 1",
    "a check in a loop of no trips does not fail": "for i in range(n - 2):\n  x = checked(9, 4, 4)",
    "an access waits for its check": "out[0] = a[checked(n * 1000000000000, 4, 5)]",
    "a failed check leaves every loop": """
        i = 0
        while True:
          while True:
            if a[checked(i, 4, 6)] == n + 3:
              break
            i += 1
          if n < 2:
            break
        out[0] = i
        """,
}


def agrees_with_python_in_any_order(text):
    arrays = {"a": np.array([3, 4, 9, 8], np.int32), "out": np.zeros(4, np.int32)}
    program = Source(text, arrays, n=(0, 3))
    verify(program.kernel)
    orders = [on_cpu(program.kernel, order=Random(seed)) for seed in range(4)]
    for run in (on_interp(program.kernel), on_cpu_after_all_passes(program.kernel), *orders):
        for n in range(4):
            program.case(n).check(run)


@pytest.mark.parametrize("writer", HAZARDS)
def test_a_load_runs_before_what_replaces_its_version(writer):
    text = HAZARDS[writer].replace("\n        ", "\n")
    agrees_with_python_in_any_order(f"{text}\nout[0] = a[0]\nout[1] = old")


@pytest.mark.parametrize("name", CHECKS)
def test_checks_form_a_chain_of_their_own(name):
    agrees_with_python_in_any_order(CHECKS[name])


def around(graph, node):
    """The ops of the control flow around a node, outermost first."""
    pending = [(linearize(graph), ())]
    while pending:
        block, owners = pending.pop()
        for statement in block.statements:
            if statement.node is node:
                return owners
            pending += [(inner, (*owners, statement.node.op)) for inner in statement.blocks]
    raise LookupError(node)


def test_invariant_code_leaves_a_loop_unless_it_is_held():
    i = loops.new_range(N, ORDERED)
    free, held = load(X, 0) * V, load(after(X, i), 1)
    graph = kernel(2, *loops.loop(i, [OUT], lambda out: [store(out, i, free + held)]))
    assert (around(graph, free), around(graph, held)) == ((), (Ops.FOR,))


def test_only_pure_code_that_one_side_alone_uses_moves_into_it():
    private, shared, element = V * V, V + 7, load(X, 0)
    (chosen,) = branch(N > 1, lambda _: [private + shared + element], lambda _: [shared])
    graph = kernel(2, store(OUT, 0, chosen))
    assert [around(graph, x) for x in (private, shared, element)] == [(Ops.IF,), (), ()]


def test_code_moves_into_a_branch_but_never_into_a_loop():
    square = V * V

    def fill(side):
        return each(N, [after(OUT, side)], lambda i, out: [store(out, i, square)])

    assert around(kernel(2, *branch(N > 1, fill, lambda _: [OUT])), square) == (Ops.IF,)


def test_a_pure_loop_that_would_never_end_stays_inside_its_guard():
    def count_down(running, value, steps):
        return [(value - 2).ne(0), value - 2, steps + 1]

    start = [V.ne(0), V.cast(dtypes.int64), UOp.const(0, dtypes.int32)]
    steps = loops.loop(loops.new_scope(), start, count_down, running=0)[2]
    (result,) = branch((V & 1).eq(0), lambda _: [steps], lambda _: [V])
    graph = kernel(2, store(OUT, 0, result), scalars=("v",))
    assert around(graph, steps.src[0]) == (Ops.IF,)
    zeros = np.zeros(4, np.int32)
    for run in (on_interp(graph), on_cpu(graph)):
        for value, expected in ((7, 7), (8, 4)):
            Case(graph, (zeros, zeros), (zeros, [expected, 0, 0, 0]), (np.int32(value),)).check(run)


def test_equal_allocations_and_equal_loops_stay_apart():
    def filled(value):
        memory = loops.alloc(dtypes.int32, 4)
        return each(4, [memory], lambda i, m: [store(m, i, i.cast(dtypes.int32) + value)])[0]

    first, second = filled(10), store(filled(10), 2, UOp.const(5, dtypes.int32))
    results = each(4, [OUT], lambda i, out: [store(out, i, load(first, i) * load(second, i))])
    graph, zeros = loops.renumber(kernel(2, *results)), np.zeros(4, np.int32)
    verify(graph)
    for run in (on_interp(graph), on_cpu(graph)):
        Case(graph, (zeros, zeros), (zeros, [100, 121, 60, 169])).check(run)


@pytest.mark.parametrize("seed", range(20))
def test_each_node_is_emitted_once_after_its_sources_and_orders_do_differ(seed):
    graph = random_program(seed).kernel
    orders = set()
    for random in (None, Random(0), Random(1)):
        root = linearize(graph, random)
        nodes = [statement.node for statement in root.walk()]
        assert len(nodes) == len(graph.toposort()) == len(set(nodes))
        place = {node: number for number, node in enumerate(nodes)}
        for node in nodes:
            if not node.closes:  # Control flow is listed before its contents.
                assert all(place[source] < place[node] for source in node.src)
        orders.add(tuple(nodes))
    assert len(orders) > 1


def test_a_load_that_needs_the_write_that_replaces_its_version_is_refused():
    later = store(X, 0, V)
    stale = load(X, load(later, 1).cast(dtypes.index))
    with pytest.raises(CompileError, match="no order is legal"):
        linearize(kernel(2, later, store(OUT, 0, stale)))


def test_a_scope_that_nothing_closes_is_refused():
    with pytest.raises(CompileError, match="nothing closes"):
        linearize(kernel(2, store(OUT, loops.new_range(4), V)))


def test_a_chain_far_deeper_than_pythons_stack_is_no_trouble():
    out, status = OUT, X
    for step in range(1200):
        value = load(out, step % 4)
        status, out = assertion(status, value >= 0), store(out, step % 4, value + 1)
    graph, zeros = kernel(2, status, out), np.zeros(4, np.int32)
    verify(graph)
    assert load_pyrender(pyrender(graph)) is graph
    assert len(linearize(graph).statements) == len(graph.toposort())
    Case(graph, (zeros, zeros), (zeros, [300] * 4)).check(on_interp(graph))
