"""Seeded random tensor programs give NumPy's answers. A failure prints the program."""

from __future__ import annotations

from typing import Any

import pytest

import uop
from uop_conformance.random_programs import random_program


def check(seed: int, **options: Any) -> None:
    program = random_program(seed)
    with uop.options(**options):
        program.check_uop()


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_a_random_program_gives_numpys_answers(seed: int) -> None:
    check(seed)


@pytest.mark.parametrize(
    ("seed", "option", "value"),
    [(1100, "optimize", False), (1101, "decompose", True), (1102, "math", "strict")],
)
def test_an_option_does_not_change_the_answers(seed: int, option: str, value: object) -> None:
    check(seed, **{option: value})
