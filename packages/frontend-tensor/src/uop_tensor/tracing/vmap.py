"""`vmap`: a function is traced for one example, and its graph is rewritten for the batch."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from uop import dtypes
from uop.errors import ShapeError, TraceError
from uop.ir import Ops, UOp, tensors
from uop.ir.node import Dim, as_node
from uop.ir.tensors import unshaped
from uop.runtime import driver
from uop_autodiff.batching import Batch, rows_of
from uop_tensor import shapes, views
from uop_tensor.cells import Cell, are_apart, stand_in
from uop_tensor.gradients import history
from uop_tensor.gradients.history import RECORDING, Lost
from uop_tensor.graphs.promotion import WEAK_TYPES
from uop_tensor.operands import device_among
from uop_tensor.tensor import Tensor, as_tensor, from_cell
from uop_tensor.tracing import trees
from uop_tensor.tracing.closures import Closure, Output, apply_outside, close, traced_by


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `function` to each slice of its arguments, and stacks the results.

    `in_axes` is the axis to map over, or `None` for none: one for all positional arguments, or
    nested as they are. Keyword arguments are mapped over axis 0. `out_axes` places the results'.
    """
    if not callable(function):
        raise TypeError(f"vmap takes a function, not {type(function).__name__}")
    given = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        axes = trees.spread(given, args, "in_axes") + trees.spread(0, kwargs, "in_axes")
        near = device_among(leaves)
        batches = {
            n: _moved(as_tensor(leaf, near), axis, 0, "in_axes")
            for n, (leaf, axis) in enumerate(zip(leaves, axes, strict=True))
            if axis is not None and leaf is not None
        }
        size = _common_size(list(batches.values()))
        copies = [x._map(tensors.reshape, (size, *x._dims[1:]))._cell for x in batches.values()]
        with traced_by("vmap") as trace:
            for n, copy in zip(batches, copies, strict=True):
                example = stand_in(trace, copy, copy.version.shape[1:])
                example.is_writable = isinstance(leaves[n], Tensor)
                leaves[n] = from_cell(example)
            args, kwargs = trees.unflatten(leaves, structure)
            result = function(*args, **kwargs)
            results, structure = trees.flatten(result)
            axes = trees.spread(out_axes, result, "out_axes")
            made = {
                n: as_tensor(x, near).copy()._cell
                for n, (x, axis) in enumerate(zip(results, axes, strict=True))
                if isinstance(x, Tensor) or (axis is not None and _is_data(x))
            }
            closure = close(trace, list(made.values()))
        bases = [x._cell.current() for x in batches.values()]
        _require_no_aliases(closure, [*bases, *list(trace.parameters)[len(bases) :]])
        closure = _batched(closure, copies, size, [axes[n] is not None for n in made])
        for n, cell in zip(made, apply_outside(closure, trace), strict=True):
            x = from_cell(cell)
            results[n] = x if axes[n] is None else _moved(x, 0, axes[n], "out_axes")
        for slot, batch in enumerate(batches.values()):
            if slot in closure.written:
                is_lost = isinstance(copies[slot].gradient, Lost)
                with history.recording(RECORDING.get() and not is_lost):
                    batch[...] = from_cell(copies[slot])
        return trees.unflatten(results, structure)

    return mapped


def _is_data(x: Any) -> bool:
    return type(x) in WEAK_TYPES or hasattr(x, "__array__")


def _moved(x: Tensor, source: Any, target: Any, name: str) -> Tensor:
    source, target = (shapes.parse_axis(n, x._dims, f"vmap's {name}") for n in (source, target))
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    return x if source == target else x._moved(views.permuted(x._dims, order, "vmap"))


def _common_size(batches: Sequence[Tensor]) -> Dim:
    if not batches:
        raise ShapeError("vmap needs an argument to map over, but in_axes leaves none")
    size = batches[0]._dims[0]
    if any(x.shape[0] != batches[0].shape[0] for x in batches[1:]):
        sizes = ", ".join(str(x.shape[0]) for x in batches)
        raise ShapeError(
            f"vmap maps over axes of one size, not of {sizes}. Give in_axes a None for an "
            "argument that every example shares."
        )
    return size


def _require_no_aliases(closure: Closure, bases: Sequence[Cell]) -> None:
    uses, written = Counter(bases), [bases[slot] for slot in closure.written]
    if any(uses[cell] > 1 for cell in written) or not are_apart(written, bases):
        raise TraceError(
            "a function under vmap wrote to a tensor that it also reaches in another way, so the "
            "examples would depend on each other. Pass a .copy() of it."
        )


def _batched(closure: Closure, copies: Sequence[Cell], size: Dim, stacks: list[bool]) -> Closure:
    """The first parameters become batches like `copies`, as do the results that `stacks` says."""
    batches = [driver.placeholder(x.version.dtype, x.version.shape, x.device) for x in copies]
    inputs = dict(zip(closure.inputs, map(rows_of, batches), strict=False))
    outputs, ends = list(closure.outputs), {}
    for place in _random_counts(closure):
        count, after = closure.inputs[closure.written[place]], outputs[place]
        start = tensors.reshape(count, ())
        drawn = after.version - start
        inputs[count] = rows_of(start + tensors.iota(size).cast(count.dtype) * drawn)
        ends[place] = after._replace(version=start + as_node(size).cast(count.dtype) * drawn)
    batch = Batch(closure.graphs, inputs, size)
    stacks = [slot < len(copies) for slot in closure.written] + stacks
    for place, (version, graph, device) in enumerate(outputs):
        if place not in ends and not stacks[place] and batch.varies(version):
            raise _differs(is_result=place >= len(closure.written))
        find = batch.whole if stacks[place] else batch.of
        outputs[place] = Output(find(version), None if graph is None else find(graph), device)
    return Closure(
        [*map(unshaped, batches), *closure.inputs[len(batches) :]],
        closure.written,
        [ends.get(place, output) for place, output in enumerate(outputs)],
    )


def _random_counts(closure: Closure) -> list[int]:
    """The outputs that count random draws. Each example starts where the one before would end."""
    draws = [node for node in UOp.sink(*closure.graphs).toposort() if node.op is Ops.THREEFRY]
    counts, keys = (set(UOp.sink(*[x.src[n] for x in draws]).toposort()) for n in range(2))
    words = {
        place: closure.inputs[slot]
        for place, slot in enumerate(closure.written)
        if closure.inputs[slot].dtype is dtypes.uint64 and not closure.outputs[place].version.shape
    }
    if not keys.isdisjoint(words.values()):
        raise TraceError("a function under vmap cannot draw and then seed. Seed before the call.")
    return [place for place, word in words.items() if word in counts]


def _differs(is_result: bool) -> Exception:
    if is_result:
        return ShapeError("out_axes has None for a result that differs between examples")
    return TraceError(
        "a function under vmap wrote a value that differs between examples into a tensor that "
        "they all share. Map over that tensor too, or return the value."
    )
