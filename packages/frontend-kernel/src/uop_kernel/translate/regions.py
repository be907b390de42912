"""Builds an `IF` or a loop around statements, from the difference that they make to the state.

Everything that changed is yielded or carried. What nothing reads is pruned afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager

from uop import dtypes
from uop.ir import Ops, UOp, loops
from uop.ir.loops import FALSE, TRUE, Branch, Loop
from uop_kernel.translate import forms
from uop_kernel.translate.arrays import is_known_at_launch
from uop_kernel.translate.builder import AMBIGUOUS, Builder, Scope, State
from uop_kernel.translate.facts import Topic
from uop_kernel.translate.forms import Form
from uop_kernel.translate.values import Place, Unusable, Value, View, identity

Defined = frozenset[str] | None
_MISSING = object()
_VALUE = "<the value of this expression>"


def meet(a: Defined, b: Defined) -> Defined:
    return b if a is None else a if b is None else a & b


def spoken(name: str) -> str:
    """The translator's own variables have a description in angle brackets as their name."""
    return name[1:-1] if name.startswith("<") else f"`{name}`"


def negation(condition: UOp) -> UOp:
    if condition.op is Ops.CONST:
        return FALSE if condition is TRUE else TRUE
    return condition.src[0] if condition.op is Ops.NOT else ~condition


def _is_same(a: Value, b: Value) -> bool:
    return a is b or (isinstance(a, View) and a == b)


def _nodes(builder: Builder, place: Place) -> Sequence[UOp]:
    contents = builder.contents(place)
    return [builder.version(place)] if isinstance(contents, UOp) else contents


def _set_nodes(builder: Builder, place: Place, nodes: Sequence[UOp]) -> None:
    builder.state.contents[place] = nodes[0] if place.is_memory else tuple(nodes)


def _filler(node: UOp) -> UOp:
    """Stands beside `node` on a path where its variable is not set, and so is never read."""
    is_size = node.dtype is dtypes.index and is_known_at_launch(node)
    return node if is_size or node.op is Ops.CONST else UOp.const(0, node.dtype)


