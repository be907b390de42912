"""`vectorize` and `unroll` remove their loops, and change no answer for any length of tail."""

from random import Random

import numpy as np
import pytest

from support.cpu_kernels import TARGETS, assert_same, each, kernel, options_for, params
from support.loop_cases import Case, context, on_cpu, on_cpu_after_all_passes, on_interp
from support.loop_programs import histogram, mandelbrot
from support.loop_source import Source
from support.random_loops import LONGEST, random_lanes
from uop import dtypes
from uop.ir import AxisKind, Ops, UOp, load_pyrender, loops, pyrender, verify
from uop.ir.loops import load, store
from uop_codegen.lanes import unroll, vectorize

KINDS = {"vector": AxisKind.VECTOR, "unrolled": AxisKind.UNROLL}
SIZE = 17

STRAIGHT = {
    "neighbours": "out[i] = a[i] * 2 + n",
    "in place": "out[i] = out[i] * a[i]",
    "reversed": "out[n - 1 - i] = a[i] - a[16 - i] * i",
    "strided": "out[3 * i + 1] = out[3 * i] + a[i // 2]",
    "gather and scatter": "out[order[i]] = a[order[16 - i]] + i",
    "gates": "put(out, 5 * i - 7, get(a, i * 2 - 3) + get(a, n))",
    "wide indices": "out[i] = (i * 4000000000 + n) % 1000003 + where(i * 3000000000 > n, 1, 2)",
    "quotients of the lane": "out[i] = a[i // 8] + 100 * (i % 8) + (i - 5) // 4 + (i + 3) % 16",
    "a uniform loop": "x = 0\nfor k in range(n % 5):\n  x = x * 3 + a[k] + i\nout[i] = x",
    "a uniform branch": "if n % 2 == 0:\n  out[i] = a[i]\nelse:\n  out[i] = a[n - 1]",
    "private memory": "t = [i] * 4\nfor k in range(3):\n  t[k + 1] = t[k] + i\nout[i] = t[n % 4]",
    "private memory at varying positions": """
        t = [n] * 4
        t[a[i] % 4] = i
        t[i % 4] += 5
        out[i] = t[order[i] % 4] * 100 + t[0]
        """,
    "a divergent value": "x = 1\nif a[i] > 4:\n  x = a[order[i]]\nout[i] = x",
    "a divergent count": "x = 0\nfor k in range(a[i] % 6 - 1):\n  x = x * 2 + a[k]\nout[i] = x",
    "a divergent while": """
        x = abs(a[i]) + 1
        steps = 0
        while x != 1:
          x = where(x % 2 == 0, x // 2, 3 * x + 1)
          steps += 1
        out[i] = steps
        """,
    "break and continue": """
        x = 0
        for k in range(17):
          if (a[k] + i) % 3 == 0:
            continue
          if x > i:
            break
          x += abs(a[k])
        out[i] = x
        """,
    "a load that only some lanes may make": """
        x = 0
        far = where(i % 3 == 0, i, 1000000000000 + i)
        if far < 17:
          x = a[far]
        out[i] = x
        """,
    "a load that no lane may make": "x = 0\nif i > 20 + a[i] % 2:\n  x = a[n + 99]\nout[i] = x",
    "a loop that would not end in an idle lane": """
        x = a[i]
        if x % 2 == 0:
          while x != 40:
            x += 2
            x = x + 0 * a[0]
        out[i] = x
        """,
}
DIVERGENT_WRITES = {
    "one side writes": "if a[i] % 2 == 0:\n  out[i] = i",
    "both sides write": "if a[i] > 5:\n  out[i] = out[i] + 1\nelse:\n  out[i] = out[i] * 2",
    "a lane skips the rest": "if a[i] < 0:\n  continue\nout[i] = 7",
    "a divergent loop writes": "for k in range(i % 4):\n  out[3 * i + k] = a[k] + i",
    "atomics collide": "out[a[i] % 3] += i\nif i % 2 == 1:\n  out[5] += 1",
    "an inner branch whose first side folds away": """
        y = n
        if n - i <= n:
          y = a[i // 4]
        else:
          if where(9 <= i, n, n) % 3 == 0:
            y = a[i]
          else:
            out[3 * i + n % 3] = a[i // 4]
        """,
}


