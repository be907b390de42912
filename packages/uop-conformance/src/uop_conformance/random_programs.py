"""Seeded random tensor programs, as Python source that both NumPy and uop can run.

Most values are small whole numbers, on which every device must agree exactly. A value that has
been rounded is never compared, converted or written, so a rounding cannot grow into a large error.
"""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import uop

Shape = tuple[int, ...]

SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33, 40, 70)
DTYPES = ("float32",) * 5 + ("float64", "int32", "int64", "uint8", "int16", "float16")
MAX_ELEMENTS = 20_000
MAX_MAGNITUDE = 200


def numpy_names() -> dict[str, Any]:
    # NumPy gives a result the layout of its operands; uop's are row-major.
    return {"xp": np, "new": lambda x: np.array(x, order="C"), "realize": lambda x: x}


def uop_names() -> dict[str, Any]:
    return {"xp": uop, "new": lambda x: x, "realize": uop.realize}


@dataclass
class Program:
    inputs: dict[str, NDArray[Any]] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    rounded: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        inputs = [f"# {name}: {a.dtype}{a.shape}" for name, a in self.inputs.items()]
        return "\n".join([*inputs, *self.lines, f"# outputs: {', '.join(self.outputs)}"])

    def run(self, names: Mapping[str, Any], inputs: Sequence[Any]) -> list[Any]:
        """The outputs. Every other value is dropped, so that updates can happen in place."""
        scope = {**names, **dict(zip(self.inputs, inputs, strict=True))}
        with np.errstate(all="ignore"):
            exec("\n".join(self.lines), scope)
        return [scope[name] for name in self.outputs]

    def expected(self) -> list[Any]:
        return self.run(numpy_names(), [a.copy() for a in self.inputs.values()])

    def check(self, results: Sequence[NDArray[Any]]) -> None:
        for name, got, wanted in zip(self.outputs, results, self.expected(), strict=True):
            message = f"{name} of\n{self}"
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), message
            if name in self.rounded:
                tolerance = 1e-3 * max(1, np.abs(wanted).max(initial=0))
                np.testing.assert_allclose(got, wanted, 0, tolerance, err_msg=message)
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=message)


def random_program(seed: int, statements: int = 12) -> Program:
    return _Generator(seed).build(statements)