class Fork:
    """A branch, whose sides may be entered in any order, and more than once."""

    def __init__(self, builder: Builder, condition: UOp) -> None:
        self._builder, self._condition = builder, condition
        self._entry, self._key = builder.state, builder.new_key()
        self._scopes = loops.new_scope(), loops.new_scope()
        self.states = [builder.state.copy(), builder.state.copy()]
        """Where the condition holds, and where it does not."""

    @contextmanager
    def side(self, number: int) -> Iterator[State]:
        builder = self._builder
        builder.state = self.states[number]
        builder.scopes.append(Scope(self._scopes[number]))
        yield builder.state
        builder.scopes.pop()
        self.states[number], builder.state = builder.state, self._entry

    def join(self) -> None:
        builder, (yes, no) = self._builder, self.states
        variables = self._changed_variables()
        places = self._changed_places()
        pairs = [self._variable_pairs(name, form) for name, form in variables.items()]
        for place in places:
            sides = [state.contents.get(place, place.first) for state in self.states]
            nodes = [[x] if isinstance(x, UOp) else x for x in sides]
            pairs.append(list(zip(*nodes, strict=True)))
        merged = self._merge([pair for group in pairs for pair in group])
        groups = iter([[merged[pair] for pair in group] for group in pairs])
        for name, form in variables.items():
            value = forms.rebuild(builder, form, iter(next(groups)), (self._key, name))
            builder.state.variables[name] = value
        for place in places:
            _set_nodes(builder, place, next(groups))
        builder.state.defined = meet(yes.defined, no.defined)

    def _changed_variables(self) -> dict[str, Form]:
        builder, (yes, no), depth = self._builder, self.states, len(self._builder.scopes)
        changed: dict[str, Form] = {}
        for name in {**yes.variables, **no.variables}:
            values = [state.variables.get(name, _MISSING) for state in self.states]
            if _is_same(*values):
                self._entry.variables[name] = values[0]
                continue
            for number, value in enumerate(values):
                if value is not _MISSING:
                    with self.side(number):
                        form = forms.form_of(builder, value, depth)
                    changed[name] = forms.join(changed.get(name, form), form, spoken(name))
        return changed

    def _changed_places(self) -> list[Place]:
        yes, no = (state.contents for state in self.states)
        changed = []
        for place in filter(self._builder.is_alive, {**yes, **no}):
            sides = yes.get(place, place.first), no.get(place, place.first)
            if spoilt := [side for side in sides if isinstance(side, Unusable)]:
                self._entry.contents[place] = spoilt[0]
            elif sides[0] != sides[1]:
                changed.append(place)
            else:
                self._entry.contents[place] = sides[0]
        return changed

    def _variable_pairs(self, name: str, form: Form) -> list[tuple[UOp, UOp]]:
        sides: dict[int, list[UOp]] = {}
        for number in (0, 1):
            with self.side(number) as state:
                if name in state.variables:
                    sides[number] = forms.flatten(self._builder, state.variables[name], form)
        fillers = [_filler(node) for node in next(iter(sides.values()))]
        return list(zip(sides.get(0, fillers), sides.get(1, fillers), strict=True))

    def _merge(self, pairs: list[tuple[UOp, UOp]]) -> dict[tuple[UOp, UOp], UOp]:
        merged = {pair: self._without_branch(*pair) for pair in pairs}
        yielded = [pair for pair, node in merged.items() if node is None]
        yes, no = tuple(pair[0] for pair in yielded), tuple(pair[1] for pair in yielded)
        results = loops.results(Branch(self._condition, *self._scopes, yes, no).node())
        simple = {pair: node for pair, node in merged.items() if node is not None}
        return simple | dict(zip(yielded, results, strict=True))

    def _without_branch(self, yes: UOp, no: UOp) -> UOp | None:
        """Equal values, and the flags of exits and of `and` and `or`, need no `IF`."""
        if yes is no:
            return yes
        if yes.dtype is not dtypes.bool_ or Ops.CONST not in (yes.op, no.op):
            return None
        condition, flag, other = self._condition, yes, no
        if yes.op is not Ops.CONST:
            condition, flag, other = negation(condition), no, yes
        if other.op is Ops.CONST:
            return condition if flag is TRUE else negation(condition)
        if not other.scopes.isdisjoint(self._scopes):
            return None
        return condition | other if flag is TRUE else negation(condition) & other


def choose(
    builder: Builder, condition: UOp, yes: Callable[[], Value], no: Callable[[], Value]
) -> Value:
    """The value of one of two expressions. The other is not evaluated."""
    if condition.op is Ops.CONST:
        return yes() if condition is TRUE else no()
    fork = Fork(builder, condition)
    for number, side in enumerate((yes, no)):
        with fork.side(number):
            value = side()
            builder.state.variables[_VALUE] = value
    fork.join()
    value = builder.state.variables.pop(_VALUE)
    if isinstance(value, Unusable):
        raise value.refusal()
    return value


