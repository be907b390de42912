"""Loop-level programs that are built by hand, each with its answer from plain Python or NumPy.

`random_loops` makes random ones.
"""

import numpy as np

from support.cpu_kernels import each, kernel, params
from support.loop_cases import Case
from uop import dtypes
from uop.ir import AxisKind, Ops, Space, UOp, loops
from uop.ir.loops import FALSE, TRUE, after, atomic, branch, load, loop, store

ORDERED = AxisKind.ORDERED


def assertion(status, condition, number=1):
    return UOp(Ops.ASSERT, status.dtype, (status, condition), number)


def barrier(version):
    return UOp(Ops.BARRIER, version.dtype, (version,))


def in_place_swap():
    """Reverses an array. Both loads read the version that the first store replaces."""
    data = np.arange(9, dtype=np.float32) ** 2
    (x,) = params(data)

    def swap(i, x):
        left, right = load(x, i), load(x, 8 - i)
        return [store(store(x, i, right), 8 - i, left)]

    return Case(kernel(1, *each(4, [x], swap, ORDERED)), (data,), (data[::-1],))


def guarded_load():
    """Positions far outside the table, which only a branch keeps from being read."""
    table = np.array([10, 20, 30], np.int32)
    wanted = np.array([2, -1, 1 << 40, 0, 3, -(1 << 40)], np.int64)
    found = np.zeros(6, np.int32)
    x, positions, out = params(table, wanted, found)

    def look_up(i, out):
        position = load(positions, i).cast(dtypes.index)
        (value,) = branch(
            (position >= 0) & (position < 3),
            lambda side: [load(after(x, side), position)],
            lambda _: [UOp.const(-1, dtypes.int32)],
        )
        return [store(out, i, value)]

    expected = [table[p] if 0 <= p < 3 else -1 for p in wanted]
    graph = kernel(3, *each(6, [out], look_up))
    return Case(graph, (table, wanted, found), (table, wanted, expected))


def zero_trips(trips=0):
    """The body reads an invariant position, which is in range only if the loop runs."""
    data, sums = np.array([3, 4, 5], np.int32), np.array([0, 9], np.int32)
    x, out = params(data, sums)
    n = UOp.variable("n", -3, 3)
    i = loops.new_range(n, ORDERED)
    last = load(after(x, i), (n > 0).where(n - 1, 1 << 40))
    start = [UOp.const(7, dtypes.int32), out]
    total, out = loop(i, start, lambda total, out: [total + last, store(out, 1, total)])
    expected = [7, 9]
    for _ in range(trips):
        expected = [expected[0] + data[trips - 1], expected[0]]
    graph = kernel(2, store(out, 0, total), scalars=("n",))
    return Case(graph, (data, sums), (data, expected), (trips,))


def mandelbrot(kind=AxisKind.FREE):
    """`break` is a carried flag. Sixteen points, of which some never escape."""
    real, imaginary = np.linspace(-2.1, 0.6, 16), np.linspace(-0.4, 0.7, 16)
    counts = np.zeros(16, np.int32)
    cx, cy, out = params(real, imaginary, counts)

    def point(i, out):
        def step(running, count, x, y):
            return branch(
                x * x + y * y > 4.0,
                lambda _: [FALSE, count, x, y],
                lambda _: [TRUE, count + 1, x * x - y * y + load(cx, i), x * y * 2.0 + load(cy, i)],
            )

        zero = UOp.const(0.0, dtypes.float64)
        start = [TRUE, UOp.const(0, dtypes.int32), zero, zero]
        return [store(out, i, loop(loops.new_range(40, ORDERED), start, step, running=0)[1])]

    expected = []
    for c in real + 1j * imaginary:
        z, count = 0j, 0
        while count < 40 and abs(z) <= 2:
            z, count = z * z + c, count + 1
        expected.append(count)
    graph = kernel(3, *each(16, [out], point, kind))
    return Case(graph, (real, imaginary, counts), (real, imaginary, expected))


