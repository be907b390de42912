"""Gives one small Python program two meanings: CPython's, and a loop-level graph.

The translation is direct and shares nothing with a frontend. Every number is an `index`, and the
program is written so that none overflows. Beside assignments, `if`, `for`, `while`, `break`,
`continue`, `return`, `min`, `max` and `abs`, it has:

    for i in vector(n)        a loop of that kind; also `free`, `unrolled`, `parallel`, `range`
    a[i] += v                 an atomic
    t = [v] * 4               an allocation, private to where it stands
    where(c, x, y)            a selection
    get(a, i), put(a, i, v)   accesses that are gated on `i` being in range
    checked(i, n, number)     `i`, after asserting `0 <= i < n`; the status is the last buffer
"""

import ast
import operator
import textwrap

import numpy as np

from support.loop_cases import Case
from uop import dtypes
from uop.ir import AxisKind, Ops, Signature, UOp, loops
from uop.ir.loops import FALSE, TRUE

_KINDS = {
    "range": AxisKind.ORDERED,
    "free": AxisKind.FREE,
    "parallel": AxisKind.PARALLEL,
    "vector": AxisKind.VECTOR,
    "unrolled": AxisKind.UNROLL,
}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.Eq: UOp.eq,
    ast.NotEq: UOp.ne,
    ast.USub: operator.neg,
    ast.Not: operator.invert,
}
_FUNCTIONS = {"min": UOp.minimum, "max": UOp.maximum, "abs": abs, "where": UOp.where}

# Flags: the next statement runs; the innermost loop goes on; the program has not returned.
_LIVE, _GOING, _UNFINISHED, _STATUS = "<live>", "<going>", "<unfinished>", "<status>"
_CLEARS = {
    ast.Continue: (_LIVE,),
    ast.Break: (_LIVE, _GOING),
    ast.Return: (_LIVE, _GOING, _UNFINISHED),
}


class Source:
    """A program over named arrays, and scalars that are given by their inclusive bounds."""

    def __init__(self, text, arrays, **bounds):
        self.text, self.arrays = textwrap.dedent(text).strip(), arrays
        parameters = ", ".join([*arrays, *bounds])
        tree = ast.parse(f"def program({parameters}):\n{textwrap.indent(self.text, '    ')}")
        namespace = dict(_PYTHON)
        exec(compile(tree, "<program>", "exec"), namespace)
        self._function = namespace["program"]
        self.kernel = _translate(tree.body[0].body, arrays, bounds)

    def case(self, *scalars):
        lists = [_Strict(map(int, array)) for array in self.arrays.values()]
        try:
            self._function(*lists, *scalars)
            expected = (*lists, [0])
        except _FailedCheckError as failure:
            expected = (*[None] * len(lists), list(failure.args))
        inputs = (*self.arrays.values(), np.zeros(1, np.int32))
        return Case(self.kernel, inputs, expected, scalars, self.text)


class _FailedCheckError(Exception):
    pass


class _Strict(list):
    """A negative position is a fault of the program, as it is in the IR."""

    def __getitem__(self, position):
        assert position >= 0
        return super().__getitem__(position)


def _checked(position, size, number):
    if not 0 <= position < size:
        raise _FailedCheckError(number)
    return position


def _put(array, position, value):
    if 0 <= position < len(array):
        array[position] = value


_PYTHON = {
    **dict.fromkeys(_KINDS, range),
    "where": lambda condition, yes, no: yes if condition else no,
    "get": lambda array, position: array[position] if 0 <= position < len(array) else 0,
    "put": _put,
    "checked": _checked,
}


def _translate(body, arrays, bounds):
    memories = {**arrays, _STATUS: np.zeros(1, np.int32)}
    first = {
        name: loops.param(slot, dtypes.as_dtype(array.dtype), array.size)
        for slot, (name, array) in enumerate(memories.items())
    }
    variables = {name: UOp.variable(name, *limits) for name, limits in bounds.items()}
    frame = _Frame({**first, **variables, _LIVE: TRUE, _GOING: TRUE, _UNFINISHED: TRUE}, ())
    frame.block(body)
    written = [frame.names[name] for name in first if frame.names[name] is not first[name]]
    return UOp.sink(*written, arg=Signature("program", len(first), tuple(bounds)))


def _exits(statement):
    """The kinds of exit that get out of a statement."""
    if type(statement) in _CLEARS:
        return {type(statement)}
    inner = [*getattr(statement, "body", ()), *getattr(statement, "orelse", ())]
    found = set().union(*map(_exits, inner))
    return found if isinstance(statement, ast.If) else found & {ast.Return}


def _assigned(statement):
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()):
                yield name
            case ast.Call(ast.Name("put"), [ast.Name(name), *_]):
                yield name
            case ast.Call(ast.Name("checked")):
                yield _STATUS
            case ast.Return():
                yield _UNFINISHED


