"""The right answer to a row, and whether a library gave it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from suite.libraries import Job, array_program, as_arrays
from suite.row import Row


def numpy_answer(job: Job) -> list[Any]:
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in job.inputs]
    return as_arrays(array_program("numpy", job)(*wide))


def fault(row: Row, answer: Sequence[Any], expected: Sequence[Any]) -> str | None:
    """What is wrong with the answer, if anything."""
    shapes, expected_shapes = ([x.shape for x in parts] for parts in (answer, expected))
    if shapes != expected_shapes:
        return f"wrong: the shapes are {shapes}, not {expected_shapes}"
    for found, right in zip(answer, expected, strict=True):
        error = np.abs(np.subtract(found, right, dtype=np.float64))
        wrong = np.mean(~(error <= row.tolerance * np.abs(right).max()))
        if wrong > row.outliers:
            return f"wrong: {wrong:.2%} of the answer differs, by up to {error.max():.3g}"
    return None
