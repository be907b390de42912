"""Seeded random tensor programs, as Python source that both NumPy and uop can run.

Most values are small whole numbers, on which every device must agree exactly. A value that has
been rounded is never compared, converted or written, so a rounding cannot grow into a large error.
"""

import math
import random
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from uop_conformance.random_reference import (
    Program,
    Reference,
    UnsuitableError,
    draw_input,
    is_float,
)

Shape = tuple[int, ...]


def random_program(seed: int, statements: int = 12) -> Program:
    return Program(ProgramWriter(seed).write_program(statements))


def names_in(text: str) -> list[str]:
    return re.findall(r"\bv\d+\b", text)


class ProgramWriter:
    """It runs each statement as it writes it, and so knows every shape and value."""

    sizes: Sequence[int] = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33, 40, 70)
    dtypes = ("float32",) * 5 + ("float64", "int32", "int64", "uint8", "int16", "float16")
    max_elements = 20_000
    reference = Reference()

    def __init__(self, seed: int) -> None:
        self.random, self.values = random.Random(seed), self.reference.names()
        self.choice = self.random.choice
        self.names: list[str] = []
        self.inputs: dict[str, str] = {}
        self.lines: list[str] = []
        self.rounded: set[str] = set()

    def kinds(self) -> list[Callable[[str], None]]:
        kinds = [self.view] * 5 + [self.binary] * 4 + [self.reduce, self.matmul, self.write] * 2
        kinds += [self.unary, self.smooth, self.join, self.gather, self.scan, self.softmax]
        return [*kinds, self.attention, self.select, self.scatter, self.update, self.realize]

    def write_program(self, statements: int) -> str:
        self.input(self.first_shape(), self.choice(self.dtypes))
        while len(self.lines) < statements:
            larger = max(self.pick(self.names), self.pick(self.names), key=self.has_elements)
            self.choice(self.kinds())(larger)
        if self.random.random() < 0.2:
            self.accumulate(names_in(self.lines[-1])[0])
        mentions = names_in(" ".join(self.lines))
        unread = [x for x in self.names if mentions.count(x) == 1 and x not in self.inputs]
        others = self.random.choices(mentions, k=self.random.randint(0, 2))
        outputs = {*unread[-3:], *others, names_in(self.lines[-1])[0]} & {*self.names}
        inputs = [f"{name} = {call}" for name, call in self.inputs.items() if name in mentions]
        return "\n".join([*inputs, *self.lines, f"outputs = [{', '.join(sorted(outputs))}]"])

    def pick(self, names: Sequence[str]) -> str:
        return self.choice(names[-3:] if self.random.random() < 0.6 else names)

    def has_elements(self, name: str) -> bool:
        return bool(self.values[name].size > 1)

    def given(self, call: str) -> str:
        name = f"v{len(self.values)}"
        self.inputs[name], self.values[name] = call, draw_input(name, call, 0)
        return name

    def input(self, shape: Shape, dtype: Any, *more: float) -> str:
        """`more` are the bounds of its values."""
        self.names.append(self.given(f"data{(shape, str(dtype), *more)}"))
        return self.names[-1]

    def first_shape(self) -> Shape:
        return self.shape(self.random.randint(1, 3))

    def shape(self, rank: int) -> Shape:
        shape = [self.choice(self.sizes) for _ in range(rank)]
        return tuple(shape) if math.prod(shape) <= self.max_elements else self.shape(rank)

    def size_beside(self, *counts: int) -> int:
        """One whose product with each count is not too many elements."""
        return self.choice([n for n in self.sizes if n * max(counts) <= self.max_elements] or [1])

    def is_exact(self, text: str) -> bool:
        return self.rounded.isdisjoint(names_in(text))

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
        rounds = rounds or not self.is_exact(expression)
        expression = expression if is_view else f"{'near' if rounds else 'new'}({expression})"
        try:
            with np.errstate(all="ignore"):
                value = eval(expression, self.values)
        except UnsuitableError:
            return
        if value.size <= self.max_elements:
            name = f"v{len(self.values)}"
            self.values[name] = value
            self.names.append(name)
            self.lines.append(f"{name} = {expression}")
            if rounds:
                self.rounded.add(name)

    def execute(self, line: str) -> None:
        with np.errstate(all="ignore"):
            exec(line, self.values)
        self.lines.append(line)

    def axis(self, x: str) -> int:
        return self.random.randrange(self.values[x].ndim)

    def subscript(self, shape: Shape) -> str:
        parts = []
        for size in shape:
            low, high = sorted(self.random.randint(0, size) for _ in range(2))
            choices = [":", ":", "::-1", f"{low}:", f":{high + 1}", f"{low}:{high + 1}"]
            choices += [f"{low}::2"]
            choices += [f"{high}::-3", str(self.random.randrange(-size, size))] if size else []
            parts.append(self.choice(choices))
        return ", ".join([*parts, "..."])

    def view(self, x: str) -> None:
        array = self.values[x]
        order = tuple(self.random.sample(range(array.ndim), array.ndim))
        shape: list[int] = []
        left = array.size
        while left > 1 and len(shape) < 2:
            numbers = np.arange(1, left + 1)
            shape.append(self.choice(numbers[left % numbers == 0].tolist()))
            left //= shape[-1]
        choices = [f"{x}[{self.subscript(array.shape)}]"] * 2
        choices += [f"xp.permute_dims({x}, {order})", f"xp.reshape({x}, {(*shape, left)})"]
        if array.ndim < 4:
            choices.append(f"xp.expand_dims({x}, axis={self.random.randint(0, array.ndim)})")
        self.define(self.choice(choices), is_view=True)

    def unary(self, x: str) -> None:
        choices = [f"-{x}", f"xp.abs({x})", f"xp.add({x}, {x})", f"{x} * {x}"]
        if self.is_exact(x):
            choices += [f"xp.astype({x}, xp.{self.choice(self.dtypes)})"] * 2
        if not is_float(self.values[x]):
            choices += [f"{x} // 3", f"{x} % 5", f"{x} >> 1", f"~{x}", f"{x} & 6", f"{x} * 2 + 1"]
        self.define(self.choice(choices))

    def binary(self, x: str) -> None:
        array = self.values[x]
        y = self.partner(array.shape, array.dtype)
        choices = [f"{x} + {y}", f"{y} - {x}", f"{x} * {y}", f"xp.maximum({x}, {y})"]
        choices += [f"{x} // {y}", f"{x} % {y}", f"{x} ^ {y}"] * (not is_float(array))
        self.define(self.choice(choices))

    def select(self, x: str) -> None:
        if self.is_exact(x):
            y = self.partner(self.values[x].shape, self.values[x].dtype, exact=True)
            test = self.choice(["less", "equal", "greater_equal"])
            self.define(f"xp.where(xp.{test}({x}, {y}), -{y}, {x})")

    def is_wide_float(self, x: str) -> bool:
        return self.values[x].dtype in (np.float32, np.float64)

    def smooth(self, x: str) -> None:
        if self.is_wide_float(x):
            choices = [f"xp.exp(-xp.abs({x}))", f"xp.tanh({x})", f"xp.log({x} * {x} + 1)"]
            self.define(self.choice([*choices, f"{x} / 3", f"xp.sin({x})"]), rounds=True)

    def reduce(self, x: str) -> None:
        array = self.values[x]
        axes = tuple(axis for axis in range(array.ndim) if self.random.random() < 0.5) or None
        keep = self.random.random() < 0.5
        kinds = ["sum"] * 2 + ["max", "min"] * (array.size > 0)
        kinds += ["mean", "var"] * (array.size > 0 and self.is_wide_float(x))
        kinds += ["argmax"] * (array.size > 0 and self.is_exact(x))
        kind = self.choice(kinds)
        axis = axes and axes[0] if kind == "argmax" else axes
        self.define(f"xp.{kind}({x}, axis={axis}, keepdims={keep})", rounds=kind in ("mean", "var"))

    def scan(self, x: str) -> None:
        if self.values[x].ndim:
            self.define(f"xp.cumsum({x}, axis={self.axis(x)})")

    def softmax(self, x: str) -> None:
        if self.is_wide_float(x) and self.values[x].ndim and self.values[x].size:
            self.define(f"F.softmax({x}, axis={self.axis(x)})", rounds=True)

    def matrix(self, batch: Sequence[int], rows: int, columns: int, dtype: Any) -> str:
        batch = batch if self.random.random() < 0.5 else ()
        if self.random.random() < 0.5:
            return self.input((*batch, rows, columns), dtype, -2, 3)
        return self.input((*batch, columns, rows), dtype, -2, 3) + ".mT"

    def matmul(self, x: str) -> None:
        array = self.values[x]
        if array.ndim >= 2 and array.size:
            *batch, rows, columns = array.shape
            size = self.size_beside(array.size // rows, array.size // columns)
            if self.random.random() < 0.6:
                self.define(f"xp.matmul({x}, {self.matrix(batch, columns, size, array.dtype)})")
            else:
                self.define(f"xp.matmul({self.matrix(batch, size, rows, array.dtype)}, {x})")

    def attention(self, x: str) -> None:
        array = self.values[x]
        if array.ndim >= 2 and array.size and self.is_wide_float(x) and self.is_exact(x):
            *batch, rows, depth = array.shape
            keys = self.size_beside(array.size // rows, array.size // depth)
            scores = f"{x} @ {self.matrix(batch, depth, keys, array.dtype)} / 8"
            width = self.size_beside(math.prod(batch) * keys, array.size // depth)
            values = self.matrix(batch, keys, width, array.dtype)
            self.define(f"F.softmax({self.masked(scores)}, axis=-1) @ {values}", rounds=True)

    def masked(self, scores: str) -> str:
        return scores

    def join(self, x: str) -> None:
        array = self.values[x]
        if not array.ndim:
            return
        widths = tuple((self.random.randint(0, 2), self.random.randint(0, 3)) for _ in array.shape)
        axis, shape = self.axis(x), list(array.shape)
        shape[axis] = self.random.randint(1, 7)
        other = self.input(tuple(shape), array.dtype)
        choices = [f"xp.pad({x}, {widths})", f"xp.concat([{x}, {other}, -{x}], axis={axis})"]
        self.define(self.choice(choices))

    def indices(self, size: int, shape: Shape) -> str:
        """They are a value like any other, so later statements may write to them."""
        return f"{self.input(shape, 'int64', -size, size)} % {size}"

    def gather(self, x: str) -> None:
        array = self.values[x]
        if array.ndim and array.size:
            size = array.shape[axis := self.axis(x)]
            picks = self.indices(size, (self.size_beside(array.size // size),))
            self.define(f"xp.take({x}, {picks}, axis={axis})")

    def write(self, x: str) -> None:
        array = self.values[x]
        if self.is_exact(x):
            subscript = self.subscript(array.shape)
            shape = eval(f"{x}[{subscript}]", self.values).shape
            self.execute(f"{x}[{subscript}] = {self.partner(shape, array.dtype, exact=True)}")

    def update(self, x: str) -> None:
        array = self.values[x]
        if self.is_exact(x) and array.ndim:
            y = self.partner(array.shape, array.dtype, exact=True)
            choices = [f"{x}[...] = {x}[::-1]", f"{x}[1:] = {x}[:-1]", f"{x}[...] = {y}"]
            self.execute(self.choice(choices + [f"{x} += {y}"] * 3))

    def accumulate(self, x: str) -> None:
        """What computes `x` then runs in a loop that must visit no element twice."""
        if self.is_exact(x):
            self.execute(f"{self.input(self.values[x].shape, self.values[x].dtype)} += {x}")

    def scatter(self, x: str) -> None:
        array = self.values[x]
        if self.is_exact(x) and array.ndim and array.size:
            axis, shape = self.axis(x), list(array.shape)
            size, shape[axis] = shape[axis], self.size_beside(array.size // shape[axis])
            picks, value = self.indices(size, (shape[axis],)), self.input(tuple(shape), array.dtype)
            self.execute(f"{x}[{':, ' * axis}{picks}] = {value}")

    def realize(self, x: str) -> None:
        self.execute(f"realize({x})")
