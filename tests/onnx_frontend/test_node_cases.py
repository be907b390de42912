"""A seeded sample of ONNX's node tests. `nox -s onnx_operators` runs them all."""

import random
import re

import pytest

from onnx_frontend.node_cases import cases, failure, operator_of
from support.manuals import read_page

PAGE = read_page("onnx_operators.md")
COMPLETE = set(re.findall(r"`([\w.]+)`", PAGE.split("## Operators that pass")[1].split("## ")[0]))


@pytest.mark.parametrize(("device", "count"), [("cpu", 40), ("interp", 250)])
def test_the_operators_that_the_manual_calls_complete_pass(device, count):
    names = sorted(name for name in cases() if operator_of(name) in COMPLETE)
    sample = random.Random(device).sample(names, count)
    failures = {name: failure(cases()[name], device) for name in sample}
    assert {name: reason for name, reason in failures.items() if reason} == {}
