"""The code in two pages of the manual runs, and one names every function of `uop.ir`."""

import uop.ir
from support.manuals import read_page, run_code

MANUAL = read_page("rewriting.md")


def test_the_code_of_the_manual_runs(tmp_path):
    assert all("assert" in block for block in run_code(MANUAL, tmp_path))


def test_the_code_of_the_runtimes_page_runs(tmp_path):
    assert all("assert" in block for block in run_code(read_page("runtime.md"), tmp_path))


def test_every_public_function_is_named():
    assert not [name for name in uop.ir.__all__ if name.islower() and f"`{name}(" not in MANUAL]
