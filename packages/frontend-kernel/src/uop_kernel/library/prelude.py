"""Functions of `math` and of Python that are written in the kernel language, and inlined."""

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


def perm(n: int, k: int | None = None, /) -> int:
    taken = int(n if k is None else k)
    if n < 0 or taken < 0:
        raise ValueError("the arguments of perm must not be negative")
    if taken > n:
        return 0
    product = 1
    for used in range(taken):
        product *= int(n) - used
    return product


def _modular_sum(a: int, b: int, modulus: int) -> int:
    excess = a - (modulus - b)
    return excess + modulus if excess < 0 else excess


def _modular_product(a: int, b: int, modulus: int) -> int:
    """By doubling, where the product itself could wrap."""
    if modulus <= 2**31:
        return a * b % modulus
    product = 0
    while b > 0:
        if b & 1:
            product = _modular_sum(product, a, modulus)
        a, b = _modular_sum(a, a, modulus), b >> 1
    return product


def _modular_inverse(a: int, modulus: int) -> int:
    """Euclid's algorithm, which keeps each remainder as a multiple of `a`."""
    rest, following, factor, next_factor = modulus, a, 0, 1
    while following != 0:
        factor, next_factor = next_factor, factor - rest // following * next_factor
        rest, following = following, rest % following
    if rest != 1:
        raise ValueError("the base of pow has no inverse for this modulus")
    return factor % modulus


def modular_power(base: int, exp: int, mod: int) -> int:
    modulus, rest = abs(int(mod | 0)), abs(int(exp | 0))  # `|` refuses a float.
    if modulus < 0 or rest < 0 or int(base | 0) != base or int(exp) != exp or int(mod) != mod:
        raise OverflowError("the arguments of pow must be less than 2**63 in size")
    if modulus == 0:
        raise ValueError("the modulus of pow must not be 0")
    square, power = int(base) % modulus, 1 % modulus
    if exp < 0:
        square = _modular_inverse(square, modulus)
    while rest > 0:
        if rest & 1:
            power = _modular_product(power, square, modulus)
        square, rest = _modular_product(square, square, modulus), rest >> 1
    return power % int(mod)


def prod(iterable: Sequence[Any], /, *, start: Any = 1) -> Any:
    for factor in iterable:
        start = start * factor
    return start


def dist(p: Sequence[float], q: Sequence[float], /) -> float:
    return math.hypot(*[x - y for x, y in zip(p, q, strict=True)])


def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    allowed = max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return bool(a == b or (math.isfinite(a) and math.isfinite(b) and abs(a - b) <= allowed))


def modf(x: float, /) -> tuple[float, float]:
    fraction = math.copysign(0.0, x) if math.isinf(x) else math.fmod(x, 1.0)
    return fraction, x if math.isinf(x) else math.copysign(x - fraction, x)


_WRITTEN: dict[int, Callable[..., Any]] = {
    id(getattr(math, function.__name__)): function
    for function in (gcd, lcm, isqrt, comb, factorial, perm, prod, dist, isclose, modf)
}


def written_form(function: object, argument_count: int) -> object:
    """What a kernel inlines in place of a function: its version here, or itself."""
    if function is pow and argument_count == 3:
        return modular_power
    return _WRITTEN.get(id(function), function)
