"""Seeded random kernels, as source text, whose meaning in CPython is the oracle.

Each variable is given one type, and Python's own integers are kept small, so that none of the
documented differences between a kernel and Python applies.
"""

import itertools
import linecache
import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeVar

import numpy as np

import uop

T = TypeVar("T")

SIZE = 7
_numbers = itertools.count()


def define(text: str, name: str = "f", **names: object) -> Any:
    """The function that some text defines, with its source where a notebook would put it."""
    file = f"<cell {next(_numbers)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    namespace = {"np": np, "math": math, "uop": uop, "__name__": "cell", **names}
    exec(compile(text, file, "exec"), namespace)
    return namespace[name]


def random_arguments(seed: int) -> list[Any]:
    numbers = np.random.default_rng(seed)
    matrix = numbers.uniform(-2, 2, (SIZE, 3))
    return [
        numbers.integers(-9, 10, SIZE).astype(np.int32),
        numbers.uniform(-4, 4, SIZE).astype(np.float32),
        np.asfortranarray(matrix) if seed % 3 == 0 else matrix,
        numbers.uniform(-4, 4, SIZE + 2).astype(np.float32),
        int(numbers.integers(0, SIZE + 2)),
    ]


_PROLOGUE = """\
def f(a, b, m, out, n):
    p, q = n, 3
    r, s = a[0], np.int32(-5)
    x, y = b[1], np.float32(0.5)
    u, v = np.zeros(3), m[0].copy()
    t = np.ones(20, np.int32)
"""
_RESULT = "return p, q, r, s, x, y, u, v, t[p % 20]"
_HELPERS = """\
def pick(c, x, y):
    if c:
        return x
    return y

def search(a, bound):
    for k in range(len(a)):
        if a[k] > bound:
            break
    else:
        return -1
    return len(a) // 2

def bump(w, x):
    w[1] += x
"""


class _Writer:
    def __init__(self, seed: int, statements: Sequence[str]) -> None:
        self.statements = statements
        self.random, self.names = Random(seed), itertools.count()
        self.lines: list[str] = []
        self.counters: list[str] = []

    def one_of(self, *choices: T) -> T:
        return self.random.choice(choices)

    def expand(self, template: str, depth: int) -> str:
        parts = template.split("$")
        parts[1::2] = [self.expression(kind, depth - 1) for kind in parts[1::2]]
        return "".join(parts)

    def expression(self, kind: str, depth: int) -> str:
        leaves, branches = _GRAMMAR[kind]
        if kind == "int":
            leaves = leaves + self.counters * 2
        is_leaf = depth <= 0 or self.random.random() < 0.25
        return self.expand(self.random.choice(leaves if is_leaf else branches), depth)

    def emit(self, level: int, template: str) -> None:
        self.lines.append("    " * level + self.expand(template, 3))

    def block(self, level: int, exits: Sequence[str]) -> None:
        for _ in range(self.random.randint(1, 3) + 2 * (level == 1)):
            chance = self.random.random() if level < 4 else 1
            if chance < 0.2:
                self.branch(level, exits)
            elif chance < 0.36:
                self.loop(level, exits)
            elif chance < 0.42:
                self.parallel(level)
            else:
                self.emit(level, self.random.choice(self.statements))

    def branch(self, level: int, exits: Sequence[str]) -> None:
        heads = ["if $bool$:", "elif $bool$:", "else:"]
        for head in self.one_of(heads[:1], heads[:1], heads[::2], heads):
            self.emit(level, head)
            self.block(level + 1, exits)
            if self.random.random() < 0.4:
                self.emit(level + 1, self.random.choice(exits))

    def loop(self, level: int, exits: Sequence[str]) -> None:
        counter = f"k{next(self.names)}"
        if self.random.random() < 0.3:
            self.emit(level, f"{counter} = 0")
            self.emit(level, f"while {counter} < 4 and $bool$:")
            self.emit(level + 1, f"{counter} += 1")
        else:
            self.emit(level, f"for {counter} in {self.random.choice(_RANGES)}:")
        self.counters.append(counter)
        self.block(level + 1, ["break", "continue", "break", "continue", _RESULT])
        self.counters.pop()
        if self.random.random() < 0.2:
            self.emit(level, "else:")
            self.block(level + 1, exits)

    def parallel(self, level: int) -> None:
        """Its body is one whose result no order changes."""
        counter = f"k{next(self.names)}"
        self.emit(level, f"for {counter} in uop.parallel({self.one_of('n', 'len(b)', '3')}):")
        for template in self.random.sample(_IN_PARALLEL, self.random.randint(1, 3)):
            for line in template.replace("@", counter).split("\n"):
                self.emit(level + 1, line)