class _Frame:
    """The node that each name stands for, at one place in the program."""

    def __init__(self, names, scopes):
        self.names, self.scopes = names, scopes

    def inside(self, scope):
        return _Frame(dict(self.names), (*self.scopes, scope))

    def version(self, name, safe_position=False):
        """A load that is always in range may leave loops, though never a branch."""
        version = self.names[name]
        missing = [scope for scope in self.scopes if scope not in version.scopes]
        missing = [scope for scope in missing if scope.op is Ops.SCOPE or not safe_position]
        return loops.after(version, *missing) if missing else version

    def block(self, statements):
        for place, statement in enumerate(statements):
            self.statement(statement)
            if _exits(statement) and (rest := statements[place + 1 :]):
                self.branch(self.names[_LIVE], rest, [])
                return

    def statement(self, statement):
        names = self.names
        match statement:
            case ast.Assign([ast.Name(name)], ast.BinOp(ast.List([fill]), _, ast.Constant(size))):
                value = self.value(fill)
                names[name] = loops.alloc(dtypes.int32, size, *self.scopes)
                for position in range(size):
                    self.store(name, position, value)
            case ast.Assign([ast.Name(name)], value):
                names[name] = self.value(value)
            case ast.Assign([ast.Subscript(ast.Name(name), position)], value):
                value = self.value(value)
                self.store(name, self.value(position), value)
            case ast.AugAssign(ast.Name(name), op, value):
                names[name] = _OPERATORS[type(op)](names[name], self.value(value))
            case ast.AugAssign(ast.Subscript(ast.Name(name), position), ast.Add(), value):
                position, value = self.value(position), self.value(value)
                value = value.cast(names[name].dtype.scalar)
                names[name], _ = loops.atomic(self.version(name), position, value)
            case ast.Expr(ast.Call(ast.Name("put"), [ast.Name(name), position, value])):
                position = self.value(position)
                self.store(name, position, self.value(value), self.within(name, position))
            case ast.If(test, yes, no):
                self.branch(self.value(test), yes, no)
            case ast.For(_, ast.Call(ast.Name(kind), [size])):
                self.loop(statement, loops.new_range(self.value(size), _KINDS[kind]))
            case ast.While():
                self.loop(statement, loops.new_scope())
            case _:
                names.update(dict.fromkeys(_CLEARS[type(statement)], FALSE))

    def store(self, name, position, value, gate=TRUE):
        value = value.cast(self.names[name].dtype.scalar)
        self.names[name] = loops.store(self.version(name), position, value, gate)

    def within(self, name, position):
        return (position >= 0) & (position < loops.memory_of(self.names[name]).src[0])

    def branch(self, condition, *blocks):
        sides = [self.inside(loops.new_scope()) for _ in blocks]
        sides[0].names[_LIVE] = TRUE
        for side, block in zip(sides, blocks, strict=True):
            side.block(block)
        changed = [n for n, old in self.names.items() if any(s.names[n] is not old for s in sides)]
        scopes = [side.scopes[-1] for side in sides]
        yielded = [tuple(side.names[name] for name in changed) for side in sides]
        node = loops.Branch(condition, *scopes, *yielded).node()
        self.names.update(zip(changed, loops.results(node), strict=True))

    def loop(self, statement, scope):
        is_while = isinstance(statement, ast.While)
        stops = is_while or any(_exits(inner) - {ast.Continue} for inner in statement.body)
        carried = [name for name in dict.fromkeys(_assigned(statement)) if name in self.names]
        initial = [
            self.version(name) if self.names[name].dtype.is_memory else self.names[name]
            for name in carried
        ]
        if stops:
            initial.append(self.value(statement.test) if is_while else TRUE)

        def body(*carries):
            frame = self.inside(scope)
            frame.names.update(zip(carried, carries[: len(carried)], strict=True))
            frame.names[_GOING] = TRUE
            if not is_while:
                frame.names[statement.target.id] = scope
            frame.block(statement.body)
            going = frame.names[_GOING]
            flag = [going & frame.value(statement.test) if is_while else going] * stops
            return [*[frame.names[name] for name in carried], *flag]

        finals = loops.loop(scope, initial, body, len(carried) if stops else None)
        self.names.update(zip(carried, finals[: len(carried)], strict=True))
        if _UNFINISHED in carried:
            self.names[_LIVE] = self.names[_UNFINISHED]
            self.names[_GOING] &= self.names[_UNFINISHED]

    def value(self, node):
        match node:
            case ast.Constant(number):
                return TRUE if number is True else UOp.const(number)
            case ast.Name(name):
                return self.names[name]
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](self.value(left), self.value(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self.value(operand))
            case ast.Subscript(ast.Name(name), position):
                position = self.value(position)
                version = self.version(name, bool(self.within(name, position).bounds.low))
                return loops.load(version, position).cast(dtypes.index)
            case ast.Call(ast.Name("get"), [ast.Name(name), position]):
                position = self.value(position)
                version, gate = self.version(name, True), self.within(name, position)
                return loops.load(version, position, gate).cast(dtypes.index)
            case ast.Call(ast.Name("checked"), [position, ast.Constant(size), number]):
                position = self.value(position)
                sources = (self.version(_STATUS), (position >= 0) & (position < size))
                self.names[_STATUS] = UOp(Ops.ASSERT, dtypes.int32.memory, sources, number.value)
                return loops.after(position, self.names[_STATUS])
            case ast.Call(ast.Name(name), arguments):
                return _FUNCTIONS[name](*map(self.value, arguments))
        raise SyntaxError(f"no translation for {ast.unparse(node)}")
