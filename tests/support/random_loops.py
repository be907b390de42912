"""Seeded random programs, in the language of `loop_source`. Each ends, and overflows nothing."""

import itertools
from random import Random

import numpy as np

from support.loop_source import Source

SIZE = 7
LONGEST = 19
"""The most iterations that a program of independent iterations is given."""
WIDE = 70
"""The same for a sweep: enough for several vectors and a tail."""
_PRIVATE = 4


def random_program(seed):
    """Nested branches, loops, exits, indexed writes and checks. Its scalar `n` is 0 to `SIZE`."""
    writer = Writer(seed, ["x", "y", "z"], {"a": SIZE, "b": SIZE}, checks=seed % 2 == 1)
    writer.lines = ["x = n", "y = a[0]", "z = 3"]
    writer.block(0, writer.random.randint(3, 6), ["return"])
    writer.lines += ["result[0] = x", "result[1] = y", "result[2] = z"]
    numbers = np.random.default_rng(seed)
    arrays = {
        "a": numbers.integers(-9, 30, SIZE, np.int32),
        "b": numbers.integers(-9, 30, SIZE).astype(np.float32),
        "result": np.zeros(3, np.int64),
    }
    return Source("\n".join(writer.lines), arrays, n=(0, SIZE))


def random_lanes(seed, kinds):
    """`n` independent iterations, up to `LONGEST`, in tiles of loops of the given kinds."""
    writer = _LaneWriter(seed)
    writer.lines = ["total = 5", "most = -3", "start0 = 0", "left0 = n"]
    widths = [writer.random.choice([2, 3, 4, 8][: 5 - len(kinds)]) for _ in kinds]
    spans = [int(np.prod(widths[depth:])) for depth in range(len(kinds) + 1)]
    reduces = len(kinds) == 1 and "parallel" not in kinds
    for depth, (kind, span) in enumerate(zip(["range", *kinds], spans, strict=True)):
        count = f"(left{depth} + {span - 1}) // {span}"
        count = f"min({count}, {widths[depth - 1]})" if depth else count
        writer.emit(depth, f"for tile{depth} in {kind}({count}):")
        writer.emit(depth + 1, f"start{depth + 1} = start{depth} + tile{depth} * {span}")
        writer.emit(depth + 1, f"left{depth + 1} = n - start{depth + 1}")
    depth = len(spans)
    for line in (f"i = start{depth}", "x = a[i]", "y = n", "z = 3"):
        writer.emit(depth, line)
    writer.deepest += depth
    writer.block(depth, writer.random.randint(2, 4), [])
    writer.emit(depth, "result[i] = x + 100 * y + 10000 * z")
    if reduces:
        writer.emit(depth, f"total += {writer.number(1)}")
        writer.emit(depth, f"most = max(most, {writer.number(1)})")
    writer.lines += ["sums[0] = total", "sums[1] = most"]
    numbers = np.random.default_rng(seed)
    arrays = {
        "a": numbers.integers(-9, 30, LONGEST, np.int32),
        "b": numbers.integers(-9, 30, 3 * LONGEST).astype(writer.random.choice(["i2", "f4", "f8"])),
        "order": numbers.permutation(LONGEST).astype(np.int32),
        "counts": np.zeros(SIZE, np.int32),
        "result": np.zeros(LONGEST, np.int64),
        "sums": np.zeros(2, np.int64),
    }
    return Source("\n".join(writer.lines), arrays, n=(0, LONGEST))


def random_sweep(seed):
    """A `range` loop of `n` iterations, up to `WIDE`, that may or may not depend on each other."""
    writer = _SweepWriter(seed)
    pick = writer.random.choice
    writer.lines = ["total = 5", "last = 0", "for i in range(n):"]
    for line in (pick(["x = a[i]"] * 5 + ["x = last", "x = total % 7"]), "y = n % 9", "z = 3"):
        writer.emit(1, line)
    writer.block(1, writer.random.randint(1, 3), pick([[], [], [], ["continue"], ["break"]]))
    writer.store(1, [])
    writer.emit(1, pick(["total += x + y", "total = max(total, z - x)", "last = y", "total -= z"]))
    writer.lines += ["sums[0] = total", "sums[1] = last"]
    numbers = np.random.default_rng(seed)
    arrays = {
        "a": numbers.integers(-9, 30, WIDE, np.int32),
        "b": numbers.integers(-9, 30, 3 * WIDE).astype(pick(["i4", "f4"])),
        "counts": np.zeros(SIZE, np.int32),
        "sums": np.zeros(2, np.int64),
    }
    return Source("\n".join(writer.lines), arrays, n=(0, 1 << 40))


