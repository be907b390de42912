"""docs/kernels.md is true: its code runs, and a kernel can call each function that it lists."""

import builtins
import math
import re
import runpy
from pathlib import Path

import numpy as np

from uop_kernel.library import rule_for

MANUAL = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text()


def test_the_code_of_the_manual_runs(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    assert blocks and all("assert" in block for block in blocks)
    (tmp_path / "manual.py").write_text("\n".join(blocks))
    runpy.run_path(str(tmp_path / "manual.py"))


def test_every_listed_function_is_known():
    rows = {"Python": [builtins], "`math` and NumPy": [math, np], "NumPy": [np]}
    for title, modules in rows.items():
        names = re.search(rf"\n\| {title} \| `(.*?)`", MANUAL)[1].split()
        missing = [name for name in names for x in modules if not rule_for(getattr(x, name))]
        assert not missing
