"""Integer and boolean nodes as SMT-LIB text, with the meanings that docs/ir.md gives them.

There are two encodings. `Integers` suits arithmetic on indices, and `BitVectors` suits the rest.
Neither reads a node's `bounds` or calls `evaluate`, since both of those are under test.
"""

import re
from typing import ClassVar

from uop.dtypes import index
from uop.ir import Group, Ops

_LOGIC = {
    Ops.NOT: "(not {a})",
    Ops.AND: "(and {a} {b})",
    Ops.OR: "(or {a} {b})",
    Ops.XOR: "(xor {a} {b})",
}
_ANY_SORT = {Ops.EQ: "(= {a} {b})", Ops.NE: "(distinct {a} {b})", Ops.WHERE: "(ite {a} {b} {c})"}
_RING = {Ops.NEG, Ops.ADD, Ops.SUB, Ops.MUL}
"""A wrap inside a sum or a product leaves it right, if the whole of it fits."""
_MAY_OVERFLOW = {*_RING, Ops.ABS, Ops.FLOORDIV, Ops.TRUNCDIV, Ops.SHL}


class Formula:
    """A growing script that names a term for each lane of each node."""

    def __init__(self):
        self.lines, self.terms, self.memories = [], {}, {}
        self.overflows = []
        """Each is true if an index that is not given leaves 64 bits where a wrap would show."""
        self.is_exact = True
        """False once an op is described only in part, so that a model may be no counterexample."""

    def assume(self, condition):
        self.lines.append(f"(assert {condition})")

    def lanes(self, root, *, given):
        """The terms of `root`. No index in a `given` graph overflows: that is the IR's premise."""
        for node in root.toposort(lambda node: node not in self.terms and not node.dtype.is_memory):
            if node.dtype.is_float:
                raise NotImplementedError(f"{node} is a float")
            self.terms[node] = [
                self._define(text, node.dtype) for text in self._translate(node, given)
            ]
        return self.terms[root]

    def sort(self, dtype):
        return "Bool" if dtype.is_bool else self.number_sort(dtype)

    def literal(self, value, dtype):
        return str(bool(value)).lower() if dtype.is_bool else self.number(value, dtype)

    def _define(self, text, dtype):
        name = f"t{len(self.lines)}"
        self.lines.append(f"(define-fun {name} () {self.sort(dtype)} {text})")
        return name

    def _within(self, term, low, high, dtype):
        if dtype.is_bool:
            return (
                f"(or (= {term} {self.literal(low, dtype)}) (= {term} {self.literal(high, dtype)}))"
            )
        low, high = self.number(low, dtype), self.number(high, dtype)
        return f"(and {self.at_most(low, term, dtype)} {self.at_most(term, high, dtype)})"

    def _declare(self, name, low, high, dtype):
        self.lines.append(f"(declare-const |{name}| {self.sort(dtype)})")
        self.assume(self._within(f"|{name}|", low, high, dtype))
        return f"|{name}|"

    def _translate(self, node, given):
        op, dtype = node.op, node.dtype
        sources = [self.terms.get(source) for source in node.src]
        if op is Ops.CONST:
            return [self.literal(node.arg, dtype)] * dtype.lanes
        if op is Ops.VARIABLE:
            return [self._declare(*node.arg, dtype)]
        if op is Ops.RANGE:  # A node is evaluated only inside its ranges, so none is empty.
            name = self._declare(f"range {node.arg.id}", 0, dtype.max, dtype)
            self.assume(f"(not {self.at_most(sources[0][0], name, dtype)})")
            return [name]
        if op is Ops.BROADCAST:
            return sources[0] * dtype.lanes
        if op is Ops.VECTOR:
            return [lane for (lane,) in sources]
        if op is Ops.LANE:
            return [sources[0][node.arg]]
        if op in (Ops.INDEX, Ops.LOAD) and dtype.lanes == 1:
            return [self._read(node.src[0], sources[1][0], sources[2][0], dtype)]
        if op in Group.ELEMENTWISE:
            return [self._elementwise(node, lane, given) for lane in zip(*sources, strict=True)]
        raise NotImplementedError(f"{node} has no translation")

    def _read(self, version, position, gate, dtype):
        if version not in self.memories:
            name = self.memories[version] = f"memory{len(self.memories)}"
            self.lines.append(f"(declare-fun {name} ({self.sort(index)}) {self.sort(dtype)})")
        element = f"({self.memories[version]} {position})"
        self.assume(self._within(element, dtype.min, dtype.max, dtype))
        return f"(ite {gate} {element} {self.literal(0, dtype)})"

    def _elementwise(self, node, operands, given):
        op, dtype, source = node.op, node.dtype.scalar, node.src[-1].dtype.scalar
        a, b, c = (*operands, None, None)[:3]
        if not given and op not in _RING:
            for term, operand in zip(operands, node.src, strict=True):
                if operand.dtype.scalar is index and operand.op in _MAY_OVERFLOW:
                    self.overflows.append(
                        f"(not {self._within(term, index.min, index.max, index)})"
                    )
        if op in _ANY_SORT:
            return _ANY_SORT[op].format(a=a, b=b, c=c)
        if op in Group.CONVERSION:
            if dtype.is_bool:
                return f"(distinct {a} {self.literal(0, source)})"
            if source.is_bool:
                return f"(ite {a} {self.number(1, dtype)} {self.number(0, dtype)})"
            return self.convert(a, source, dtype)
        if source.is_bool:
            return _LOGIC[op].format(a=a, b=b)
        if op is Ops.LE or op is Ops.LT:
            return (
                self.at_most(a, b, source)
                if op is Ops.LE
                else f"(not {self.at_most(b, a, source)})"
            )
        if op is Ops.MIN or op is Ops.MAX:
            first, second = (a, b) if op is Ops.MIN else (b, a)
            return f"(ite {self.at_most(a, b, source)} {first} {second})"
        text = self.arithmetic(node, a, b)
        if given and dtype is index and op in _MAY_OVERFLOW:
            self.assume(self.fits(op, text, a, b))
        return text


