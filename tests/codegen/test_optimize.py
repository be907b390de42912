"""Each thing that the optimiser does, or must not do, as a program before and after.

Every example is also run, and must give CPython's answer for each value of `n`.
"""

import textwrap

import numpy as np
import pytest

from support.loop_cases import on_interp
from support.loop_source import Source
from support.loop_text import loop_text
from uop.ir import Stage, verify
from uop_codegen.optimize import optimize

ARRAYS = {"a": np.array([3, 1, 4, 1, 5, 0, 2, 6]), "b": np.arange(8) * 10, "out": np.zeros(8, int)}


def example(name, text):
    """The program before a line of dashes, and after it."""
    before, after = (part.strip() for part in textwrap.dedent(text).split("---"))
    return pytest.param(before, after, id=name.replace(" ", "_"))


def check(before, after, transform):
    source = Source(before, ARRAYS, n=(0, 9))
    kernel = transform(source.kernel)
    verify(kernel, Stage.LOOPS)
    assert loop_text(kernel, [*ARRAYS, "status"]) == after
    for n in range(10):
        source.case(n).check(on_interp(kernel))


GIVEN_BY_THE_IR = [
    example(
        "common subexpressions are shared",
        """
        out[0] = a[n % 8]
        b[0] = a[n % 8] + 1
        ---
        v0 = a[n % 8]
        b[0] = v0 + 1
        out[0] = v0
        """,
    ),
    example(
        "an invariant loop leaves the loop around it",
        """
        for i in range(8):
            total = 0
            for j in range(n):
                total += j
            out[i] = total
        ---
        v0 = 0
        for i0 in range(n):
            v0 = v0 + i0
        for i1 in range(8):
            out[i1] = v0
        """,
    ),
    example(
        "an unused load, branch and local vanish",
        """
        t = [a[0]] * 4
        if n < 3:
            t[1] = b[1]
        out[0] = n
        ---
        out[0] = n
        """,
    ),
]

ARITHMETIC = [
    example(
        "constants and branches on them are folded",
        """
        if 2 * 3 < 7:
            out[10 // 5] = n * 1 + 0
        else:
            b[0] = 1
        ---
        out[2] = n
        """,
    ),
    example(
        "a linearised index is taken apart with no division",
        """
        for i in range(2):
            for j in range(4):
                k = i * 4 + j
                out[k] = a[k // 4] + b[k % 4]
        ---
        for i0 in range(2):
            v0 = a[i0]
            for i1 in range(4):
                v1 = b[i1]
                out[i0 * 4 + i1] = v0 + v1
        """,
    ),
    example(
        "a canonical form that is longer is not taken",
        """
        out[0] = (a[0] + n) * (b[0] + n)
        ---
        v0 = a[0]
        v1 = b[0]
        out[0] = (n + v0) * (n + v1)
        """,
    ),
]

MEMORY = [
    example(
        "a store is forwarded past a store elsewhere",
        """
        a[n % 4] = 7
        a[n % 4 + 1] = 8
        out[0] = a[n % 4]
        ---
        a[n % 4] = 7
        a[n % 4 + 1] = 8
        out[0] = 7
        """,
    ),
    example(
        "a store is not forwarded past one that may hit it",
        """
        a[1] = 7
        a[n % 4] = 8
        out[0] = a[1]
        ---
        a[1] = 7
        a[n % 4] = 8
        v0 = a[1]
        out[0] = v0
        """,
    ),
    example(
        "a store is forwarded out of a branch",
        """
        a[0] = 1
        if n < 3:
            a[0] = b[0]
        out[0] = a[0]
        ---
        a[0] = 1
        if n < 3:
            v0 = b[0]
            a[0] = v0
            v1 = v0
        else:
            v1 = 1
        out[0] = v1
        """,
    ),
    example(
        "a store is forwarded into and past a loop that writes elsewhere",
        """
        a[7] = n
        for i in free(7):
            a[i] = a[7] + i
        out[0] = a[7]
        ---
        a[7] = n
        for i0 in range(7):
            a[i0] = n + i0
        out[0] = n
        """,
    ),
    example(
        "an element that a loop updates is carried",
        """
        t = [0] * 2
        for i in range(8):
            t[1] = t[1] + a[i]
        out[0] = t[1]
        ---
        v0 = 0
        for i0 in range(8):
            v1 = a[i0]
            v0 = v0 + v1
        out[0] = v0
        """,
    ),
    example(
        "a repeated load and its check are removed",
        """
        x = a[checked(n, 8, 1)]
        if x < 3:
            out[0] = a[checked(n, 8, 2)]
        ---
        assert n < 8, 1
        v0 = a[n]
        if v0 < 3:
            out[0] = v0
        """,
    ),
    example(
        "a check stays when its load is unused",
        """
        x = a[checked(n, 8, 1)]
        ---
        assert n < 8, 1
        """,
    ),
    example(
        "a check in a branch does not stand for one after it",
        """
        if n % 2 == 0:
            x = a[checked(n, 8, 1)]
        out[0] = a[checked(n, 8, 2)]
        ---
        if n % 2 == 0:
            assert n < 8, 1
        assert n < 8, 2
        v0 = a[n]
        out[0] = v0
        """,
    ),
    example(
        "a store that every path overwrites is removed",
        """
        out[0] = 1
        out[1] = 1
        if n < 3:
            out[0] = 2
            out[1] = 2
        else:
            out[0] = 3
        ---
        out[1] = 1
        if n < 3:
            out[0] = 2
            out[1] = 2
        else:
            out[0] = 3
        """,
    ),
    example(
        "a store that a load may read stays",
        """
        a[0] = 9
        out[0] = a[n % 2]
        a[0] = 2
        ---
        a[0] = 9
        v0 = a[n % 2]
        a[0] = 2
        out[0] = v0
        """,
    ),
    example(
        "a store of what is there already is removed",
        """
        a[n % 8] = a[n % 8]
        ---
        """,
    ),
    example(
        "elements of a local that nothing reads are not stored",
        """
        t = [n] * 4
        t[0] = 5
        out[0] = t[n % 2]
        ---
        local[1] = n
        local[0] = 5
        v0 = local[n % 2]
        out[0] = v0
        """,
    ),
    example(
        "a local that is never stored is its initial constant",
        """
        t = [7] * 4
        x = 2
        for i in range(8):
            if n < 0:
                x = 3
            out[i] = t[a[i] % 4] * x
        ---
        for i0 in range(8):
            out[i0] = 14
        """,
    ),
    example(
        "an array that a loop has filled is its constant",
        """
        for i in free(8):
            a[i] = 7
        out[0] = a[n % 8]
        ---
        for i0 in range(8):
            a[i0] = 7
        out[0] = 7
        """,
    ),
]

