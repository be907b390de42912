"""Shows a loop-level kernel as a short program, for tests that compare before and after.

Arithmetic is inlined. Casts, and the scopes and checks that a node waits for, are left out.
"""

from uop.ir import Group, Ops, UOp, render, transform
from uop.ir.blocks import blocks_of
from uop.ir.loops import TRUE, Branch, Loop, memory_of, results


def loop_text(kernel, arrays):
    printer = _Printer(list(arrays))
    printer.block(blocks_of(kernel), 0)
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self, arrays):
        self.arrays, self.names, self.lines = arrays, {}, []

    def name(self, node, prefix="v"):
        count = sum(name.startswith(prefix) for name in set(self.names.values()))
        return self.names.setdefault(node, f"{prefix}{count}")

    def text(self, root):
        def shown(node, src):
            if node in self.names:
                return UOp.variable(self.names[node], dtype=node.dtype)
            return src[0] if node.op in (Ops.CAST, Ops.AFTER) else None

        return render(transform(root, shown))

    def element(self, access):
        memory = memory_of(access.src[0])
        name = self.arrays[memory.arg] if memory.op is Ops.PARAM else "local"
        return f"{name}[{self.text(access.src[1])}]"

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def assign(self, depth, targets, values):
        pairs = [pair for pair in zip(targets, values, strict=True) if not pair[0].dtype.is_memory]
        if pairs:
            right = ", ".join(self.text(value) for _, value in pairs)
            self.emit(depth, f"{', '.join(self.name(target) for target, _ in pairs)} = {right}")

    def block(self, block, depth):
        for node, blocks in block.statements:
            is_gated = node.op in (Ops.LOAD, Ops.STORE) and node.src[-1] is not TRUE
            gate = f" if {self.text(node.src[-1])}" if is_gated else ""
            if node.op is Ops.LOAD:
                self.emit(depth, f"{self.name(node)} = {self.element(node)}{gate}")
            elif node.op is Ops.STORE:
                self.emit(depth, f"{self.element(node)} = {self.text(node.src[2])}{gate}")
            elif node.op is Ops.ATOMIC:
                self.emit(depth, f"{self.element(node)} += {self.text(node.src[2])}")
            elif node.op is Ops.ASSERT:
                self.emit(depth, f"assert {self.text(node.src[1])}, {node.arg}")
            elif node.op is Ops.IF:
                self.branch(node, blocks, depth)
            elif node.op in Group.LOOP:
                self.loop(node, blocks[0], depth)

    def branch(self, node, blocks, depth):
        branch = Branch.of(node)
        headers = f"if {self.text(branch.condition)}:", "else:"
        for header, block, values in zip(headers, blocks, (branch.yes, branch.no), strict=True):
            self.emit(depth, header)
            self.block(block, depth + 1)
            self.assign(depth + 1, results(node), values)
        if self.lines[-1].endswith("else:"):
            self.lines.pop()

    def loop(self, node, body, depth):
        scope, running, carries, updates = Loop.of(node)
        self.assign(depth, carries, [carry.src[1] for carry in carries])
        header = [] if running is TRUE else [f"while {self.text(running)}"]
        if node.op is Ops.FOR:
            header.insert(0, f"for {self.name(scope, 'i')} in range({self.text(scope.src[0])})")
        self.emit(depth, " ".join(header) + ":")
        self.block(body, depth + 1)
        self.assign(depth + 1, carries, updates)
        for result, carry in zip(results(node), carries, strict=True):
            if carry in self.names:
                self.names[result] = self.names[carry]