_RANGES = ["range(n)", "range(3)", "range(5)", "range(1, len(a), 2)", "range($int$ % 4)"]
_RANGES += ["range(n, p % 3, -2)", "range(4, q % 5, p % 3 - 3)", "reversed(range(n % 4))"]
_GRAMMAR = {
    "int": (
        ["p", "q", "n", "2", "-3", "len(a)"],
        [
            *("($int$ + $int$)", "($int$ - $int$)", "($int$ * $int$ % 97)", "($int$ // 3)"),
            *("($int$ % -5)", "min($int$, $int$)", "abs($int$)", "(int($i32$) % 50)"),
            *("($int$ if $bool$ else $int$)", "($int$ or $int$)", "search(a, $i32$)"),
            *("($int$ & $int$)", "($int$ >> 1)", "int($bool$)"),
        ],
    ),
    "index": (["1", "-2", "p % 7", "q % 7 - 7"], ["$int$ % 7", "$i32$ % 7 - 3"] * 30 + ["$int$"]),
    "end": (["0", "-1"], ["0", "-1"]),
    "i32": (
        ["r", "s", "a[$index$]"],
        [
            *("($i32$ + $i32$)", "($i32$ * $i32$)", "($i32$ - $int$)", "($i32$ // $i32$)"),
            *("($i32$ % $i32$)", "($i32$ ^ $i32$)", "(~$i32$)", "max($i32$, $i32$)"),
            *("($i32$ << 3)", "a[$index$]", "t[$int$ % 20]", "pick($bool$, $i32$, $i32$)"),
            *("np.int32(np.uint8($i32$))", "uop.atomic_add(a, $index$, $i32$)"),
        ],
    ),
    "f32": (
        ["x", "y", "b[$index$]"],
        [
            *("($f32$ + $f32$)", "($f32$ - 0.1)", "($f32$ * $f32$)", "($f32$ / $f32$)"),
            *("(-$f32$)", "($f32$ * $int$)", "np.float32($i32$)", "np.sqrt(abs($f32$))"),
            *("np.maximum($f32$, $f32$)", "($f32$ if $bool$ else $f32$)", "b[$index$]"),
            *("np.float32($vec$[$int$ % 3])", "np.floor($f32$)", "($f32$ % 1.5)", "out[$index$]"),
        ],
    ),
    "vec": (
        ["u", "v", "m[$index$]"],
        ["($vec$ + $vec$)", "($vec$ * $f32$)", "$vec$[::-1]", "np.cross(u, v)", "(-$vec$)"],
    ),
    "bool": (
        ["p < q", "r > 0", "x <= y", "n > 3"],
        [
            *("$int$ < $int$", "$i32$ != $int$", "$f32$ > $f32$", "(not $bool$)", "$int$ % 2 == 0"),
            *("($bool$ and $bool$)", "($bool$ or $bool$)", "$int$ <= $i32$ < $int$"),
            *("(0 <= p < len(a) and a[p] > 0)", "$int$ in (1, 2, n)"),
        ],
    ),
}
_STATEMENTS = [
    *("p = $int$ % 19", "q = $int$ % 11 - 5", "p, q = q, p", "r = $i32$", "s += $i32$"),
    *("x = $f32$", "y += $f32$", "x, y = y, $f32$", "a[$index$] = $i32$", "a[$index$] -= $i32$"),
    *("b[$index$] = $f32$", "b[$index$] *= $f32$", "b[1], b[p % 7] = b[p % 7], b[1]"),
    *("u = $vec$ + 1", "v = $vec$.copy()", "u += $vec$", "v[$int$ % 3] = $f32$", "bump(u, $f32$)"),
    *("m[$index$] = $vec$", "m[$index$][1] += $f32$", "t[$int$ % 20] += $i32$"),
    "bump(m[$index$], $f32$)",
    # A write between two accesses, whose positions meet only at an end of the array.
    "a[p % 7] = $i32$; a[$end$] += 1; r += a[p % 7]",
    "b[$end$] = $f32$; b[q % 7] = x; y += b[-1] - b[0]",
    "t[0] = r; t[2] = s; t[$int$ % 3] += 5; s = t[0] - t[2]",
]
_ALIASING = [
    *("u = v", "v = u", "u, v = v, u", "u = $vec$", "v = $vec$ + 1", "u = u + 1", "u = u[::-1]"),
    *("u = v if $bool$ else u", "u = pick($bool$, u, v)", "u = np.ones(3)", "v = np.ones(3)"),
    *("u[0] += 1", "v[1] = $f32$", "v += u", "bump(v, y)", "m[1] = u", "y += np.float32(v[0])"),
]
_IN_PARALLEL = [
    "out[@] = b[@ % 7] * x + y",
    "if b[@ % 7] > 0:\n    s += np.int32(@) * 3",
    "r = max(r, np.int32(@ - q))",
    "t[(@ * 5 + n) % 3] += np.int32(@)",
    "if @ % 3 == n % 3:\n    continue",
    "for j@ in range(@):\n    if j@ * j@ > n:\n        break\n    a[j@ % 7] ^= np.int32(@)",
    "for j@, h@ in uop.parallel(n, 2):\n    p += j@ % 2 - h@",
]


def random_kernel(seed: int, aliasing: bool = False) -> str:
    """The text of a module, whose function `f` takes `random_arguments`.

    With `aliasing`, it gives small arrays several names, and a kernel may refuse it.
    """
    writer = _Writer(seed, _ALIASING if aliasing else _STATEMENTS)
    writer.block(1, [_RESULT])
    return "\n".join([_HELPERS, _PROLOGUE + "\n".join(writer.lines), f"    {_RESULT}\n"])


def check_random_kernel(seed: int, aliasing: bool = False, **options: Any) -> None:
    """The kernel of a seed does exactly what CPython does, on three sets of arguments."""
    text = random_kernel(seed, aliasing)
    function = define(text)
    kernel = uop.kernel(function)
    for data in (seed, seed + 300, seed + 600):  # One layout, so one compilation.
        with uop.options(math="strict", **options):
            found = _outcome(kernel, data)
        for got, expected in zip(found, _outcome(function, data), strict=True):
            np.testing.assert_array_equal(got, expected, err_msg=text)


def _outcome(function: Callable[..., Any], seed: int) -> list[Any]:
    arguments = random_arguments(seed)
    try:
        with np.errstate(all="ignore"):
            return [*function(*arguments), *arguments]
    except IndexError:
        return ["IndexError"]