class Integers(Formula):
    """Unbounded integers. Every type but `index` is wrapped after each op."""

    _OPS: ClassVar = {
        Ops.NEG: "(- {a})",
        Ops.NOT: "(- (- {a}) 1)",
        Ops.ABS: "(abs {a})",
        Ops.ADD: "(+ {a} {b})",
        Ops.SUB: "(- {a} {b})",
        Ops.MUL: "(* {a} {b})",
        Ops.MULHI: "(div (* {a} {b}) {modulus})",
        # SMT-LIB's division floors where the divisor is positive.
        Ops.FLOORDIV: "(ite (> {b} 0) (div {a} {b}) (ite (= {b} 0) 0 (div (- {a}) (- {b}))))",
        Ops.MOD: "(ite (> {b} 0) (mod {a} {b}) (ite (= {b} 0) 0 (- (mod (- {a}) (- {b})))))",
        Ops.TRUNCDIV: "(ite (= {b} 0) 0 (ite (>= {a} 0) (div {a} {b}) (- (div (- {a}) {b}))))",
        Ops.REM: "(ite (= {b} 0) 0 (ite (>= {a} 0) (mod {a} {b}) (- (mod (- {a}) {b}))))",
    }
    _BY_AND: ClassVar = {
        Ops.AND: "{both}",
        Ops.OR: "(- (+ {a} {b}) {both})",
        Ops.XOR: "(- (+ {a} {b}) (* 2 {both}))",
    }

    def __init__(self):
        super().__init__()
        self.lines.append("(declare-fun bitand (Int Int) Int)")

    def number_sort(self, dtype):
        return "Int"

    def number(self, value, dtype):
        return str(value) if value >= 0 else f"(- {-value})"

    def at_most(self, a, b, dtype):
        return f"(<= {a} {b})"

    def fits(self, op, text, a, b):
        return self._within(text, index.min, index.max, index)

    def convert(self, a, source, dtype):
        return a if dtype.min <= source.min and source.max <= dtype.max else self._wrap(a, dtype)

    def _wrap(self, a, dtype):
        return f"(- (mod (+ {a} {-dtype.min}) {1 << dtype.bits}) {-dtype.min})"

    def arithmetic(self, node, a, b):
        op, dtype = node.op, node.dtype.scalar
        if op in self._BY_AND:
            return self._BY_AND[op].format(a=a, b=b, both=self._and(node, a, b))
        if op is Ops.SHL or op is Ops.SHR:
            text = self._shift(node, a, b)
        else:
            text = self._OPS[op].format(a=a, b=b, modulus=1 << dtype.bits)
        wraps = dtype is not index and (op in _MAY_OVERFLOW or op is Ops.NOT)
        return self._wrap(text, dtype) if wraps else text

    def _shift(self, node, a, count):
        operator, text = ("*", "0") if node.op is Ops.SHL else ("div", f"(ite (< {a} 0) (- 1) 0)")
        for k in range(node.dtype.bits):
            if node.src[1].op is not Ops.CONST or node.src[1].arg == k:
                text = f"(ite (= {count} {k}) ({operator} {a} {1 << k}) {text})"
        return text

    def _and(self, node, a, b):
        for term, other in zip((a, b), node.src[::-1], strict=True):
            if other.op is Ops.CONST:
                return self._mask(term, other.arg)
        # Integers have no such op. What is said here is true of it, and enough to flip a sign.
        self.is_exact = False
        both, ones = f"(bitand {a} {b})", "(- 1)" if node.dtype.is_signed else node.dtype.max
        for x, y in ((a, b), (b, a)):
            self.assume(
                f"(ite (< {x} 0) (and (< (+ {x} {y}) {both}) (<= {both} {y})) (<= 0 {both} {x}))"
            )
            self.assume(f"(=> (= {x} {ones}) (= {both} {y}))")
        return both

    def _mask(self, a, mask):
        if mask < 0:
            return f"(- {a} {self._mask(a, ~mask)})"
        runs = [run.span() for run in re.finditer("1+", f"{mask:b}"[::-1])]
        fields = [f"(- (mod {a} {1 << end}) (mod {a} {1 << start}))" for start, end in runs]
        return f"(+ 0 0 {' '.join(fields)})"


