"""A kernel with its inputs and expected outputs, and the ways to run one."""

from typing import NamedTuple

import numpy as np

from support import cpu_kernels
from uop.ir import Stage, UOp, verify
from uop.plugins import PassContext
from uop.runtime.planning.lowering import lower
from uop.settings import Options
from uop_codegen.decompose import decompose
from uop_codegen.late import late_rewrites
from uop_interp import run_kernel

_GUARD = 64
"""Elements on each side of a buffer, which no run may change."""


class Case(NamedTuple):
    kernel: UOp
    inputs: tuple
    expected: tuple
    """The contents of each buffer afterwards, or `None` where they are unspecified."""
    scalars: tuple = ()
    source: str = ""

    def check(self, run):
        """`run(arrays, scalars)` writes the expected values, and nothing around the arrays."""
        padded = [np.pad(array, _GUARD, constant_values=113) for array in self.inputs]
        run([array[_GUARD:-_GUARD] for array in padded], self.scalars)
        for slot, (array, expected) in enumerate(zip(padded, self.expected, strict=True)):
            message = f"buffer {slot}, with the scalars {self.scalars}\n{self.source}"
            if expected is not None:
                np.testing.assert_array_equal(array[_GUARD:-_GUARD], expected, message)
            assert (array[:_GUARD] == 113).all() and (array[-_GUARD:] == 113).all(), message


def context(options=None):
    options = options or Options()
    return PassContext(cpu_kernels.cpu().describe(options), options)


def on_interp(kernel):
    return lambda arrays, scalars: run_kernel(kernel, arrays, scalars)


def on_cpu(kernel, options=None, order=None):
    """With no optimisation, so that the backend sees the control flow as it was built."""
    kernel = late_rewrites(decompose(kernel, context(options)), context(options))
    verify(kernel, Stage.LOOPS)
    return _compiled(kernel, options, order)


def on_cpu_after_all_passes(kernel):
    options = Options(verify=True)
    return _compiled(lower(kernel, context(options)), options, None)


def _compiled(kernel, options, order):
    batch = cpu_kernels.prepare(kernel, options, order)
    return lambda arrays, scalars: cpu_kernels.submit(batch, arrays, scalars, options)
