"""Prints a loop-level kernel as C, with a variable for each node.

A version of a memory is a pointer, and a half is its 16 bits. Every loop runs in order, which is
right for any kind of range. uop builds each op that is not in `NATIVE` from those that are.
"""

from collections.abc import Iterator, Sequence

import numpy as np

import uop
from uop import DType
from uop.dtypes import TENSOR_DTYPES, index
from uop.ir import Branch, Group, Loop, Ops, UOp
from uop_codegen.linearize import Block, linearize, visit_blocks

Names = dict[UOp, str]
_PRELUDE = """\
#include <stdint.h>
#define BITS(From, To, x) ((union { From from; To to; }){x}).to
#define from_float16(x) (float)BITS(uint16_t, _Float16, x)
#define to_float16(x) BITS(_Float16, uint16_t, x)
#define from_bfloat16(x) BITS(uint32_t, float, (uint32_t)x << 16)
#define rounded(n) (n + 0x7fff + (n >> 16 & 1)) >> 16
#define to_bfloat16(x) (x) != (x) ? 0x7fc0 : rounded(BITS(float, uint32_t, x))
static void release(void *array) { __builtin_free(*(void **)array); }

int kernel(const uint64_t *arguments) {"""

_INFIX = {Ops.ADD: "+", Ops.SUB: "-", Ops.MUL: "*", Ops.DIV: "/", Ops.AND: "&", Ops.OR: "|"}
_INFIX |= {Ops.XOR: "^", Ops.LT: "<", Ops.LE: "<=", Ops.EQ: "==", Ops.NE: "!="}
_FORMS = {op: f"{{0}} {symbol} {{1}}" for op, symbol in _INFIX.items()} | {
    Ops.NEG: "-{0}",
    Ops.NOT: "{0} ^ ({type})-1",
    Ops.SQRT: "__builtin_sqrt({0})",
    Ops.MAX: "{0} > {1} || {0} != {0} ? {0} : {1}",
    Ops.MIN: "{0} < {1} || {0} != {0} ? {0} : {1}",
    Ops.SHL: "(uint64_t){1} < {bits} ? {0} << {1} : 0",
    Ops.SHR: "(uint64_t){1} < {bits} ? {0} >> {1} : -({0} < 0)",
    Ops.TRUNCDIV: "{1} == 0 ? 0 : {1} < 0 && {1} == -1 ? -{0} : {0} / {1}",
    Ops.REM: "{1} == 0 || ({1} < 0 && {1} == -1) ? 0 : {0} % {1}",
    Ops.WHERE: "{0} ? {1} : {2}",
    Ops.LOAD: "{2} ? {0}[{1}] : 0",
    Ops.STORE: "{0}; if ({3}) {0}[{1}] = {2}",
    Ops.ASSERT: "{0}; if (!{1}) return *{0} = {arg}, 0",
    Ops.AFTER: "{0}",
    Ops.BARRIER: "{0}",
    Ops.PARAM: "({type})arguments[{arg}]",
}
NATIVE = frozenset(
    (op, dtype)
    for op in _FORMS.keys() & Group.ELEMENTWISE
    for dtype in (*TENSOR_DTYPES, index)
    if not dtype.is_half and not (op is Ops.REM and dtype.is_float)
)


def _type(dtype: DType) -> str:
    if dtype.is_memory:
        return f"{_type(dtype.scalar)} *"
    if dtype.is_float:
        return {16: "uint16_t", 32: "float", 64: "double"}[dtype.bits]
    return "_Bool" if dtype is uop.bool else f"{dtype.numpy.name}_t"


def _literal(value: float, dtype: DType) -> str:
    bits = np.array(value, dtype.numpy).view(f"u{dtype.itemsize}")
    return f"BITS(uint{dtype.bits}_t, {_type(dtype)}, {bits}u) /* {value} */"


def _cast(x: str, source: DType, target: DType) -> str:
    if not (source.is_float and target.is_integer):
        return x
    low, high = _literal(target.min, target), _literal(target.max, target)
    return f"{x} != {x} ? 0 : {x} <= {low} ? {low} : {x} >= {high} ? {high} : ({_type(target)}){x}"


