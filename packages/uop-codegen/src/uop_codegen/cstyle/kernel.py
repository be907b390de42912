"""Writes a phase as one entry point, statement by statement.

A value with one use in its own block is written where it is used, unless that would make a long
line. Any other gets a variable. Loads always do, so nothing moves past a write.

A thread that fails an assertion returns, unless the kernel has barriers. Then its whole group stops
being `alive` at the next one, and runs on to the end touching no memory and repeating no loop. An
early return between barriers would be legal, but PoCL miscompiles it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from uop import dtypes
from uop.errors import CompileError
from uop.ir import AxisKind, Group, Ops, UOp
from uop.ir.args import Space
from uop.ir.loops import Loop
from uop.ir.spec import reduction_ops
from uop.runtime.description import Description, Grid
from uop_codegen.cstyle import control, effects, lanes
from uop_codegen.cstyle.arithmetic import elementwise
from uop_codegen.cstyle.barriers import EXCHANGE, FAILED, Place, plan_barriers
from uop_codegen.cstyle.code import Code
from uop_codegen.cstyle.declarations import Declarations, entry_name
from uop_codegen.cstyle.dialect import Dialect
from uop_codegen.cstyle.exchange import Exchange
from uop_codegen.cstyle.expressions import Expr, Value, held
from uop_codegen.cstyle.threads import give_threads_registers, is_launched_whole, thread_ranges
from uop_codegen.gpu.phases.shape import kind_of, threads_of
from uop_codegen.linearize import Block, Statement, linearize, visit_blocks
from uop_codegen.memory import multiples_of

_LONGEST_INLINED = 60
_NO_CODE = Group.SCOPE | {Ops.CARRY, Ops.PARAM, Ops.VARIABLE, Ops.BARRIER, Ops.SINK}


def render(kernels: Sequence[UOp], dialect: Dialect, description: Description) -> str:
    """One source, with an entry point for each phase, named `entry_name(signature.name)`.

    Its parameters are the phase's buffers and then its scalars. Launch it with groups of
    `threads_of(phase)` threads: as many as its `GROUP` loop has iterations if that is a constant
    within the grid's limit, and otherwise any number.
    """
    if description.grid is None:
        raise CompileError(f"{description.target} has no grid to render a kernel for")
    helpers: dict[str, str] = {}
    entries = [KernelWriter(x, Code(dialect, helpers), description.grid).write() for x in kernels]
    source = "\n\n".join([*helpers.values(), *entries])
    parts = [dialect.preamble, *dialect.definitions(source), source]
    return "\n\n".join(filter(None, parts)) + "\n"


class KernelWriter:
    def __init__(self, kernel: UOp, code: Code, grid: Grid) -> None:
        self.code, self.grid, self.threads = code, grid, threads_of(kernel)
        self.kernel = give_threads_registers(kernel)
        nodes = self.kernel.toposort()
        self.root = linearize(self.kernel)
        self.values: dict[UOp, Value] = {}
        self.results: dict[UOp, Sequence[Value]] = {}
        self.leave = "return;"
        """What a thread does when it fails an assertion."""
        self.exchange = Exchange(code, grid, self.threads)
        self._in_thread = thread_ranges(self.root)
        self._declarations = Declarations(code, nodes, self._in_thread, self.threads)
        self.arrays = self._declarations.arrays
        self.multiples = multiples_of(nodes)
        self._inlined = _used_once_nearby(self.root)
        self.used = {(node.src[0], node.arg) for node in nodes if node.op is Ops.RESULT}
        self.reductions = reduction_ops(nodes)
        self._has_barriers = False
        self._barriers = self._plan_barriers()
        self._may_stop = self._has_barriers and any(node.op is Ops.ASSERT for node in nodes)

    def scalar(self, node: UOp) -> Expr:
        return self.values[node][0]

    def conditions(self, node: UOp) -> list[Expr]:
        """What must hold, beside its own conditions, for a node to touch memory or to loop."""
        return [effects.ALIVE] if self._may_stop and node not in self._in_thread else []

    def write(self) -> str:
        code, dialect = self.code, self.code.dialect
        parameters = self._declarations.parameters(self.values, self._has_barriers)
        opening = len(code.lines)
        visit_blocks(self.root, self._block)
        shared = [*self._declarations.local_arrays(), *self.exchange.declaration()]
        if self.threads > 1:
            shared.append(f"const int thread = {dialect.thread};")
        if self._may_stop:
            shared.append("bool alive = true;")
        if any(self.must_agree_on_failure(statement) for statement in self.root.walk()):
            shared += [f"{dialect.local_qualifier} int failed;", "if (thread == 0) failed = 0;"]
        code.lines[opening:opening] = [f"  {line}" for line in shared]
        entry = dialect.entry(entry_name(self.kernel.arg.name), self.threads)
        return code.function(entry + "(" + ",".join(f"\n    {x}" for x in parameters) + ")")

    # Barriers.

    def _plan_barriers(self) -> dict[UOp, frozenset[Space]]:
        if self.threads == 1:
            return {}
        places = {
            version: Place(array.name, array.space)
            for version, array in self.arrays.items()
            if array.space is not Space.REGISTER
        }
        barriers = plan_barriers(self.root, self.grid, places, self._meets_at)
        if not barriers and not any(map(self._meets_at, self.root.walk())):
            return {}
        self._has_barriers = True  # So no thread may leave by itself, which takes more barriers.
        return plan_barriers(self.root, self.grid, places, self._meets_at)

    def _is_thread_loop(self, node: UOp) -> bool:
        return kind_of(node) is AxisKind.THREAD and node not in self._in_thread

    def _meets_at(self, statement: Statement) -> set[Place]:
        node = statement.node
        if self._is_thread_loop(node):
            reduces = any(map(self.reductions.get, Loop.of(node).carries))
            exchanges = reduces and self.exchange.reduces_in_memory
        else:
            exchanges = node.op is Ops.ATOMIC and (node, 1) in self.used and self.is_uniform(node)
        uses = {EXCHANGE: exchanges, FAILED: self.must_agree_on_failure(statement)}
        return {place for place, is_used in uses.items() if is_used}

    def must_agree_on_failure(self, statement: Statement) -> bool:
        """Whether this is a `THREAD` loop in which one may fail while the others wait for it."""
        if not self._is_thread_loop(statement.node) or self.threads == 1:
            return False
        waits = self._has_barriers or any(map(self.reductions.get, Loop.of(statement.node).carries))
        return waits and any(inner.node.op is Ops.ASSERT for inner in statement.blocks[0].walk())

    def is_uniform(self, node: UOp) -> bool:
        """Whether several threads run a node with the same values."""
        return self.threads > 1 and node not in self._in_thread

    # Statements.

    def _block(self, block: Block) -> Iterator[Block]:
        code = self.code
        for statement in block.statements:
            node = statement.node
            if node in self._barriers:
                code.line(code.dialect.barrier(self._barriers[node]) + ";")
            if node.op in _NO_CODE:
                continue
            if node.op is Ops.IF:
                yield from control.branch(self, statement)
            elif self._is_thread_loop(node):
                yield from control.thread_loop(self, statement)
            elif is_launched_whole(node, self.grid):
                self.values[node.src[0]] = (
                    code.declare(Expr(code.dialect.group, dtypes.int32), "group"),
                )
                yield statement.blocks[0]
            elif node.op in Group.LOOP:
                over_groups = kind_of(node) is AxisKind.GROUP
                yield from control.loop(self, statement, over_groups=over_groups)
            elif node.op in Group.WRITE:
                effects.write(self, node)
            elif node.op is Ops.ALLOC:
                self._declarations.declare_if_private(node)
            elif not node.dtype.is_memory:
                self.values[node] = self._named(node, self._value(node))

    def _named(self, node: UOp, value: Value) -> Value:
        hint = "is" if node.dtype.is_bool else "at" if node.dtype.scalar is dtypes.index else "v"
        longest = _LONGEST_INLINED if node in self._inlined else 0
        pieces = dict.fromkeys(value)
        named = {x: x if len(x.text) <= longest else self.code.share(x, hint) for x in pieces}
        return tuple(named[x] for x in value)

    def _value(self, node: UOp) -> Value:
        code, op = self.code, node.op
        if op is Ops.CONST:
            dtype = node.dtype if node.dtype.is_half else held(node)
            return code.constant(node.arg, dtype.vec(node.dtype.lanes))
        if op is Ops.AFTER:
            return self.values[node.src[0]]
        if op is Ops.RESULT:
            return self.results[node.src[0]][int(node.arg)]
        if op is Ops.LOAD:
            return effects.load(self, node)
        if op is Ops.CUSTOM:
            return code.pieces([effects.custom_value(self, node)])
        sources = [self.values[source] for source in node.src]
        if op in lanes.RULES:
            return lanes.RULES[op](code, node, *sources)
        if op not in Group.ELEMENTWISE:
            raise CompileError(f"a GPU compiles loop-level kernels, which have no {op.name}")
        return tuple(elementwise(code, node, pieces) for pieces in zip(*sources, strict=True))


def _used_once_nearby(root: Block) -> set[UOp]:
    """Nodes whose only use is in their own block, or is that block yielding them."""
    uses: Counter[UOp] = Counter()
    nearby: set[UOp] = set()
    blocks = [root]
    for block in blocks:
        here = {statement.node for statement in block.statements}
        sources = list(block.owner.src) if block.owner is not None else []
        for node, inner in block.statements:
            blocks += inner
            uses.update(node.src)
            if node.op in Group.LOOP:
                sources += [carry.src[1] for carry in Loop.of(node).carries]
            elif node.op is Ops.IF:
                sources.append(node.src[0])
            else:
                sources += node.src
        nearby |= here.intersection(sources)
    return {node for node in nearby if uses[node] == 1}
