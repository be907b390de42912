"""The emulator notices the faults that it is there to find."""

import numpy as np
import pytest

from emulator.kernels import Module

KERNELS = {
    "diverges": "if (threadIdx.x < 40) __syncthreads();",
    "misaligned": "*(uint4*)(out + 1) = uint4{};",
    "overruns": "__shared__ int few[8]; few[threadIdx.x] = 1;",
    "overflows": "out[0] = 2147483647 + (int)threadIdx.x;",
    "races": "__shared__ int x; if (threadIdx.x == 0) x = 7; out[threadIdx.x] = x;",
}
MODULE = Module(
    "\n".join(
        f'extern "C" __global__ void __launch_bounds__(64) {name}(int* out) {{ {body} }}'
        for name, body in KERNELS.items()
    )
)


def run(name):
    out = np.zeros(64, np.int32)
    return MODULE.functions[name].run(np.uint64(out.ctypes.data).tobytes(), 1, 64), out


@pytest.mark.parametrize(
    ("name", "report"),
    [
        ("diverges", "waits for ever"),
        ("misaligned", "misaligned"),
        ("overruns", "outside its array"),
        ("overflows", "overflows at line 4"),
    ],
)
def test_a_fault_is_reported(name, report):
    assert report in run(name)[0]


def test_a_missing_barrier_gives_a_wrong_answer_within_four_launches():
    assert not all((run("races")[1] == 7).all() for _ in range(4))
