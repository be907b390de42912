"""Functions of `math` that are written in the kernel language, and inlined."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any


def gcd(*integers: int) -> int:
    divisor = 0
    for integer in integers:
        other = abs(int(integer))
        while other != 0:
            divisor, other = other, divisor % other
    return divisor


def lcm(*integers: int) -> int:
    multiple = 1
    for integer in integers:
        multiple = abs(multiple // max(gcd(multiple, integer), 1) * int(integer))
    return multiple


def isqrt(n: int, /) -> int:
    """Newton's method, which falls to the root from any start above it."""
    if n < 0:
        raise ValueError("the argument of isqrt must not be negative")
    root = int(math.sqrt(int(n)) * 1.001) + 1
    while root > 0 and int(n) // root < root:
        root = (root + int(n) // root) // 2
    return root


def comb(n: int, k: int, /) -> int:
    """No partial product exceeds the result."""
    if n < 0 or k < 0:
        raise ValueError("the arguments of comb must not be negative")
    ways = int(k <= n)
    for chosen in range(1, min(int(k), int(n) - int(k)) + 1):
        common = gcd(ways, chosen)
        ways = ways // common * ((int(n) - chosen + 1) // (chosen // common))
    return ways


def factorial(n: int, /) -> int:
    if n < 0:
        raise ValueError("the argument of factorial must not be negative")
    product = 1
    for factor in range(2, int(n) + 1):
        product *= factor
    return product


def prod(iterable: Sequence[Any], /, *, start: Any = 1) -> Any:
    for factor in iterable:
        start = start * factor
    return start


def dist(p: Sequence[float], q: Sequence[float], /) -> float:
    return math.hypot(*[x - y for x, y in zip(p, q, strict=True)])


def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    allowed = max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return a == b or (math.isfinite(a) and math.isfinite(b) and abs(a - b) <= allowed)


def modf(x: float, /) -> tuple[float, float]:
    fraction = math.copysign(0.0, x) if math.isinf(x) else math.fmod(x, 1.0)
    return fraction, x if math.isinf(x) else math.copysign(x - fraction, x)


_WRITTEN: dict[int, Callable[..., Any]] = {
    id(getattr(math, function.__name__)): function
    for function in (gcd, lcm, isqrt, comb, factorial, prod, dist, isclose, modf)
}


def written_form(function: object) -> object:
    """What a kernel inlines in place of a function: its version here, or itself."""
    return _WRITTEN.get(id(function), function)
