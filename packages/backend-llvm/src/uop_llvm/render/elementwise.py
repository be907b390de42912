"""Elementwise ops, on scalars and vectors alike.

LLVM leaves the edges of division, shifts and conversion undefined, and the IR does not. Each edge
gets a guard, unless the operand's bounds exclude it. No instruction has a fast-math flag.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from uop import dtypes
from uop.errors import CompileError
from uop.ir import Group, Ops, UOp
from uop.plugins import PassContext, lazy
from uop.settings import Options
from uop_llvm.render.casts import cast, is_native_cast
from uop_llvm.render.function import Function
from uop_llvm.render.values import lanes_of, literal, mask_of, type_of

Rule = Callable[..., str]
"""Takes the function, the node and an operand for each source, and gives the result's operand."""

# Most kernels never need it here, and a process whose kernels are all cached never imports it.
_decompose = lazy("uop_codegen.decompose:decompose")


def elementwise(code: Function, node: UOp, *operands: str) -> str:
    if not _is_native(code, node):
        raise CompileError(
            f"cpu has no {node.op.name} from {node.src[-1].dtype} to {node.dtype}. "
            "The pass 'decompose' replaces it, so leave that pass on."
        )
    rules = _FLOAT_RULES if node.src[-1].dtype.is_float else _INTEGER_RULES
    return rules[node.op](code, node, *operands)


def compute(code: Function, result: UOp, given: Mapping[UOp, str]) -> str:
    """Emit an elementwise expression of the `given` nodes, and of constants.

    Atomics, reductions of lanes and matrix products have arithmetic inside them, which no pass has
    seen. If it is on a half type, it is decomposed here.
    """

    def nodes() -> list[UOp]:
        return result.toposort(lambda node: node not in given)

    if not all(_is_native(code, node) for node in nodes() if node.op in Group.ELEMENTWISE):
        context = PassContext(code.target.description, Options())
        result = _decompose(UOp.sink(result), context).src[0]
    operands = dict(given)
    for node in nodes():
        if node.op is Ops.CONST:
            operands[node] = literal(node.arg, node.dtype)
        else:
            operands[node] = elementwise(code, node, *[operands[x] for x in node.src])
    return operands[result]


def combine(code: Function, op: Ops, dtype: dtypes.DType, a: str, b: str) -> str:
    """A binary op on two operands that no node stands for."""
    x, y = UOp.variable("a", dtype=dtype), UOp.variable("b", dtype=dtype)
    return compute(code, x.apply(op, x, y), {x: a, y: b})


def _is_native(code: Function, node: UOp) -> bool:
    if node.op is Ops.CAST:
        return is_native_cast(code, node)
    dtype = node.src[-1].dtype
    if node.op is Ops.MULADD:
        return not dtype.is_half  # It may round twice where the target cannot fuse.
    return code.target.description.supports(node.op, dtype)


def _instruction(name: str) -> Rule:
    return lambda code, node, a, b: code.binary(name, node.src[0].dtype, a, b)


def _intrinsic(name: str) -> Rule:
    return lambda code, node, *operands: code.intrinsic(name, node.dtype, *operands)


def _by_sign(signed: Rule, unsigned: Rule) -> Rule:
    def rule(code: Function, node: UOp, *operands: str) -> str:
        return (signed if node.src[0].dtype.is_signed else unsigned)(code, node, *operands)

    return rule


def _wrapping(name: str) -> Rule:
    """An index never wraps, and LLVM needs to know that to turn positions into pointers.

    The idle lanes of a vector may hold anything, and their poison would spread through a mask.
    """

    def rule(code: Function, node: UOp, a: str, b: str) -> str:
        flags = " nsw" if node.dtype is dtypes.index else ""
        return code.binary(name + flags, node.dtype, a, b)

    return rule


def _signed_absolute(code: Function, node: UOp, x: str) -> str:
    type_ = type_of(node.dtype)
    return code.let(f"call {type_} @llvm.abs({type_} {x}, i1 false)")


def _multiply_high(code: Function, node: UOp, a: str, b: str) -> str:
    dtype = node.dtype
    narrow, element = type_of(dtype), f"i{2 * dtype.bits}"
    wide = lanes_of(element, dtype.lanes)
    extend = "sext" if dtype.is_signed else "zext"
    a, b = (code.let(f"{extend} {narrow} {x} to {wide}") for x in (a, b))
    product = code.let(f"mul {wide} {a}, {b}")
    count = dtype.bits if dtype.lanes == 1 else f"splat ({element} {dtype.bits})"
    return code.let(f"trunc {wide} {code.let(f'lshr {wide} {product}, {count}')} to {narrow}")


def _shift(code: Function, node: UOp, x: str, count: str) -> str:
    dtype = node.dtype
    name = "shl" if node.op is Ops.SHL else "ashr" if dtype.is_signed else "lshr"
    low, high = node.src[1].bounds
    if low >= 0 and high < dtype.bits:
        return code.binary(name, dtype, x, count)
    if name == "ashr":
        count = code.intrinsic("umin", dtype, count, literal(dtype.bits - 1, dtype))
        return code.binary(name, dtype, x, count)
    in_range = code.binary("icmp ult", dtype, count, dtype.bits)
    return code.select(dtype, in_range, code.binary(name, dtype, x, count), 0)


