"""Translates statements other than loops.

`break`, `continue` and `return` set flags, which are variables like any other, and what follows an
exit runs inside a branch. So a variable keeps, to the end of the loop, the value that it had there.
"""

from __future__ import annotations

import ast
import builtins
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from uop.ir import Ops, UOp
from uop.ir.loops import FALSE, TRUE
from uop_kernel.captures import Captures
from uop_kernel.source import RefusalError, Source
from uop_kernel.translate import arrays, indexing
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.expressions import Expressions
from uop_kernel.translate.operators import OPERATORS, operate, truth
from uop_kernel.translate.regions import Defined, Fork, meet
from uop_kernel.translate.values import Value, View, describe, is_scalar

ACTIVE = "<whether control is here>"
RETURNED = "<whether it has returned>"
RESULT = "<the returned value>"


@dataclass
class Exits:
    """The ways out of an open loop."""

    running: str | None
    """The flag that a `break` clears. A parallel loop has none."""
    breaks: Defined = None
    continues: Defined = None


class Statements(Expressions):
    def __init__(self, builder: Builder, captures: Captures, source: Source) -> None:
        super().__init__(builder, captures, source)
        self.loops: list[Exits] = []

    @abstractmethod
    def result_from(self, value: Value) -> Value:
        """What a `return` of this value gives."""

    def flag(self, name: str) -> UOp:
        return truth(self.builder, self.builder.state.variables[name])

    def resume(self) -> None:
        """Note that control is here, so that no exit has been taken."""
        variables = self.builder.state.variables
        variables |= {ACTIVE: True, RETURNED: False}
        variables |= {loop.running: True for loop in self.loops if loop.running}
        variables.pop(RESULT, None)

    def block(self, body: Sequence[ast.stmt]) -> None:
        for position, statement in enumerate(body):
            if self.builder.state.defined is None:
                return
            if self.flag(ACTIVE) is not TRUE:
                self.only_if(ACTIVE, partial(self.block, body[position:]))
                return
            self.builder.work += 1
            self.builder.count()
            if not isinstance(statement, ast.If):
                self.visit(statement)
            elif self.at(statement, self._branch, statement, body[position + 1 :]):
                return

    def only_if(self, flag: str, action: Callable[[], None]) -> None:
        """Go on where a flag says that no exit was taken."""
        condition = self.flag(flag)
        if condition is TRUE:
            self.resume()
            action()
        elif condition is not FALSE:
            fork = Fork(self.builder, condition)
            with fork.side(0):
                self.resume()
                action()
            fork.states[1].variables[flag], fork.states[1].defined = False, None
            fork.join()

    def _branch(self, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
        """If one side always exits, the rest of the block goes in the other. Says if it has."""
        condition = self.condition(node.test)
        if condition.op is Ops.CONST:
            self.block(node.body if condition is TRUE else node.orelse)
            return False
        fork, exits = Fork(self.builder, condition), []
        for number, body in enumerate((node.body, node.orelse)):
            with fork.side(number):
                self.block(body)
                exits.append(self.flag(ACTIVE) is FALSE)
        if exits[0] != exits[1]:
            with fork.side(exits.index(False)):
                self.block(rest)
        fork.join()
        return any(exits)

    def _pass(self, node: ast.Pass) -> None:
        pass

    def _expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.visit(node.value))

    def _augassign(self, node: ast.AugAssign) -> None:
        builder, target = self.builder, node.target
        current = self.visit(target) if isinstance(target, ast.Name) else self.target_view(target)
        op = OPERATORS.get(type(node.op))
        if not isinstance(current, View):
            self.assign(target, operate(self.builder, node.op, current, self.visit(node.value)))
        elif op is not None and indexing.is_atomic(builder, current, op):
            indexing.update(builder, current, op, self.visit(node.value))
        else:
            result = operate(
                self.builder, node.op, indexing.read(builder, current), self.visit(node.value)
            )
            if current.shape:
                _require_same_kind(current, result)
            indexing.assign(builder, current, result)

    def _leave(self, loops: Sequence[Exits]) -> None:
        state = self.builder.state
        for loop in loops:
            if loop.running is None:
                raise RefusalError(
                    "a parallel loop cannot be left early, since its iterations have no order",
                    "Use `continue`, or a `range` loop.",
                )
            state.variables[loop.running] = False
        state.variables[ACTIVE], state.defined = False, None

    def _break(self, node: ast.Break) -> None:
        self.loops[-1].breaks = meet(self.loops[-1].breaks, self.builder.state.defined)
        self._leave(self.loops[-1:])

    def _continue(self, node: ast.Continue) -> None:
        self.loops[-1].continues = meet(self.loops[-1].continues, self.builder.state.defined)
        self._leave(())

    def _return(self, node: ast.Return) -> None:
        result = self.result_from(node.value and self.visit(node.value))
        self.builder.state.variables |= {RESULT: result, RETURNED: True}
        self._leave(self.loops)

    def _assert(self, node: ast.Assert) -> None:
        condition = self.condition(node.test)
        message = "an assertion failed" if node.msg is None else self._message(node.msg)
        self.builder.check(condition, "AssertionError", message)

    def _raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        named = call.func if call else node.exc
        kind: Value = named and self.visit(named)
        name = getattr(kind, "__name__", "")
        is_built_in = isinstance(kind, type) and getattr(builtins, name, None) is kind
        if not is_built_in or not issubclass(kind, Exception):
            raise RefusalError(
                "a kernel can raise only built-in errors", 'Use `ValueError("...")`.'
            )
        message = self._message(call.args[0]) if call and call.args else "the kernel raised it"
        self.builder.check(FALSE, name, message)
        self.builder.state.defined = None

    def _message(self, node: ast.expr) -> str:
        message = self.visit(node)
        if not isinstance(message, str):
            raise self.source.error(
                node, "a message must be a constant string", "Show values with `print` before it."
            )
        return message


def _require_same_kind(target: View, result: Value) -> None:
    """NumPy's rule for an operator in place."""
    assert not is_scalar(result)
    have, get = target.place.dtype, arrays.stored(result.place.dtype)
    if (get.is_float, get.is_integer) > (have.is_float, have.is_integer):
        raise RefusalError(
            f"cannot put a result of {get} into {describe(target)} in place",
            "Make the array with that dtype, or write `x = x + y`.",
        )
