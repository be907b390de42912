"""The manual's examples run, and it names the whole API."""

import re
from pathlib import Path

import uop_tensor
from uop_tensor.nn import functional

MANUAL = (Path(__file__).parents[2] / "docs" / "tensors.md").read_text(encoding="utf-8")


def test_the_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_every_layer_and_array_function_is_named():
    named = set(re.findall(r"(?:`|uop\.)(\w+)", MANUAL))
    modules = ("creation", "elementwise", "manipulation", "reductions", "files")
    functions = {
        name
        for name in uop_tensor.__all__
        if getattr(getattr(uop_tensor, name), "__module__", "").endswith(modules)
    }
    assert {*functions, *functional.__all__, *uop_tensor.random.__all__} <= named
