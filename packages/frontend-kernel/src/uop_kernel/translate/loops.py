"""Translates `while`, `for`, and `for` over `uop.parallel`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from uop import dtypes
from uop.ir import AxisKind, Ops, UOp, loops
from uop.ir.loops import FALSE, TRUE
from uop_kernel.source import RefusalError
from uop_kernel.translate import arrays, indexing, regions
from uop_kernel.translate.builder import MAX_UNROLLED, Scope
from uop_kernel.translate.facts import RestartError, Topic
from uop_kernel.translate.operators import truth
from uop_kernel.translate.regions import Defined, OpenLoop, meet
from uop_kernel.translate.scalars import ON_BOOLEANS
from uop_kernel.translate.sequences import Items, Parallel, items_of
from uop_kernel.translate.statements import ACTIVE, RESULT, RETURNED, Exits, Statements
from uop_kernel.translate.usage import Usage, reduction_of, usage_of
from uop_kernel.translate.values import Number, Unusable, Value, View, identity, is_scalar, number

SHORT = 4
"""A loop of at most this many trips is unrolled, though no `Const` gives its length."""
UNROLL_BUDGET = 512
"""The most statements that unrolling makes by choice. A loop that stays a loop counts as many."""
_REDUCING_CALLS = ((min, Ops.MIN), (np.minimum, Ops.MIN), (max, Ops.MAX), (np.maximum, Ops.MAX))


class Loops(Statements):
    constants: frozenset[str] = frozenset()
    """The parameters that are `Const`."""

    def _while(self, node: ast.While) -> None:
        builder, test = self.builder, self.condition(node.test)
        if test is FALSE:
            self.block(node.orelse)
            return
        before = builder.state.defined
        exits = self._enter(node)
        # Even a loop that touches no memory may end only because of the tests that lead to it.
        start = builder.after_checks(test)
        start = loops.after(start, *builder.open_scopes) if builder.scopes else start
        loop = self._open(node, loops.new_scope())
        self._iteration(node, lambda: None)
        ends, builder.state.defined = builder.state.defined, builder.state.defined or before
        next_test = partial(self._flag, node.test)
        again = truth(
            self.builder, regions.choose(builder, self._running(), next_test, lambda: False)
        )
        is_endless = test is TRUE and isinstance(node.test, ast.Constant)
        self._close(node, loop, (start, again))
        self._finish(node, exits, None if is_endless else ends if test is TRUE else before)

    def _for(self, node: ast.For) -> None:
        builder, iterable = self.builder, self.visit(node.iter)
        if isinstance(iterable, Parallel):
            self._parallel(node, iterable)
            return
        items = self.at(node.iter, items_of, builder, iterable)
        if items.must_unroll:
            problem = "a loop over a tuple needs a constant length"
            builder.constants([items.count], problem, "Use an array.")
        before, site = builder.state.defined, (builder.path, node)
        exits = self._enter(node)
        if isinstance(items.count, int) and self._unrolls(node, items, site):
            ends = self._unrolled(node, items, site)
        else:
            index = loops.new_range(items.count, AxisKind.ORDERED)
            if index.src[0].bounds.high <= MAX_UNROLLED and isinstance(items.count, int):
                builder.fixable[index].append((Topic.UNROLL, site))
            elif index.src[0] in builder.fixable:
                builder.fixable[index] = builder.fixable[index.src[0]]
            loop = self._open(node, index)
            self._iteration(node, lambda: self.assign(node.target, items.item(index)))
            ends = builder.state.defined if index.src[0].bounds.low > 0 else before
            self._close(node, loop, (TRUE, self._running()) if usage_of(node).exits else None)
        self._finish(node, exits, ends)

    def _unrolls(self, node: ast.For, items: Items, site: Hashable) -> bool:
        assert isinstance(items.count, int)
        names = {x.id for x in ast.walk(node.iter) if isinstance(x, ast.Name)}
        guess = items.count <= (MAX_UNROLLED if names & self.constants else SHORT)
        facts = self.builder.facts
        is_forced = items.must_unroll or items.count <= 1 or bool(facts.get(Topic.UNROLL, site))
        return is_forced or (guess and not facts.get(Topic.TOO_LONG, self._copies_of(node, items)))

    def _copies_of(self, node: ast.For, items: Items) -> Hashable:
        """Names a loop alike in each unrolled iteration around it, so that one pass tries all."""
        return tuple(x for x in self.builder.path if not isinstance(x, tuple)), node, items.count

    def _unrolled(self, node: ast.For, items: Items, site: Hashable) -> Defined:
        """Gives the variables that are set if the loop runs to its end."""
        builder, path, work = self.builder, self.builder.path, self.builder.work
        running = self.loops[-1].running
        assert isinstance(items.count, int) and running is not None
        is_chosen = not (items.must_unroll or builder.facts.get(Topic.UNROLL, site))

        def bind(index: int) -> None:
            self.assign(node.target, items.item(index))

        for index in range(items.count):
            if builder.state.defined is None:
                break
            builder.path = (*path, (node, index))
            self.only_if(running, partial(self._iteration, node, partial(bind, index)))
            if is_chosen and items.count > 1 and builder.work - work > UNROLL_BUDGET:
                builder.facts.learn(Topic.TOO_LONG, self._copies_of(node, items))
                raise RestartError
        builder.path = path
        return builder.state.defined

    def _enter(self, node: ast.For | ast.While, *, is_parallel: bool = False) -> Exits:
        running = f"<whether the loop of line {node.lineno} goes on>"
        self.loops.append(Exits(None if is_parallel else running))
        self.resume()
        return self.loops[-1]

    def _running(self) -> UOp:
        assert self.loops[-1].running is not None
        return self.flag(self.loops[-1].running)

    def _open(self, node: ast.For | ast.While, scope: UOp) -> OpenLoop:
        usage, variables = usage_of(node), self.builder.state.variables
        names = [
            name
            for name in usage.assigned
            if name in variables
            and name in (self.builder.state.defined or ())
            and (name in usage.rebound or not isinstance(variables[name], View))
        ]
        self.builder.work += UNROLL_BUDGET
        return OpenLoop(self.builder, Scope(scope, (self.builder.path, node)), names)

    def _iteration(self, node: ast.For | ast.While, bind: Callable[[], None]) -> None:
        exits = self.loops[-1]
        exits.continues = None
        bind()
        self.block(node.body)
        state = self.builder.state
        state.variables[ACTIVE], state.defined = True, meet(state.defined, exits.continues)

    def _close(
        self, node: ast.For | ast.While, loop: OpenLoop, running: tuple[UOp, UOp] | None
    ) -> None:
        flags = [exits.running for exits in self.loops if exits.running]
        loop.close([*usage_of(node).assigned, *flags, RETURNED, RESULT], running)

    def _finish(self, node: ast.For | ast.While, exits: Exits, ends: Defined) -> None:
        """`ends` has the variables that are set if the loop runs to its end."""
        assert exits.running is not None
        self.loops.pop()
        builder = self.builder
        builder.state.defined = ends
        is_active = regions.negation(self.flag(RETURNED))
        builder.state.variables[ACTIVE] = number(is_active, weak=True)
        if node.orelse and ends is not None:
            self.only_if(exits.running, partial(self.block, node.orelse))
        builder.state.defined = meet(builder.state.defined, exits.breaks)
        builder.state.variables.pop(exits.running)

    def _parallel(self, node: ast.For, indices: Parallel) -> None:
        """Each iteration reduces from the identity, and the loop combines what they get."""
        builder, usage = self.builder, usage_of(node)
        reductions = self._reductions(usage)
        initial = {name: builder.state.variables[name] for name in reductions}
        private = usage.assigned.keys() - reductions.keys() - self._shared_arrays(usage)
        before = (builder.state.defined or frozenset()) - private
        builder.state.defined = before
        builder.work += UNROLL_BUDGET
        self._enter(node, is_parallel=True)
        ranges = [loops.new_range(span.count, AxisKind.FREE) for span in indices.spans]
        nest = [
            OpenLoop(builder, Scope(index, (builder.path, node, axis), is_parallel=True))
            for axis, index in enumerate(ranges)
        ]
        for name, op in reductions.items():
            builder.state.variables[name] = self._identity(op, initial[name])
        at = tuple(span.item(index) for span, index in zip(indices.spans, ranges, strict=True))
        self._iteration(node, lambda: self.assign(node.target, at if len(at) > 1 else at[0]))
        self.loops.pop()

        parts = {name: builder.state.variables[name] for name in reductions}
        terms = {name: self._terms(reductions[name], part) for name, part in parts.items()}
        for loop in reversed(nest):
            carries = {
                name: [(op, loop.reduce(op, term)) for op, term in steps]
                for name, steps in terms.items()
            }
            loop.close()
            terms = {name: [(op, loop.result(x)) for op, x in xs] for name, xs in carries.items()}
        for name, op in reductions.items():
            totals = [total for _, total in terms[name]]
            self._add_total(name, op, parts[name], totals, in_place=name not in usage.rebound)
        for name in private:
            builder.state.variables[name] = Unusable(
                f"`{name}` belongs to one iteration of a parallel loop, so it has no value here",
                "Write it to an array, or reduce it as in `best = max(best, x)`.",
            )
        builder.state.defined = before
        self.block(node.orelse)

    def _shared_arrays(self, usage: Usage) -> set[str]:
        """Names of outer arrays that the loop changes only in place."""
        state = self.builder.state
        outer = usage.assigned.keys() & (state.defined or frozenset())
        return {name for name in outer if isinstance(state.variables[name], View)} - usage.rebound

    def _reductions(self, usage: Usage) -> dict[str, Ops]:
        state, shared, found = self.builder.state, self._shared_arrays(usage), {}
        for name in usage.assigned:
            if name not in (state.defined or ()) or name in usage.counters:
                continue
            value, op = state.variables[name], reduction_of(usage, name, self._op_of_call)
            if name in shared and (value.place.is_memory or not isinstance(op, Ops)):
                continue
            if isinstance(op, ast.Name):
                verb = "assigned" if isinstance(op.ctx, ast.Store) else "both reduced and read"
                raise self.source.error(
                    op,
                    f"`{name}` is {verb} inside a parallel loop, so its iterations would race",
                    f"Only reduce it, by one op, as in `{name} += x` or `{name} = min({name}, x)`; "
                    "or use a new name, or a `range` loop.",
                )
            steps = (usage.statements[target].value for target in usage.assigned[name])
            if op in (Ops.AND, Ops.OR) and any(isinstance(x, ast.BoolOp) for x in steps):
                self._require_bool(name, value)
            found[name] = op
        return found

    def _require_bool(self, name: str, value: Value) -> None:
        if not self.scalars.type_of(value).dtype.is_bool:
            raise RefusalError(
                f"`{name}` is reduced by `and` or `or`, so it must be a bool",
                "Convert what it is given with `bool(x)`.",
            )

    def _op_of_call(self, function: ast.expr) -> Ops | None:
        root = function.value if isinstance(function, ast.Attribute) else function
        if not isinstance(root, ast.Name) or root.id in self._locals:
            return None
        called = self.visit(function)
        return next((op for known, op in _REDUCING_CALLS if known is called), None)

    def _identity(self, op: Ops, value: Value) -> Value:
        if isinstance(value, View):
            shape, items = arrays.elements_of(self.builder, value)
            units = arrays.Elements(shape, [self._identity(op, item) for item in items])
            return arrays.from_elements(self.builder, units)
        kind = self.scalars.type_of(value)
        return Number(identity(op, kind.dtype), kind.weak)

    def _terms(self, op: Ops, part: Value) -> list[tuple[Ops, UOp]]:
        """What one iteration adds to each element of a reduction, and the op that adds it."""
        terms = []
        for item in arrays.elements_of(self.builder, part).items:
            dtype = self.scalars.type_of(item).dtype
            node = self.scalars.node(item, dtypes.widened(dtype))
            terms.append((ON_BOOLEANS[op] if dtype.is_bool else op, node))
        return terms

    def _add_total(
        self, name: str, op: Ops, part: Value, totals: list[UOp], *, in_place: bool
    ) -> None:
        builder, initial = self.builder, self.builder.state.variables[name]
        if is_scalar(part):
            total = Number(totals[0], self.scalars.type_of(part).weak)
            result = self.scalars.binary(op, initial, total)
            self.set_variable(name, self.scalars.convert(result, self.scalars.type_of(part)))
            return
        elements = arrays.Elements(part.shape, list(map(Number, totals)))
        whole = arrays.small_array(builder, part.place.dtype, elements)
        result = arrays.elementwise(builder, partial(self.scalars.binary, op), initial, whole)
        if in_place and isinstance(initial, View):
            indexing.assign(builder, initial, result)
        else:
            self.set_variable(name, result)
