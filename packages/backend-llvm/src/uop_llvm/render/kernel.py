"""Renders a kernel's control flow, and the functions that `pool.ll` calls.

A kernel runs on the calling thread. Each outermost `PARALLEL` loop becomes a task, which the pool
runs over ranges of iterations; the values that it needs from outside travel in a closure.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from uop import dtypes
from uop.errors import CompileError
from uop.ir import Group, Ops, UOp
from uop.ir.loops import Branch, Loop
from uop_codegen.linearize import Block, Statement
from uop_llvm.pool import PARALLEL
from uop_llvm.render import access, lanes
from uop_llvm.render.elementwise import Rule, elementwise
from uop_llvm.render.function import Function, Module, phi
from uop_llvm.render.scratch import Allocations, Layout, is_parallel, stack_size
from uop_llvm.render.values import is_literal, literal, type_of
from uop_llvm.target import Target

KERNEL = "uop.kernel"
NEED = "uop.scratch_needed"
"""Present if the kernel needs scratch. It takes the same arguments, and gives the bytes."""

_ARGUMENTS = "ptr %positions, ptr %frame, i64 %threads"


def render(root: Block, target: Target) -> str:
    """The module for a kernel that `linearize` has ordered."""
    return _Renderer(root, target).render()


def _custom(code: Function, node: UOp, *operands: str) -> str:
    # LLVM's own syntax has braces, so `str.format` would trip over it.
    text = re.sub(r"\{(\d+)\}", lambda match: operands[int(match[1])], node.arg)
    if node.op is Ops.CUSTOM:
        return code.let(text)
    code.do(text)
    return operands[0]


def _first_operand(code: Function, node: UOp, first: str, *others: str) -> str:
    return first


_RULES: dict[Ops, Rule] = {
    **dict.fromkeys(Group.ELEMENTWISE, elementwise),
    Ops.CONST: lambda code, node: literal(node.arg, node.dtype),
    Ops.AFTER: _first_operand,
    Ops.BARRIER: _first_operand,  # The threads of a group run one after another.
    Ops.LOAD: access.load,
    Ops.STORE: access.store,
    Ops.PREFETCH: access.prefetch,
    Ops.BROADCAST: lanes.broadcast,
    Ops.VECTOR: lanes.vector,
    Ops.LANE: lanes.lane,
    Ops.SHUFFLE: lanes.shuffle,
    Ops.REDUCE_LANES: lanes.reduce_lanes,
    Ops.MMA: lanes.matrix_multiply_add,
    **dict.fromkeys(Group.CUSTOM, _custom),
}


class _Renderer:
    """Methods for control flow are generators, which yield a block where its code belongs."""

    def __init__(self, root: Block, target: Target) -> None:
        self.root = root
        self.signature = root.statements[-1].node.arg
        self.module = Module(target)
        self.kernel = Function(self.module, f"void @{KERNEL}({_ARGUMENTS}, ptr %scratch)")
        self.code = self.kernel
        self.operands: dict[UOp, str] = {}
        self.results: dict[UOp, Sequence[str]] = {}
        self.layout = Layout({}, "0", "0")

    def render(self) -> str:
        nodes = [statement.node for statement in self.root.walk()]
        variables = [node for node in nodes if node.op is Ops.VARIABLE]
        parameters = [node for node in nodes if node.op is Ops.PARAM]
        self.operands |= self._arguments(self.kernel, parameters + variables)
        allocations = Allocations(self.root)
        if allocations.need_scratch:
            self.layout = allocations.lay_out(self.kernel, self.operands)
            self._need(allocations, variables)

        stack = [self._block(self.root)]
        while stack:
            inner = next(stack[-1], None)
            if inner is None:
                stack.pop()
            else:
                stack.append(self._block(inner))
        self.kernel.fence()
        self.kernel.do("ret void")
        declaration = f"declare i1 @{PARALLEL}(ptr, ptr, i64, i64, ptr, i64)"
        return f"; {self.signature.name!a}\n\n{declaration}\n\n{self.module.text()}"

    def _arguments(self, code: Function, nodes: Sequence[UOp]) -> dict[UOp, str]:
        """Argument `i` is the word of the frame at `positions[i]`. Buffers come first."""
        scalars = {name: i for i, name in enumerate(self.signature.scalars, self.signature.buffers)}
        operands = {}
        for node in nodes:
            dtype = node.dtype
            number = node.arg if dtype.is_memory else scalars.get(node.arg.name)
            if number is None or (dtype.is_memory and number >= self.signature.buffers):
                raise CompileError(f"{self.signature} has no place for the argument {node}")
            entry = code.let(f"getelementptr i64, ptr %positions, i64 {number}")
            position = code.let(f"load i64, ptr {entry}")
            word = code.let(f"getelementptr i64, ptr %frame, i64 {position}")
            # Both architectures are little-endian, so a narrow scalar is at the word's start.
            stored = dtypes.uint8 if dtype is dtypes.bool_ else dtype
            value = code.let(f"load {type_of(stored)}, ptr {word}")
            operands[node] = code.convert("trunc", value, stored, dtype)
        return operands

    def _need(self, allocations: Allocations, variables: Sequence[UOp]) -> None:
        code = Function(self.module, f"i64 @{NEED}({_ARGUMENTS})")
        layout = allocations.lay_out(code, self._arguments(code, variables))
        private = code.binary("mul", dtypes.index, layout.per_thread, "%threads")
        code.do(f"ret i64 {code.binary('add', dtypes.index, layout.shared, private)}")

    def _block(self, block: Block) -> Iterator[Block]:
        operands = self.operands
        for statement in block.statements:
            node = statement.node
            if rule := _RULES.get(node.op):
                sources = self.code.sources[node] = self._operands(node.src)
                operands[node] = rule(self.code, node, *sources)
            elif node.op is Ops.IF:
                yield from self._branch(statement)
            elif is_parallel(node) and self.code is self.kernel:
                yield from self._parallel_loop(statement)
            elif node.op in Group.LOOP:
                yield from self._serial_loop(statement)
            elif node not in operands:  # Arguments, ranges and carries are named beforehand.
                operands[node] = self._special(node)

    def _special(self, node: UOp) -> str:
        code = self.code
        if node.op is Ops.RESULT:
            return self.results[node.src[0]][int(node.arg)]
        if node.op is Ops.ALLOC:
            if node not in self.layout.offsets:
                return code.alloca(f"[{stack_size(node)} x i8]")
            return code.let(f"getelementptr i8, ptr %scratch, i64 {self.layout.offsets[node]}")
        if node.op is Ops.ASSERT:
            status, condition = self._operands(node.src)
            failure = f"store i32 {node.arg}, ptr {status}"
            self._leave_if(code.binary("xor", dtypes.bool_, condition, True), failure)
            return status
        if node.op is Ops.ATOMIC:
            memory, position, value = self._operands(node.src)
            is_contended = code is not self.kernel
            old = access.atomic(code, node, memory, position, value, is_contended=is_contended)
            self.results[node] = (memory, old)
        elif node.op not in (Ops.SCOPE, Ops.SINK):
            raise CompileError(f"cpu compiles loop-level kernels, which have no {node.op.name}")
        return ""

    def _operands(self, nodes: Sequence[UOp]) -> list[str]:
        return [self.operands[node] for node in nodes]

    def _leave_if(self, condition: str, *instructions: str) -> None:
        code = self.code
        leave, stay = code.name("leave"), code.name("stay")
        code.branch(condition, leave, stay, is_rare=True)
        code.start(leave)
        for instruction in (*instructions, "ret void" if code is self.kernel else "ret i1 true"):
            code.do(instruction)
        code.start(stay)

    def _branch(self, statement: Statement) -> Iterator[Block]:
        code, branch = self.code, Branch.of(statement.node)
        labels, end = (code.name("yes"), code.name("no")), code.name("end")
        code.branch(self.operands[branch.condition], *labels)
        last_blocks = []
        for label, block in zip(labels, statement.blocks, strict=True):
            code.start(label)
            yield block
            last_blocks.append(code.label)
            code.jump(end)
        code.start(end)
        self.results[statement.node] = [
            self._join(choices, last_blocks) for choices in zip(branch.yes, branch.no, strict=True)
        ]

    def _join(self, nodes: Sequence[UOp], labels: Sequence[str]) -> str:
        """The value of whichever node goes with the block that control came from."""
        operands = self._operands(nodes)
        if nodes[0].dtype.is_memory or len(set(operands)) == 1:
            return operands[0]
        name = self.code.name()
        self.code.do(phi(name, nodes[0].dtype, *zip(operands, labels, strict=True)))
        return name

    def _serial_loop(self, statement: Statement) -> Iterator[Block]:
        scope = statement.node.src[0]
        if scope.op is not Ops.RANGE:
            return self._loop(statement, None, may_be_empty=False)
        size = scope.src[0]
        return self._loop(statement, ("0", self.operands[size]), may_be_empty=size.bounds.low <= 0)

    def _loop(
        self, statement: Statement, span: tuple[str, str] | None, *, may_be_empty: bool
    ) -> Iterator[Block]:
        """A loop with its test at the bottom, and a guard before it if it may run no times."""
        code, loop, operands = self.code, Loop.of(statement.node), self.operands
        initials = [carry.src[1] for carry in loop.carries]
        flag = loop.carries.index(loop.running) if loop.running.op is Ops.CARRY else None

        def test(position: str | None, values: Sequence[UOp]) -> str:
            tests = [] if flag is None else [operands[values[flag]]]
            if span and position:
                tests.append(code.binary("icmp slt", dtypes.index, position, span[1]))
            if len(tests) == 2:
                return code.binary("and", dtypes.bool_, *tests)
            return tests[0] if tests else "true"

        body, end, before = code.name("loop"), code.name("end"), code.label
        enters = test(span[0] if span and may_be_empty else None, initials)
        if enters == "true":
            code.jump(body)
        else:
            code.branch(enters, body, end)
        head = code.start(body)
        operands[loop.scope] = code.name("i") if span else ""
        for carry, initial in zip(loop.carries, initials, strict=True):
            operands[carry] = operands[initial] if carry.dtype.is_memory else code.name("carry")
        loops_before = code.module.aligned_loops
        yield statement.blocks[0]

        phis = [
            phi(operands[x], x.dtype, (operands[first], before), (operands[update], code.label))
            for x, first, update in zip(loop.carries, initials, loop.updates, strict=True)
            if not x.dtype.is_memory
        ]
        following = None
        if span:
            position = operands[loop.scope]
            following = code.binary("add nuw nsw", dtypes.index, position, 1)
            phis.append(phi(position, dtypes.index, (span[0], before), (following, code.label)))
        code.add_phis(head, phis)
        is_innermost = code.module.aligned_loops == loops_before
        code.repeat(test(following, loop.updates), body, end, is_innermost=is_innermost)
        labels = (before, code.label)
        code.start(end)
        self.results[statement.node] = [
            operands[update] if enters == "true" else self._join((initial, update), labels)
            for initial, update in zip(initials, loop.updates, strict=True)
        ]

    def _parallel_loop(self, statement: Statement) -> Iterator[Block]:
        kernel, loop = self.kernel, Loop.of(statement.node)
        if not all(carry.dtype.is_memory for carry in loop.carries):
            raise CompileError("a PARALLEL loop may carry only versions of memory")
        captured = self._captured(statement.blocks[0])
        record = "<{ " + ", ".join(captured.values()) + " }>"
        closure, task_name = kernel.alloca(record), "@" + kernel.name("task")[1:]
        header = f"internal i1 {task_name}(ptr %closure, i64 %begin, i64 %end, ptr %scratch)"
        task = Function(self.module, header)
        for number, (name, type_) in enumerate(captured.items()):
            field = kernel.let(f"getelementptr {record}, ptr {closure}, i32 0, i32 {number}")
            kernel.do(f"store {type_} {name}, ptr {field}, align 1")
            field = task.let(f"getelementptr {record}, ptr %closure, i32 0, i32 {number}")
            task.do(f"{name} = load {type_}, ptr {field}, align 1")

        kernel.fence()
        self.code = task
        yield from self._loop(statement, ("%begin", "%end"), may_be_empty=True)
        task.fence()
        task.do("ret i1 false")
        self.code = kernel

        count = self.operands[loop.scope.src[0]]
        private = kernel.let(f"getelementptr i8, ptr %scratch, i64 {self.layout.shared}")
        arguments = (
            f"ptr {task_name}, ptr {closure}, i64 {count}, i64 %threads, "
            f"ptr {private}, i64 {self.layout.per_thread}"
        )
        self._leave_if(kernel.let(f"call i1 @{PARALLEL}({arguments})"))

    def _captured(self, body: Block) -> dict[str, str]:
        """The name and type of each value that a loop's body takes from outside."""
        captured = {}
        for node, _ in body.walk():
            if node in self.layout.offsets:
                captured[self.layout.offsets[node]] = "i64"
            for source in node.src:
                if source in self.operands:
                    captured[self.operands[source]] = type_of(source.dtype)
        return {name: type_ for name, type_ in captured.items() if not is_literal(name)}
