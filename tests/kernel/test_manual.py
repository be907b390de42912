"""docs/kernels.md is true: its code runs, and a kernel can call each function that it lists."""

import builtins
import math
import re

import numpy as np

from support.manuals import read_page, run_code
from uop_kernel.library import rule_for

MANUAL = read_page("kernels.md")


def test_the_code_of_the_manual_runs(tmp_path):
    assert all("assert" in block for block in run_code(MANUAL, tmp_path))


def test_every_listed_function_is_known():
    rows = {"Python": [builtins], "`math` and NumPy": [math, np], "NumPy": [np]}
    for title, modules in rows.items():
        names = re.search(rf"\n\| {title} \| `(.*?)`", MANUAL)[1].split()
        missing = [name for name in names for x in modules if not rule_for(getattr(x, name))]
        assert not missing