class Writer:
    def __init__(self, seed, variables, arrays, checks=False):
        self.random, self.variables, self.arrays = Random(seed), variables, arrays
        self.checks, self.numbers = checks, itertools.count(1)
        self.constants = ["n"]
        """Names that may be read, and not assigned."""
        self.lines, self.deepest = [], 3

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def number(self, depth=2):
        pick = self.random.choice
        if depth <= 0 or self.random.random() < 0.15:
            return pick([*self.variables, *self.constants, str(self.random.randint(-2, 9))])
        if self.random.random() < 0.35:
            return self.read(depth - 1)
        left, right = self.number(depth - 1), self.number(depth - 1)
        return pick(
            [
                f"({left} {pick('++-*^')} {right})",
                f"({left} {pick('+-')} {right})",
                f"({left} {pick(['//', '%'])} {pick([2, 3, 4, -3])})",
                f"{pick(['min', 'max'])}({left}, {right})",
                f"where({self.condition(0)}, {left}, {right})",
            ]
        )

    def small(self):
        if self.random.random() < 0.3:
            return self.number(0) if self.random.random() < 0.5 else self.read(0)
        return f"{self.number()} % 41 - 9"

    def condition(self, depth=1):
        pick = self.random.choice
        if depth and self.random.random() < 0.2:
            return f"({self.condition(0)}) {pick('&|')} ({self.condition(depth)})"
        if self.random.random() < 0.4:
            return f"{self.number(depth)} % {pick([2, 3])} {pick(['==', '!='])} 0"
        return f"{self.number(depth)} {pick(['<', '<=', '>'])} {self.number(0)}"

    def position(self, name, depth):
        size = self.arrays[name]
        if self.checks and self.random.random() < 0.3:
            modulus = size + (self.random.random() < 0.3)
            return f"checked({self.number(depth)} % {modulus}, {size}, {next(self.numbers)})"
        if self.random.random() < 0.3:
            return str(self.random.randrange(size))
        return f"{self.number(depth)} % {size}"

    def read(self, depth):
        name = self.random.choice(list(self.arrays))
        if self.random.random() < 0.2:
            return f"get({name}, {self.number(depth)})"
        return f"{name}[{self.position(name, depth)}]"

    def write(self, name=None):
        name = name or self.random.choice(list(self.arrays))
        if self.random.random() < 0.2:
            return f"put({name}, {self.number(1)}, {self.small()})"
        if self.random.random() < 0.15:
            return f"{name}[{self.position(name, 1)}] += {self.number(1)} % 2"
        return f"{name}[{self.position(name, 1)}] = {self.small()}"

    def block(self, depth, length, exits):
        arrays, constants = dict(self.arrays), list(self.constants)
        for _ in range(length):
            simple = [self.assignment] * 3 + [self.store] * 3 + [self.allocation]
            nested = [self.branch] * 3 + [self.counted] * 2 + [self.repeat, self.guarded]
            choices = simple + nested * (depth < self.deepest) + [self.exit] * len(exits)
            self.random.choice(choices)(depth, exits)
        self.arrays, self.constants = arrays, constants

    def inner(self, depth, exits):
        self.block(depth + 1, self.random.randint(1, 3), exits)

    def assignment(self, depth, exits):
        self.emit(depth, f"{self.random.choice(self.variables)} = {self.small()}")

    def store(self, depth, exits):
        self.emit(depth, self.write())

    def allocation(self, depth, exits):
        name = f"t{next(self.numbers)}"
        self.emit(depth, f"{name} = [{self.small()}] * {_PRIVATE}")
        self.arrays[name] = _PRIVATE

    def exit(self, depth, exits):
        self.emit(depth, f"if {self.condition()}:")
        if self.random.random() < 0.5:
            self.store(depth + 1, exits)
        self.emit(depth + 1, self.random.choice(exits))

    def branch(self, depth, exits):
        self.emit(depth, f"if {self.condition()}:")
        self.inner(depth, exits)
        if self.random.random() < 0.6:
            self.emit(depth, "else:")
            self.inner(depth, exits)

    def guarded(self, depth, exits):
        """A load that is in range only because of the branch around it."""
        name, target = next(iter(self.arrays)), self.random.choice(self.variables)
        position = self.random.choice([*self.variables, *self.constants])
        self.emit(depth, f"if (0 <= {position}) & ({position} < {self.arrays[name]}):")
        self.emit(depth + 1, f"{target} = {name}[{position}]")

    def counted(self, depth, exits):
        name = f"k{next(self.numbers)}"
        size = self.random.choice(
            ["3", "n % 4", f"{self.number(1)} % 5", f"{self.number(0)} % 5 - 1"]
        )
        self.emit(depth, f"for {name} in range({size}):")
        self.constants.append(name)
        self.inner(depth, sorted({*exits, "break", "continue"}))
        self.constants.remove(name)

    def repeat(self, depth, exits):
        name = f"w{next(self.numbers)}"
        checks, self.checks = self.checks, False  # The test is also evaluated after an exit.
        self.emit(depth, f"{name} = 0")
        self.emit(depth, f"while ({name} < 4) & ({self.condition()}):")
        self.emit(depth + 1, f"{name} += 1")
        self.checks = checks
        self.constants.append(name)
        self.inner(depth, sorted({*exits, "break", "continue"}))


