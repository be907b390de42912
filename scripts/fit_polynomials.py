"""Fits the polynomials of uop's elementary functions, and derives their constants.

    python scripts/fit_polynomials.py

rewrites `uop_codegen/decompose/coefficients.py`, and prints the error of each fit. Fits are
minimax by Lawson's method: least squares, in which a point's weight grows with its error.
Coefficients are rounded one at a time, and the rest are fitted again to make up for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mpmath import mp

mp.prec = 400

Real = Any
Function = Callable[[Real], Real]
OUTPUT = (
    Path(__file__).parent.parent / "packages/uop-codegen/src/uop_codegen/decompose/coefficients.py"
)
POINTS = 160
FIRST_STEPS, LATER_STEPS = 40, 4


class Plan(NamedTuple):
    """A float format, and how many coefficients each function gets in it."""

    bits: int
    digits: int
    exp: int
    exp2: int
    tanh: int
    log: int
    log2: int
    sin: int
    cos: int
    erf: int
    erf_limit: float


PLANS = (
    Plan(32, 24, 5, 6, 5, 3, 3, 4, 3, 8, 4.0),
    Plan(64, 53, 10, 11, 10, 7, 7, 6, 6, 27, 6.0),
)

FIELDS = {
    "ln2": "A head so short that its product with any exponent is exact, and the rest.",
    "half_pi": "Three terms.",
    "two_over_pi": "The bits after the point, in words as wide as the format.",
    "exp": "exp(r) = 1 + r + r^2 P(r), for |r| <= ln(2) / 2.",
    "exp2": "2^r = 1 + r / 2 + r P(r), for |r| <= 1 / 2.",
    "tanh": "exp(2 r) = 1 + 2 r + r^2 P(r), for |r| <= ln(2) / 4.",
    "log": "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2), for |s| <= 3 - 2 sqrt(2).",
    "log2_linear": "2 / ln(2), in two terms.",
    "log2_cubic": "2 / (3 ln(2)), in two terms.",
    "log2": "log2((1 + s) / (1 - s)) = linear s + cubic s^3 + s^5 P(s^2).",
    "sin": "sin(r) = r + r^3 P(r^2), for |r| a little past pi / 4.",
    "cos": "cos(r) = 1 - r^2 / 2 + r^4 P(r^2).",
    "erf": "erf(x) = g / sqrt(pi / 4 + g^2) with g = x + x^3 P(x^2), for |x| <= erf_limit.",
    "erf_limit": "Where erf has rounded to 1.",
}


def rounded(value: Real, digits: int) -> Real:
    with mp.workprec(digits):
        return +value


def split(value: Real, *widths: int) -> list[Real]:
    """Terms of the given numbers of bits, whose sum is nearest to `value`."""
    terms: list[Real] = []
    for width in widths:
        terms.append(rounded(value - mp.fsum(terms), width))
    return terms


def chebyshev_points(low: Real, high: Real) -> list[Real]:
    return [
        (low + high) / 2 - (high - low) / 2 * mp.cospi(mp.mpf(2 * i + 1) / (2 * POINTS))
        for i in range(POINTS)
    ]


def least_squares(rows: list[list[Real]], targets: list[Real], weights: list[Real]) -> list[Real]:
    columns = list(zip(*rows, strict=True))
    weighted = [[w * x for w, x in zip(weights, column, strict=True)] for column in columns]
    gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
    return list(mp.lu_solve(gram, mp.matrix([mp.fdot(a, targets) for a in weighted])))


def minimax(name: str, rows: list[list[Real]], targets: list[Real], digits: int) -> list[Real]:
    """The rounded coefficients `c` with the least `max |row . c - target|`."""

    def errors(c: Sequence[Real]) -> list[Real]:
        return [abs(mp.fdot(row, c) - t) for row, t in zip(rows, targets, strict=True)]

    fixed: list[Real] = []
    weights = [mp.one] * POINTS
    for done in range(len(rows[0])):
        free_rows = [row[done:] for row in rows]
        rest = [t - mp.fdot(row[:done], fixed) for row, t in zip(rows, targets, strict=True)]
        for _ in range(LATER_STEPS if done else FIRST_STEPS):
            c = fixed + least_squares(free_rows, rest, weights)
            weights = [w * error for w, error in zip(weights, errors(c), strict=True)]
            # No point is forgotten, since rounding a coefficient moves the extremes.
            top = max(weights)
            weights = [w / top + mp.mpf("1e-4") for w in weights]
        fixed.append(rounded(c[done], digits))
    print(f"{name:4} {digits} digits: relative error 2^{float(mp.log(max(errors(fixed)), 2)):.1f}")
    return fixed


class Series(NamedTuple):
    """`function(x) = head(x) + c0 x^first + c1 x^(first + step) + ...` on an interval."""

    function: Function
    head: Function
    first: int
    step: int
    interval: tuple[Real, Real]
    sensitivity: Function = lambda _: 1
    """How much of the function's relative error reaches the result."""

    def fit(self, name: str, count: int, digits: int) -> list[Real]:
        rows, targets = [], []
        for x in chebyshev_points(*self.interval):
            scale = self.sensitivity(x) / self.function(x)
            rows.append([scale * x ** (self.first + self.step * i) for i in range(count)])
            targets.append(scale * (self.function(x) - self.head(x)))
        return minimax(name, rows, targets, digits)