def _first_pair(numbers, target):
    tried = 0
    for i, a in enumerate(numbers):
        if a < 0:
            continue
        for j, b in enumerate(numbers):
            if j == i:
                continue
            tried += 1
            if a + b == target:
                return [i, j, tried]
    return [-1, -1, tried]


def nested_continue_with_early_return(target=9):
    """`_first_pair`. The return is a flag that both loops carry."""
    numbers, answer = np.array([-4, 1, 6, -2, 7, 3], np.int64), np.array([-1, -1, 0], np.int64)
    x, out = params(numbers, answer)
    wanted = UOp.variable("target", dtype=dtypes.int64)
    i, j = loops.new_range(6, ORDERED), loops.new_range(6, ORDERED)

    def search_row(row, tried, out):
        def try_pair(side, tried, out):
            def finish(found):
                first = store(after(out, side, found), 0, i.cast(dtypes.int64))
                return [FALSE, store(first, 1, j.cast(dtypes.int64))]

            matches = (load(x, i) + load(x, j)).eq(wanted)
            running, out = branch(matches, finish, lambda _: [TRUE, out])
            return [running, tried + 1, out]

        def column(running, tried, out):
            return branch(j.eq(i), lambda _: [TRUE, tried, out], lambda s: try_pair(s, tried, out))

        return loop(j, [TRUE, tried, after(out, row)], column, running=0)

    def row(running, tried, out):
        skipped = [TRUE, tried, out]
        return branch(load(x, i) < 0, lambda _: skipped, lambda s: search_row(s, tried, out))

    _, tried, out = loop(i, [TRUE, UOp.const(0, dtypes.int64), out], row, running=0)
    graph = kernel(2, store(out, 2, tried), scalars=("target",))
    return Case(graph, (numbers, answer), (numbers, _first_pair(numbers, target)), (target,))


def histogram(kind=AxisKind.PARALLEL):
    """Two atomics with equal operands are two nodes, since the second follows the first."""
    samples, bins = np.random.default_rng(0).integers(0, 5, 24, np.int32), np.zeros(5, np.int32)
    x, counts = params(samples, bins)

    def count_twice(i, counts):
        for _ in range(2):
            counts, _ = atomic(counts, load(x, i).cast(dtypes.index), UOp.const(1, dtypes.int32))
        return [counts]

    graph = kernel(2, *each(24, [counts], count_twice, kind))
    return Case(graph, (samples, bins), (samples, 2 * np.bincount(samples, minlength=5)))


def aliased_arguments(source=0, target=2):
    """`y[i] = x[i] + y[i]` on two views of one buffer: one `PARAM`, one chain and two offsets."""
    data = np.arange(1, 11, dtype=np.int64)
    (memory,) = params(data)
    x, y = UOp.variable("x", 0, 4), UOp.variable("y", 0, 4)
    results = each(
        6, [memory], lambda i, m: [store(m, y + i, load(m, x + i) + load(m, y + i))], ORDERED
    )
    expected = data.copy()
    for i in range(6):
        expected[target + i] += expected[source + i]
    return Case(kernel(1, *results, scalars=("x", "y")), (data,), (expected,), (source, target))


def local_memory_reduction():
    """Three groups of eight threads each sum 13 numbers, as a tree with a barrier at each level."""
    data, sums = np.arange(39, dtype=np.float32) - 11, np.zeros(3, np.float32)
    x, out = params(data, sums)

    def group(g, out):
        def fill(t, shared):
            spare = load(x, g * 13 + t + 8, t + 8 < 13)
            return [store(shared, t, load(x, g * 13 + t) + spare)]

        def halve(shared, half):
            def add(t, shared):
                def write(side):
                    held = after(shared, side)
                    return [store(held, t, load(held, t) + load(held, t + half))]

                return branch(t < half, write, lambda _: [shared])

            return barrier(*each(8, [shared], add, AxisKind.THREAD))

        shared = loops.alloc(dtypes.float32, 8, g, space=Space.LOCAL)
        shared = barrier(*each(8, [shared], fill, AxisKind.THREAD))
        for half in (4, 2, 1):
            shared = halve(shared, half)
        return [store(out, g, load(shared, 0))]

    graph = kernel(2, *each(3, [out], group, AxisKind.GROUP))
    return Case(graph, (data, sums), (data, data.reshape(3, 13).sum(axis=1)))


