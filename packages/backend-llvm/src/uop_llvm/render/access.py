"""Loads, stores and atomics.

They assume only that memory is aligned as its elements, and never touch an element whose gate is
false. The operand of a version is the address of its memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Ops, UOp
from uop_llvm.render.elementwise import combine
from uop_llvm.render.function import Function, Module, phi
from uop_llvm.render.values import lanes_of, mask_of, stored_as, type_of

_INLINE_SWAP_LOOPS = 4
"""Each loop costs LLVM over a millisecond, so any more compare-and-swap loops share a function."""


def load(code: Function, node: UOp, memory: str, position: str, gate: str) -> str:
    dtype = stored_as(node.dtype)
    type_, align = type_of(dtype), f"align {dtype.itemsize}"
    is_gated = not _is_true(node.src[2])
    address = _address(code, node.src, memory, position, is_gated)

    def plain() -> str:
        return code.let(f"load {type_}, ptr {address}, {align}")

    def masked(intrinsic: str = "load", pointer: str = "ptr") -> str:
        mask = _mask(code, dtype, node.src[2], gate)
        arguments = f"{pointer} {align} {address}, {mask}, {type_} zeroinitializer"
        return code.let(f"call {type_} @llvm.masked.{intrinsic}({arguments})")

    if node.src[1].dtype.lanes > 1 and not is_gated and code.target.gathers_slowly:
        value = _lane_by_lane(code, dtype, node.src[1].dtype, memory, position)
    elif node.src[1].dtype.lanes > 1:
        value = masked("gather", lanes_of("ptr", dtype.lanes))
    elif not is_gated:
        value = plain()
    elif node.src[2].dtype.lanes == 1:
        # Reading zeros from elsewhere needs no branch, and keeps the loop's body in one block.
        code.module.zero_bytes = max(code.module.zero_bytes, dtype.lanes * dtype.itemsize)
        address = code.choose("ptr", gate, address, "@zeros")
        value = plain()
    elif code.target.masks_loads(dtype):
        value = masked()
    else:
        value = code.name()
        code.do(phi(value, dtype, *_unless_all_lanes(code, dtype, gate, plain, masked)))
    return _from_memory(code, node.dtype, value)


def store(code: Function, node: UOp, memory: str, position: str, value: str, gate: str) -> str:
    dtype = stored_as(node.src[2].dtype)
    value = code.convert("zext", value, node.src[2].dtype, dtype)
    type_, align = type_of(dtype), f"align {dtype.itemsize}"
    is_gated = not _is_true(node.src[3])
    address = _address(code, node.src, memory, position, is_gated)

    def plain() -> str:
        # LLVM 22 aborts on AArch64 if it merges a store of three bytes with a cast from 64 bits.
        apart = " volatile" if type_ == "<3 x i8>" and not code.target.is_x86 else ""
        code.do(f"store{apart} {type_} {value}, ptr {address}, {align}")
        return memory

    def masked(intrinsic: str = "store", pointer: str = "ptr") -> str:
        mask = _mask(code, dtype, node.src[3], gate)
        arguments = f"{type_} {value}, {pointer} {align} {address}, {mask}"
        code.do(f"call void @llvm.masked.{intrinsic}({arguments})")
        return memory

    if node.src[1].dtype.lanes > 1:
        masked("scatter", lanes_of("ptr", dtype.lanes))
    elif not is_gated and node.arg and code.target.is_x86:
        _stream(code, dtype, value, address)
    elif not is_gated:
        plain()
    elif node.src[3].dtype.lanes == 1:
        with code.when(gate):
            plain()
    elif code.target.masks_stores:
        masked()
    else:
        _unless_all_lanes(code, dtype, gate, plain, masked)
    return memory


def atomic(
    code: Function, node: UOp, memory: str, position: str, value: str, *, is_contended: bool
) -> str:
    """Gives the old element. Outside a parallel loop no other thread can be writing it."""
    dtype, op = node.src[2].dtype, node.arg
    address = _address(code, node.src, memory, position, False)
    if is_contended and dtype.is_integer and op is not Ops.MUL:
        sign = "u" if dtype.is_unsigned and op in (Ops.MAX, Ops.MIN) else ""
        operands = f"ptr {address}, {type_of(dtype)} {value}"
        return code.let(f"atomicrmw {sign}{op.name.lower()} {operands} monotonic")

    if is_contended and code.module.swap_loops >= _INLINE_SWAP_LOOPS:
        type_ = type_of(dtype)
        name = _swap_function(code.module, op, dtype)
        return code.let(f"call {type_} {name}(ptr {address}, {type_} {value})")
    return _update(code, op, dtype, address, value, is_contended)


def _swap_function(module: Module, op: Ops, dtype: DType) -> str:
    name, type_ = f"@atomic.{op.name.lower()}.{dtype}", type_of(dtype)
    if name not in module.helpers:
        module.helpers.add(name)
        code = Function(module, f"internal {type_} {name}(ptr %address, {type_} %value)")
        code.do(f"ret {type_} {_update(code, op, dtype, '%address', '%value', True)}")
    return name


def _update(
    code: Function, op: Ops, dtype: DType, address: str, value: str, is_contended: bool
) -> str:
    bits = dtypes.unsigned(dtype.bits)
    word, align = type_of(bits), f"align {dtype.itemsize}"

    def update(old_bits: str) -> tuple[str, str]:
        old = _from_memory(code, dtype, code.convert("bitcast", old_bits, bits, stored_as(dtype)))
        new = combine(code, op, dtype, old, value)
        return old, code.convert("zext" if dtype.is_bool else "bitcast", new, dtype, bits)

    if not is_contended:
        old, new_bits = update(code.let(f"load {word}, ptr {address}, {align}"))
        code.do(f"store {word} {new_bits}, ptr {address}, {align}")
        return old

    code.module.swap_loops += 1
    # Bits are compared, not values, so a NaN does not keep the loop going.
    first = code.let(f"load atomic {word}, ptr {address} monotonic, {align}"), code.label
    retry, done, expected = code.name("retry"), code.name("done"), code.name()
    code.jump(retry)
    head = code.start(retry)
    old, new_bits = update(expected)
    operands = f"ptr {address}, {word} {expected}, {word} {new_bits}"
    outcome = code.let(f"cmpxchg weak {operands} monotonic monotonic")
    found, is_done = (code.let(f"extractvalue {{ {word}, i1 }} {outcome}, {i}") for i in (0, 1))
    code.add_phis(head, [phi(expected, bits, first, (found, code.label))])
    code.branch(is_done, done, retry)
    code.start(done)
    return old


def prefetch(code: Function, node: UOp, value: str, memory: str, position: str) -> str:
    address = _address(code, node.src[1:], memory, position, True)
    code.do(f"call void @llvm.prefetch(ptr {address}, i32 0, i32 3, i32 1)")
    return value


def _lane_by_lane(code: Function, dtype: DType, index: DType, memory: str, positions: str) -> str:
    """A gather. Its positions pass through the stack, which is cheaper than extracting each."""
    vector, element, integer = type_of(dtype), type_of(dtype.scalar), type_of(index.scalar)
    stack, value = code.alloca(type_of(index)), "poison"
    code.do(f"store volatile {type_of(index)} {positions}, ptr {stack}, align 64")
    for lane in range(dtype.lanes):
        slot = code.let(f"getelementptr {integer}, ptr {stack}, i64 {lane}")
        position = code.let(f"load volatile {integer}, ptr {slot}")
        address = code.let(f"getelementptr {element}, ptr {memory}, {integer} {position}")
        found = code.let(f"load {element}, ptr {address}, align {dtype.itemsize}")
        value = code.let(f"insertelement {vector} {value}, {element} {found}, i32 {lane}")
    return value


def _stream(code: Function, dtype: DType, value: str, address: str) -> None:
    """Stores that pass the caches need an alignment that shared memory may not have."""
    align = min(dtype.lanes * dtype.itemsize, code.target.vector_bytes)
    store = f"store {type_of(dtype)} {value}, ptr {address}"
    low_bits = code.binary(
        "and", dtypes.index, code.let(f"ptrtoint ptr {address} to i64"), align - 1
    )
    aligned, other, end = code.name("aligned"), code.name("other"), code.name("end")
    code.branch(code.binary("icmp ne", dtypes.index, low_bits, 0), other, aligned, is_rare=True)
    for label, rest in ((aligned, f"{align}, !nontemporal !{{i32 1}}"), (other, dtype.itemsize)):
        code.start(label)
        code.do(f"{store}, align {rest}")
        code.jump(end)
    code.start(end)
    code.module.streams = True


def _is_true(gate: UOp) -> bool:
    return bool(gate.bounds.low)


def _address(
    code: Function, src: Sequence[UOp], memory: str, position: str, may_be_outside: bool
) -> str:
    """`src` starts with the nodes of the memory and the position."""
    element = type_of(stored_as(src[0].dtype.scalar))
    flags = "" if may_be_outside else " inbounds"
    if (terms := _base_and_rest(code, src[1])) is not None:
        base, position = terms
        memory, flags = code.let(f"getelementptr {element}, ptr {memory}, i64 {base}"), ""
    offset = f"{type_of(src[1].dtype)} {position}"
    return code.let(f"getelementptr{flags} {element}, ptr {memory}, {offset}")


def _base_and_rest(code: Function, position: UOp) -> tuple[str, str] | None:
    """The terms of a position, if one changes less often: added first, it can leave the loop."""
    if position.op is not Ops.ADD or position.dtype is not dtypes.index:
        return None
    if position not in code.sources:  # A task is given a position from outside, but not its terms.
        return None
    (left, right), (first, second) = position.src, code.sources[position]
    if left.scopes < right.scopes:
        return first, second
    return (second, first) if right.scopes < left.scopes else None


def _mask(code: Function, dtype: DType, gate: UOp, operand: str) -> str:
    if _is_true(gate):
        operand = "splat (i1 true)"
    elif gate.dtype.lanes == 1:
        operand = code.broadcast(mask_of(dtype), operand)
    return f"{type_of(mask_of(dtype))} {operand}"


def _from_memory(code: Function, dtype: DType, value: str) -> str:
    return code.binary("icmp ne", stored_as(dtype), value, 0) if dtype.is_bool else value


def _unless_all_lanes(
    code: Function, dtype: DType, gate: str, plain: Callable[[], str], masked: Callable[[], str]
) -> list[tuple[str, str]]:
    """Where masking is slow, skip it if no lane is masked. Gives each way's value and block."""
    is_full = code.let(f"call i1 @llvm.vector.reduce.and({type_of(mask_of(dtype))} {gate})")
    full, partial, end = code.name("full"), code.name("partial"), code.name("end")
    code.branch(is_full, full, partial)
    arrivals = []
    for label, emit in ((full, plain), (partial, masked)):
        code.start(label)
        arrivals.append((emit(), label))
        code.jump(end)
    code.start(end)
    return arrivals
