"""Seeded random kernels `f(x, y)` of floats, whose gradients central differences can judge."""

import random

SIZE = 4


def random_smooth_kernel(seed):
    writer = _Writer(seed)
    writer.lines = ["def f(x, y):", "    a, b = x[1], y[2]"]
    writer.block(1, ["a", "b"], [], ["x", "y"], ["x", "y"], ["return a - b"])
    return "\n".join([*writer.lines, "    return a * b", ""])


class _Writer:
    """Values stay near 1, and a branch is unlikely to lie within a step of the differences."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.names = [], 0

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def index(self, counters, arrays):
        choices = [str(self.random.randrange(-SIZE, SIZE))]
        choices += [f"({k} + {self.random.randrange(SIZE)}) % {SIZE}" for k in counters * 2]
        choices.append(f"math.floor({self.random.choice(arrays)}[0] * 3 + 0.123) % {SIZE}")
        return self.random.choice(choices)

    def value(self, scalars, counters, arrays, depth=2):
        pick = self.random.choice
        if depth == 0:
            return pick([pick(scalars), f"{pick(arrays)}[{self.index(counters, arrays)}]"])
        a, b = (self.value(scalars, counters, arrays, self.random.randrange(depth)) for _ in "ab")
        forms = ["math.sin({} * {} + 0.5)", "({} - 0.5 * {})", "math.tanh({} + {})"]
        forms += ["max({}, 0.9 * {} + 0.037)", "({} / (2 + math.cos({})))"]
        forms.append("(math.sqrt({0} - 0.11) if {0} > 0.21 else {1})")
        return pick(forms).format(a, b)

    def block(self, depth, scalars, counters, arrays, written, exits):
        """`written` are the arrays that it may change, and `exits` the ways that it may leave."""
        pick = self.random.choice
        for _ in range(self.random.randint(1, 3) + (depth == 1)):
            value = self.value(scalars, counters, arrays)
            kinds = ["scalar", "scalar"] + ["store", "add"] * bool(written)
            if depth < 4:
                kinds += ["if", "for", "while", "local"] + ["exit"] * bool(exits)
                kinds += ["parallel"] * ("y" in written)
            kind, inner = pick(kinds), (scalars, counters, arrays, written)
            if kind == "scalar":
                self.emit(depth, f"{pick(scalars)} = {value}")
            elif kind in ("store", "add"):
                target = f"{pick(written)}[{self.index(counters, arrays)}]"
                self.emit(depth, f"{target} {'=' if kind == 'store' else '+='} {value}")
            elif kind == "exit":
                self.emit(depth, f"if {value} > 0.617:")
                self.emit(depth + 1, pick(exits))
            elif kind == "if":
                self.emit(depth, f"if {value} > 0.213:")
                self.block(depth + 1, *inner, exits)
                if self.random.random() < 0.5:
                    self.emit(depth, "else:")
                    self.block(depth + 1, *inner, exits)
            elif kind == "local":
                local = self.name("t")
                self.emit(depth, f"{local} = np.zeros(x.shape[0], np.float64)")
                self.emit(depth, f"{local}[{self.index(counters, arrays)}] = {value}")
                arrays, written = [*arrays, local], [*written, local]
            elif kind == "parallel":
                self.parallel(depth, scalars, counters, arrays)
            else:
                self.loop(kind, depth, value, *inner, exits)

    def loop(self, kind, depth, value, scalars, counters, arrays, written, exits):
        k = self.name("k")
        if kind == "for":
            count = self.random.choice(["2", "x.shape[0] - 1", *counters])
            self.emit(depth, f"for {k} in range({count}):")
        else:
            self.emit(depth, f"{k} = 0")
            self.emit(depth, f"while {k} < 1.531 + math.sin({value}):")
            self.emit(depth + 1, f"{k} += 1")
        exits = ["break", "continue", *(word for word in exits if word.startswith("return"))]
        self.block(depth + 1, scalars, [*counters, k], arrays, written, exits)

    def parallel(self, depth, scalars, counters, arrays):
        """An iteration writes its own element of y, or adds to any, and reduces into `a`."""
        i, own = self.name("i"), self.name("p")
        self.emit(depth, f"for {i} in uop.parallel(x.shape[0]):")
        read = [name for name in arrays if name != "y"]
        self.emit(depth + 1, f"{own} = {self.value(['b'], [i], read)}")
        self.block(depth + 1, [own], [*counters, i], read, [], [])
        forms = [f"y[{i}] = math.sin(y[{i}] * {own})", f"y[{self.index([i], read)}] += {own}"]
        self.emit(depth + 1, self.random.choice(forms))
        self.emit(depth + 1, self.random.choice([f"a += 0.3 * {own}", f"a = max(a, {own} + 0.01)"]))
