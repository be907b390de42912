"""Translates a call of a Python function or of a kernel, by inlining it."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from types import CodeType, FunctionType, MethodType
from typing import Any

from uop.dtypes import DType
from uop.errors import CompileError
from uop_kernel.annotations import RETURN, Annotation, Array, Const
from uop_kernel.captures import Captures, snapshot
from uop_kernel.definition import Definition
from uop_kernel.source import RefusalError, Source
from uop_kernel.translate import arrays
from uop_kernel.translate.builder import Builder
from uop_kernel.translate.facts import Topic
from uop_kernel.translate.loops import Loops
from uop_kernel.translate.statements import RESULT
from uop_kernel.translate.values import (
    Number,
    ScalarType,
    Unusable,
    Value,
    View,
    describe,
    is_scalar,
)

_LIBRARIES = ("numpy", "scipy", "uop", "uop_tensor", "random", "statistics")
"""Their functions are Python too, but a refusal is of more use at the user's call than in them."""


@lru_cache(maxsize=256)
def _helper(function: FunctionType, code: CodeType, defaults: Hashable) -> Definition:
    return Definition(function)


class Call(Loops):
    def __init__(
        self, builder: Builder, captures: Captures, definition: Definition, caller: Call | None
    ) -> None:
        super().__init__(builder, captures, definition.source)
        self._annotations, self._definition = definition.annotations, definition
        self._callers: tuple[Source, ...] = (*caller._callers, caller.source) if caller else ()
        self.constants = frozenset(n for n, x in self._annotations.items() if isinstance(x, Const))
        self._returns_value = self._annotations.get(RETURN) is not None
        self._bare_return: ast.stmt | ast.expr | None = None

    def run(self, arguments: Mapping[str, Value]) -> Value:
        builder, definition = self.builder, self.source.definition
        state = builder.state
        outer = state.variables, state.defined, builder.settings
        builder.source, builder.syntax = self.source, definition
        # A kernel keeps its own rules of indexing, and a plain function takes its caller's.
        builder.settings = self._definition.settings or builder.settings
        state.variables, state.defined = {}, frozenset()
        self.captures.attribute(self.source.function, "__code__")
        self.resume()
        for name, value in arguments.items():
            self.at(definition, self.set_variable, name, value)
        self.at(definition, self.block, self.source.body)
        state = builder.state
        result = state.variables.get(RESULT)
        if self._returns_value and (self._bare_return or state.defined is not None):
            raise self.source.error(
                self._bare_return or self.source.body[-1],
                f"`{self.source.code.co_name}` returns a value, but this path returns nothing",
                "Return a value on every path.",
            )
        if isinstance(result, Unusable):
            raise self.source.error(definition, result.problem, result.advice)
        state.variables, state.defined, builder.settings = outer
        return result

    def result_from(self, value: Value) -> Value:
        if value is None:
            assert isinstance(self.builder.syntax, ast.stmt)
            self._bare_return = self._bare_return or self.builder.syntax
            return None
        self._returns_value = True
        result = self.conform(value, self._annotations.get(RETURN), "the returned value")
        if not self._callers:
            self._claim(result)
        return result

    def _claim(self, result: Value) -> None:
        """A large new array that the kernel returns is made in a buffer of its own."""
        if type(result) is tuple:
            for item in result:
                self._claim(item)
        elif isinstance(result, View) and not arrays.is_small(result):
            self.builder.facts.learn(Topic.RETURNED, result.place.key)

    def conform(self, value: Value, annotation: Annotation, role: str) -> Value:
        """Cast a value to its annotation."""
        if annotation is None or isinstance(annotation, Const):
            return value
        if isinstance(annotation, tuple):
            if type(value) is tuple and len(value) == len(annotation):
                pairs = zip(value, annotation, strict=True)
                return tuple(self.conform(item, part, role) for item, part in pairs)
            wanted = f"a tuple of {len(annotation)}"
        elif isinstance(annotation, Array):
            if isinstance(value, View) and annotation.admits(value.place.dtype, len(value.shape)):
                return value
            wanted = str(annotation)
        else:
            if isinstance(value, View) and not value.shape:
                value = Number(arrays.load(self.builder, value))
            if is_scalar(value):
                is_dtype = isinstance(annotation, DType)
                kind = ScalarType(annotation) if is_dtype else self.scalars.type_of(annotation())  # type: ignore[arg-type,operator]
                return self.scalars.convert(value, kind)
            wanted = "a number"
        raise RefusalError(
            f"{role} must be {wanted}, but is {describe(value)}",
            "Change the value or the annotation.",
        )

    def inline(self, function: Any, args: Sequence[Value], keywords: dict[str, Value]) -> Value:
        if isinstance(function, MethodType):
            function, args = function.__func__, (function.__self__, *args)
        definition = _definition_of(function)
        name = definition.source.code.co_name
        if any(
            source.function is definition.source.function
            for source in (*self._callers, self.source)
        ):
            raise RefusalError(
                f"`{name}` calls itself, and a kernel has no stack for recursion",
                "Use a loop, with a local array as the stack.",
            )
        try:
            bound = definition.signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise RefusalError(
                f"cannot call `{name}`: {error}", f"It is `{name}{definition.signature}`."
            ) from None
        arguments = {}
        if definition.source.function.__defaults__:
            self.captures.attribute(definition.source.function, "__defaults__")
        for key, parameter in definition.signature.parameters.items():
            is_rest = parameter.kind is inspect.Parameter.VAR_POSITIONAL
            value = (
                bound[key] if key in bound else () if is_rest else self.capture(parameter.default)
            )
            arguments[key] = self.conform(value, definition.annotations.get(key), f"`{key}`")

        builder, path, site = self.builder, self.builder.path, self.builder.syntax
        builder.path = (*path, site)
        try:
            result = Call(builder, self.captures, definition, self).run(arguments)
        except CompileError as error:
            error.add_note(f"`{name}` was called here:\n{self.source.excerpt(site)}")
            raise
        builder.path, builder.source, builder.syntax = path, self.source, site
        return result


def _definition_of(function: Any) -> Definition:
    if isinstance(definition := getattr(function, "definition", None), Definition):
        return definition
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    if isinstance(function, FunctionType) and package not in _LIBRARIES:
        return _helper(function, function.__code__, snapshot(function.__defaults__))
    if isinstance(function, DType):
        raise RefusalError(f"`uop.{function}` cannot be called", f"Cast with `np.{function}(x)`.")
    raise RefusalError(
        f"a kernel cannot call {getattr(function, '__name__', None) or describe(function)}",
        "It can call plain Python functions, other kernels, `math`, and part of NumPy.",
    )
