"""Measures the worst errors of the elementary functions on `cpu`, for `docs/math.md`.

    PYTHONPATH=tests python scripts/measure_errors.py

takes several minutes. Every float32 argument is tried against uop's own float64 function, and the
worst of each block is then judged by NumPy. The other arguments are the tests', in larger numbers.
"""

import math

import ml_dtypes
import numpy as np

from support import ulps
from support.cpu_kernels import kernel, prepare, submit
from support.elementwise_kernels import apply, lowered
from uop.dtypes import float32, float64, uint32, uint64
from uop.ir import AxisKind, Ops, UOp, loops
from uop.settings import Options

LANES, BLOCK = 8, 1 << 22
FUSED, UNFUSED = Options(), Options(decompose=True)
COUNTS = {np.float16: 500_000, ml_dtypes.bfloat16: 500_000, np.float32: 500_000, np.float64: 30_000}


def error_of(op, x, options):
    """In last places, and infinite for a wrong NaN or infinity."""
    actual = lowered(x.apply(op, x), options)
    wide = x.cast(float64)
    truth = lowered(wide.apply(op, wide))
    power = (truth.bitcast(uint64) & 0x7FF << 52).bitcast(float64).maximum(2.0**-126)
    error = (abs(actual.cast(float64) - truth) / power).cast(float32) * 2.0**23
    rounded = truth.cast(float32)
    agree = (actual.ne(actual) & truth.ne(truth)) | (actual.eq(rounded) & abs(rounded).eq(math.inf))
    return agree.where(0.0, error.eq(error).where(error, math.inf))


def worst_float32_arguments(op, options):
    """The argument with the largest error in each lane of each block of floats."""
    found = np.zeros((1 << 32) // BLOCK * LANES, np.float32)
    block = loops.new_range((1 << 32) // BLOCK, AxisKind.ORDERED)
    step = loops.new_range(BLOCK // LANES, AxisKind.ORDERED)
    words = uint32.vec(LANES)
    first = UOp(Ops.BROADCAST, words, ((block * BLOCK + step * LANES).cast(uint32),))
    offsets = UOp(Ops.VECTOR, words, tuple(UOp.const(lane, uint32) for lane in range(LANES)))
    x = (first + offsets).bitcast(float32)
    error = error_of(op, x, options)

    def keep_worse(most, worst):
        return [(error > most).where(error, most), (error > most).where(x, worst)]

    _, worst = loops.loop(step, [UOp.const(0, x.dtype)] * 2, keep_worse)
    out = loops.param(0, float32, found.size)
    stored = loops.loop(block, [out], lambda out: [loops.store(out, block * LANES, worst)])
    submit(prepare(kernel(1, *stored)), [found])
    return found


def worst_error(op, arguments, truth, options):
    (actual,) = apply(lambda *x: [x[0].apply(op, *x)], *arguments, lanes=LANES, options=options)
    return ulps.errors(actual, truth).max()


def cell(op, dtype):
    arguments = ulps.arguments(op, dtype, COUNTS[dtype])
    if dtype is np.float32 and op is not Ops.POW:
        worst = [worst_float32_arguments(op, options) for options in (FUSED, UNFUSED)]
        arguments = [np.concatenate([*arguments, *worst])]
    truth = ulps.true_values(op, *arguments)
    errors = [worst_error(op, arguments, truth, options) for options in (FUSED, UNFUSED)]
    return " / ".join(f"{np.ceil(error * 100) / 100:.2f}" for error in errors)


if __name__ == "__main__":
    print("| function | bound |", *[f"{np.dtype(dtype)} |" for dtype in COUNTS])
    print("| --- " * (2 + len(COUNTS)) + "|")
    for op, bound in ulps.BOUNDS.items():
        cells = [f"{cell(op, dtype)} |" for dtype in COUNTS]
        print(f"| `{op.name.lower()}` | {bound} |", *cells, flush=True)
