"""The node tests that ship in the `onnx` package, by name.

As a script it runs those whose names match, and prints each failure. With `--table` it runs them
all on `cpu`, and writes docs/onnx_operators.md.
"""

import argparse
import functools
import re
import sys
import textwrap
import traceback
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from uop_onnx import backend

PAGE = Path(__file__).parents[2] / "docs" / "onnx_operators.md"
LEAST_PASSING = 1600
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero))")
"""These expect the numbers of NumPy's generator."""


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The references overflow on purpose.
        return {case.name: case for case in load_model_tests(kind="node")}


def operator_of(name):
    """What a case tests. One that is `_expanded` holds the definition of another's operator."""
    nodes = cases().get(name.split("_expanded")[0], cases()[name]).model.graph.node
    return f"{nodes[-1].domain}.{nodes[-1].op_type}".removeprefix(".")


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def _compare(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            _compare(got, wanted, case)
    else:
        expected = np.asarray(_array(expected))
        assert actual.dtype == expected.dtype, f"{actual.dtype} != {expected.dtype}"
        assert actual.shape == expected.shape, f"{actual.shape} != {expected.shape}"
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            # The tolerances are those of the suite's own runner.
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            got, wanted = actual.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=case.atol)


def check(case, device):
    prepared = backend.prepare(case.model, device)
    for inputs, outputs in case.data_sets:
        _compare(list(prepared.run([_array(x) for x in inputs])), list(outputs), case)


def failure(case, device, verbose=False):
    """Why the case fails, or `None`."""
    try:
        check(case, device)
    except Exception as error:  # noqa: BLE001
        if verbose:
            traceback.print_exc()
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return None


def _listed(names):
    return textwrap.fill(" ".join(f"`{name}`" for name in sorted(names)), 120)


def table(failures):
    """The manual's page, from the reason that each case failed, or `None`."""
    groups = defaultdict(dict)
    for name, reason in failures.items():
        groups[operator_of(name)][name] = reason
    complete = {op for op, group in groups.items() if not any(group.values())}
    refused = {
        op
        for op, group in groups.items()
        if all(str(reason).startswith("UnsupportedError") for reason in group.values())
    }
    passing = sum(reason is None for reason in failures.values())
    summary = (
        f"On `cpu`, {passing:,} of the {len(failures):,} node tests of onnx {onnx.__version__} "
        "pass. A test of an operator's definition counts for that operator. "
        "[onnx.md](onnx.md#limits) gives the limits."
    )
    lines = [
        "<!-- Written from a run by `nox -s onnx_operators`. -->",
        "# ONNX operators",
        textwrap.fill(summary, 120),
        "## Operators that pass all their tests",
        _listed(complete),
        "## Operators with failures",
    ]
    rows = ["| operator | pass | refused | random | differ |", "| --- | --- | --- | --- | --- |"]
    for op in sorted(groups.keys() - complete - refused):
        failed = {name: reason for name, reason in groups[op].items() if reason}
        counts = [
            sum(reason.startswith("UnsupportedError") for reason in failed.values()),
            sum(bool(RANDOM.match(name)) for name in failed),
        ]
        counts.append(len(failed) - sum(counts))
        cells = " | ".join(str(count or "") for count in counts)
        rows.append(f"| `{op}` | {len(groups[op]) - len(failed)} of {len(groups[op])} | {cells} |")
    lines += ["\n".join(rows), "## Operators whose tests are all refused", _listed(refused)]
    return "\n\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="regular expressions")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("-v", "--verbose", action="store_true", help="print tracebacks")
    parser.add_argument("--table", action="store_true", help="write the manual's page")
    options = parser.parse_args()
    if options.table and (options.patterns, options.device) != ([""], "cpu"):
        parser.error("--table runs every test on cpu")
    failures = {}
    for name, case in cases().items():
        if any(re.search(pattern, name) for pattern in options.patterns):
            failures[name] = failure(case, options.device, options.verbose)
            if failures[name]:
                print(name, failures[name], flush=True)
    passing = sum(reason is None for reason in failures.values())
    print(f"{passing} of {len(failures)} pass on {options.device}")
    if options.table:
        PAGE.write_text(table(failures), encoding="utf-8")
        if passing < LEAST_PASSING:
            sys.exit(f"At least {LEAST_PASSING} must pass.")


if __name__ == "__main__":
    main()
