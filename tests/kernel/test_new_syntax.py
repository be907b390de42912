"""What later Pythons add to source and annotations. `nox -s versions` runs these."""

import runpy
import sys

import pytest

HEADER = "import numpy as np\nimport uop\n"
ALIAS = """
type Vector = uop.Array[uop.float32, 1]
type Result = uop.int8

@uop.kernel
def first(x: Vector) -> Result:
    return x[0]

found = [first(np.array([2.5], np.float32))]
try:
    first(np.ones(1))
except TypeError as error:
    found.append("float32" in str(error))
"""
GENERIC_HELPER = """
def twice[T](x: T) -> T:
    return x + x

@uop.kernel
def check(n: int) -> int:
    return sum([twice(i) for i in range(3)]) + n

found = [check(1)]
"""
UNDEFINED_ANNOTATIONS = """
def twice(x: OnlyForCheckers) -> OnlyForCheckers:
    return x + x

def scaled(x: OnlyForCheckers, by: int):
    return x * by

custom = uop.custom_vjp(twice)
custom.defvjp(lambda x: (twice(x), None), lambda _, g: (g * 5,))
x = uop.asarray(3.0)
found = [uop.kernel(lambda n: twice(n))(4), uop.jit(scaled, static=("by",))(x, 3).item()]
found += [uop.grad(custom)(x).item(), uop.grad(uop.checkpoint(twice))(x).item()]
"""
LOOP_OF_DTYPES = """
kernels = []
for dtype in (uop.int8, uop.float32):
    @uop.kernel
    def convert(x: float) -> dtype:
        return x
    kernels.append(convert)

found = [kernel(2.5) for kernel in kernels]
"""


@pytest.mark.parametrize(
    ("since", "source", "expected"),
    [
        pytest.param(12, ALIAS, [2, True], id="aliases"),
        pytest.param(12, GENERIC_HELPER, [7], id="generics"),
        pytest.param(14, UNDEFINED_ANNOTATIONS, [8, 9, 5, 2], id="annotations are not evaluated"),
        pytest.param(11, LOOP_OF_DTYPES, [2, 2.5], id="a kernel's are evaluated at once"),
    ],
)
def test_a_program_in_newer_syntax_runs(since, source, expected, tmp_path):
    if sys.version_info < (3, since):
        pytest.skip(f"needs Python 3.{since}")
    (script := tmp_path / "program.py").write_text(HEADER + source)
    assert runpy.run_path(str(script))["found"] == expected