class _Generator:
    def __init__(self, seed: int) -> None:
        self.random, self.data = random.Random(seed), np.random.default_rng(seed)
        self.program, self.values = Program(), numpy_names()
        self.names: list[str] = []
        self.used: list[str] = []

    def build(self, statements: int) -> Program:
        self.input()
        kinds = [self.view] * 5 + [self.binary] * 4 + [self.reduce, self.matmul, self.write] * 2
        kinds += [self.unary, self.smooth, self.join, self.gather, self.scan, self.softmax]
        kinds += [self.attention, self.select, self.scatter, self.update, self.realize]
        while len(self.program.lines) < statements:
            self.used = []
            self.random.choice(kinds)(self.pick(self.names))
        count = min(len(self.names), self.random.randint(1, 4))
        self.program.outputs = sorted({*self.random.sample(self.names, count), self.names[-1]})
        return self.program

    def pick(self, names: Sequence[str]) -> str:
        self.used.append(self.random.choice(names[-3:] if self.random.random() < 0.6 else names))
        return self.used[-1]

    def input(
        self, shape: Shape | None = None, dtype: Any = None, low: int = -3, high: int = 4
    ) -> str:
        shape = self.shape(self.random.randint(1, 3)) if shape is None else shape
        dtype = np.dtype(dtype or self.random.choice(DTYPES))
        array = self.data.integers(0 if dtype.kind == "u" else low, high, shape).astype(dtype)
        name = f"v{len(self.names)}"
        self.program.inputs[name], self.values[name] = np.array(array), np.array(array)
        self.names.append(name)
        return name

    def shape(self, rank: int) -> Shape:
        shape = [self.random.choice(SIZES) for _ in range(rank)]
        return tuple(shape) if math.prod(shape) <= MAX_ELEMENTS else self.shape(rank)

    def is_exact(self, name: str) -> bool:
        return name not in self.program.rounded

    def partner(self, shape: Shape, dtype: Any, exact: bool = False) -> str:
        """A value that broadcasts to `shape`: an old one if there is one, most of the time."""

        def fits(name: str) -> bool:
            other = self.values[name]
            pairs = zip(other.shape[::-1], shape[::-1], strict=False)
            broadcasts = other.ndim <= len(shape) and all(a in (1, b) for a, b in pairs)
            return other.dtype == dtype and broadcasts and (self.is_exact(name) or not exact)

        if self.random.random() < 0.7 and (names := list(filter(fits, self.names))):
            return self.pick(names)
        return self.input(tuple(1 if self.random.random() < 0.2 else n for n in shape), dtype)

    def define(self, expression: str, *, rounds: bool = False, is_view: bool = False) -> None:
        expression = expression if is_view else f"new({expression})"
        with np.errstate(all="ignore"):
            value = eval(expression, self.values)
        if value.size > MAX_ELEMENTS or not np.all(np.abs(value.astype(float)) <= MAX_MAGNITUDE):
            return
        name = f"v{len(self.names)}"
        self.values[name] = value
        self.names.append(name)
        self.program.lines.append(f"{name} = {expression}")
        if rounds or not all(map(self.is_exact, self.used)):
            self.program.rounded.add(name)

    def execute(self, line: str) -> None:
        exec(line, self.values)
        self.program.lines.append(line)

    def axis(self, x: str) -> int:
        return self.random.randrange(self.values[x].ndim)

    def subscript(self, shape: Shape) -> str:
        parts = []
        for size in shape:
            low, high = sorted(self.random.randint(0, size) for _ in range(2))
            choices = [
                ":",
                ":",
                "::-1",
                f"{low}:",
                f":{high + 1}",
                f"{low}:{high + 1}",
                f"{low}::2",
            ]
            choices += [f"{high}::-3", str(self.random.randrange(-size, size))] if size else []
            parts.append(self.random.choice(choices))
        return ", ".join([*parts, "..."])

    def view(self, x: str) -> None:
        array = self.values[x]
        order = tuple(self.random.sample(range(array.ndim), array.ndim))
        shape: list[int] = []
        left = array.size
        while left > 1 and len(shape) < 2:
            shape.append(self.random.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        choices = [
            f"{x}[{self.subscript(array.shape)}]",
            f"{x}[{self.subscript(array.shape)}]",
            f"xp.permute_dims({x}, {order})",
            f"xp.reshape({x}, {(*shape, left)})",
        ]
        if array.ndim < 4:
            choices.append(f"xp.expand_dims({x}, axis={self.random.randint(0, array.ndim)})")
        self.define(self.random.choice(choices), is_view=True)

    def unary(self, x: str) -> None:
        choices = [f"-{x}", f"abs({x})", f"{x} * 2 + 1", f"{x} * {x}"]
        if self.is_exact(x) and self.values[x].min(initial=0) >= 0:
            choices.append(f"xp.astype({x}, xp.{self.random.choice(DTYPES)})")
        if self.values[x].dtype.kind != "f":
            choices += [f"{x} // 3", f"{x} % 5", f"{x} >> 1", f"~{x}", f"{x} & 6"]
        self.define(self.random.choice(choices))

    def binary(self, x: str) -> None:
        array = self.values[x]
        y = self.partner(array.shape, array.dtype)
        choices = [f"{x} + {y}", f"{y} - {x}", f"{x} * {y}", f"xp.maximum({x}, {y})"]
        choices += [f"{x} // {y}", f"{x} % {y}", f"{x} ^ {y}"] * (array.dtype.kind != "f")
        self.define(self.random.choice(choices))

    def select(self, x: str) -> None:
        if self.is_exact(x):
            y = self.partner(self.values[x].shape, self.values[x].dtype, exact=True)
            self.define(f"xp.where({x} {self.random.choice(['<', '==', '>='])} {y}, {y} + 1, {x})")

    def is_wide_float(self, x: str) -> bool:
        return self.values[x].dtype in (np.float32, np.float64)

    def smooth(self, x: str) -> None:
        if self.is_wide_float(x):
            choices = [f"xp.exp(-abs({x}))", f"xp.tanh({x})", f"xp.log(abs({x}) + 1)", f"{x} / 3"]
            self.define(self.random.choice([*choices, f"xp.sin({x})"]), rounds=True)

    def reduce(self, x: str) -> None:
        array = self.values[x]
        axes = tuple(axis for axis in range(array.ndim) if self.random.random() < 0.5) or None
        keep = self.random.random() < 0.5
        kinds = ["sum"] * 2 + ["max", "min"] * (array.size > 0)
        kinds += ["mean", "var"] * (array.size > 0 and self.is_wide_float(x))
        kinds += ["argmax"] * (array.size > 0 and self.is_exact(x))
        kind = self.random.choice(kinds)
        axis = axes and axes[0] if kind == "argmax" else axes
        if array.dtype != np.float16 or np.abs(array).sum(dtype=float) < 2048:
            self.define(
                f"xp.{kind}({x}, axis={axis}, keepdims={keep})", rounds=kind in ("mean", "var")
            )

    def scan(self, x: str) -> None:
        if self.values[x].ndim:
            self.define(f"xp.cumsum({x}, axis={self.axis(x)})")

    def softmax(self, x: str) -> None:
        if self.is_wide_float(x) and self.values[x].ndim and self.values[x].size:
            self.define(self.softmax_of(x, self.axis(x)), rounds=True)

    def softmax_of(self, x: str, axis: int) -> str:
        powers = f"xp.exp({x} - xp.max({x}, axis={axis}, keepdims=True))"
        return f"{powers} / xp.sum({powers}, axis={axis}, keepdims=True)"

    def matrix(self, batch: Sequence[int], rows: int, columns: int, dtype: Any) -> str:
        batch = batch if self.random.random() < 0.5 else ()
        if self.random.random() < 0.5:
            return self.input((*batch, rows, columns), dtype, -1, 2)
        return self.input((*batch, columns, rows), dtype, -1, 2) + ".mT"

    def matmul(self, x: str) -> None:
        array = self.values[x]
        if array.ndim >= 2 and array.size:
            (*batch, rows, columns), size = array.shape, self.random.choice(SIZES)
            if self.random.random() < 0.6:
                self.define(f"{x} @ {self.matrix(batch, columns, size, array.dtype)}")
            else:
                self.define(f"{self.matrix(batch, size, rows, array.dtype)} @ {x}")

    def attention(self, x: str) -> None:
        array = self.values[x]
        if array.ndim >= 2 and array.size and self.is_wide_float(x) and self.is_exact(x):
            (*batch, _, depth), (keys, width) = array.shape, self.shape(2)
            scores = f"({x} @ {self.matrix(batch, depth, keys, array.dtype)} / 8)"
            values = self.matrix(batch, keys, width, array.dtype)
            self.define(f"({self.softmax_of(scores, -1)}) @ {values}", rounds=True)

    def join(self, x: str) -> None:
        array = self.values[x]
        if not array.ndim:
            return
        widths = tuple((self.random.randint(0, 2), self.random.randint(0, 3)) for _ in array.shape)
        axis, shape = self.axis(x), list(array.shape)
        shape[axis] = self.random.choice(SIZES[:6])
        other = self.input(tuple(shape), array.dtype)
        choices = [f"xp.pad({x}, {widths})", f"xp.concat([{x}, {other}, {x} + 1], axis={axis})"]
        self.define(self.random.choice(choices))

    def indices(self, size: int, shape: Shape) -> str:
        return self.input(shape, "int64", -size, size)

    def gather(self, x: str) -> None:
        array = self.values[x]
        if array.ndim and array.size:
            axis = self.axis(x)
            picks = self.indices(array.shape[axis], self.shape(1))
            # The indices are a value like any other, so later statements may write to them.
            self.define(f"xp.take({x}, {picks} % {array.shape[axis]}, axis={axis})")

    def write(self, x: str) -> None:
        array = self.values[x]
        if self.is_exact(x):
            subscript = self.subscript(array.shape)
            shape = eval(f"{x}[{subscript}]", self.values).shape
            self.execute(f"{x}[{subscript}] = {self.partner(shape, array.dtype, exact=True)}")

    def update(self, x: str) -> None:
        array = self.values[x]
        if not self.is_exact(x) or not array.ndim:
            return
        y = self.partner(array.shape, array.dtype, exact=True)
        choices = [f"{x}[...] = {x}[::-1]", f"{x}[1:] = {x}[:-1]", f"{x}[...] = {y}"]
        if np.abs(array.astype(float) + self.values[y]).max(initial=0) <= MAX_MAGNITUDE:
            choices += [f"{x} += {y}"] * 3
        self.execute(self.random.choice(choices))

    def scatter(self, x: str) -> None:
        array = self.values[x]
        if self.is_exact(x) and array.ndim and array.size:
            picks = self.indices(array.shape[0], (3,))
            value = self.input((3, *array.shape[1:]), array.dtype)
            self.execute(f"{x}[{picks} % {array.shape[0]}] = {value}")

    def realize(self, x: str) -> None:
        self.execute(f"realize({x})")