def _divide(code: Function, node: UOp, a: str, b: str) -> str:
    dtype, dividend, divisor = node.dtype, node.src[0].bounds, node.src[1].bounds
    is_quotient = node.op in (Ops.FLOORDIV, Ops.TRUNCDIV)
    is_natural = dividend.low >= 0 and divisor.low >= 0
    # The two divisors that can trap are replaced by 1, which leaves the right remainder, 0.
    edges = [0, -1] if dividend.low == dtype.min and dtype.is_signed else [0]
    at_edge = {
        edge: code.binary("icmp eq", dtype, b, edge)
        for edge in edges
        if divisor.low <= edge <= divisor.high
    }
    for condition in at_edge.values():
        b = code.select(dtype, condition, 1, b)

    sign = "u" if is_natural else "s"
    result = code.binary(sign + ("div" if is_quotient else "rem"), dtype, a, b)
    if node.op in (Ops.FLOORDIV, Ops.MOD) and not is_natural:
        remainder = code.binary("srem", dtype, a, b) if is_quotient else result
        # Truncation rounded up if the remainder is not 0 and its sign is not the divisor's.
        if divisor.low >= 0:
            rounded_up = code.binary("icmp slt", dtype, remainder, 0)
        else:
            opposed = code.binary("icmp slt", dtype, code.binary("xor", dtype, remainder, b), 0)
            inexact = code.binary("icmp ne", dtype, remainder, 0)
            rounded_up = code.binary("and", mask_of(dtype), opposed, inexact)
        correction = code.select(dtype, rounded_up, -1 if is_quotient else b, 0)
        result = code.binary("add", dtype, result, correction)
    if is_quotient:
        for edge, condition in at_edge.items():
            result = code.select(dtype, condition, code.binary("mul", dtype, a, edge), result)
    return result


def _float_extreme(code: Function, node: UOp, a: str, b: str) -> str:
    dtype, is_max = node.dtype, node.op is Ops.MAX
    if not code.target.is_x86:
        return code.intrinsic("maximum" if is_max else "minimum", dtype, a, b)
    # x86's instruction gives `b` if either is NaN, so only a NaN in `a` needs more. LLVM's
    # intrinsic would also order the zeros, at twice the cost.
    numbers = [x.op is Ops.CONST and x.arg == x.arg for x in node.src]
    if numbers[1]:
        a, b = b, a
    prefers_a = code.binary("fcmp ogt" if is_max else "fcmp olt", dtype, a, b)
    result = code.select(dtype, prefers_a, a, b)
    if any(numbers):
        return result
    return code.select(dtype, code.binary("fcmp uno", dtype, a, a), a, result)


def _multiply_add(code: Function, node: UOp, a: str, b: str, c: str) -> str:
    dtype = node.dtype
    if not code.target.description.supports(Ops.MULADD, dtype):
        return code.binary("fadd", dtype, code.binary("fmul", dtype, a, b), c)
    # Four vectors at once leave AVX2 no registers for a polynomial's terms. LLVM would broadcast
    # each again and again, and run the four chains one after another to make room.
    is_crowded = code.target.vector_bytes == 32 and dtype.lanes * dtype.itemsize >= 4 * 32
    if is_crowded and node.src[2].op is Ops.CONST:
        c = code.load_literal(dtype, c)
    return code.intrinsic("fma", dtype, a, b, c)


_SHARED_RULES: dict[Ops, Rule] = {
    Ops.CAST: cast,
    Ops.BITCAST: lambda code, node, x: code.convert("bitcast", x, node.src[0].dtype, node.dtype),
    Ops.WHERE: lambda code, node, test, yes, no: code.select(node.dtype, test, yes, no),
}

_INTEGER_RULES: dict[Ops, Rule] = {
    **_SHARED_RULES,
    Ops.NEG: lambda code, node, x: code.binary("sub", node.dtype, "zeroinitializer", x),
    Ops.NOT: lambda code, node, x: code.binary("xor", node.dtype, x, -1),
    Ops.ABS: _by_sign(_signed_absolute, lambda code, node, x: x),
    Ops.ADD: _wrapping("add"),
    Ops.SUB: _wrapping("sub"),
    Ops.MUL: _wrapping("mul"),
    Ops.MULHI: _multiply_high,
    **dict.fromkeys(Group.DIVISION, _divide),
    Ops.MAX: _by_sign(_intrinsic("smax"), _intrinsic("umax")),
    Ops.MIN: _by_sign(_intrinsic("smin"), _intrinsic("umin")),
    Ops.AND: _instruction("and"),
    Ops.OR: _instruction("or"),
    Ops.XOR: _instruction("xor"),
    Ops.SHL: _shift,
    Ops.SHR: _shift,
    Ops.LT: _by_sign(_instruction("icmp slt"), _instruction("icmp ult")),
    Ops.LE: _by_sign(_instruction("icmp sle"), _instruction("icmp ule")),
    Ops.EQ: _instruction("icmp eq"),
    Ops.NE: _instruction("icmp ne"),
}

_FLOAT_RULES: dict[Ops, Rule] = {
    **_SHARED_RULES,
    Ops.NEG: lambda code, node, x: code.let(f"fneg {type_of(node.dtype)} {x}"),
    Ops.ABS: _intrinsic("fabs"),
    Ops.SQRT: _intrinsic("sqrt"),
    Ops.FLOOR: _intrinsic("floor"),
    Ops.CEIL: _intrinsic("ceil"),
    Ops.TRUNC: _intrinsic("trunc"),
    Ops.ROUND: _intrinsic("roundeven"),
    Ops.ADD: _instruction("fadd"),
    Ops.SUB: _instruction("fsub"),
    Ops.MUL: _instruction("fmul"),
    Ops.DIV: _instruction("fdiv"),
    Ops.REM: _instruction("frem"),
    Ops.MAX: _float_extreme,
    Ops.MIN: _float_extreme,
    Ops.MULADD: _multiply_add,
    Ops.LT: _instruction("fcmp olt"),
    Ops.LE: _instruction("fcmp ole"),
    Ops.EQ: _instruction("fcmp oeq"),
    Ops.NE: _instruction("fcmp une"),
}
