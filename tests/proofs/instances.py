"""Seeded nodes for a rule to meet: its own pattern, filled with variables, constants and shapes.

Bounds and constants come mostly from the edges of a type, or lie beside a number that the same
node already has, since that is where a rule's condition turns.
"""

from uop import dtypes
from uop.dtypes import bool_, index, int8, uint8
from uop.ir import AxisKind, Group, Ops, UOp, UPat, loops, simplify
from uop.ir.args import Axis
from uop.ir.pattern import ANY
from uop.ir.spec.elementwise import check_domain

TYPES = (bool_, int8, uint8, index)
_CONVERTED = (*TYPES, *TYPES, dtypes.int16, dtypes.uint16, dtypes.int64, dtypes.uint64)
_READS = (Ops.INDEX, Ops.LOAD)
_COMPARISONS = sorted(Group.COMPARISON)
_LANES = 2


class MismatchError(Exception):
    """The choices made so far fit no well-typed node."""


def takes(op, dtype):
    return not any(check_domain(op, dtype.scalar))


class Instance:
    """The makings of one node."""

    def __init__(self, random):
        self.random, self.named, self.made, self.numbers = random, {}, [], []
        self.names = iter(range(1000))
        self.sizes, self.ranges = [], []
        self.is_vast = self.chance(0.15)
        """Its positions may reach the ends of an index."""

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def number(self, dtype):
        if dtype.is_bool:
            return self.chance(0.5)
        nudge, kind = self.pick(-1, 0, 0, 1), self.random.random()
        if kind < 0.3 and self.numbers:
            value = self.pick(*self.numbers) + nudge
        elif kind < 0.55:
            value = self.pick(-2, -1, -1, 0, 0, 0, 1, 1, 2, 3, 4, 5, 7)
        elif kind < 0.75:
            value = (1 << self.random.randrange(self.pick(5, dtype.bits))) + nudge
        elif kind < 0.9:
            value = self.pick(dtype.min, dtype.max, dtype.bits) + nudge
        else:
            value = self.random.randrange(-128, 128)
        self.numbers.append(dtype.convert(value))
        return self.numbers[-1]

    def variable(self, dtype, *limits):
        if dtype.lanes > 1:
            lanes = [self.variable(dtype.scalar, *limits) for _ in range(dtype.lanes)]
            return UOp(Ops.VECTOR, dtype, tuple(lanes))
        if not limits and self.chance(0.15 if dtype.is_bool else 0.7):
            limits = sorted([self.number(dtype), self.pick(0, self.number(dtype))])
        return UOp.variable(f"v{next(self.names)}", *limits, dtype=dtype)

    # Patterns.

    def fill(self, pattern, dtype):
        """A node of this type that matches the pattern."""
        if pattern.dtypes is not None and dtype.scalar not in pattern.dtypes:
            raise MismatchError
        if pattern.name in self.named:
            node = self.named[pattern.name]
        elif pattern.ops is None:
            node = self.anything(dtype)
        else:
            node = self._operation(self.pick(*sorted(pattern.ops)), pattern, dtype)
        if node.dtype is not dtype:
            raise MismatchError
        if pattern.name is not None:
            self.named[pattern.name] = node
        return node

    def _operation(self, op, pattern, dtype):
        if op is Ops.CONST:
            return UOp.const(self.number(dtype) if pattern.arg is ANY else pattern.arg, dtype)
        types = self._source_types(op, dtype)
        is_folded = pattern.src is None and self.chance(0.1)
        parts = pattern.src or [UPat(Ops.CONST if is_folded else None)] * len(types)
        src = [self.fill(part, source) for part, source in zip(parts, types, strict=True)]
        if op in Group.COMMUTATIVE and self.chance(0.3):
            src.reverse()
        return UOp(op, dtype, tuple(src), self.random.randrange(_LANES) if op is Ops.LANE else None)

    def _source_types(self, op, dtype):
        is_vector = dtype.lanes > 1
        if op in (Ops.BROADCAST, Ops.VECTOR) and is_vector:
            return [dtype.scalar] * (dtype.lanes if op is Ops.VECTOR else 1)
        if op is Ops.LANE and not is_vector:
            return [dtype.vec(_LANES)]
        if op in _READS and not is_vector and dtype is not index:
            return [dtype.memory, index, bool_]
        if op is Ops.WHERE:
            return [bool_.vec(dtype.lanes), dtype, dtype]
        if op not in Group.ELEMENTWISE or (op in Group.COMPARISON and not dtype.is_bool):
            raise MismatchError
        operand = dtype
        if op in Group.COMPARISON:
            operand = self.pick(*TYPES).vec(dtype.lanes)
        elif op is Ops.CAST:
            operand = self.pick(*_CONVERTED).vec(dtype.lanes)
        elif op is Ops.BITCAST and not dtype.is_bool:
            operand = self.pick(dtypes.signed, dtypes.unsigned)(dtype.bits).vec(dtype.lanes)
        if not takes(op, operand):
            raise MismatchError
        return [operand] * (2 if op in Group.BINARY else 1)

    def anything(self, dtype):
        """Most often a variable, which stands for every operand with its bounds."""
        if dtype.is_memory:
            return loops.param(0, dtype.scalar, 8)
        earlier = [node for node in self.made if node.dtype is dtype]
        if earlier and self.chance(0.5 if dtype.is_bool else 0.1):
            node = self.pick(*earlier)
            return self._relative(node) if dtype.is_bool else node
        if self.chance(0.1):
            return UOp.const(self.number(dtype), dtype)
        is_test = dtype is bool_ and self.chance(0.5)
        self.made.append(
            self._comparison(self.pick(*TYPES[1:])) if is_test else self.variable(dtype)
        )
        return self.made[-1]

    # Shapes that a rule looks for by itself, below its pattern.

    def _comparison(self, dtype):
        operands = [self.variable(dtype), self.anything(dtype)]
        return operands[0].apply(self.pick(*_COMPARISONS), *self.random.sample(operands, 2))

    def _relative(self, condition):
        """The condition, its opposite, or what is nearly one of those."""
        if condition.op in Group.COMPARISON and self.chance(0.6):
            op = self.pick(*(op for op in _COMPARISONS if takes(op, condition.src[0].dtype)))
            return condition.replace(op=op, src=self.random.sample(condition.src, 2))
        return self.pick(condition, ~condition)

    def clauses(self):
        """A chain of conditions, most of them limits on the same two values."""
        dtype, op = self.pick(*TYPES[1:]), self.pick(Ops.AND, Ops.AND, Ops.OR)
        values = [self.variable(dtype, dtype.min, dtype.max) for _ in range(2)]

        def clause():
            x, limit = self.pick(values[0], *values), self.number(dtype)
            return self.pick(x < limit, x > limit) if self.chance(0.7) else self.anything(bool_)

        chain = clause()
        for _ in range(self.pick(1, 1, 2, 3)):
            chain = chain.apply(op, *self.random.sample([chain, clause()], 2))
        return chain

    def size(self):
        """A constant, or an expression of variables that may or may not be 0."""
        if self.chance(0.7):
            return UOp.const(self.pick(1, 2, 2, 3, 4, 4, 6, 8, 12))
        if len(self.sizes) < 2 and (not self.sizes or self.chance(0.3)):
            self.sizes.append(
                self.variable(
                    index,
                    self.pick(-1, 0, 1, 1, 2),
                    index.max if self.is_vast else self.pick(3, 4, 6, 1000),
                )
            )
        n = self.pick(*self.sizes)
        return self.pick(n, n, n, n * 2, n + 1, n * self.sizes[0])

    def range(self):
        if not self.ranges or self.chance(0.5):
            axis = Axis(next(self.names), AxisKind.FREE)
            self.ranges.append(UOp(Ops.RANGE, index, (self.size(),), axis))
        return self.pick(*self.ranges)

    def position(self, depth):
        """Arithmetic of the kind that reshapes, windows, padding and tiles leave."""
        if depth == 0:
            if self.is_vast and self.chance(0.7):
                return self.variable(index, self.pick(index.min, 0), index.max)
            if self.made and self.chance(0.3):
                earlier = self.pick(*self.made)
                if earlier.dtype is index:
                    return earlier
            low = self.pick(-9, -1, 0, 0, 0, 1, 4)
            bounded = self.variable(index, low, low + self.pick(1, 2, 3, 4, 7, 8, 40, 1000))
            self.made.append(
                self.range()
                if self.chance(0.5)
                else self.pick(bounded, bounded, self.variable(index))
            )
            return self.made[-1]
        x, d, e, inner = self.position(depth - 1), self.size(), self.size(), self.range()
        small, nudge = self.random.randint(-5, 9), self.pick(-1, 0, 0, 0, 0, 1)
        n = inner.src[0]

        def other():
            return self.position(self.random.randrange(depth))

        forms = [
            lambda: x * d + other(),
            lambda: x * n + inner + nudge,
            lambda: x - other(),
            lambda: x + small,
            lambda: -x * small,
            lambda: d - 1 - x,
            lambda: x // self.pick(d, d, n, d * e, UOp.const(small)),
            lambda: x % self.pick(d, d, n, d * e, UOp.const(small)),
            lambda: (x * n + inner + nudge) // (n * self.pick(1, e)),
            lambda: (x * n + inner + nudge) % (n * self.pick(1, e)),
            lambda: (x // d * self.pick(1, 1, 2, -1) + self.pick(0, small, other())) // e,
            lambda: (x % (d * e + nudge) * self.pick(1, 1, 2) + self.pick(0, 0, other())) // d,
            lambda: (x % (d * e + nudge) * self.pick(1, 1, 2) + self.pick(0, other())) % d,
            lambda: (x + nudge) // d * (d * small) + x % d * small,
            lambda: (x // d + self.pick(0, small, other())) % e * (d + nudge) + x % d,
            lambda: x.minimum(self.pick(d, n - 1 + nudge, other())),
            lambda: x.maximum(self.pick(small, other())),
        ]
        node = self.pick(*forms)()
        # Rules meet sources that are simple already, and look for their canonical forms.
        if self.chance(0.7):
            node = node.replace(src=map(simplify, node.src))
        self.made.append(node)
        return node

    def limit(self, x):
        """A comparison of a position with something near one of its ends, or with its own parts."""
        parts = [node for node in x.toposort() if node.dtype is index]
        near = UOp.const(self.pick(*x.bounds, 0, 0, 3, 8) + self.pick(-1, 0, 1))
        other = self.pick(near, near, self.pick(*parts) + self.pick(-1, 0, 0, 1), self.size())
        return x.apply(self.pick(Ops.LT, Ops.LE, *_COMPARISONS), *self.random.sample([x, other], 2))

    def mask(self, node):
        """A condition on parts of the node."""
        parts = [x for x in node.toposort() if x.dtype is index and x.op is not Ops.CONST]
        tests = [x for x in node.toposort() if x.dtype is bool_]
        x = self.pick(*parts) if parts else self.variable(index)
        low = min(max(self.random.randint(-4, 8), x.bounds.low), x.bounds.high)
        window = (x >= low) & (x < low + self.pick(1, 2, 3, 4, 8))
        mask = self.pick(window, window, x.eq(low), x * 2 < low * 2 + 3, self.limit(x), *tests)
        return mask & self.limit(self.pick(x, *parts)) if self.chance(0.2) else mask

    def shape(self, ops):
        """A node that may have one of these ops, with more below it than a pattern would show."""
        op = self.pick(*sorted(ops))
        if op is Ops.AND or op is Ops.OR:
            return self.clauses()
        if op not in Group.COMPARISON and op not in (Ops.MIN, Ops.MAX):
            return self.position(self.pick(1, 1, 2))
        if self.chance(0.4):
            sides = self.random.sample(self._near_tie(), 2)
        else:
            sides = self.limit(self.position(self.pick(1, 1, 2))).src
        return sides[0].apply(op, *sides)

    def _near_tie(self):
        """The sides of a law of division or of ranges, moved a little. A divisor may be 0."""
        x, r = self.position(0), self.range()
        d = self.pick(self.size(), self.variable(index, self.pick(-1, 0, 0, 1), 5))
        a, b = self.pick((x % d, d), (x // d * d, x), (x // d * d + d, x), (r, r.src[0]))
        return [a, b + self.pick(-2, -1, 0, 0, 1)]


def candidates(pattern, random, types=TYPES, shapes=0.4):
    """Without end: a node that is likely to match, or `None`, and the makings that it came from."""
    while True:
        instance = Instance(random)
        try:
            if instance.chance(shapes):
                yield instance.shape(pattern.ops or Group.ELEMENTWISE), instance
            else:
                dtype = instance.pick(*types).vec(_LANES if instance.chance(0.15) else 1)
                yield instance.fill(pattern, dtype), instance
        except MismatchError:
            yield None, instance