def tiled(body, kind, width, before="", after=""):
    numbers = np.random.default_rng(0)
    arrays = {
        "a": numbers.integers(-9, 30, SIZE, np.int32),
        "order": numbers.permutation(SIZE).astype(np.int32),
        "out": numbers.integers(0, 9, 3 * SIZE),
    }
    lines = [
        before,
        f"for tile in range((n + {width - 1}) // {width}):",
        f"  for lane in {kind}(min(n - tile * {width}, {width})):",
        f"    i = tile * {width} + lane",
        *[f"    {line}" for line in body.replace("\n        ", "\n").splitlines()],
        after,
    ]
    return Source("\n".join(lines), arrays, n=(0, SIZE))


def in_lockstep(graph):
    verify(graph)
    for step in (vectorize, unroll):
        graph = step(graph, context())
        verify(graph)
    return graph


def kinds_left(graph):
    return {node.arg.kind for node in graph.toposort() if node.op is Ops.RANGE} & {*KINDS.values()}


def agree(program, graph, lengths, order=None):
    for run in (on_interp(program.kernel), on_interp(graph), on_cpu(graph, order=order)):
        for n in lengths:
            program.case(n).check(run)


@pytest.mark.parametrize("name", [*STRAIGHT, *DIVERGENT_WRITES])
@pytest.mark.parametrize("width", [8, 3])
def test_a_vectorized_body_is_right_for_every_tail(width, name):
    program = tiled((STRAIGHT | DIVERGENT_WRITES)[name], "vector", width)
    graph = in_lockstep(program.kernel)
    assert not kinds_left(graph)
    assert any(node.dtype.lanes > 1 for node in graph.toposort())
    agree(program, graph, [*range(width + 2), SIZE])


@pytest.mark.parametrize("name", [*STRAIGHT, *DIVERGENT_WRITES])
def test_an_unrolled_body_is_right_for_every_tail(name):
    program = tiled((STRAIGHT | DIVERGENT_WRITES)[name], "unrolled", 3)
    graph = in_lockstep(program.kernel)
    assert name in DIVERGENT_WRITES or not kinds_left(graph)
    agree(program, graph, [*range(5), SIZE])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["reversed", "gather and scatter", "gates", "both sides write"])
def test_masks_hold_on_every_target(name, target):
    program = tiled((STRAIGHT | DIVERGENT_WRITES)[name], "vector", 16)
    run = on_cpu(in_lockstep(program.kernel), options_for(target))
    for n in range(SIZE + 1):
        program.case(n).check(run)


@pytest.mark.parametrize(
    ("name", "gathers"),
    [("neighbours", False), ("reversed", False), ("private memory", False), ("gates", True)],
)
def test_only_scattered_positions_become_gathers(name, gathers):
    nodes = in_lockstep(tiled(STRAIGHT[name], "vector", 8).kernel).toposort()
    positions = [node.src[1] for node in nodes if node.op in (Ops.LOAD, Ops.STORE)]
    assert any(position.dtype.lanes > 1 for position in positions) == gathers


def test_unrolled_copies_share_an_inner_loop():
    nodes = in_lockstep(tiled(STRAIGHT["a uniform loop"], "unrolled", 4).kernel).toposort()
    assert sorted(len(loops.Loop.of(n).carries) for n in nodes if n.op is Ops.FOR) == [1, 4]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "body",
    [
        "for k in range(i % 3):\n  x += a[k] * i",
        "x += a[i]\nx += i",
        "x -= a[i]",
        "out[i] = a[checked(i + 3, 17, 1)]",
        "if a[i] > 20:\n  out[i] = a[checked(i + 9, 17, 1)]",
        "out[i] = a[checked(n + 3, 17, 1)]",
    ],
)
def test_chained_reductions_and_checks_are_right_whether_or_not_the_loop_stays(body, kind):
    program = tiled(body, kind, 4, "x = 1", "out[50] = x")
    agree(program, in_lockstep(program.kernel), [0, 1, 6, 13, 14, 15, SIZE])


@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_with_no_small_bound_stays(kind):
    arrays = {"out": np.zeros(9, np.int32)}
    program = Source(f"for i in {kind}(n):\n  out[i] = i", arrays, n=(0, 1 << 40))
    assert in_lockstep(program.kernel) is program.kernel


