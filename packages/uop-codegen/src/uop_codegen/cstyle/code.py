"""Source as it is written: lines, fresh names, helper functions, and C's basic expressions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce

import numpy as np

from uop import dtypes
from uop.dtypes import DType, Scalar
from uop.ir.args import Space
from uop_codegen.cstyle.dialect import Dialect
from uop_codegen.cstyle.expressions import Expr, Level, Value, both, in_c, infix, opaque, prefix


class Code:
    """The body of one function. All those of a source share their `helpers`."""

    def __init__(self, dialect: Dialect, helpers: dict[str, str]) -> None:
        self.dialect = dialect
        self.helpers = helpers
        self.lines: list[str] = []
        self._depth = 1
        self._counts: Counter[str] = Counter()

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        if header == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def when(self, conditions: Sequence[Expr]) -> AbstractContextManager[None]:
        """A block that runs if all the conditions hold. With none, it needs no braces."""
        return self.block(f"if ({reduce(both, conditions).text})") if conditions else nullcontext()

    def name(self, hint: str) -> str:
        """A new identifier. Its number keeps it apart from the words of the language."""
        hint += "_" * hint[-1].isdigit()
        self._counts[hint] += 1
        return f"{hint}{self._counts[hint] - 1}"

    def type(self, dtype: DType) -> str:
        if dtype.lanes == 1:
            return self.dialect.scalar_types[dtype]
        return self.dialect.vector_type(dtypes.int32.vec(dtype.lanes) if dtype.is_bool else dtype)

    def pointer_type(self, dtype: DType, space: Space, qualifier: str = "") -> str:
        words = (self.dialect.pointer_qualifiers.get(space), qualifier, self.type(dtype))
        return " ".join(filter(None, words)) + "*"

    def declare(self, x: Expr, hint: str = "v") -> Expr:
        """A new variable that starts as `x`."""
        name = self.name(hint)
        self.line(f"{self.type(x.dtype)} {name} = {x.text};")
        return Expr(name, x.dtype)

    def share(self, x: Expr, hint: str = "v") -> Expr:
        """`x`, in a form that can be repeated."""
        return x if x.level is Level.NAME else self.declare(x, hint)._replace(lanes=x.lanes)

    def call(self, name: str, body: Callable[..., Expr], dtype: DType, *operands: Expr) -> Expr:
        """Call a helper function, which `body(code, *parameters)` writes on its first use."""
        name = f"{name}_{self.type(operands[0].dtype).replace(' ', '_')}"
        parameters = [Expr(letter, x.dtype) for letter, x in zip("abc", operands, strict=False)]
        declarations = [f"{self.type(x.dtype)} {x.text}" for x in parameters]
        self.define(name, declarations, lambda code: body(code, *parameters))
        return opaque(f"{name}({', '.join(x.text for x in operands)})", dtype)

    def define(
        self,
        name: str,
        parameters: Sequence[str],
        body: Callable[[Code], Expr | None],
        *,
        is_rare: bool = False,
    ) -> None:
        if name not in self.helpers:
            code = Code(self.dialect, self.helpers)
            if (result := body(code)) is not None:
                code.line(f"return {result.text};")
            returned = "void" if result is None else self.type(result.dtype)
            qualifiers = self.dialect.rare_qualifiers if is_rare else None
            header = f"{qualifiers or self.dialect.helper_qualifiers} {returned} {name}"
            self.helpers[name] = code.function(f"{header}({', '.join(parameters)})")

    def function(self, header: str) -> str:
        return "\n".join([header + " {", *self.lines, "}"])

    # Expressions.

    def literal(self, value: Scalar, dtype: DType) -> Expr:
        if dtype.is_half:
            value = int(np.array(value, dtype.numpy).view(np.uint16))
        dtype = in_c(dtype)
        if dtype.lanes > 1:
            return self.splat(self.literal(value, dtype.scalar), dtype.lanes)
        return Expr(self._number(value, dtype), dtype, constant=value)

    def _number(self, value: Scalar, dtype: DType) -> str:
        if dtype.is_bool:
            return "true" if value else "false"
        if dtype.is_float and math.isfinite(value):
            return repr(float(value)) if dtype.bits == 64 else f"{np.float32(value)!s}f"
        if dtype.is_float:
            word = dtypes.unsigned(dtype.bits)
            bits = int(np.array(value, dtype.numpy).view(word.numpy))
            return self.dialect.bitcast(f"{bits:#x}{self._suffix(word)}", word, dtype)
        if dtype.bits >= 32 and dtype.is_signed and value == dtype.min:
            return f"({value + 1}{self._suffix(dtype)} - 1)"  # Its magnitude is no literal.
        return f"{value}{self._suffix(dtype)}"

    def _suffix(self, dtype: DType) -> str:
        sign = "u" if dtype.is_unsigned and dtype.bits >= 32 else ""
        return sign + (self.dialect.long_suffix if dtype.bits == 64 else "")

    def cast(self, x: Expr, scalar: DType) -> Expr:
        """C's own conversion, which is undefined for a float beyond an integer's range."""
        source, target = x.dtype, scalar.vec(x.dtype.lanes)
        if source is target:
            return x
        if x.constant is not None:
            return self.literal(scalar.convert(x.constant), target)
        if target.is_bool:
            return self.compare(x, "!=", self.literal(0, source))
        if source.is_bool and source.lanes > 1:
            return self.cast(prefix("-", x, dtypes.int32.vec(source.lanes)), scalar)
        if not (source.is_integer and target.is_integer):
            return self._converted(x, target)
        if x.cast_from is not None and target.bits <= source.bits:
            return self.cast(x.cast_from, scalar)
        if source.bits == target.bits and source.lanes > 1:
            result = opaque(self.dialect.bitcast(x.text, source, target), target)
        else:
            result = self._converted(x, target)
        return result._replace(lanes=tuple(self.cast(y, scalar) for y in x.lanes), cast_from=x)

    def _converted(self, x: Expr, target: DType) -> Expr:
        if target.lanes == 1:
            return prefix(f"({self.type(target)})", x, target)
        return opaque(self.dialect.convert(x.text, target), target)

    def bitcast(self, x: Expr, scalar: DType) -> Expr:
        if x.dtype.scalar is scalar or (x.dtype.is_integer and scalar.is_integer):
            return self.cast(x, scalar)
        target = scalar.vec(x.dtype.lanes)
        return opaque(self.dialect.bitcast(x.text, x.dtype, target), target)

    def compare(self, a: Expr, symbol: str, b: Expr) -> Expr:
        lanes = a.dtype.lanes
        if lanes == 1 or a.dtype.is_bool:
            return infix(a, symbol, b, dtypes.bool_.vec(lanes))
        mask = infix(a, symbol, b, dtypes.signed(a.dtype.bits).vec(lanes))
        return self.cast(mask, dtypes.int32)._replace(dtype=dtypes.bool_.vec(lanes))

    def select(self, condition: Expr, yes: Expr, no: Expr) -> Expr:
        lanes = condition.dtype.lanes
        if lanes > 1 and not yes.dtype.is_bool:  # A mask must be as wide as what it chooses.
            mask = Expr(condition.text, dtypes.int32.vec(lanes), condition.level)
            condition = self.cast(mask, dtypes.signed(yes.dtype.bits))
        texts = [x.within(Level.LOGICAL) for x in (condition, yes, no)]
        return Expr("{} ? {} : {}".format(*texts), yes.dtype, Level.CHOICE)

    # Vectors.

    def width(self, lanes: int) -> int:
        """The lanes in each piece of a vector."""
        return next((n for n in self.dialect.vector_widths if lanes % n == 0), 1)

    def constant(self, value: Scalar, dtype: DType) -> Value:
        """A literal of any number of lanes, in pieces."""
        width = self.width(dtype.lanes)
        return (self.literal(value, dtype.scalar.vec(width)),) * (dtype.lanes // width)

    def splat(self, x: Expr, lanes: int) -> Expr:
        x = self.share(x)
        return self._vector([x], lanes)._replace(constant=x.constant) if lanes > 1 else x

    def _vector(self, scalars: Sequence[Expr], lanes: int) -> Expr:
        dtype = scalars[0].dtype.vec(lanes)
        texts = [prefix("-(int)", x).text if dtype.is_bool else x.text for x in scalars]
        text = self.dialect.vector(dtypes.int32.vec(lanes) if dtype.is_bool else dtype, texts)
        if any(x.level is not Level.NAME for x in scalars):
            return opaque(text, dtype)
        level = Level.NAME if len(scalars) == 1 else Level.UNARY
        return Expr(text, dtype, level, lanes=tuple(scalars) * (lanes // len(scalars)))

    def scalars(self, value: Value) -> list[Expr]:
        """Each lane of a value."""
        found: list[Expr] = []
        for piece in value:
            dtype = piece.dtype
            if piece.lanes or dtype.lanes == 1:
                found += piece.lanes or [piece]
                continue
            name = self.share(piece).text
            lanes = [self.dialect.lane(name, dtype, lane) for lane in range(dtype.lanes)]
            found += [Expr(f"(bool){x}" if dtype.is_bool else x, dtype.scalar) for x in lanes]
        return found

    def halves(self, piece: Expr) -> Value:
        """The first and the second half of a vector of four lanes or more."""
        dtype = piece.dtype.vec(piece.dtype.lanes // 2)
        if piece.lanes:
            return self.pieces([piece], dtype.lanes)
        return tuple(Expr(text, dtype) for text in self.dialect.halves(self.share(piece).text))

    def pieces(self, value: Sequence[Expr], width: int | None = None) -> Value:
        """The same lanes in pieces of another width, by default the one that values have."""
        width = width or self.width(sum(piece.dtype.lanes for piece in value))
        if value[0].dtype.lanes == width:
            return tuple(value)
        scalars = self.scalars(tuple(value))
        if width == 1:
            return tuple(scalars)
        starts = range(0, len(scalars), width)
        return tuple(self._vector(scalars[start : start + width], width) for start in starts)
