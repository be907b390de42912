"""Runs a user's kernel before and after the passes, and writes random loops for them to work on."""

import inspect
import itertools
from random import Random

import numpy as np

import uop
from support import cpu_kernels
from uop.ir import Ops, Stage, evaluate
from uop.ir.loops import memory_of
from uop.plugins import PassContext, registry
from uop.runtime.planning.lowering import after_pass
from uop.settings import Options
from uop_codegen.loops import private, reductions, tasks
from uop_interp import run_kernel

_GUARD = 64


def shrink_the_cuts(monkeypatch):
    """Arrays that the interpreter can afford are then cut into several tasks and blocks."""
    monkeypatch.setattr(tasks, "TASK_WORK", 64)
    monkeypatch.setattr(private, "TASK_WORK", 64)
    monkeypatch.setattr(private, "TIERS", ((4, 1), (16, 16), (64, 64)))
    monkeypatch.setattr(reductions, "BLOCK", 2)


class Lowered:
    """A function's graph for some arguments, and that graph after each pass."""

    def __init__(self, function, *arguments, math="default", boundscheck=True, **options):
        self.names = list(inspect.signature(function).parameters)
        self.options = Options(verify=True, **options)
        context = PassContext(cpu_kernels.cpu().describe(self.options), self.options)
        with uop.options(math=math):
            kernel = uop.kernel(function, boundscheck=boundscheck)
            self.original = self.final = kernel.graph(*arguments)
        self.after = {}
        for step in registry.get_passes(Stage.LOOPS, self.options):
            self.final = self.after[step.name] = step.run(self.final, context)
            after_pass(step.name, Stage.LOOPS, self.final, self.options)
        self._batch = None

    def nodes(self, op, after="late_rewrites"):
        return [node for node in self.after[after].toposort() if node.op is op]

    def kinds(self, after="split_lanes"):
        return [scope.arg.kind for scope in self.nodes(Ops.RANGE, after)]

    def in_lanes(self):
        """For each loop, outermost first, whether it was chosen to run in lanes."""
        scopes = sorted(self.nodes(Ops.RANGE, "choose_lanes"), key=lambda scope: scope.arg.id)
        return [scope.tag is not None for scope in scopes]

    def check(self, *arguments, rtol=0.0):
        """The passes change nothing, on `interp` and on `cpu`. Says whether a check failed."""
        expected, failed = self._run(arguments, lambda *given: run_kernel(self.original, *given))
        for run in (lambda *given: run_kernel(self.final, *given), self._on_cpu):
            found, fails = self._run(arguments, run)
            assert fails == failed
            for got, wanted in zip(found, expected, strict=True) if not failed else ():
                if rtol:
                    np.testing.assert_allclose(got, wanted, rtol)
                else:
                    cpu_kernels.assert_same(got, wanted)
        return failed

    def _on_cpu(self, buffers, scalars):
        self._batch = self._batch or cpu_kernels.prepare(self.final, self.options)
        cpu_kernels.submit(self._batch, buffers, scalars, self.options)

    def _run(self, arguments, run):
        """On contiguous copies between guards, which nothing may change."""
        given = dict(zip(self.names, arguments, strict=True))
        scalars = [eval(name, {}, given) for name in self.original.arg.scalars]
        values = dict(zip(self.original.arg.scalars, scalars, strict=True))
        nodes = self.original.toposort()
        arrays = [x.ravel() for x in arguments if isinstance(x, np.ndarray)]
        for node in sorted((x for x in nodes if x.op is Ops.PARAM), key=lambda x: x.arg):
            if node.arg >= len(arrays):
                arrays.append(np.zeros(evaluate(node.src[0], values), node.dtype.numpy))
        padded = [np.pad(x, _GUARD, constant_values=113) for x in arrays]
        buffers = [x[_GUARD:-_GUARD] for x in padded]
        run(buffers, scalars)
        for x in padded:
            assert (np.concatenate([x[:_GUARD], x[-_GUARD:]]) == x.dtype.type(113)).all()
        checks = [x for x in nodes if x.op is Ops.ASSERT]
        return buffers, bool(checks) and bool(buffers[memory_of(checks[0]).arg][0])


def random_loop(seed):
    """The text of `f(out, grid, h, a, m, n)`. It uses integers alone, so any order is exact."""
    return _Writer(Random(seed)).kernel()


