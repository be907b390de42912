"""Hard arguments for the elementary functions, their true values, and errors in last places.

A true value is a pair of float64 arrays `(head, tail)`: the nearest float64, and what is left over
in units of its last place. For the narrower types it comes from NumPy, and for float64 from mpmath.
"""

import math

import ml_dtypes
import numpy as np
from mpmath import mp
from scipy import special

from uop.ir import Ops

BOUNDS = {
    **dict.fromkeys((Ops.EXP2, Ops.LOG2, Ops.SIN), 1),
    **dict.fromkeys((Ops.EXP, Ops.LOG), 2),
    **dict.fromkeys((Ops.COS, Ops.TANH, Ops.ERF, Ops.POW), 4),
}
FORMULAS = (
    *("expm1", "log1p", "log10", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "asinh", "acosh", "atanh"),
)
"""Functions that the IR has no op for. Below, such a name may stand in place of an op."""
REFERENCES = {
    Ops.EXP: (np.exp, mp.exp),
    Ops.EXP2: (np.exp2, lambda x: mp.power(2, x)),
    Ops.LOG: (np.log, mp.log),
    Ops.LOG2: (np.log2, lambda x: mp.log(x, 2)),
    Ops.SIN: (np.sin, mp.sin),
    Ops.COS: (np.cos, mp.cos),
    Ops.TANH: (np.tanh, mp.tanh),
    Ops.ERF: (special.erf, mp.erf),
    Ops.POW: (np.float_power, mp.power),
    **{name: (getattr(np, name), getattr(mp, name)) for name in FORMULAS},
}


def true_values(op, *arguments):
    rough, precise = REFERENCES[op]
    with np.errstate(all="ignore"):
        wide = [x.astype(np.float64) * 1 for x in arguments]  # The product quiets a NaN.
        head = rough(*wide)
    tail = np.zeros_like(head)
    if arguments[0].itemsize == 8:
        with mp.workprec(96):
            for i in np.flatnonzero(np.isfinite([head, *wide]).all(axis=0) & (head != 0)):
                value = precise(*[mp.mpf(x[i]) for x in wide])
                head[i] = float(value)
                tail[i] = (value - head[i]) / math.ulp(head[i])
    return head, tail


def errors(actual, truth):
    """In last places of the true value. A wrong NaN, infinity or sign is infinitely wrong."""
    info, (head, tail) = ml_dtypes.finfo(actual.dtype), truth
    with np.errstate(all="ignore"):
        rounded, actual = head.astype(actual.dtype).astype(np.float64), actual.astype(np.float64)
        # A true value just under a power of two may have been rounded up to it.
        inside = np.where(head * tail < 0, np.nextafter(head, 0), head)
        exponent = np.where(head == 0, info.minexp, np.frexp(inside)[1] - 1)
        place = np.ldexp(1.0, np.maximum(exponent, info.minexp) - info.nmant)
        error = np.abs((actual - head) / place - tail * (np.spacing(np.abs(head)) / place))
        error = np.where(tail == 0, np.abs(actual - head) / place, error)
    error[np.isnan(error) | (np.signbit(actual) != np.signbit(head))] = np.inf
    error[(np.isinf(rounded) & (actual == rounded)) | (np.isnan(head) & np.isnan(actual))] = 0
    return error


def special_values(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.5, 1, 1 + info.eps, 1 - info.epsneg, 1.5, 2, 2.3, 3, 4, 2.0**info.nmant + 1]
    sizes += [2.0 ** (info.nmant + 1), info.smallest_subnormal, info.tiny, info.max, math.inf]
    return np.array([sign * float(x) for x in sizes for sign in (1, -1)] + [math.nan], dtype)


def _with_neighbours(values, dtype):
    bits = np.asarray(values).astype(dtype).view(f"i{np.dtype(dtype).itemsize}")
    return np.concatenate([bits + step for step in (-2, -1, 0, 1, 2)]).view(dtype)


def hardest_angles(dtype):
    """For each exponent, a float that is extremely near a multiple of pi / 2.

    Its significand is the last denominator that fits, among the convergents of `2^e * 2 / pi`.
    """
    info, angles = np.finfo(dtype), []
    with mp.workprec(1400):
        scaled = int(mp.ldexp(2 / mp.pi, 1300))
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        a, b, before, best = 1 << 1300 - exponent, scaled % (1 << 1300 - exponent), 0, 1
        while (following := a // b * best + before) < 2 << info.nmant:
            a, b, before, best = b, a % b, best, following
        angles.append(math.ldexp(best, exponent))
    return np.array(angles, dtype)


def _any_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def _powers(rng, dtype, count):
    """Bases of every size and near 1, with exponents that spread the results over all sizes."""
    info = ml_dtypes.finfo(dtype)
    near_one = 1 + rng.uniform(-1, 1, count) * 2 ** rng.uniform(-info.nmant, 0, count)
    sized = np.abs(_any_bits(rng, dtype, count)).astype(np.float64)
    x = np.concatenate([sized, near_one, rng.uniform(0.6, 1.5, count)]).astype(dtype)
    results = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, x.size)
    y = (results / np.log2(x.astype(np.float64))).astype(dtype)
    whole = rng.uniform(-9, 9, count).astype(dtype), rng.integers(-40, 40, count).astype(dtype)
    grid = [each.ravel() for each in np.meshgrid(special_values(dtype), special_values(dtype))]
    return [np.concatenate(parts) for parts in zip((x, y), whole, grid, strict=True)]


@np.errstate(all="ignore")
def arguments(op, dtype, count, seed=0):
    """Arrays of arguments: about `count` of each kind, or every value of a half type."""
    rng, info = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    if op is Ops.POW:
        return _powers(rng, dtype, count)
    if info.bits == 16:
        return [np.arange(1 << 16, dtype=np.uint16).view(dtype)]
    signs = rng.choice([-1, 1], count)
    parts = [special_values(dtype), _any_bits(rng, dtype, count), rng.uniform(-7, 7, count)]
    parts += [signs * 2 ** rng.uniform(-info.nmant - 4, 2, count)]
    parts += [rng.uniform(-2, 2, count // 8) * float(info.tiny)]
    if op in (Ops.EXP, Ops.EXP2, "expm1", "sinh", "cosh"):
        unit, least = 1 if op is Ops.EXP2 else math.log(2), info.minexp - info.nmant
        parts += [rng.uniform(least - 3, info.maxexp + 2, count) * unit]
        limits = np.array([least - 1, least, info.minexp, *np.arange(-1, 2) + info.maxexp])
        parts += [_with_neighbours(limits * unit, dtype)]
    elif op in (Ops.LOG, Ops.LOG2, "log10", "acosh"):
        parts += [rng.uniform(0.5, 2, count), 1 + signs * 2 ** rng.uniform(-info.nmant, 0, count)]
    elif op in ("log1p", "asin", "acos", "atanh"):
        parts += [rng.uniform(-1, 1, count), signs * (1 - 2 ** rng.uniform(-info.nmant, 0, count))]
    elif op in (Ops.SIN, Ops.COS, "tan"):
        eighths = np.round(2 ** rng.uniform(0, 30, count // 5)) * (math.pi / 4)
        parts += [_with_neighbours(eighths, dtype), hardest_angles(dtype)]
        parts += [signs * 2 ** rng.uniform(0, 32, count), _with_neighbours([2**17, 2**26], dtype)]
    else:
        parts += [rng.uniform(-22, 22, count), rng.uniform(-1, 1, count)]
    return [np.concatenate([part.astype(dtype) for part in parts])]