def derive(plan: Plan) -> dict[str, Any]:
    digits, exponent_bits = plan.digits, plan.bits - plan.digits
    linear, cubic = split(2 / mp.ln2, digits, digits), split(2 / mp.ln2 / 3, digits, digits)
    # Each interval has a margin, since the nearest multiple is chosen from a rounded quotient.
    half = mp.mpf("0.5001")
    angles = (0, mp.pi / 4 * mp.mpf("1.02"))
    ratios = (0, (3 - 2 * mp.sqrt(2)) * mp.mpf("1.0001"))
    series = {
        "exp": Series(mp.exp, lambda r: 1 + r, 2, 1, (-half * mp.ln2, half * mp.ln2)),
        "exp2": Series(lambda r: 2**r, lambda r: 1 + r / 2, 1, 1, (-half, half)),
        "tanh": Series(
            lambda r: mp.expm1(2 * r),
            lambda r: 2 * r,
            2,
            1,
            (-half * mp.ln2 / 2, half * mp.ln2 / 2),
        ),
        "log": Series(lambda s: 2 * mp.atanh(s), lambda s: 2 * s, 3, 2, ratios),
        "log2": Series(
            lambda s: 2 * mp.atanh(s) / mp.ln2,
            lambda s: sum(linear) * s + sum(cubic) * s**3,
            5,
            2,
            ratios,
        ),
        "sin": Series(mp.sin, lambda r: r, 3, 2, angles),
        "cos": Series(mp.cos, lambda r: 1 - r * r / 2, 4, 2, angles),
        "erf": Series(
            lambda x: mp.erf(x) * mp.sqrt(rounded(mp.pi / 4, digits) / (1 - mp.erf(x) ** 2)),
            lambda x: x,
            3,
            2,
            (0, plan.erf_limit),
            # The last factor makes the tail count for more, so that it ends at exactly 1.
            sensitivity=lambda x: (1 - mp.erf(x) ** 2) * (1 + (x / plan.erf_limit) ** 16 * 8),
        ),
    }
    words = (2 ** (exponent_bits - 1) - digits) // plan.bits + 4
    with mp.workprec(plan.bits * (words + 1)):
        bits = int(mp.ldexp(2 / mp.pi, plan.bits * words))
    return {
        "ln2": split(mp.ln2, digits - exponent_bits, digits),
        "half_pi": split(mp.pi / 2, digits, digits, digits),
        "two_over_pi": [(bits >> plan.bits * i) % 2**plan.bits for i in reversed(range(words))],
        "log2_linear": linear,
        "log2_cubic": cubic,
        "erf_limit": plan.erf_limit,
        **{name: each.fit(name, getattr(plan, name), digits) for name, each in series.items()},
    }


def module_lines() -> Iterator[str]:
    yield '"""Generated by `scripts/fit_polynomials.py`. A polynomial starts with its constant."""'
    yield from ("", "from typing import NamedTuple", "", "", "class Coefficients(NamedTuple):")
    types = {"two_over_pi": "tuple[int, ...]", "erf_limit": "float"}
    for name, meaning in FIELDS.items():
        yield f"    {name}: {types.get(name, 'tuple[float, ...]')}"
        yield f'    """{meaning}"""'
    yield ""
    for plan in PLANS:
        yield from ("", f"FLOAT{plan.bits} = Coefficients(")
        for name, value in derive(plan).items():
            if isinstance(value, list):
                yield f"    {name}=("
                for x in value:
                    text = f"0x{x:0{plan.bits // 4}X}" if isinstance(x, int) else repr(float(x))
                    yield f"        {text},"
                yield "    ),"
            else:
                yield f"    {name}={value!r},"
        yield ")"


if __name__ == "__main__":
    OUTPUT.write_text("\n".join(module_lines()) + "\n")