class OpenLoop:
    """A loop whose body is being translated. `names` are the variables that the body may set."""

    def __init__(self, builder: Builder, scope: Scope, names: Collection[str] = ()) -> None:
        self._builder, self._scope = builder, scope
        self._entry, self._depth = builder.state, len(builder.scopes)
        self._carries: list[UOp] = []
        self._updates: dict[UOp, UOp] = {}
        written = builder.facts.get(Topic.WRITES, scope.site, frozenset())
        self._forms = {name: self._form_at_head(name) for name in names}
        self._heads = {
            name: self._carry(forms.flatten(builder, self._entry.variables[name], form))
            for name, form in self._forms.items()
        }
        self._places = {
            place: self._carry(_nodes(builder, place))
            for key, place in builder.places.items()
            if key in written
            and builder.is_alive(place)
            and not isinstance(self._entry.contents.get(place), Unusable)
        }
        builder.state = self._entry.copy()
        builder.scopes.append(scope)
        for place, carries in self._places.items():
            _set_nodes(builder, place, carries)
        for name, carries in self._heads.items():
            head = forms.rebuild(builder, self._forms[name], iter(carries), (scope.site, name))
            builder.state.variables[name] = head
        for key in builder.facts.get(Topic.SPOILS, scope.site, ()):
            if key in builder.places:
                builder.state.contents[builder.places[key]] = AMBIGUOUS

    def _form_at_head(self, name: str) -> Form:
        form = forms.form_of(self._builder, self._entry.variables[name], self._depth)
        known = self._builder.facts.get(Topic.FORM, (self._scope.site, name), form)
        return forms.join(form, known, spoken(name))

    def _carry(self, initial: Sequence[UOp]) -> list[UOp]:
        first = len(self._carries)
        self._carries += [
            loops.carry(self._scope.node, x, first + n) for n, x in enumerate(initial)
        ]
        return self._carries[first:]

    def reduce(self, op: Ops, value: UOp, initial: UOp | None = None) -> UOp:
        """Combine a value of each iteration. Gives the carry, for `result`."""
        (carry,) = self._carry([identity(op, value.dtype) if initial is None else initial])
        self._updates[carry] = carry.apply(op, carry, value)
        return carry

    def close(self, outputs: Collection[str] = (), running: tuple[UOp, UOp] | None = None) -> None:
        """`outputs` are variables that the body sets before it reads them.

        `running` says whether to start, and whether to go on after this iteration.
        """
        builder, end = self._builder, self._builder.state
        for name, carries in self._heads.items():
            self._update_variable(name, carries)
        for name in outputs:
            self._add_output(name)
        for place, carries in self._places.items():
            if not isinstance(end.contents[place], Unusable):
                nodes = end.contents[place]
                updates = [nodes] if isinstance(nodes, UOp) else nodes
                self._updates.update(zip(carries, updates, strict=True))  # type: ignore[arg-type]
        flag = TRUE
        if running is not None:
            (flag,) = self._carry(running[:1])
            self._updates[flag] = running[1]
        steps = tuple(self._updates.get(carry, carry) for carry in self._carries)
        self._results = loops.results(
            Loop(self._scope.node, flag, tuple(self._carries), steps).node()
        )

        builder.scopes.pop()
        builder.state = self._entry
        for place, carries in self._places.items():
            _set_nodes(builder, place, [self.result(carry) for carry in carries])
        for place in filter(builder.is_alive, end.contents):
            if (
                end.contents[place] is AMBIGUOUS
                and builder.state.contents.get(place) is not AMBIGUOUS
            ):
                builder.state.contents[place] = AMBIGUOUS
                builder.facts.include(Topic.SPOILS, self._scope.site, place.key)
        for name, carries in self._heads.items():
            key: Hashable = (self._scope.site, name, "result")
            value = forms.rebuild(builder, self._forms[name], map(self.result, carries), key)
            self._entry.variables[name] = value

    def result(self, carry: UOp) -> UOp:
        initial = carry.src[1]
        return initial if self._updates.get(carry) is initial else self._results[int(carry.arg)]

    def _update_variable(self, name: str, carries: list[UOp]) -> None:
        builder, head = self._builder, self._forms[name]
        value = builder.state.variables[name]
        form = forms.form_of(builder, value, self._depth)
        form = forms.join(
            head, forms.from_earlier_iteration(builder, form, self._depth), spoken(name)
        )
        if form != head:
            builder.facts.learn(Topic.FORM, (self._scope.site, name), form)
        else:
            self._updates.update(zip(carries, forms.flatten(builder, value, form), strict=True))

    def _add_output(self, name: str) -> None:
        builder = self._builder
        before, value = self._entry.variables.get(name, _MISSING), builder.state.variables.get(name)
        if name in self._heads or name not in builder.state.variables or _is_same(before, value):
            return
        form = self._forms[name] = forms.form_of(builder, value, self._depth)
        updates = forms.flatten(builder, value, form)
        is_flag = isinstance(before, bool) and updates and updates[0].dtype is dtypes.bool_
        initial = [UOp.const(before, dtypes.bool_)] if is_flag else list(map(_filler, updates))
        self._heads[name] = self._carry(initial)
        self._updates.update(zip(self._heads[name], updates, strict=True))
