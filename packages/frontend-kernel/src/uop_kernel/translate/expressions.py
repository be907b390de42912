"""Translates expressions, and assignments to their targets."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from uop.ir import Ops, UOp
from uop.runtime.origins import FOLLOWERS, on_behalf_of
from uop_kernel import library
from uop_kernel.captures import MISSING, Captures
from uop_kernel.library import attributes, printing
from uop_kernel.source import RefusalError, Source
from uop_kernel.translate import arrays, forms, indexing, regions
from uop_kernel.translate.builder import MAX_UNROLLED, Builder
from uop_kernel.translate.facts import Topic
from uop_kernel.translate.operators import compare, operate, truth
from uop_kernel.translate.sequences import spell_out
from uop_kernel.translate.values import (
    Number,
    Unusable,
    Value,
    View,
    describe,
    from_python,
    is_array,
    is_scalar,
    number,
)

_INSTEAD = {
    **dict.fromkeys((ast.FunctionDef, ast.Lambda, ast.ClassDef), "Define it outside the kernel."),
    **dict.fromkeys((ast.Import, ast.ImportFrom), "Import it outside the kernel."),
    **dict.fromkeys((ast.Global, ast.Nonlocal), "Return the value, or write it to an array."),
    **dict.fromkeys((ast.Dict, ast.Set, ast.DictComp, ast.SetComp), "Use an array or a tuple."),
    ast.Try: "Test for the case with `if`.",
    ast.Match: "Use `if` and `elif`.",
}
Result = TypeVar("Result")


class Expressions(ABC):
    """One call of one function. A method for each kind of syntax is named after it."""

    def __init__(self, builder: Builder, captures: Captures, source: Source) -> None:
        self.builder, self.captures, self.source = builder, captures, source
        self.scalars = builder.scalars
        self.path = builder.path
        self._locals = {*source.code.co_varnames, *source.code.co_cellvars}
        self._comprehended: dict[str, Value] | None = None

    @abstractmethod
    def inline(self, function: Any, args: Sequence[Value], keywords: dict[str, Value]) -> Value: ...

    def at(self, node: ast.expr | ast.stmt, action: Callable[..., Result], *args: Any) -> Result:
        """Do something on behalf of a piece of syntax, which is blamed for a refusal."""
        builder = self.builder
        outer, builder.syntax = builder.syntax, node
        if FOLLOWERS:
            action = partial(on_behalf_of, self.source.function, node.lineno, action)
        try:
            result = action(*args)
        except RefusalError as refusal:
            raise self.source.error(node, refusal.problem, refusal.advice) from None
        builder.syntax = outer
        return result

    def visit(self, node: ast.expr | ast.stmt) -> Value:
        return self.at(node, getattr(self, f"_{type(node).__name__.lower()}", _unsupported), node)

    def condition(self, node: ast.expr) -> UOp:
        """The truth of an expression. The operands of `and` and `or` then need no common type."""
        if isinstance(node, ast.BoolOp):
            parts = [partial(self._flag, value) for value in node.values]
            return truth(self.builder, self._short_circuit(parts, isinstance(node.op, ast.And)))
        return self.at(node, truth, self.builder, self.visit(node))

    def _flag(self, node: ast.expr) -> Value:
        return number(self.condition(node), weak=True)

    def _short_circuit(self, parts: Sequence[Callable[[], Value]], is_and: bool) -> Value:
        value = parts[0]()
        if len(parts) == 1:
            return value
        is_true, decided = truth(self.builder, value), value
        if isinstance(value, Number) and value.node.dtype.is_bool:
            decided = self.scalars.convert(not is_and, self.scalars.type_of(value))
        rest = partial(self._short_circuit, parts[1:], is_and)
        if is_and:
            return regions.choose(self.builder, is_true, rest, lambda: decided)
        return regions.choose(self.builder, is_true, lambda: decided, rest)

    def capture(self, value: object) -> Value:
        """An object from outside the kernel. What could change in it is watched."""
        if isinstance(value, np.ndarray) and value.size <= MAX_UNROLLED:
            self.captures.contents(value)
            items = arrays.Elements(value.shape, [from_python(item) for item in value.flat])
            view = arrays.from_elements(self.builder, items)
            if isinstance(view, View):
                view.place.is_writable = False
            return view
        if is_array(value):
            raise RefusalError(
                f"only a NumPy array of at most {MAX_UNROLLED} elements can be compiled in",
                "Pass this array as an argument.",
            )
        if isinstance(value, list | dict):
            self.captures.contents(value)
        if type(value) in (tuple, list):
            return tuple(map(self.capture, value))  # type: ignore[call-overload]
        return from_python(value)

    def set_variable(self, name: str, value: Value) -> None:
        if self._comprehended is not None:
            self._comprehended[name] = value
            return
        if is_scalar(value):
            facts, key, own = self.builder.facts, (self.path, name), self.scalars.type_of(value)
            kind = forms.join(facts.assume(Topic.TYPE, key, own), own, f"`{name}`")
            if isinstance(kind, Unusable):
                raise RefusalError(
                    f"`{name}` is given both uint64 and signed integers, and no dtype holds both",
                    "Cast them to one dtype, or use two names.",
                )
            facts.learn(Topic.TYPE, key, kind)
            value = self.scalars.convert(value, facts.get(Topic.TYPE, key))
        state = self.builder.state
        state.variables[name] = value
        if state.defined is not None:
            state.defined |= {name}

    def assign(self, target: ast.expr, value: Value) -> None:
        self.at(target, self._assign_to, target, value)

    def _assign_to(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.set_variable(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            items = list(spell_out(self.builder, value))
            for place, part in enumerate(target.elts):
                stop = place + len(items) - len(target.elts) + 1
                if isinstance(part, ast.Starred) and stop >= place:
                    items[place:stop] = [tuple(items[place:stop])]
            if len(items) != len(target.elts):
                raise RefusalError(
                    f"cannot unpack {len(items)} values into {len(target.elts)} targets",
                    "Give one target for each value.",
                )
            for part, item in zip(target.elts, items, strict=True):
                self.assign(part.value if isinstance(part, ast.Starred) else part, item)
        else:
            indexing.assign(self.builder, self.target_view(target), value)

    def target_view(self, target: ast.expr) -> View:
        if not isinstance(target, ast.Subscript) or not isinstance(
            array := self.visit(target.value), View
        ):
            raise RefusalError(
                "only a name, or a subscript of an array, can be assigned to",
                "Use an array, such as `np.zeros(3)`, for items that change.",
            )
        return self.at(target, self._selected, array, target.slice)

    def _selected(self, array: View, key: ast.expr) -> View:
        if isinstance(key, ast.List | ast.ListComp):  # As a tuple, it would mean something else.
            raise RefusalError("an array cannot be indexed by a list", "Pick each item in turn.")
        return indexing.subscript(self.builder, array, self.visit(key))

    def _constant(self, node: ast.Constant) -> Value:
        return node.value

    def _name(self, node: ast.Name) -> Value:
        name, state = node.id, self.builder.state
        if self._comprehended is not None and name in self._comprehended:
            return self._comprehended[name]
        if name not in self._locals:
            found = self.captures.name(self.source.function, name)
            if found is MISSING:
                raise RefusalError(
                    f"`{name}` is not defined", "Define it before the kernel is called."
                )
            return self.capture(found)
        value = state.variables.get(name)
        if isinstance(value, Unusable):
            raise value.refusal()
        if name not in state.variables or (state.defined is not None and name not in state.defined):
            raise RefusalError(
                f"`{name}` may be unset here", "Give it a value before the branch or the loop."
            )
        return value

    def _namedexpr(self, node: ast.NamedExpr) -> Value:
        self.assign(node.target, self.visit(node.value))
        return self.visit(node.target)

    def _tuple(self, node: ast.Tuple | ast.List) -> Value:
        return tuple(self._expand(node.elts))

    _list = _tuple

    def _expand(self, nodes: Sequence[ast.expr]) -> Iterator[Value]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from self.at(node, spell_out, self.builder, self.visit(node.value))
            else:
                yield self.visit(node)

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Value:
        outer, self._comprehended = self._comprehended, dict(self._comprehended or {})
        items = tuple(self._comprehend(node.elt, node.generators))
        self._comprehended = outer
        return items

    _generatorexp = _listcomp

    def _comprehend(self, item: ast.expr, clauses: Sequence[ast.comprehension]) -> Iterator[Value]:
        if not clauses:
            yield self.visit(item)
            return
        clause, path = clauses[0], self.builder.path
        for count, value in enumerate(spell_out(self.builder, self.visit(clause.iter))):
            self.builder.path = (*path, (clause, count))
            self.assign(clause.target, value)
            tests = [self.condition(test) for test in clause.ifs]
            if any(test.op is not Ops.CONST for test in tests):
                raise RefusalError("the `if` of a comprehension must be a constant", "Use a loop.")
            if all(test.arg for test in tests):
                yield from self._comprehend(item, clauses[1:])
        self.builder.path = path

    def _binop(self, node: ast.BinOp) -> Value:
        return operate(self.builder, node.op, self.visit(node.left), self.visit(node.right))

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return number(regions.negation(self.condition(node.operand)), weak=True)
        functions: dict[type, Callable[[Value], Value]] = {
            ast.USub: self.scalars.negate,
            ast.Invert: self.scalars.invert,
            ast.UAdd: partial(self.scalars.binary, Ops.MUL, 1),
        }
        return arrays.elementwise(self.builder, functions[type(node.op)], self.visit(node.operand))

    def _boolop(self, node: ast.BoolOp) -> Value:
        parts = [partial(self.visit, value) for value in node.values]
        return self._short_circuit(parts, isinstance(node.op, ast.And))

    def _ifexp(self, node: ast.IfExp) -> Value:
        sides = partial(self.visit, node.body), partial(self.visit, node.orelse)
        return regions.choose(self.builder, self.condition(node.test), *sides)

    def _compare(self, node: ast.Compare) -> Value:
        operands = [self.visit(node.left)]

        def link(operator: ast.cmpop, right: ast.expr) -> Value:
            operands.append(self.visit(right))
            return compare(self.builder, operator, *operands[-2:])

        links = [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self._short_circuit(links, is_and=True)

    def _slice(self, node: ast.Slice) -> Value:
        return slice(*(x and self.visit(x) for x in (node.lower, node.upper, node.step)))

    def _subscript(self, node: ast.Subscript) -> Value:
        owner = self.visit(node.value)
        if isinstance(owner, View):
            return indexing.read(self.builder, self._selected(owner, node.slice))
        key = self.visit(node.slice)
        item = attributes.item(self.builder, owner, key)
        self.captures.item(owner, key)
        return self.capture(item)

    def _attribute(self, node: ast.Attribute) -> Value:
        owner = self.visit(node.value)
        if isinstance(owner, View) or is_scalar(owner):
            return attributes.attribute(self.builder, owner, node.attr)
        found = self.captures.attribute(owner, node.attr)
        if found is MISSING:
            raise RefusalError(f"{describe(owner)} has no `{node.attr}`", "Check the spelling.")
        return self.capture(found)

    def _joinedstr(self, node: ast.JoinedStr) -> Value:
        return printing.Text(tuple(self._expand(node.values)))

    def _formattedvalue(self, node: ast.FormattedValue) -> Value:
        spec = self.visit(node.format_spec) if node.format_spec else printing.Text(())
        return printing.formatted(self.visit(node.value), node.conversion, spec)

    def _call(self, node: ast.Call) -> Value:
        function, args = self.visit(node.func), list(self._expand(node.args))
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise RefusalError("a kernel cannot unpack `**`", "Name each argument.")
            keywords[keyword.arg] = self.visit(keyword.value)
        function = library.written_form(function, len(args) + len(keywords))
        rule = library.rule_for(function)
        if rule is None:
            return self.inline(function, args, keywords)
        return rule.call(self.builder, args, keywords)


def _unsupported(node: ast.AST) -> Value:
    advice = _INSTEAD.get(type(node), "Do this outside the kernel.")
    raise RefusalError(f"a kernel cannot contain this syntax ({type(node).__name__})", advice)
