"""Reads a page of the manual, and runs its code."""

import contextlib
import re
import runpy
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def read_page(name):
    return (CHECKOUT / "docs" / name).read_text(encoding="utf-8")


def run_code(page, folder):
    """Runs the page's blocks of Python in order, in `folder`, and returns them."""
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    script = folder / "manual.py"  # A kernel needs its source in a file.
    script.write_text("\n".join(blocks), encoding="utf-8")
    with contextlib.chdir(folder):
        runpy.run_path(str(script))
    return blocks
