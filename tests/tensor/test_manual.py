"""The manual's examples run, and it names the whole API."""

import re

import array_api_strict

import uop
from support.manuals import read_page, run_code

MANUAL = read_page("tensors.md")


def test_the_examples_run_in_order(tmp_path):
    assert all("assert" in block for block in run_code(MANUAL, tmp_path))


def test_every_array_function_is_named():
    named = set(re.findall(r"(?:`|uop\.)(\w+)", MANUAL))
    standard = {name for name in array_api_strict.__all__ if callable(getattr(uop, name, None))}
    modules = {getattr(uop, name).__module__ for name in standard}
    functions = {
        name for name in dir(uop) if getattr(getattr(uop, name), "__module__", 0) in modules
    }
    assert len(functions) > 100
    assert {*functions, *uop.linalg.__all__, *uop.random.__all__} <= named
