"""Imports the examples that the benchmarks measure."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def import_example(name: str) -> Any:
    if str(EXAMPLES) not in sys.path:  # They import each other.
        sys.path.append(str(EXAMPLES))
    return importlib.import_module(name)