class _LaneWriter(Writer):
    """`a` is only read, `counts` only added to, and each iteration has its own part of `b`."""

    def __init__(self, seed):
        super().__init__(seed, ["x", "y", "z"], {"a": LONGEST})
        self.constants += ["i", "i"]
        self.adds = self.random.random() < 0.3
        self.own = self.random.choice(
            ["i", "i", f"{LONGEST - 1} - i", "2 * i + 1", "order[i]", "3 * i + {} % 3"]
        )

    def read(self, depth):
        if self.random.random() < 0.5:
            return super().read(depth)
        own = f"b[{self.own.format(self.number(0))}]"
        return self.random.choice([own, own, "a[i]", "a[i // 4]", "a[n - 1 - i]", "get(a, i - 2)"])

    def write(self):
        private = list(self.arrays)[1:]
        if private and self.random.random() < 0.6:
            return super().write(self.random.choice(private))
        if self.adds and self.random.random() < 0.4:
            return f"counts[{self.number(1)} % {SIZE}] += {self.small()}"
        return f"b[{self.own.format(self.number(0))}] = {self.small()}"


class _SweepWriter(Writer):
    """Accesses `b` in one or two patterns, which may overlap between iterations."""

    _PATTERNS = (
        "i",
        "i + 1",
        "2 * i",
        "2 * i + 1",
        "i // 2",
        "n - 1 - i",
        "n + i",
        "3",
        "i + x % 2",
    )

    def __init__(self, seed):
        super().__init__(seed, ["x", "y", "z"], {"a": WIDE}, checks=seed % 3 == 0)
        self.constants += ["i", "i"]
        self.patterns = self.random.sample(self._PATTERNS, self.random.choice([1, 1, 2]))

    def element(self):
        position = self.random.choice(self.patterns)
        if self.checks:
            limit = self.random.choice([3 * WIDE, 3 * WIDE, WIDE - 9])
            position = f"checked({position}, {limit}, {next(self.numbers)})"
        return f"b[{position}]"

    def read(self, depth):
        return self.element() if self.random.random() < 0.6 else super().read(depth)

    def write(self):
        if (private := list(self.arrays)[1:]) and self.random.random() < 0.5:
            return super().write(self.random.choice(private))
        if self.random.random() < 0.15:
            return f"counts[{self.number(1)} % {SIZE}] += {self.small()}"
        return f"{self.element()} {self.random.choice(['=', '=', '+='])} {self.number(1)} % 41"