class BitVectors(Formula):
    """Words of each type's width."""

    # SMT-LIB reads a count as unsigned, so a negative one also shifts everything out.
    _EITHER: ClassVar = {
        Ops.NEG: "(bvneg {a})",
        Ops.NOT: "(bvnot {a})",
        Ops.ADD: "(bvadd {a} {b})",
        Ops.SUB: "(bvsub {a} {b})",
        Ops.MUL: "(bvmul {a} {b})",
        Ops.AND: "(bvand {a} {b})",
        Ops.OR: "(bvor {a} {b})",
        Ops.XOR: "(bvxor {a} {b})",
        Ops.SHL: "(bvshl {a} {b})",
    }
    _UNSIGNED: ClassVar = {
        **_EITHER,
        Ops.ABS: "{a}",
        Ops.SHR: "(bvlshr {a} {b})",
        **dict.fromkeys((Ops.FLOORDIV, Ops.TRUNCDIV), "(bvudiv {a} {b})"),
        **dict.fromkeys((Ops.MOD, Ops.REM), "(bvurem {a} {b})"),
    }
    _SIGNED: ClassVar = {
        **_EITHER,
        Ops.ABS: "(ite (bvslt {a} {zero}) (bvneg {a}) {a})",
        Ops.SHR: "(bvashr {a} {b})",
        Ops.TRUNCDIV: "(bvsdiv {a} {b})",
        Ops.REM: "(bvsrem {a} {b})",
        Ops.MOD: "(bvsmod {a} {b})",
        Ops.FLOORDIV: "(bvsub (bvsdiv {a} {b}) "
        "(ite (= (bvsmod {a} {b}) (bvsrem {a} {b})) {zero} {one}))",
    }

    def number_sort(self, dtype):
        return f"(_ BitVec {dtype.bits})"

    def number(self, value, dtype):
        return f"(_ bv{value % (1 << dtype.bits)} {dtype.bits})"

    def at_most(self, a, b, dtype):
        return f"({'bvsle' if dtype.is_signed else 'bvule'} {a} {b})"

    def fits(self, op, text, a, b):
        if op is Ops.SHL:
            return f"(or (bvuge {b} (_ bv64 64)) (= (bvashr {text} {b}) {a}))"
        if op is Ops.NEG or op is Ops.ABS:
            return f"(not (bvnego {a}))"
        test = {Ops.ADD: "bvsaddo", Ops.SUB: "bvssubo", Ops.MUL: "bvsmulo"}.get(op, "bvsdivo")
        return f"(not ({test} {a} {b}))"

    def convert(self, a, source, dtype):
        if dtype.bits <= source.bits:
            return f"((_ extract {dtype.bits - 1} 0) {a})"
        return self._extend(a, source, dtype.bits - source.bits)

    def _extend(self, a, dtype, bits):
        return f"((_ {'sign' if dtype.is_signed else 'zero'}_extend {bits}) {a})"

    def arithmetic(self, node, a, b):
        op, dtype, bits = node.op, node.dtype.scalar, node.dtype.bits
        if op is Ops.MULHI:
            product = f"(bvmul {self._extend(a, dtype, bits)} {self._extend(b, dtype, bits)})"
            return f"((_ extract {2 * bits - 1} {bits}) {product})"
        zero, one = self.number(0, dtype), self.number(1, dtype)
        text = (self._SIGNED if dtype.is_signed else self._UNSIGNED)[op]
        text = text.format(a=a, b=b, zero=zero, one=one)
        return f"(ite (= {b} {zero}) {zero} {text})" if op in Group.DIVISION else text
