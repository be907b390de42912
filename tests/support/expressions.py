"""Seeded random scalar expressions, and their values by the interpreter at many points at once."""

import math
import random

import numpy as np

from uop import dtypes
from uop.ir import Group, Ops, UOp, loops
from uop_interp.elementwise import constant, function_of

POINTS = 300
_NUMERIC = [Ops.NEG, Ops.ABS, Ops.ADD, Ops.SUB, Ops.MUL, Ops.MAX, Ops.MIN]
_BITWISE = [Ops.NOT, Ops.AND, Ops.OR, Ops.XOR]
_INTEGER = [*_NUMERIC, *_BITWISE, *sorted(Group.DIVISION), Ops.SHL, Ops.SHR, Ops.MULHI]
_FLOAT = [*_NUMERIC, Ops.ADD, Ops.MUL, Ops.DIV, Ops.DIV, Ops.SQRT, Ops.FLOOR, Ops.SIN, Ops.EXP]
_COMPARISONS = sorted(Group.COMPARISON)
_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, -4.0, 3.0, 0.1, 300.0, 1e-40, 1e38, math.inf, -math.inf)


class Expressions:
    """Holds the value of each variable and range at every point."""

    def __init__(self, seed):
        self.random, self.points, self.made = random.Random(seed), {}, []

    @np.errstate(all="ignore")
    def values(self, root):
        """The values of every node under `root`."""
        found = {}
        for node in root.toposort():
            if node in self.points:
                found[node] = self.points[node]
            elif node.op is Ops.CONST:
                found[node] = np.full(POINTS, constant(node.arg, node.dtype))
            else:
                found[node] = function_of(node)(*[found[source] for source in node.src])
        return found

    def value(self, node):
        return self.values(node)[node]

    def _draw(self, node, candidates):
        self.points[node] = np.array(self.random.choices(candidates, k=POINTS), node.dtype.numpy)
        return node

    def _made_before(self, dtype):
        """Rules fire where operands repeat."""
        made = [node for node in self.made if node.dtype is dtype]
        return self.random.choice(made) if made and self.random.random() < 0.25 else None


class Typed(Expressions):
    """Wrapping integers, floats and conditions, with the conversions among them."""

    def __init__(self, seed):
        super().__init__(seed)
        self.dtypes = self.random.sample([*dtypes.INTEGERS, *dtypes.FLOATS], 3)

    def number(self, dtype):
        if dtype.is_float:
            return dtype.convert(self.random.choice(_FLOATS))
        edges = [0, 0, 1, 1, -1, 2, 3, 4, 7, 100, dtype.bits, dtype.min, dtype.max, dtype.max - 1]
        return dtype.convert(self.random.choice(edges))

    def leaf(self, dtype):
        if self.random.random() < 0.4:
            return UOp.const(self.number(dtype), dtype)
        low, high = dtype.min, dtype.max
        if self.random.random() < 0.5:
            low, high = sorted([self.number(dtype), self.number(dtype)])
        inside = [x for _ in range(30) if low <= (x := self.number(dtype)) <= high]
        variable = UOp.variable(f"v{len(self.points)}", low, high, dtype)
        return self._draw(variable, [low, high, *inside] + [math.nan] * dtype.is_float)

    def expression(self, dtype=None, depth=4):
        dtype = dtype or self.random.choice([*self.dtypes, dtypes.bool_])
        node = self._made_before(dtype)
        if node is None:
            stop = depth == 0 or self.random.random() < 0.15
            node = self.leaf(dtype) if stop else self._operation(dtype, depth - 1)
        self.made.append(node)
        return node

    def _operation(self, dtype, depth):
        choice, other = self.random.random(), self.random.choice([*self.dtypes, dtypes.bool_])
        if choice < 0.12:
            return self.expression(other, depth).cast(dtype)
        if choice < 0.16 and dtype.is_integer:
            return self.expression(dtypes.unsigned(dtype.bits), depth).bitcast(dtype)
        if choice < 0.28:
            condition = self.expression(dtypes.bool_, depth)
            return condition.where(self.expression(dtype, depth), self.expression(dtype, depth))
        if dtype.is_bool and choice < 0.6:
            op, dtype = (
                self.random.choice([Ops.EQ, Ops.NE] if other.is_bool else _COMPARISONS),
                other,
            )
        else:
            op = self.random.choice(
                _FLOAT if dtype.is_float else _BITWISE if dtype.is_bool else _INTEGER
            )
        operands = [self.expression(dtype, depth) for _ in range(2 - (op in Group.UNARY))]
        return operands[0].apply(op, *operands)


class Indices(Expressions):
    """Positions over ranges of constant and symbolic sizes, too small to overflow."""

    def __init__(self, seed):
        super().__init__(seed)
        self.sizes = [self.variable(name, self.random.choice([0, 1, 2]), 6) for name in "nm"]
        for size in self.sizes:  # A point is inside every range.
            self.points[size] = np.maximum(self.points[size], 1)
        self.leaves = [self.variable("s", -9, 9), self.variable("t", 0, 40)]
        self.leaves += [self.range(self.size()) for _ in range(3)]

    def variable(self, name, low, high):
        return self._draw(UOp.variable(name, low, high), range(low, high + 1))

    def range(self, size):
        node = loops.new_range(size)
        ends = self.value(node.src[0]).tolist()
        self.points[node] = np.array([self.random.randrange(end) for end in ends])
        return node

    def size(self):
        """Positive, and in canonical form."""
        n, m = self.sizes
        if self.random.random() < 0.35:
            return self.random.choice([n, n, m, n * 2, n + 1, m * n])
        return UOp.const(self.random.choice([1, 2, 2, 3, 4, 4, 6, 8, 12, 16]))

    def expression(self, depth=4):
        node = self._made_before(dtypes.index)
        if node is None:
            stop = depth == 0 or self.random.random() < 0.1
            node = self.random.choice(self.leaves) if stop else self._operation(depth - 1)
        self.made.append(node)
        return node

    def _operation(self, depth):
        x, d, small = self.expression(depth), self.size(), self.random.randint(-5, 9)
        inner = self.random.choice(self.leaves[2:])

        def other():
            return self.expression(depth)

        forms = [
            lambda: x * d + other(),
            lambda: x * inner.src[0] + inner,
            lambda: x - other(),
            lambda: x + small,
            lambda: x * small,
            lambda: d - 1 - x,
            lambda: x // d,
            lambda: x % d,
            lambda: x // inner.src[0],
            lambda: x % inner.src[0],
            lambda: x // d * d + x % d,
            lambda: x // d % self.size() * d + x % d,
            lambda: x // self.random.choice([small, other()]),
            lambda: x % self.random.choice([small, other()]),
            lambda: x.minimum(self.random.choice([d, other()])),
            lambda: x.maximum(small),
            lambda: self.condition(depth).where(x, other()),
        ]
        return self.random.choice(forms)()

    def condition(self, depth=2):
        choice = self.random.random()
        if depth and choice < 0.35:
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            return self.random.choice([a & b, a & b, a | b, ~a & b])
        limits = [self.size(), UOp.const(self.random.randint(-3, 9)), self.expression(0)]
        operands = self.random.sample([self.expression(depth), self.random.choice(limits)], 2)
        return operands[0].apply(self.random.choice([Ops.LT, Ops.LE, *_COMPARISONS]), *operands)