@pytest.mark.parametrize("kind", KINDS.values())
@pytest.mark.parametrize("build", [mandelbrot, histogram])
def test_a_hand_built_program_runs_in_lockstep(build, kind):
    case = build(kind)
    graph = in_lockstep(case.kernel)
    assert not kinds_left(graph)
    for run in (on_interp(graph), on_cpu(graph), on_cpu_after_all_passes(case.kernel)):
        case.check(run)


REDUCTIONS = [
    (Ops.ADD, np.add, np.float32([-0.0, -0.0, -0.0, 1.5, 2, -8, 4, 0.25]), -0.0),
    (Ops.ADD, np.add, np.int8([100, 100, 100, -3, 5, 90, 1, 7]), 5),
    (Ops.MUL, np.multiply, np.float64([2, -3, 0.5, 4, 1, -1, 8, 3]), 3),
    (Ops.MAX, np.maximum, np.float32([-np.inf, -9, -3, -4, -1, np.nan, 5, 2]), -np.inf),
    (Ops.MAX, np.maximum, np.int64([-9, -8, -20, -3, -7, -1, -5, -2]), -50),
    (Ops.MIN, np.minimum, np.uint16([65535, 900, 40000, 800, 7, 9, 3, 8]), 65535),
    (Ops.AND, np.bitwise_and, np.uint8([255, 254, 127, 125, 61, 29, 13, 5]), 255),
    (Ops.AND, np.bitwise_and, np.array([True] * 5 + [False] * 3), True),
    (Ops.OR, np.bitwise_or, np.array([False] * 5 + [True] * 3), False),
    (Ops.XOR, np.bitwise_xor, np.int32([1, 2, 4, 9, 17, 3, -5, 64]), 8),
]


@pytest.mark.parametrize("kind", KINDS.values())
@pytest.mark.parametrize(("op", "ufunc", "data", "start"), REDUCTIONS)
def test_idle_lanes_add_nothing_to_a_reduction(op, ufunc, data, start, kind):
    x, out = params(data, data[:1])
    n, initial = UOp.variable("n", 0, 8), UOp.const(start, x.dtype.scalar)
    (total,) = each(n, [initial], lambda i, total: [total.apply(op, total, load(x, i))], kind)
    graph = in_lockstep(kernel(2, store(out, 0, total), scalars=("n",)))
    assert not kinds_left(graph)
    for run in (on_interp(graph), on_cpu(graph)):
        for count in range(9):
            result = np.zeros(1, data.dtype)
            run([data.copy(), result], (count,))
            expected = ufunc.accumulate(np.r_[data.dtype.type(start), data[:count]], 0, data.dtype)
            assert_same(result, expected[-1:], f"{count} elements")


@pytest.mark.parametrize("kind", KINDS.values())
def test_an_infinity_past_the_end_stays_out_of_a_dot_product(kind):
    data, result = np.float32([1, 2, 3, 4, 5, np.inf]), np.zeros(1, np.float32)
    x, out = params(data, result)

    def square(i, total):
        return [total.apply(Ops.MULADD, load(x, i), load(x, i), total)]

    (total,) = each(UOp.variable("n", 0, 6), [UOp.const(1, dtypes.float32)], square, kind)
    graph = in_lockstep(kernel(2, store(out, 0, total), scalars=("n",)))
    for run in (on_interp(graph), on_cpu(graph)):
        for n in range(7):
            Case(graph, (data, result), (data, [1 + data[:n] @ data[:n]]), (n,)).check(run)


@pytest.mark.parametrize(
    ("kinds", "seed"),
    [
        pytest.param(kinds, seed, id=f"{kinds}-{seed}")
        for kinds, count in {"vector": 40, "unrolled": 15, "unrolled vector": 8}.items()
        for seed in range(count)
    ],
)
def test_a_random_body_gives_pythons_answer(kinds, seed):
    program = random_lanes(seed, kinds.split())
    graph = in_lockstep(program.kernel)
    assert AxisKind.VECTOR not in kinds_left(graph)
    assert load_pyrender(pyrender(graph)) is graph
    agree(program, graph, (0, 1 + seed % 8, LONGEST), Random(seed))
