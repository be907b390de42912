"""`grad`, `value_and_grad` and `no_grad`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator, Sequence
from contextlib import ContextDecorator
from contextvars import Token
from typing import Any, TypeVar, cast

from uop.errors import DTypeError, ShapeError
from uop.ir import UOp, tensors
from uop_autodiff.marks import mark, values_of
from uop_tensor.cells import Cell, new_cell
from uop_tensor.gradients import history, sweep
from uop_tensor.gradients.history import RECORDING, History, Purpose, Step
from uop_tensor.tensor import Tensor, as_tensor, from_cell
from uop_tensor.tracing import trees

Function = TypeVar("Function", bound=Callable[..., Any])


class no_grad(ContextDecorator):  # noqa: N801
    """A block or a decorator, in which nothing is recorded and leaves may be written."""

    def __init__(self) -> None:
        self._tokens: list[Token[bool]] = []

    def _recreate_cm(self) -> no_grad:
        return no_grad()  # A decorated function may run in several threads.

    def __call__(self, function: Function) -> Function:
        if not inspect.isgeneratorfunction(function):
            return super().__call__(function)

        @functools.wraps(function)
        def unrecorded(*args: Any, **kwargs: Any) -> Any:
            return (yield from _resumed_unrecorded(function(*args, **kwargs)))

        return cast("Function", unrecorded)

    def __enter__(self) -> None:
        self._tokens.append(RECORDING.set(False))

    def __exit__(self, *error: object) -> None:
        RECORDING.reset(self._tokens.pop())


def _resumed_unrecorded(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Between its items, the caller's own mode holds."""
    resume: Callable[[], Any] = generator.__next__
    while True:
        try:
            with no_grad():
                item = resume()
        except StopIteration as end:
            return end.value
        try:
            resume = functools.partial(generator.send, (yield item))
        except BaseException as error:  # noqa: BLE001 (it is thrown in)
            resume = functools.partial(generator.throw, error)


class _Input:
    """The tag of one tensor that a call of `grad` differentiates by."""

    def __init__(self, device: str) -> None:
        self.device = device


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns the 0-d result of `function`, and its gradient.

    The gradient is by the argument at `argnums`, and nests as that does. A sequence of positions
    gives a tuple. `function` gets copies of those arguments, and may write to them. With
    `has_aux` it returns a pair, and the value is that pair, of which the first is differentiated.
    """
    if not callable(function):
        raise TypeError(f"a gradient is taken of a function, not of {type(function).__name__}")
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    name = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        chosen = {n % len(args) for n in positions if -len(args) <= n < len(args)}
        if len(chosen) != len(positions):
            raise TypeError(
                f"argnums={argnums} must name distinct positional arguments, but {name} was "
                f"called with {len(args)}"
            )
        leaves, structure = trees.flatten(tuple(args[position] for position in positions))
        purpose, arguments = Purpose(), list(args)
        try:
            inputs = [_input(leaf, purpose, name) for leaf in leaves]
            copies = trees.unflatten([copy for copy, _ in inputs], structure)
            for position, copy in zip(positions, copies, strict=True):
                arguments[position] = copy
            with history.recording(True):
                result = function(*arguments, **kwargs)
                first, aux = _pair(result, name) if has_aux else (result, None)
                value = _scalar(first, name).copy()
            extras, nesting = trees.flatten(aux)
            extras = [x.copy() if isinstance(x, Tensor) else x for x in extras]
        finally:
            purpose.is_open = False
        beside = [x._cell for x in extras if isinstance(x, Tensor)]
        gradients = _gradients(value, purpose, [node for _, node in inputs], beside)
        found = trees.unflatten(gradients, structure)
        result = (value, trees.unflatten(extras, nesting)) if has_aux else value
        return result, found[0] if isinstance(argnums, int) else found

    return differentiated


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of `function`, as `value_and_grad` describes it.

    With `has_aux`, it returns the gradient and the second of the pair that `function` returns.
    """
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def _input(leaf: Any, purpose: Purpose, name: str) -> tuple[Tensor, UOp]:
    """A copy of an argument, and the mark that stands for it in histories."""
    copy = as_tensor(leaf).copy()
    if not copy.dtype.is_float:
        raise DTypeError(
            f"a gradient is taken by floats, but {name} was given {copy.dtype} of shape "
            f"{copy.shape}. Cast it with astype, or leave it out of argnums."
        )
    cell = copy._cell
    outer = history.history_of(cell) or History(cell.version, 0, frozenset())
    node = mark(outer.graph, _Input(cell.device))
    cell.gradient = History(node, outer.depth, outer.purposes | {purpose})
    return copy, node


def _pair(result: Any, name: str) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"with has_aux, {name} must return a pair, not {type(result).__name__}")
    return result[0], result[1]


def _scalar(result: Any, name: str) -> Tensor:
    if not isinstance(result, Tensor):
        hint = ". For a pair, pass has_aux=True." if isinstance(result, tuple) else ""
        raise TypeError(f"{name} must return a 0-d tensor, not {type(result).__name__}{hint}")
    if result.ndim:
        raise ShapeError(
            f"{name} must return a 0-d tensor, not one of shape {result.shape}. Sum it?"
        )
    if not result.dtype.is_float:
        raise DTypeError(f"{name} must return a float, not {result.dtype}")
    return result


def _gradients(
    value: Tensor, purpose: Purpose, inputs: Sequence[UOp], beside: Sequence[Cell]
) -> list[Tensor]:
    """They have a history in turn, if an outer `grad` or a later `backward` can need one."""
    recorded = value._cell.gradient
    if not RECORDING.get():
        value._cell.gradient = None
    outer = history.history_of(value._cell)
    totals: dict[object, UOp] = {}
    if isinstance(recorded, History):
        tags, seed = {node.tag for node in inputs}, UOp.const(1, value.dtype)
        found = sweep.gradients(recorded, seed, purpose, tags.__contains__, may_cut=outer is None)
        totals = {node.tag: total for node, total in found.items()}
    graphs = [totals.get(x.tag, tensors.zeros_like(x)) for x in inputs]
    cells = []
    for node, graph, version in zip(inputs, graphs, values_of(graphs), strict=True):
        cells.append(cell := new_cell(version, node.tag.device))
        if outer is not None:
            cell.gradient = outer._replace(graph=mark(graph, Step(cell.device, outer.depth)))
    if outer is None or outer.purposes & {history.BACKWARD}:
        sweep.realize_together([value._cell, *beside, *cells])
    return [from_cell(cell) for cell in cells]
