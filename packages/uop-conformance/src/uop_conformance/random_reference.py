"""The text of a random tensor program, and the answers that NumPy gives to it.

A line is an input, as in `v0 = data((3, 4), 'int8')`, or a statement; the last lists the outputs.
Floats in `new(...)` are small whole numbers, infinities or NaN, on which every device must agree
exactly. A value in `near(...)` has been rounded. How far that may move an output is measured, by
running NumPy again with such values disturbed.
"""

import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import uop

_INPUT = re.compile(r"(\w+) = ((?:data|number)\(.*)")
_LARGEST = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**16, "float64": 2**16}
"""Whole numbers up to these are exact, and so in practice are the partial sums that give them."""


class UnsuitableError(Exception):
    """The program has no one right answer."""


def is_float(array: Any) -> bool:
    return array.dtype.name in _LARGEST


def largest(array: Any) -> float:
    """The greatest finite magnitude."""
    sizes = np.abs(array, dtype=float)
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))


def widened(array: Any) -> Any:
    return array.astype(float) if is_float(array) else array


def _same(x: Any) -> Any:
    return x


class Reference:
    """NumPy, with the differences that uop documents."""

    bfloat16 = ml_dtypes.bfloat16

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def names(self) -> dict[str, Any]:
        return {"xp": self, "F": self, "new": self.new, "near": self.near, "realize": _same}

    def new(self, x: Any) -> Any:
        x = np.array(x, order="C")  # NumPy keeps the operands' layout; uop's is row-major.
        if is_float(x) and largest(x) > _LARGEST[x.dtype.name]:
            raise UnsuitableError(f"{x.dtype} is not exact near {largest(x)}")
        return x

    def near(self, x: Any) -> Any:
        return self.new(x)

    def rounded_like(self, x: Any, wide: Any) -> Any:
        return wide.astype(x.dtype) if is_float(x) else wide

    def astype(self, x: Any, dtype: Any) -> Any:
        if is_float(x) and np.dtype(dtype).kind in "iu":
            if np.isinf(x).any() and np.dtype(dtype).itemsize == 8:
                raise UnsuitableError("no float holds the limit")
            x = np.clip(np.nan_to_num(widened(x)), np.iinfo(dtype).min, np.iinfo(dtype).max)
        return x.astype(dtype)

    def sum(self, x: Any, **how: Any) -> Any:
        return self.rounded_like(x, np.sum(widened(x), **how))

    def mean(self, x: Any, **how: Any) -> Any:
        return np.mean(x, dtype=np.result_type(x, np.longdouble), **how).astype(x.dtype)

    def var(self, x: Any, axis: Any, keepdims: bool) -> Any:
        """NumPy's own adds rows one by one, and is the less exact of the two."""
        centred = x - self.mean(x, axis=axis, keepdims=True)
        return self.mean(centred * centred, axis=axis, keepdims=keepdims)

    def cumsum(self, x: Any, axis: int) -> Any:
        return self.rounded_like(x, np.cumsum(widened(x), axis))

    def matmul(self, x: Any, y: Any) -> Any:
        return self.rounded_like(x, widened(x) @ widened(y))

    def softmax(self, x: Any, axis: int) -> Any:
        powers = np.exp(widened(x) - x.real.max(axis, keepdims=True))
        return self.rounded_like(x, powers / powers.sum(axis, keepdims=True))


class _Disturbed(Reference):
    """Each rounded value errs by a few units in the last place: all upward, or each at random."""

    def __init__(self, lowest: float) -> None:
        self._lowest, self._random = lowest, np.random.default_rng(0)

    def near(self, x: Any) -> Any:
        x = np.array(x, order="C")
        step = 4 * np.finfo(x.dtype).eps * max(largest(x), 0.125)
        return np.array(x + step * self._random.uniform(self._lowest, 1, x.shape), x.dtype)


def uop_names() -> dict[str, Any]:
    return {"xp": uop, "F": uop.nn.functional, "new": _same, "near": _same, "realize": uop.realize}


def draw_input(name: str, call: str, draw: int) -> Any:
    """The value of `data(...)` or `number(...)`, which depends on no other line."""
    random = np.random.default_rng([zlib.crc32(name.encode()), draw])

    def data(shape: Any, dtype: str, low: int = -3, high: int = 4, edges: float = 0) -> Any:
        array = np.array(random.integers(max(low, 0) if dtype[0] == "u" else low, high, shape))
        array = array.astype(dtype)
        if edges:
            extremes = [np.nan, np.inf, -np.inf, -0.0] if is_float(array) else _extremes(dtype)
            chosen = random.random(shape) < edges
            array[chosen] = random.choice(np.array(extremes, dtype), np.count_nonzero(chosen))
        return array

    return eval(call, {"data": data, "number": lambda *ends: int(random.integers(*ends))})


def _extremes(dtype: str) -> list[int]:
    limits = np.iinfo(dtype)
    return [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 1, 100]


class Program:
    """`draw` chooses among the values that its inputs may have."""

    def __init__(self, text: str, draw: int = 0, reference: Reference | None = None) -> None:
        self.text, self.reference = text, reference or Reference()
        self.inputs = {name: draw_input(name, call, draw) for name, call in _INPUT.findall(text)}
        self._code = compile(_INPUT.sub("", text), "<program>", "exec")

    def __str__(self) -> str:
        return self.text

    def run(self, names: Mapping[str, Any], inputs: Sequence[Any]) -> list[Any]:
        """The outputs. Every other value is dropped, so that updates can happen in place."""
        scope = {**names, **dict(zip(self.inputs, inputs, strict=True))}
        with np.errstate(all="ignore"):
            exec(self._code, scope)
        return list(scope["outputs"])

    def check_uop(self, given: Callable[[Any], Any] = uop.asarray, **names: Any) -> None:
        """Check uop under the current options. `given` makes each input's tensor."""
        outputs = self.run(uop_names() | names, [given(array) for array in self.inputs.values()])
        uop.realize(*outputs)
        self.check([output.numpy() for output in outputs])

    def _answers(self, **changes: Any) -> list[Any]:
        inputs = [a.copy() if isinstance(a, np.ndarray) else a for a in self.inputs.values()]
        return self.run(self.reference.names() | changes, inputs)

    @cached_property
    def expected(self) -> list[tuple[Any, float]]:
        """Each output, and the error that rounding can explain."""
        answers = self._answers()
        runs = [self._answers(near=_Disturbed(low).near) for low in (-1, 1) if "near(" in self.text]
        with np.errstate(all="ignore"):
            return [
                (x, 16 * max((largest(run[n] - x) for run in runs if is_float(x)), default=0))
                for n, x in enumerate(answers)
            ]

    def check(self, results: Sequence[NDArray[Any]]) -> None:
        for number, (got, (wanted, error)) in enumerate(zip(results, self.expected, strict=True)):
            message = f"output {number} of\n{self}"
            types = [f"{x.dtype}{x.shape}" for x in (got, wanted)]
            assert types[0] == types[1], f"{types[0]} is not {types[1]}, in {message}"
            if error:
                np.testing.assert_allclose(got, wanted, 0, error, err_msg=message)
            else:
                np.testing.assert_array_equal(widened(got), widened(wanted), err_msg=message)
