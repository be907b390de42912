"""`CAST`, between any two types that the target converts."""

from __future__ import annotations

from uop import dtypes
from uop.ir import Ops, UOp
from uop_llvm.render.function import Function, phi
from uop_llvm.render.values import lanes_of, type_of


def is_native_cast(code: Function, node: UOp) -> bool:
    ends = {node.src[0].dtype.scalar, node.dtype.scalar}
    if ends == {dtypes.float16, dtypes.float32}:
        return code.target.description.supports(Ops.CAST, dtypes.float16)
    return len(ends) == 1 or not any(dtype.is_half for dtype in ends)


def cast(code: Function, node: UOp, x: str) -> str:
    source, result = node.src[0].dtype, node.dtype
    if source is result:
        return x
    if result.is_bool:
        return code.binary("fcmp une" if source.is_float else "icmp ne", source, x, 0)
    if source.is_float:
        return (_float_to_float if result.is_float else _float_to_integer)(code, node, x)
    if result.is_float:
        return _integer_to_float(code, node, x)
    if result.bits < source.bits:
        return code.convert("trunc", x, source, result)
    return code.convert("sext" if source.is_signed else "zext", x, source, result)


def _float_to_float(code: Function, node: UOp, x: str) -> str:
    source, result = node.src[0].dtype, node.dtype
    half = lanes_of("half", result.lanes)
    if source.is_half:
        x = code.let(f"bitcast {type_of(source)} {x} to {half}")
        return code.let(f"fpext {half} {x} to {type_of(result)}")
    if result.is_half:
        x = code.let(f"fptrunc {type_of(source)} {x} to {half}")
        return code.let(f"bitcast {half} {x} to {type_of(result)}")
    return code.convert("fpext" if result.bits > source.bits else "fptrunc", x, source, result)


def _fits_int32(node: UOp) -> bool:
    """Before AVX-512, int32 is the only integer that x86 converts a whole vector at a time."""
    return bool(dtypes.int32.min <= node.bounds.low and node.bounds.high <= dtypes.int32.max)


def _integer_to_float(code: Function, node: UOp, x: str) -> str:
    source = node.src[0].dtype
    if source.bits >= 32 and source.lanes > 1 and _fits_int32(node.src[0]):
        narrow = dtypes.int32.vec(source.lanes)
        x, source = code.convert("trunc", x, source, narrow), narrow
    return code.convert("sitofp" if source.is_signed else "uitofp", x, source, node.dtype)


def _float_to_integer(code: Function, node: UOp, x: str) -> str:
    source, result = node.src[0].dtype, node.dtype
    instruction = "fptosi" if result.is_signed else "fptoui"
    if not code.target.is_x86:
        return code.let(f"call {type_of(result)} @llvm.{instruction}.sat({type_of(source)} {x})")
    if result.lanes == 1 and result.is_signed and result.bits >= 32:
        return _scalar_to_signed(code, node, x)
    # On x86 that intrinsic goes lane by lane. The plain conversion is poison out of range, but
    # poison in the choice that a `select` does not take is harmless.
    if _fits_int32(node):
        narrow = dtypes.int32.vec(source.lanes)
        value = code.convert("fptosi", x, source, narrow)
        value = code.convert("sext" if result.bits > 32 else "trunc", value, narrow, result)
    else:
        value = code.convert(instruction, x, source, result)
    low, high = node.src[0].bounds
    if high >= result.max + 1:
        too_high = code.binary("fcmp oge", source, x, float(result.max + 1))
        value = code.select(result, too_high, result.max, value)
    if result.is_unsigned:
        return code.select(result, code.binary("fcmp ogt", source, x, 0.0), value, 0)
    if low < result.min:
        too_low = code.binary("fcmp olt", source, x, float(result.min))
        value = code.select(result, too_low, result.min, value)
    return code.select(result, code.binary("fcmp ord", source, x, x), value, 0)


def _scalar_to_signed(code: Function, node: UOp, x: str) -> str:
    """x86 gives the minimum for NaN and for all that is out of range, so one test finds them."""
    source, result = node.src[0].dtype, node.dtype
    register = type_of(source.vec(128 // source.bits))
    name = "sse.cvttss2si" if source.bits == 32 else "sse2.cvttsd2si"
    name += "64" if result.bits == 64 else ""
    packed = code.let(f"insertelement {register} poison, {type_of(source)} {x}, i32 0")
    value = code.let(f"call {type_of(result)} @llvm.x86.{name}({register} {packed})")
    usual, edge, end = code.label, code.name("edge"), code.name("end")
    code.branch(code.binary("icmp eq", result, value, result.min), edge, end, is_rare=True)
    code.start(edge)
    otherwise = code.select(result, code.binary("fcmp olt", source, x, 0.0), result.min, 0)
    limit = code.select(result, code.binary("fcmp ogt", source, x, 0.0), result.max, otherwise)
    code.jump(end)
    code.start(end)
    converted = code.name()
    code.do(phi(converted, result, (value, usual), (limit, edge)))
    return converted
