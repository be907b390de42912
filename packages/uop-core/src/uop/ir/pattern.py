"""Patterns over nodes, and sets of named rules indexed by op.

A pattern is compiled, when its op is first met, to one flat Python condition for each order of its
commutative operands.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from uop.dtypes import DType, Scalar
from uop.ir.node import UOp
from uop.ir.operators import Operators
from uop.ir.ops import Group, Ops

ANY: Any = object()
RuleFunction = TypeVar("RuleFunction", bound=Callable[..., "UOp | None"])

TRIES_BEFORE_COMPILING = 100
"""Compiling a rule costs about as much as this many slow tests, and most rules never match."""


class UPat(Operators):
    """Matches nodes by op, element type, sources and argument. What is not given matches anything.

    A name that appears twice must match the same node. A number matches a constant that equals it,
    so a rule on floats must tell 0.0 from -0.0 by itself.
    """

    __slots__ = ("arg", "dtypes", "name", "ops", "src")

    def __init__(
        self,
        op: Ops | Iterable[Ops] | None = None,
        dtype: DType | Iterable[DType] | None = None,
        src: tuple[UPat, ...] | None = None,
        arg: Any = ANY,
        name: str | None = None,
    ) -> None:
        self.ops = None if op is None else frozenset([op] if isinstance(op, Ops) else op)
        self.dtypes = (
            None if dtype is None else frozenset([dtype] if isinstance(dtype, DType) else dtype)
        )
        self.src, self.arg, self.name = src, arg, name

    @staticmethod
    def var(name: str, dtype: DType | Iterable[DType] | None = None) -> UPat:
        """Any node."""
        return UPat(dtype=dtype, name=name)

    @staticmethod
    def const(name: str, dtype: DType | Iterable[DType] | None = None) -> UPat:
        """Any constant."""
        return UPat(Ops.CONST, dtype, name=name)

    def named(self, name: str) -> UPat:
        return UPat(self.ops, self.dtypes, self.src, self.arg, name)

    def apply(self, op: Ops, *operands: UPat | Scalar) -> UPat:
        src = tuple(x if isinstance(x, UPat) else UPat(Ops.CONST, arg=x) for x in operands)
        return UPat(op, src=src)

    def where(self, yes: UPat | Scalar, no: UPat | Scalar) -> UPat:
        return self.apply(Ops.WHERE, self, yes, no)

    def _may_match(self, node: UOp) -> bool:
        """False if the ops or the types rule a match out, in whatever order the sources come."""
        if self.ops is not None and node.op not in self.ops:
            return False
        if self.dtypes is not None and node.dtype.scalar not in self.dtypes:
            return False
        if self.arg is not ANY and node.arg != self.arg:
            return False
        return all(any(map(part._may_match, node.src)) for part in self.src or ())

    def _placements(self, path: str) -> Iterator[list[tuple[str, UPat]]]:
        """Each way to lay the pattern over a node, as the path to each of its parts."""
        src = self.src or ()
        commutes = self.ops is not None and self.ops <= Group.COMMUTATIVE
        for order in (src, src[::-1]) if commutes and src else (src,):
            parts = [list(part._placements(f"{path}.src[{i}]")) for i, part in enumerate(order)]
            for choice in itertools.product(*parts):
                yield [(path, self), *itertools.chain.from_iterable(choice)]


class Rule:
    """A pattern, and a function from the nodes that it names to a replacement or `None`.

    A function with a parameter called `ctx` also gets the rewrite's context. A node for which
    `spare` is true is never replaced.
    """

    def __init__(
        self,
        pattern: UPat,
        function: Callable[..., UOp | None],
        spare: Callable[[UOp], bool] | None = None,
    ) -> None:
        self.pattern, self.function, self.name = pattern, function, function.__name__
        self.spare = spare
        self._tries = 0
        self.attempt: Callable[[UOp, Any], UOp | None] = self._compile_and_attempt

    def _compile_and_attempt(self, node: UOp, ctx: Any) -> UOp | None:
        self._tries += 1
        if self._tries < TRIES_BEFORE_COMPILING and not self.pattern._may_match(node):
            return None
        values: dict[str, Any] = {"function": self.function}
        lines = ["def attempt(node, ctx):"]
        for placement in self.pattern._placements("node"):
            condition, arguments = self._translate(placement, values)
            lines += [
                f" if {condition}:",
                f"  new = function({arguments})",
                "  if new is not None and new is not node: return new",
            ]
        exec("\n".join(lines), values)
        attempt: Callable[[UOp, Any], UOp | None] = values["attempt"]
        self.attempt = attempt
        return attempt(node, ctx)

    def _translate(
        self, placement: list[tuple[str, UPat]], values: dict[str, Any]
    ) -> tuple[str, str]:
        def refer(value: Any) -> str:
            name = f"value{len(values)}"
            values[name] = value
            return name

        tests: list[str] = []
        names = {"ctx": "ctx"}
        for path, part in placement:
            if part.ops is not None:
                tests.append(f"{path}.op in {refer(part.ops)}")
            if part.dtypes is not None:
                tests.append(f"{path}.dtype.scalar in {refer(part.dtypes)}")
            if part.arg is not ANY:
                tests.append(f"{path}.arg == {refer(part.arg)}")
            if part.src is not None:
                tests.append(f"len({path}.src) == {len(part.src)}")
            if part.name is not None and names.setdefault(part.name, path) != path:
                tests.append(f"{path} is {names[part.name]}")
        code = self.function.__code__
        wanted = code.co_varnames[: code.co_argcount]
        arguments = ", ".join(f"{name}={names[name]}" for name in wanted if name in names)
        return " and ".join(tests) or "True", arguments


class PatternMatcher:
    """Rules, tried in the order that they were added. Matchers are joined with `+`."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self.rules: list[Rule] = []
        self._by_op: dict[Ops, list[Rule]] = {}
        self._by_kind: dict[tuple[Ops, DType], list[Rule]] = {}
        """The rules that suit each op and dtype that has been met."""
        for rule in rules:
            self._register(rule)

    def _register(self, rule: Rule) -> None:
        self.rules.append(rule)
        self._by_kind.clear()
        for op in rule.pattern.ops or Ops:
            self._by_op.setdefault(op, []).append(rule)

    def add(self, *patterns: UPat) -> Callable[[RuleFunction], RuleFunction]:
        """Make the decorated function the rule for each of the patterns."""

        def decorate(function: RuleFunction) -> RuleFunction:
            for pattern in patterns:
                self._register(Rule(pattern, function))
            return function

        return decorate

    def __add__(self, other: PatternMatcher) -> PatternMatcher:
        return PatternMatcher(self.rules + other.rules)

    def sparing(self, spare: Callable[[UOp], bool]) -> PatternMatcher:
        """These rules, with `spare` as the test of each. They keep it when joined with others."""
        return PatternMatcher(Rule(rule.pattern, rule.function, spare) for rule in self.rules)

    def match(self, node: UOp, ctx: Any = None) -> tuple[UOp, Rule] | None:
        """The first replacement that a rule gives for this node, and that rule."""
        rules = self._by_kind.get((node.op, node.dtype))
        for rule in self._rules_for(node.op, node.dtype) if rules is None else rules:
            new = rule.attempt(node, ctx)
            if new is not None and not (rule.spare and rule.spare(node)):
                return new, rule
        return None

    def _rules_for(self, op: Ops, dtype: DType) -> list[Rule]:
        rules = self._by_kind[op, dtype] = [
            rule
            for rule in self._by_op.get(op, ())
            if rule.pattern.dtypes is None or dtype.scalar in rule.pattern.dtypes
        ]
        return rules
