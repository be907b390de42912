"""Builds small loop-level kernels, and runs them on `cpu` with no pass in between."""

from functools import cache

import numpy as np
import pytest

from uop import dtypes
from uop.errors import OptionError
from uop.ir import AxisKind, Signature, UOp, loops
from uop.runtime.device import Invocation
from uop.settings import Options
from uop_llvm.device import CpuDevice

TARGETS = (None, "avx2", "baseline")


@cache
def cpu():
    return CpuDevice()


def options_for(target, **others):
    """Skips the test on a machine that lacks the target."""
    options = Options(target=target, **others)
    try:
        cpu().describe(options)
    except OptionError as error:
        pytest.skip(str(error))
    return options


def params(*arrays):
    return [loops.param(i, dtypes.as_dtype(x.dtype), x.size) for i, x in enumerate(arrays)]


def kernel(buffers, *results, scalars=()):
    return UOp.sink(*results, arg=Signature("test", buffers, scalars))


def each(count, versions, body, kind=AxisKind.FREE):
    """A loop whose `body(i, *versions)` gives the next versions."""
    i = loops.new_range(count, kind)
    return loops.loop(i, versions, lambda *carried: body(i, *carried))


def prepare(graph, options=None, order=None):
    program = cpu().load(cpu().compile(graph, options or Options(), order))
    slots = (tuple(range(count)) for count in (graph.arg.buffers, len(graph.arg.scalars)))
    return cpu().prepare([Invocation(program, *slots)])


def submit(batch, arrays, scalars=(), options=None, times=None):
    """Scalars are NumPy scalars, or Python integers for `index`."""
    buffers = [cpu().adopt(array.reshape(-1).view(np.uint8)) for array in arrays]
    bits = [int.from_bytes(np.asarray(x).tobytes(), "little") for x in scalars]
    cpu().queue.submit(batch, buffers, bits, options or Options(), times)


def run(graph, arrays, scalars=(), options=None, order=None):
    submit(prepare(graph, options, order), arrays, scalars, options)


def assert_same(actual, expected, message=""):
    """Equal, with the same sign of zero. Any NaN equals any other."""
    if dtypes.as_dtype(expected.dtype).is_float:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        zeros = expected == 0
        np.testing.assert_array_equal(actual, expected, message)
        actual, expected = np.signbit(actual[zeros]), np.signbit(expected[zeros])
    np.testing.assert_array_equal(actual, expected, message)
