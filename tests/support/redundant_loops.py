"""Random loop programs that repeat their conditions and positions, as real ones do.

An optimiser finds little to do in programs whose every expression is new.
"""

import numpy as np

from support.loop_source import Source
from support.random_loops import SIZE, Writer


def redundant_program(seed):
    """Like `random_program`: its scalar `n` is 0 to `SIZE`."""
    writer = _RepeatingWriter(seed)
    writer.lines = ["x = n", "y = a[0]", "z = 3"]
    writer.block(0, writer.random.randint(3, 7), ["return"])
    writer.lines += ["result[0] = x", "result[1] = y", "result[2] = z"]
    numbers = np.random.default_rng(seed)
    arrays = {name: numbers.integers(-9, 30, SIZE, np.int32) for name in "ab"}
    arrays["result"] = np.zeros(3, np.int64)
    return Source("\n".join(writer.lines), arrays, n=(0, SIZE))


class _RepeatingWriter(Writer):
    def __init__(self, seed):
        super().__init__(seed, ["x", "y", "z"], {"a": SIZE, "b": SIZE}, checks=seed % 2 == 1)

    def condition(self, depth=1):
        if self.random.random() < 0.25:
            return super().condition(depth)
        latest = self.constants[-1]
        usual = ["n < 4", "n < 4", "3 < n", f"{latest} % 2 == 0", f"{latest} % 2 != 0", "y < 9"]
        return self.random.choice([*usual, "(n < 4) & (y < 9)", "(n < 4) | (y < 9)", "1 < 2"])

    def position(self, name, depth):
        size, pick = self.arrays[name], self.random.choice
        if self.checks and self.random.random() < 0.4:
            number = pick([100, next(self.numbers)])
            return f"checked({pick(['n', 'n % 4', '1', 'y % 5'])}, {size}, {number})"
        if self.random.random() < 0.15:
            return super().position(name, depth)
        return pick(["0", "1", "n % 3", "n % 3", "n % 3 + 1", f"{self.constants[-1]} % 4"])

    def small(self):
        if self.random.random() < 0.4:
            return self.random.choice(["0", "1", "x", self.read(0), f"{self.read(0)} % 20 + 1"])
        return super().small()

    def branch(self, depth, exits):
        """The sides may begin or end alike."""
        start, end = ([self.write()] * (self.random.random() < 0.3) for _ in range(2))
        start += [f"x = {self.read(0)}"] * (self.random.random() < 0.3)
        self.random.shuffle(start)
        for header in (f"if {self.condition()}:", "else:")[: self.random.choice([1, 2, 2])]:
            self.emit(depth, header)
            for line in start:
                self.emit(depth + 1, line)
            self.inner(depth, exits)
            for line in end:
                self.emit(depth + 1, line)

    def counted(self, depth, exits):
        """Some loops fill an array, and some end in their first iteration."""
        if self.random.random() < 0.15:
            name = self.random.choice(list(self.arrays))
            self.emit(
                depth, f"for fill in range({self.arrays[name] - self.random.choice([0, 0, 1])}):"
            )
            self.emit(depth + 1, f"{name}[fill] = {self.small()}")
            return
        super().counted(depth, exits)
        if self.random.random() < 0.15:
            self.emit(depth + 1, self.random.choice(["break", "continue"]))