def random_loop_arguments(seed):
    numbers = np.random.default_rng(seed)
    n = int(numbers.choice([0, 3, 21, 21, 40, 75]))
    spare = int(numbers.choice([0, 1, 6, 6]))
    return (
        numbers.integers(0, 9, n + spare, np.int32),
        numbers.integers(0, 9, (5, n + 6), np.int32),
        numbers.integers(0, 9, 12, np.int32),
        numbers.integers(-2 * (seed % 2), 9, n + spare, np.int32),
        numbers.integers(0, 9, (5 + spare, n + 6), np.int32),
        n,
    )


class _Writer:
    def __init__(self, random):
        self.random, self.lines, self.names = random, [], itertools.count()
        self.is_parallel, self.has_rows = random.random() < 0.7, random.random() < 0.35
        self.scatters = random.random() < 0.4

    def kernel(self):
        span = self.random.choice(["range(n)", "range(n)", "range(1, n - 1)", "range(0, n, 2)"])
        if self.is_parallel:
            loops = [f"for r, i in uop.parallel(len(grid), {span}):"]
            loops = loops if self.has_rows else [f"for i in uop.parallel({span}):"]
        else:
            loops = ["for r in range(len(grid)):"] * self.has_rows + [f"for i in {span}:"]
        self.emit(0, "def f(out, grid, h, a, m, n):")
        self.emit(1, "total, most = np.int32(3), np.int32(-5)")
        for depth, line in enumerate(loops, 1):
            self.emit(depth, line)
        self.emit(len(loops) + 1, "x = np.int32(i)")
        self.block(len(loops) + 1, 0, [])
        self.emit(len(loops) + 1, f"{self.own()} {self.random.choice(['=', '+='])} x")
        self.emit(1, "return total, most")
        return "\n".join(self.lines) + "\n"

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def own(self):
        return "grid[r, i]" if self.has_rows else "out[i]"

    def index(self, inner):
        choices = ["i", "i", "i", "i + 1", "i - 1", "i - 3", "n - 1 - i", "max(i - 2, 0)", "0"]
        choices += ["min(i + 2, n - 1)", "(i + 1) % n", "a[i]", "a[i] + 1", "-1"]
        return self.random.choice(choices + [f"i + {k}" for k in inner] + inner)

    def value(self, inner):
        row = self.random.choice(["r", "r - 1", "1"]) if self.has_rows else "2"
        reads = [f"a[{self.index(inner)}]"] * 2 + [f"m[{row}, {self.index(inner)}]", "x"]
        if not self.is_parallel and self.random.random() < 0.2:
            reads.append(self.random.choice([self.own(), "out[i - 1]", "total"]))
        left, right = self.random.choice(reads), self.random.choice([*reads, "3"])
        return f"{left} {self.random.choice('+-^')} {right}"

    def block(self, depth, level, inner):
        for _ in range(self.random.randint(1, 3 - min(level, 1))):
            self.statement(depth, level, inner)

    def statement(self, depth, level, inner):
        random, value = self.random, self.value(inner)
        kind = random.choice(
            ["set", "sum", "max", "scatter", *["if", "for", "while"] * (level < 2)]
        )
        if kind == "if":
            tests = ["i > 0", "i + 1 < n", "2 < i < n - 3", f"({value}) % 3 == 0", "n > 30"]
            self.emit(depth, f"if {random.choice(tests)}:")
            self.block(depth + 1, level + 1, inner)
            if random.random() < 0.4:
                self.emit(depth, "else:")
                self.block(depth + 1, level + 1, inner)
        elif kind == "for":
            name = f"k{next(self.names)}"
            size = random.choice(["5", "min(n, 6)", "a[i] % 4", "a[i] % 3, 4", "i % 3"])
            self.emit(depth, f"for {name} in range({size}):")
            self.block(depth + 1, level + 1, [*inner, name])
            if random.random() < 0.3:
                self.emit(depth + 1, "if x % 5 == 0:")
                self.emit(depth + 2, "break")
        elif kind == "while":
            name = f"k{next(self.names)}"
            self.emit(depth, f"{name} = 0")
            self.emit(depth, f"while {name} < 4 and x % 4 != 1:")
            self.block(depth + 1, level + 1, [*inner, name])
            self.emit(depth + 1, f"{name} += 1")
            self.emit(depth, f"x += np.int32({name})")
        elif kind == "scatter" and self.scatters:
            place = random.choice(["3", "a[i]", "a[i] + 2", "x % 12", "i % 12"])
            self.emit(depth, f"h[{place}] += {value}")
        else:
            forms = {"sum": "total += {}", "max": "most = max(most, {})"}
            self.emit(depth, forms.get(kind, "x = {}").format(value))