BRANCHES = [
    example(
        "branches on one condition and on its negation are merged",
        """
        if n < 3:
            a[0] = 1
        b[0] = 5
        if n < 3:
            out[0] = 2
        if 2 < n:
            out[1] = 3
        ---
        if n < 3:
            a[0] = 1
            out[0] = 2
        else:
            out[1] = 3
        b[0] = 5
        """,
    ),
    example(
        "branches are not merged across a statement that needs one and feeds the other",
        """
        if n < 3:
            a[0] = 1
        a[n % 2] = 5
        if n < 3:
            a[1] = 2
        ---
        if n < 3:
            a[0] = 1
        a[n % 2] = 5
        if n < 3:
            a[1] = 2
        """,
    ),
    example(
        "a branch settles the conditions inside it",
        """
        if (n < 8) & (n % 2 == 0):
            if n % 2 == 0:
                out[checked(n, 8, 1)] = 1
            else:
                b[0] = 1
        ---
        if n < 8 and n % 2 == 0:
            out[n] = 1
        """,
    ),
    example(
        "what both sides begin with is lifted",
        """
        if n < 3:
            out[0] = n
            out[1] = a[0]
        else:
            out[0] = n
            out[2] = a[0]
        ---
        out[0] = n
        v0 = a[0]
        if n < 3:
            out[1] = v0
        else:
            out[2] = v0
        """,
    ),
    example(
        "what both sides end with is lifted",
        """
        if n < 3:
            b[0] = 1
            out[0] = 5
        else:
            out[0] = 6
        ---
        if n < 3:
            b[0] = 1
            v0 = 5
        else:
            v0 = 6
        out[0] = v0
        """,
    ),
    example(
        "an atomic that both sides end with is lifted",
        """
        if n < 3:
            out[0] += 5
        else:
            out[0] += n
        ---
        out[0] += 5 if n < 3 else n
        """,
    ),
    example(
        "a branch that is left empty is removed",
        """
        if n < 3:
            a[0] = a[0]
        out[0] = 1
        ---
        out[0] = 1
        """,
    ),
    example(
        "a small pure branch is a selection",
        """
        x = n
        if n < 3:
            x = n * 5
        out[0] = x
        ---
        out[0] = n * 5 if n < 3 else n
        """,
    ),
    example(
        "a load that only its branch makes safe stays inside",
        """
        x = 0
        if n < 8:
            x = a[n]
        out[0] = x
        ---
        if n < 8:
            v0 = a[n]
            v1 = v0
        else:
            v1 = 0
        out[0] = v1
        """,
    ),
]

