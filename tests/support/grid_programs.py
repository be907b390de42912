"""Seeded random kernels whose threads meet: through local and global memory, and in reductions.

Every statement reads what other threads wrote, so a missing barrier is a race.
"""

from random import Random

import numpy as np

from support.opencl_kernels import groups, kernel, threads
from uop import dtypes
from uop.ir import AxisKind, Ops, UOp, loops
from uop.ir.args import Space

GROUPS = 11
_OPS = (Ops.ADD, Ops.MAX, Ops.MIN, Ops.XOR)


def random_grid_kernel(seed):
    """The kernel and its arrays. It fails an assertion if its scalar `bad` is a group's number."""
    random = Random(seed)
    size = random.choice([5, 8, 12, 32])
    numbers = np.random.default_rng(seed)
    arrays = [numbers.integers(-99, 99, GROUPS * size, np.int32), np.zeros(GROUPS, np.int32)]
    arrays.append(np.zeros(1, np.int32))
    memories = [loops.param(slot, dtypes.int32, x.size) for slot, x in enumerate(arrays)]

    def body(group, data, results, status):
        writer = _Writer(random, size, group, checks=seed % 2 == 1)
        shared = [loops.alloc(dtypes.int32, size, group) for _ in range(2)]
        own = loops.alloc(dtypes.int32, 2 * size, group, space=Space.REGISTER)

        def start(t, a, b, own):
            x = loops.load(data, group * size + t)
            own = loops.store(loops.store(own, t * 2, x), t * 2 + 1, x * 3)
            return loops.store(a, t, x + 1), loops.store(b, t, x * x), own

        a, b, own = threads(size, [*shared, own], start)
        state = writer.block([a, b, data, own, status, group.cast(dtypes.int32)], 0)
        state = writer.reduce(writer.move(state, 2))
        return state[2], loops.store(results, group, state[5]), state[4]

    # A count that is read from memory is not the launch's, so work-groups take several iterations.
    arrays.append(np.array([GROUPS], np.int32))
    loaded = loops.load(loops.param(3, dtypes.int32, 1), 0).cast(dtypes.index)
    count = loaded if seed % 3 == 0 else GROUPS
    return kernel(4, *groups(count, memories, body), scalars=("bad",)), arrays


class _Writer:
    """A state is three arrays, the threads' own array, the status, and a uniform number."""

    def __init__(self, random, size, group, checks):
        self.random, self.size, self.group, self.checks = random, size, group, checks

    def at(self, array, position):
        return position % self.size + (self.group * self.size if array == 2 else 0)

    def read(self, state, array, position):
        return loops.load(state[array], self.at(array, position + self.random.randrange(9)))

    def block(self, state, depth):
        kinds = [self.move, self.move, self.reduce, self.registers, self.uniform, self.ticket]
        kinds += [self.check] * self.checks
        for _ in range(self.random.randint(2, 3) if depth else 6):
            if depth < 2 and self.random.random() < 0.3:
                state = self.random.choice([self.loop, self.branch])(state, depth + 1)
            else:
                state = self.random.choice(kinds)(state)
        return state

    def count(self, state):
        choices = [self.size, self.size, self.size - 2, state[5].cast(dtypes.index) % self.size]
        return self.random.choice(choices)

    def move(self, state, target=None):
        target = self.random.randrange(3) if target is None else target
        source = (target + self.random.randint(1, 2)) % 3

        def body(t, memory):
            x = self.read(state, source, t) + state[5]
            return [loops.store(memory, self.at(target, t + 1), x)]

        (memory,) = threads(self.count(state), [state[target]], body)
        return _with(state, target, memory)

    def reduce(self, state):
        op, source = self.random.choice(_OPS), self.random.randrange(3)
        (total,) = threads(
            self.count(state),
            [state[5]],
            lambda t, x: [x.apply(op, x, self.read(state, source, t))],
        )
        return _with(state, 5, total)

    def registers(self, state):
        def body(t, own, total):
            old = loops.load(own, t * 2 + 1)
            return loops.store(own, t * 2 + 1, loops.load(own, t * 2) ^ state[5]), total + old

        own, total = threads(self.size, [state[3], state[5]], body)
        return _with(_with(state, 3, own), 5, total)

    def uniform(self, state):
        source, target = self.random.randrange(3), self.random.randrange(3)
        x = self.read(state, source, self.group) + state[5]
        return _with(_with(state, target, loops.store(state[target], self.at(target, 1), x)), 5, x)

    def ticket(self, state):
        target, op = self.random.randrange(3), self.random.choice([Ops.ADD, Ops.MUL])
        memory, old = loops.atomic(state[target], self.at(target, 2), state[5] | 1, op)
        return _with(_with(state, target, memory), 5, old + state[5])

    def check(self, state):
        def body(t, status):
            holds = t.ne(3) | self.group.ne(UOp.variable("bad", -1, GROUPS))
            return [UOp(Ops.ASSERT, status.dtype, (status, holds), 7)]

        return _with(state, 4, *threads(self.size, [state[4]], body))

    def loop(self, state, depth):
        trip = loops.new_range((state[5].cast(dtypes.index) & 1) + 1, AxisKind.ORDERED)
        return loops.loop(trip, state, lambda *carried: self.block(carried, depth))

    def branch(self, state, depth):
        def side(scope):
            return self.block([loops.after(x, scope) for x in state], depth)

        return loops.branch((state[5] & 2).eq(0), side, side)


def _with(state, slot, value):
    return [*state[:slot], value, *state[slot + 1 :]]
