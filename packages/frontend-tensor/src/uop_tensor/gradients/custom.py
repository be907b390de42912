"""`custom_vjp`: a function whose gradient is given by two others.

`fwd` runs where the function is called, so it sees the same state and random numbers. `bwd` is
traced when a gradient reaches the call. Both record histories, which gives the higher orders.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import MethodType
from typing import Any

from uop.errors import GradientError
from uop.ir import UOp
from uop.signatures import signature_of
from uop_autodiff import marks
from uop_tensor.gradients.given import Given, Pair, Template
from uop_tensor.gradients.history import RECORDING, History, Purpose, Step
from uop_tensor.tensor import Tensor
from uop_tensor.tracing import trees

_IN_FORWARD: ContextVar[tuple[object, ...]] = ContextVar("uop_tensor.in_forward", default=())


class custom_vjp:  # noqa: N801
    """`function`, with the gradient that `defvjp` gives it. It gets copies of its tensors.

    The arguments at `nondiff_argnums` have no gradient, and `bwd` gets them first.
    """

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        if not callable(function):
            raise TypeError(f"custom_vjp takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._fixed = function, sorted(nondiff_argnums)
        self._name = getattr(function, "__name__", type(function).__name__)
        self._signature = signature_of(function)
        self._pair: Pair | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns the result and any residuals.

        `bwd(residuals, cotangent)` returns a tuple of each argument's gradient, or `None` for 0.
        """
        if not callable(fwd) or not callable(bwd):
            raise TypeError(f"defvjp takes two functions, not {fwd!r} and {bwd!r}")
        self._pair = Pair(self._name, functools.partial(self._forward, fwd), bwd, self._fixed)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._pair is None:
            raise GradientError(f"{self._name} has no gradient yet. Call its .defvjp(fwd, bwd).")
        args, copies = _copied(self._positional(args, kwargs))
        if not RECORDING.get():
            return self._function(*args)
        bounds = list(filter(None, map(_bound, copies)))
        arguments, operands = Template.of(args), list(map(_graph_of, copies))
        residuals, saved = None, list[Tensor]()
        # A `fwd` usually calls its own function, whose `fwd` then waits until it is needed.
        if bounds and self not in _IN_FORWARD.get():
            result, kept = self._pair.fwd(*args)
            residuals, saved = Template.of(kept), _copied(kept)[1]
        else:
            result = self._function(*args)
        result, outputs = _copied(result)
        rule = Given(self._pair, arguments, residuals, Template.of(result))
        operands += [*map(_graph_of, saved), *_reached_otherwise(outputs, bounds)]
        states = [x._cell.gradient for x in (*saved, *outputs)]
        _record(rule, operands, outputs, bounds + [x for x in states if isinstance(x, History)])
        return result

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        bound = self._signature.bind(*args, **kwargs)
        if kwargs.keys() & bound.kwargs.keys():
            raise TypeError(f"custom_vjp passes arguments by position, not {[*bound.kwargs]}")
        bound.apply_defaults()
        if not all(0 <= position < len(bound.args) for position in self._fixed):
            raise TypeError(
                f"nondiff_argnums is {self._fixed}, but the call has {len(bound.args)} arguments"
            )
        return bound.args

    def _forward(self, fwd: Callable[..., Any], *args: Any) -> Any:
        outer = _IN_FORWARD.get()
        try:
            _IN_FORWARD.set((*outer, self))
            pair = fwd(*args)
        finally:
            _IN_FORWARD.set(outer)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"the fwd of {self._name} must return a pair, (result, residuals)")
        return pair


def _copied(tree: Any) -> tuple[Any, list[Tensor]]:
    """The tree with a copy of each tensor, and those copies."""
    leaves, structure = trees.flatten(tree)
    leaves = [x.copy() if isinstance(x, Tensor) else x for x in leaves]
    return trees.unflatten(leaves, structure), [x for x in leaves if isinstance(x, Tensor)]


def _bound(copy: Tensor) -> History | None:
    """End its history, if it has one, in a mark of its own."""
    state = copy._cell.gradient
    if not isinstance(state, History):
        return None
    bounded = copy._cell.gradient = state._replace(graph=marks.mark(state.graph, object()))
    return bounded


def _graph_of(copy: Tensor) -> UOp:
    state = copy._cell.gradient
    return state.graph if isinstance(state, History) else copy._cell.version


def _reached_otherwise(outputs: Sequence[Tensor], bounds: Sequence[History]) -> list[UOp]:
    """The marks that the outputs depend on, other than through the arguments."""
    inside = {bound.graph for bound in bounds}
    graphs = [_graph_of(x) for x in outputs if x._cell.gradient is not None]
    found = []
    for node in UOp.sink(*graphs).toposort(lambda node: node not in inside):
        if not inside.isdisjoint(node.src):
            inside.add(node)
        elif marks.is_mark(node) and not isinstance(node.tag, Step):
            found.append(node)
    return found


def _record(
    rule: Given, operands: Sequence[UOp], outputs: Sequence[Tensor], sources: Sequence[History]
) -> None:
    if not sources:
        return
    depth = 1 + max(source.depth for source in sources)
    purposes = frozenset[Purpose]().union(*(source.purposes for source in sources))
    values = marks.with_rule(rule, operands, [x._cell.version for x in outputs])
    for x, value in zip(outputs, values, strict=True):
        if x.dtype.is_float:
            x._cell.gradient = History(marks.mark(value, Step(x.device, depth)), depth, purposes)