LOOPS = [
    example(
        "an exit that is never taken is removed",
        """
        for i in range(8):
            if 8 < i:
                break
            out[i] = 1
        ---
        for i0 in range(8):
            out[i0] = 1
        """,
    ),
    example(
        "a loop that always exits is a branch",
        """
        for i in range(n):
            out[i] = 1
            break
        ---
        if 0 < n:
            out[0] = 1
        """,
    ),
    example(
        "a loop that never starts is removed",
        """
        while n < 0:
            out[0] = 1
        for i in range(-n):
            out[1] = 1
        ---
        """,
    ),
    example(
        "a continue that ends a loop is removed",
        """
        for i in range(8):
            out[i] = 1
            if a[i] < 3:
                continue
        ---
        for i0 in range(8):
            out[i0] = 1
        """,
    ),
    example(
        "unused carries and results are removed",
        """
        used = 0
        unused = 0
        for i in range(n):
            if i % 2 == 0:
                used += a[i % 8]
                unused += b[i % 8]
        out[0] = used
        ---
        v0 = 0
        for i0 in range(n):
            if i0 % 2 == 0:
                v1 = a[i0 % 8]
                v2 = v0 + v1
            else:
                v2 = v0
            v0 = v2
        out[0] = v0
        """,
    ),
    example(
        "an invariant load leaves a loop that is sure to run",
        """
        k = a[0]
        for i in range(8):
            out[i] = b[k]
        ---
        v0 = a[0]
        v1 = b[v0]
        for i0 in range(8):
            out[i0] = v1
        """,
    ),
    example(
        "a load that becomes invariant stays in a loop that may not run",
        """
        for i in range(8 - n):
            out[i] = b[n + i - i]
        ---
        for i0 in range(8 - n):
            v0 = b[n]
            out[i0] = v0
        """,
    ),
    example(
        "a loop that ends only inside its branch stays there",
        """
        for i in range(2):
            if a[i] < n:
                x = n + i - i
                while x != 1:
                    x = x // 2
                out[i] = x
        ---
        for i0 in range(2):
            v0 = a[i0]
            if v0 < n:
                v1, v2 = n, n != 1
                while v2:
                    v1, v2 = v1 // 2, v1 // 2 != 1
                out[i0] = v1
        """,
    ),
]

LIMITS = [
    example(
        "a store does not pass a branch that loads its memory",
        """
        x = 0
        if n < 3:
            x = a[n % 2]
        a[0] = 9
        if n < 3:
            out[0] = a[n % 3] + x
        ---
        if n < 3:
            v0 = a[n % 2]
            v1 = v0
        else:
            v1 = 0
        a[0] = 9
        if n < 3:
            v2 = a[n % 3]
            out[0] = v1 + v2
        """,
    ),
    example(
        "a store is not lifted above a load that comes before it",
        """
        if n < 3:
            out[0] = a[n % 2]
            a[0] = 9
        else:
            out[1] = a[n % 3]
            a[0] = 9
        ---
        if n < 3:
            v0 = a[n % 2]
            out[0] = v0
        else:
            v1 = a[n % 3]
            out[1] = v1
        a[0] = 9
        """,
    ),
    example(
        "a free loop is given nothing to carry",
        """
        a[0] = 0
        for i in free(n):
            a[0] = 1
        out[0] = a[0]
        ---
        a[0] = 0
        for i0 in range(n):
            a[0] = 1
        v0 = a[0]
        out[0] = v0
        """,
    ),
    example(
        "an invariant test still decides whether its loop starts",
        """
        k = 0
        while 7 < n:
            k += 1
            out[checked(k, 8, 1)] = 1
        ---
        v0, v1 = 0, 7 < n
        while v1:
            assert -1 < v0 + 1 and v0 + 1 < 8, 1
            out[v0 + 1] = 1
            v0, v1 = v0 + 1, 7 < n
        """,
    ),
    example(
        "a loop that may end early fills nothing",
        """
        for i in range(8):
            a[i] = 7
            if n < i:
                break
        out[0] = a[7]
        ---
        v0 = True
        for i0 in range(8) while v0:
            a[i0] = 7
            v0 = i0 <= n
        v1 = a[7]
        out[0] = v1
        """,
    ),
    example(
        "a position that the algebra rewrites still waits for its check",
        """
        out[0] = a[checked(n, 8, 1) * 2 - n]
        ---
        assert n < 8, 1
        v0 = a[n]
        out[0] = v0
        """,
    ),
    example(
        "a reduction keeps its form",
        """
        product = 1
        for i in free(3):
            product = product * a[i] * (i + 1)
        out[0] = product
        ---
        v0 = 1
        for i0 in range(3):
            v1 = a[i0]
            v0 = v0 * v1 * (i0 + 1)
        out[0] = v0
        """,
    ),
    example(
        "a reduction is not sent through a branch",
        """
        total = 0
        for i in free(8):
            for j in free(n % 2):
                total += i
        out[0] = total
        ---
        v0 = 0
        for i0 in range(8):
            v1 = v0
            for i1 in range(n % 2):
                v1 = v1 + i0
            v0 = v1
        out[0] = v0
        """,
    ),
]


@pytest.mark.parametrize(("before", "after"), GIVEN_BY_THE_IR)
def test_with_no_pass(before, after):
    check(before, after, lambda kernel: kernel)


@pytest.mark.parametrize(("before", "after"), [*ARITHMETIC, *MEMORY, *BRANCHES, *LOOPS, *LIMITS])
def test_after_optimizing(before, after):
    check(before, after, optimize)
