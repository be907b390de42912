"""The manual's examples run, and it names the whole API."""

import re

import uop_tensor
from support.manuals import read_page, run_code
from uop_tensor.nn import functional

MANUAL = read_page("tensors.md")


def test_the_examples_run_in_order(tmp_path):
    assert all("assert" in block for block in run_code(MANUAL, tmp_path))


def test_every_layer_and_array_function_is_named():
    named = set(re.findall(r"(?:`|uop\.)(\w+)", MANUAL))
    modules = ("creation", "elementwise", "manipulation", "reductions", "files")
    functions = {
        name
        for name in uop_tensor.__all__
        if getattr(getattr(uop_tensor, name), "__module__", "").endswith(modules)
    }
    assert {*functions, *functional.__all__, *uop_tensor.random.__all__} <= named
