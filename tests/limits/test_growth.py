"""Four times the program takes about four times the Python calls. `probe.py` measures the time."""

import cProfile
import pstats

import numpy as np
import pytest

import uop
from limits.programs import PROGRAMS, kernel_from

ALWAYS = (
    *("chain_gradient", "concatenation", "diamonds", "writes_to_slices", "many_outputs"),
    *("many_tensors_in_a_file", "kernel_branches", "kernel_accesses", "kernel_loops"),
)
ROWS = [x if x in ALWAYS else pytest.param(x, marks=pytest.mark.slow) for x in PROGRAMS]


def calls(function, size):
    with uop.options(verify=False, cache_dir=""), cProfile.Profile() as profile:
        function(size)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("name", ROWS)
def test_calls_grow_in_proportion_to_the_program(name):
    function, size = PROGRAMS[name]
    function(2)
    assert calls(function, 4 * size) < 7 * calls(function, size)


def test_a_deep_nest_of_short_loops_is_not_too_long_to_translate():
    lines, out = [f"{' ' * k}for i{k} in range(2):" for k in range(18)], np.zeros(1)
    kernel_from([*lines, f"{' ' * 18}out[0] += x[i0]"])(np.ones(2), out)
    assert out[0] == 2**18
