"""Builds the text of one LLVM function, an instruction at a time.

An operand is a string: a name or a literal. Names are unique within a module, so an outlined loop
can go on using those of the function that it came from.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from uop.dtypes import DType, Scalar
from uop.ir import UOp
from uop_llvm.render.values import lanes_of, literal, mask_of, type_of, vector_literal
from uop_llvm.target import Target


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: list[Function] = []
        self.zero_bytes = 0
        """The size of `@zeros`, which a load reads when its gate is false."""
        self.numbers = itertools.count()
        self.aligned_loops = self.swap_loops = 0
        self.streams = False
        """Whether a store passes the caches, so that other threads see it only after a fence."""
        self.helpers: set[str] = set()
        """The names of the functions that several places call."""
        self.constants: list[str] = []

    def text(self) -> str:
        parts = [function.text() for function in self.functions] + self.constants
        if self.zero_bytes:
            zeros = f"[{self.zero_bytes} x i8] zeroinitializer"
            parts.append(f"@zeros = private constant {zeros}, align 64")
        for number in range(self.aligned_loops):
            parts.append(f'!{number} = distinct !{{!{number}, !{{!"llvm.loop.align", i32 64}}}}')
        # Without these, LLVM splits 512-bit vectors on the CPUs where it prefers 256 bits.
        bits = 8 * self.target.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        return "\n\n".join([*parts, f"attributes #0 = {{ nounwind {widths} }}\n"])


class Function:
    def __init__(self, module: Module, header: str) -> None:
        self.module = module
        self.target = module.target
        self.label = "%entry"
        """The block that instructions are being added to."""
        self.sources: dict[UOp, list[str]] = {}
        """The operands of each op that this function computes, rather than is given."""
        self._header = header
        self._allocas: list[str] = []
        self._lines: list[str] = []
        module.functions.append(self)

    def text(self) -> str:
        return "\n".join(
            [f"define {self._header} #0 {{", "entry:", *self._allocas, *self._lines, "}"]
        )

    def name(self, stem: str = "v") -> str:
        return f"%{stem}{next(self.module.numbers)}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def let(self, expression: str) -> str:
        name = self.name()
        self._lines.append(f"  {name} = {expression}")
        return name

    def alloca(self, type_: str) -> str:
        name = self.name("stack")
        self._allocas.append(f"  {name} = alloca {type_}, align 64")
        return name

    def load_literal(self, dtype: DType, value: str) -> str:
        """A literal that is read from memory of its own, rather than held in a register."""
        name, type_ = "@" + self.name("constant")[1:], type_of(dtype)
        self.module.constants.append(f"{name} = private constant {type_} {value}, align 64")
        return self.let(f"load {type_}, ptr {name}, align 64")

    def start(self, label: str) -> int:
        """Begin a block. The result tells `add_phis` which one."""
        self.label = label
        self._lines.append(f"{label[1:]}:")
        return len(self._lines) - 1

    def add_phis(self, block: int, phis: Iterable[str]) -> None:
        """Complete a loop's first block, once the values that come round to it have names."""
        self._lines[block] = "\n  ".join([self._lines[block], *phis])

    def fence(self) -> None:
        """Goes before whatever hands memory to another thread."""
        if self.module.streams:
            self.do("call void @llvm.x86.sse.sfence()")

    def jump(self, label: str) -> None:
        self.do(f"br label {label}")

    def branch(self, condition: str, yes: str, no: str, *, is_rare: bool = False) -> None:
        """With `is_rare`, the code at `yes` is kept out of the way of the other path."""
        weights = ', !prof !{!"branch_weights", i32 1, i32 100000}' if is_rare else ""
        self.do(f"br i1 {condition}, label {yes}, label {no}{weights}")

    def repeat(self, condition: str, body: str, end: str, *, is_innermost: bool) -> None:
        """Ends a loop. A small one that straddles two cache lines can be a fifth slower."""
        self.branch(condition, body, end)
        if is_innermost:
            self._lines[-1] += f", !llvm.loop !{self.module.aligned_loops}"
            self.module.aligned_loops += 1

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """Instructions that run only if a scalar condition holds, and yield no value."""
        then, end = self.name("then"), self.name("end")
        self.branch(condition, then, end)
        self.start(then)
        yield
        self.jump(end)
        self.start(end)

    def binary(self, instruction: str, dtype: DType, a: str, b: str | Scalar) -> str:
        """An arithmetic instruction or a comparison, on operands of type `dtype`."""
        operand = b if isinstance(b, str) else literal(b, dtype)
        return self.let(f"{instruction} {type_of(dtype)} {a}, {operand}")

    def select(self, dtype: DType, condition: str, yes: str | Scalar, no: str | Scalar) -> str:
        yes, no = (x if isinstance(x, str) else literal(x, dtype) for x in (yes, no))
        type_ = type_of(dtype)
        if dtype.lanes == 1:
            return self.choose(type_, condition, yes, no)
        return self.let(
            f"select {type_of(mask_of(dtype))} {condition}, {type_} {yes}, {type_} {no}"
        )

    def choose(self, type_: str, condition: str, yes: str, no: str) -> str:
        """A scalar selection. Left to itself, LLVM makes a branch that data would mispredict."""
        return self.let(f"select i1 {condition}, {type_} {yes}, {type_} {no}, !unpredictable !{{}}")

    def convert(self, instruction: str, value: str, source: DType, result: DType) -> str:
        if type_of(source) == type_of(result):
            return value
        return self.let(f"{instruction} {type_of(source)} {value} to {type_of(result)}")

    def intrinsic(self, name: str, dtype: DType, *operands: str) -> str:
        """A call whose operands and result have one type. LLVM declares intrinsics by itself."""
        type_ = type_of(dtype)
        arguments = ", ".join([f"{type_} {operand}" for operand in operands])
        return self.let(f"call {type_} @llvm.{name}({arguments})")

    def shuffle(self, dtype: DType, vector: str, lanes: Iterable[int]) -> str:
        """The given lanes of a value of type `dtype`: a scalar if there is just one."""
        chosen, element = list(lanes), type_of(dtype.scalar)
        type_ = f"<{dtype.lanes} x {element}>"
        if dtype.lanes == 1:
            if len(chosen) == 1:
                return vector
            vector = self.let(f"insertelement {type_} poison, {element} {vector}, i32 0")
        if len(chosen) == 1:
            return self.let(f"extractelement {type_} {vector}, i32 {chosen[0]}")
        order = vector_literal("i32", chosen) if any(chosen) else "zeroinitializer"
        mask = f"{lanes_of('i32', len(chosen))} {order}"
        return self.let(f"shufflevector {type_} {vector}, {type_} poison, {mask}")

    def broadcast(self, dtype: DType, scalar: str) -> str:
        return self.shuffle(dtype.scalar, scalar, [0] * dtype.lanes)


def phi(name: str, dtype: DType, *arrivals: tuple[str, str]) -> str:
    """Defines `name` from pairs of a value and the block that it arrives from."""
    pairs = ", ".join([f"[ {value}, {label} ]" for value, label in arrivals])
    return f"{name} = phi {type_of(dtype)} {pairs}"