def _expression(node: UOp, names: Names, arguments: list[str | None]) -> str:
    op, dtype, operands = node.op, node.dtype, [names[source] for source in node.src]
    if op in _FORMS:
        return _FORMS[op].format(*operands, type=_type(dtype), bits=dtype.bits, arg=node.arg)
    match op:
        case Ops.CONST:
            return _literal(node.arg, dtype)
        case Ops.VARIABLE:
            word = f"arguments[{arguments.index(node.arg.name)}]"
            return f"BITS(uint{dtype.bits}_t, {_type(dtype)}, {word})"
        case Ops.CAST:
            return _cast(operands[0], node.src[0].dtype, dtype)
        case Ops.BITCAST:
            return f"BITS({_type(node.src[0].dtype)}, {_type(dtype)}, {operands[0]})"
        case Ops.CARRY:
            return f"{names[node]}_next"
        case Ops.RESULT if node.src[0].op in Group.LOOP:
            return f"{names[Loop.of(node.src[0]).carries[node.arg]]}_next"
        case Ops.RESULT:
            return f"{operands[0]}_{node.arg}"
        case Ops.CUSTOM:
            return str(node.arg).format(*operands)
    raise uop.CompileError(f"c cannot render {op.name} of {dtype}")


def _atomic(node: UOp, names: Names) -> Iterator[str]:
    name, dtype = names[node], node.src[2].dtype
    memory, position, value = (names[source] for source in node.src)
    widen, narrow = (f"from_{dtype}", f"to_{dtype}") if dtype.is_half else ("", "")
    combined = _FORMS[node.arg].format(f"{widen}({name}_1)", f"{widen}({value})")
    yield f"{_type(dtype)} *{name}_0 = {memory}, {name}_1 = {memory}[{position}];"
    yield f"{memory}[{position}] = {narrow}({combined});"


def _loop(loop: Loop, body: Block, names: Names, lines: list[str]) -> Iterator[Block]:
    lines += [f"{_type(x.dtype)} {names[x]}_next = {names[x.src[1]]};" for x in loop.carries]
    i, running = names[loop.scope], f"{names[loop.running]}_next"
    tests = [f"{i} < {names[loop.scope.src[0]]}"] if loop.scope.op is Ops.RANGE else []
    tests += [running] if loop.running.op is Ops.CARRY else []
    lines.append(f"for (int64_t {i} = 0; {' && '.join(tests)}; {i}++) {{")
    yield body
    for carry, update in zip(loop.carries, loop.updates, strict=True):
        lines.append(f"{names[carry]}_next = {names[update]};")
    lines.append("}")


def _branch(node: UOp, sides: Sequence[Block], names: Names, lines: list[str]) -> Iterator[Block]:
    name, branch = names[node], Branch.of(node)
    lines += [f"{_type(x.dtype)} {name}_{slot};" for slot, x in enumerate(branch.yes)]
    heads = f"if ({names[branch.condition]}) {{", "} else {"
    for head, side, values in zip(heads, sides, (branch.yes, branch.no), strict=True):
        lines.append(head)
        yield side
        lines += [f"{name}_{slot} = {names[x]};" for slot, x in enumerate(values)]
    lines.append("}")


def render(kernel: UOp) -> str:
    """`int kernel(arguments)`, which takes buffers and then scalars, and is 1 if out of memory."""
    names = {node: f"v{number}" for number, node in enumerate(kernel.toposort())}
    arguments = [None] * kernel.arg.buffers + list(kernel.arg.scalars)

    def define(node: UOp) -> str:
        return f"{_type(node.dtype)} {names[node]} = {_expression(node, names, arguments)};"

    # Local arrays are allocated before anything is written. Iterations take turns with them.
    arrays = [node for node in names if node.op is Ops.ALLOC]
    sizes = UOp.sink(*(array.src[0] for array in arrays)).toposort()[:-1]
    lines, early = [_PRELUDE, *map(define, sizes)], {*sizes, *arrays, kernel}
    for array in arrays:
        name, size = names[array], names[array.src[0]]
        lines.append(f"__attribute__((cleanup(release))) {_type(array.dtype)}{name} =")
        lines.append(f"__builtin_calloc({size} > 0 ? {size} : 1, sizeof *{name});")
        lines.append(f"if (!{name}) return 1;")

    def write(block: Block) -> Iterator[Block]:
        for statement in block.statements:
            node, blocks = statement.node, statement.blocks
            if node.op in Group.LOOP:
                yield from _loop(Loop.of(node), blocks[0], names, lines)
            elif node.op is Ops.IF:
                yield from _branch(node, blocks, names, lines)
            elif node.op is Ops.ATOMIC:
                lines.extend(_atomic(node, names))
            elif node not in early and node.op not in Group.SCOPE:
                lines.append(define(node))

    visit_blocks(linearize(kernel), write)
    return "\n".join([*lines, "return 0;\n}\n"])
