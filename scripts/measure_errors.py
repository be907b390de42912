"""Measures the worst errors of the math functions on `cpu`, and prints the rows of `docs/math.md`.

    nox -s math_errors [-- FUNCTION ...]

fails if one is past its bound. No true value comes from uop: float64 is judged by mpmath, and the
narrower types by NumPy and SciPy in float64. Trying every float32 takes about a minute a function.
"""

import sys

import ml_dtypes
import numpy as np

import uop
from support import ulps
from support.cpu_kernels import prepare, submit
from support.elementwise_kernels import apply, mapping
from uop.ir import Ops
from uop.settings import Options

TARGETS = (None, "baseline")
"""With a fused multiply-add, and without."""
COUNTS = {np.float16: 500_000, ml_dtypes.bfloat16: 500_000, np.float32: 500_000, np.float64: 20_000}
LANES, BLOCK = 8, 1 << 14
"""A block is small enough for all of its arrays to stay in cache."""
SYMMETRIES = {Ops.SIN: -1, Ops.TANH: -1, Ops.ERF: -1, Ops.COS: 1}
"""`f(-x) / f(x)`, which saves half of the true values."""
FORMULA_BOUND = 4


def on_block(op, target):
    """A function from a block of float32 arguments to uop's results, in an array that it reuses."""
    options, out = Options(target=target), np.empty(BLOCK, np.float32)
    graph, _ = mapping(lambda x: [x.apply(op, x)], [out], LANES, options)
    batch = prepare(graph, options)

    def run(x):
        submit(batch, [x, out], options=options)
        return out

    return run


def is_flat(results):
    bits = results.view(np.int32)
    if np.isnan(results[0]):
        return np.isnan(results).all()
    return bits[0] == bits[-1] and bits.min() == bits.max()


def worst_positions(results, truth):
    """Where each array of results is most wrong. It is `ulps.errors`, in fewer passes."""
    size = np.abs(truth)
    # Within these limits no zero or infinity is a right answer, and a wrong NaN wins `argmax`.
    if not 2.0**-147 < (least := size.min()) <= size.max() < 2.0**127:
        return [ulps.errors(each, (truth, np.zeros_like(truth))).argmax() for each in results]
    binade = (size.view(np.int64) & 0x7FF << 52).view(np.float64)
    binade = np.maximum(binade, 2.0**-126) if least < 2.0**-126 else binade
    return [np.abs((each - truth) / binade).argmax() for each in results]


@np.errstate(all="ignore")
def worst_float32_arguments(op):
    """Tries all 2^32, and keeps the worst of each block for each target."""
    reference, runs = ulps.REFERENCES[op][0], [on_block(op, target) for target in TARGETS]
    offsets, found = np.arange(BLOCK, dtype=np.uint32), []
    for start in range(0, 1 << 31, BLOCK):
        truth = None
        for sign in (0, 1 << 31):
            x = (offsets + (start | sign)).view(np.float32)
            results = [run(x) for run in runs]
            # Where uop is flat, a monotonic function is furthest from it at one of the ends.
            if is_flat(results[0]) and is_flat(results[1]):
                found += [x[0], x[-1]]
                continue
            is_mirrored = truth is not None and op in SYMMETRIES
            truth = truth * SYMMETRIES[op] if is_mirrored else reference(x.astype(np.float64))
            found += [x[i] for i in worst_positions(results, truth)]
    return np.array(found, np.float32)


def results_of(op, arguments, target):
    if isinstance(op, Ops):
        options = Options(target=target)
        return apply(lambda *x: [x[0].apply(op, *x)], *arguments, lanes=LANES, options=options)[0]
    with uop.options(target=target):
        return getattr(uop, op)(*(uop.asarray(x, device="cpu") for x in arguments)).numpy()


def worst_errors(op, dtype):
    """For each target, the worst error and the arguments that give it."""
    arguments = ulps.arguments(op, dtype, COUNTS[dtype] // (1 if isinstance(op, Ops) else 4))
    if dtype is np.float32 and isinstance(op, Ops) and op is not Ops.POW:
        arguments = [np.concatenate([*arguments, worst_float32_arguments(op)])]
    truth = ulps.true_values(op, *arguments)
    for target in TARGETS:
        errors = ulps.errors(results_of(op, arguments, target), truth)
        yield errors.max(), [float(x[errors.argmax()]) for x in arguments]


def main(names):
    functions = {op.name.lower(): op for op in ulps.BOUNDS} | {name: name for name in ulps.FORMULAS}
    if unknown := set(names) - set(functions):
        sys.exit(f"There is no function {min(unknown)}. Choose among: {' '.join(functions)}")
    print("| function | bound |", *[f"{np.dtype(dtype)} |" for dtype in COUNTS])
    print("| --- " * (2 + len(COUNTS)) + "|")
    faults = []
    for name in names or functions:
        bound, cells = ulps.BOUNDS.get(functions[name], FORMULA_BOUND), []
        for dtype in COUNTS:
            worst = list(worst_errors(functions[name], dtype))
            cells.append(" / ".join(f"{np.ceil(error * 100) / 100:.2f}" for error, _ in worst))
            faults += [
                f"{name} of {np.dtype(dtype)} {x} is off by {error} ULP with target={target}"
                for target, (error, x) in zip(TARGETS, worst, strict=True)
                if error > bound
            ]
        print(f"| `{name}` | {bound} |", *[f"{cell} |" for cell in cells], flush=True)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main(sys.argv[1:])
