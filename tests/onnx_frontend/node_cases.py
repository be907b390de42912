"""The node tests that ship in the `onnx` package, by name.

As a script it runs those whose names match, and prints each failure.
"""

import argparse
import functools
import re
import traceback
import warnings

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from uop_onnx import backend


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The references overflow on purpose.
        return {case.name: case for case in load_model_tests(kind="node")}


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="regular expressions")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("-v", "--verbose", action="store_true", help="print tracebacks")
    options = parser.parse_args()
    names = [name for name in cases() if any(re.search(p, name) for p in options.patterns)]
    failed = 0
    for name in names:
        if reason := failure(cases()[name], options.device, options.verbose):
            failed += 1
            print(name, reason, flush=True)
    print(f"{len(names) - failed} of {len(names)} pass on {options.device}")


if __name__ == "__main__":
    main()
