"""The random programs, with their inputs and some of their values placed at random on devices."""

import random
from collections.abc import Sequence
from typing import Any

import uop
from uop_conformance.random_programs import random_program


def check_sharded(seed: int, devices: Sequence[str], statements: int = 12) -> None:
    """Assert that a program gives the answers that one device must. Every rank calls it alike."""
    program, choices = random_program(seed, statements), random.Random(seed)

    def placed(x: Any) -> Any:
        return x.shard(devices, choices.choice([None, *range(x.ndim), *range(x.ndim)]))

    def given(array: Any) -> Any:
        x, kind = uop.asarray(array), choices.random()
        return x if kind < 0.15 else placed(x) if kind < 0.3 else placed(x).realize()

    program.check_uop(given, new=lambda x: placed(x) if choices.random() < 0.15 else x)