def packed_matmul():
    """(7, 5) by (5, 11), in panels of 4 columns and tiles of 3 rows, so both have a tail."""
    m, k, n, lanes, rows = 7, 5, 11, 4, 3
    random = np.random.default_rng(1)
    left, right = (random.integers(-5, 6, size).astype(np.float32) for size in (m * k, k * n))
    product = np.zeros(m * n, np.float32)
    a, b, c = params(left, right, product)
    ramp = UOp(Ops.VECTOR, dtypes.index.vec(lanes), tuple(map(UOp.const, range(lanes))))

    def spread(x):
        return UOp(Ops.BROADCAST, x.dtype.vec(lanes), (x,))

    def panel(p, c):
        in_range = ramp + spread(p * lanes) < n

        def pack(d, packed):
            return [store(packed, d * lanes, load(b, d * n + p * lanes, in_range, lanes))]

        (packed,) = each(k, [loops.alloc(dtypes.float32, k * lanes, p)], pack)

        def tile(t, c):
            def step(d, *totals):
                ys = load(packed, d * lanes, lanes=lanes)
                xs = [load(a, row * k + d, row < m) for row in tile_rows]
                pairs = zip(xs, totals, strict=True)
                return [total.apply(Ops.MULADD, spread(x), ys, total) for x, total in pairs]

            tile_rows = [t * rows + row for row in range(rows)]
            totals = each(k, [UOp.const(0, dtypes.float32.vec(lanes))] * rows, step)
            for row, total in zip(tile_rows, totals, strict=True):
                c = store(c, row * n + p * lanes, total, in_range & spread(row < m))
            return [c]

        return each(-(-m // rows), [c], tile)

    expected = (left.reshape(m, k) @ right.reshape(k, n)).ravel()
    graph = kernel(3, *each(-(-n // lanes), [c], panel, AxisKind.PARALLEL))
    return Case(graph, (left, right, product), (left, right, expected))


def collatz_kernel(size):
    """Replaces each number by the steps that it takes to reach 1, and adds them to a total."""
    x, total = loops.param(0, dtypes.int32, size), loops.param(1, dtypes.int32, 1)

    def element(i, x, total):
        def step(running, value, steps):
            value = (value % 2).eq(0).where(value // 2, value * 3 + 1)
            return [value > 1, value, steps + 1]

        start = [load(x, i) > 1, load(x, i), UOp.const(0, dtypes.int32)]
        steps = loop(loops.new_scope(), start, step, running=0)[2]
        return [store(x, i, steps), atomic(total, 0, steps)[0]]

    return kernel(2, *each(size, [x, total], element))


def collatz_steps(value):
    steps = 0
    while value > 1:
        value, steps = value // 2 if value % 2 == 0 else 3 * value + 1, steps + 1
    return steps


PROGRAMS = {
    "in-place swap": in_place_swap,
    "guarded load": guarded_load,
    "zero trips": zero_trips,
    "negative trips": lambda: zero_trips(-2),
    "some trips": lambda: zero_trips(3),
    "mandelbrot": mandelbrot,
    "early return": nested_continue_with_early_return,
    "no early return": lambda: nested_continue_with_early_return(100),
    "histogram": histogram,
    "aliased, reading ahead": lambda: aliased_arguments(3, 1),
    "aliased, reading behind": aliased_arguments,
    "aliased exactly": lambda: aliased_arguments(2, 2),
    "local memory": local_memory_reduction,
    "packed matmul": packed_matmul,
}
