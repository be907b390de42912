"""The table of rules, and what they share.

A rule takes a `Call` and then every argument of the op's schema, in order, with graphs for tensors
and Python's numbers for sizes. PyTorch has checked them. Its results are cast to the traced dtypes,
so a rule may compute halves in float32 and leave the rounding to its caller.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch.fx import Graph, Node

from uop.dtypes import DType, Scalar, widened
from uop.ir import Fault, Ops, UOp, tensors
from uop.ir.args import Origin
from uop.runtime.driver import placeholder
from uop_autodiff import vjp
from uop_tensor.shapes import broadcast
from uop_torch.sharing import DTYPES

Build = TypeVar("Build", bound=Callable[..., Any])
Operand = UOp | Scalar
Dims = int | Sequence[int] | None
WRITE = torch.ops.aten.copy_.default
"""The op that writes an argument. It comes after all that reads."""
_FRAME = re.compile(r'File "(.*)", line (\d+)')


class Rule(NamedTuple):
    build: Callable[..., Any]
    accepts: Callable[[Node], bool]


RULES: dict[Any, Rule] = {}


def rule(names: str, only_if: Callable[[Node], bool] = lambda _: True) -> Callable[[Build], Build]:
    """Register a function for ATen's overloads. A name with no dot is the default overload."""

    def register(build: Build) -> Build:
        for name in names.split():
            space, _, rest = name.rpartition("::")
            packet, _, overload = rest.partition(".")
            op = getattr(
                getattr(getattr(torch.ops, space or "aten"), packet), overload or "default"
            )
            assert op not in RULES, name
            RULES[op] = Rule(build, only_if)
        return build

    return register


def written_by(graph: Graph) -> list[Node]:
    """The arguments that a graph writes."""
    writes = graph.find_nodes(op="call_function", target=WRITE)
    return [node.all_input_nodes[0] for node in writes]


def arguments_of(node: Node) -> list[Any]:
    op: Any = node.target
    rest = op._schema.arguments[len(node.args) :]
    return [*node.args, *[node.kwargs.get(x.name, x.default_value) for x in rest]]


@dataclass
class Draws:
    """The random numbers of one run: a key, and how many of its counters have been used."""

    key: UOp
    count: int = 0


class Call(NamedTuple):
    node: Node
    draws: Draws
    device: str

    @property
    def dtype(self) -> DType:
        """That of the first result."""
        traced = self.node.meta["val"]
        return DTYPES[(traced[0] if isinstance(traced, list | tuple) else traced).dtype]

    @property
    def wide(self) -> DType:
        """What the first result is computed in."""
        return widened(self.dtype)

    def operand(self, x: Operand) -> UOp:
        """`x` as PyTorch's kernels read it: rounded to the result's dtype, and then widened."""
        return wide(typed(x, self.dtype))

    def factor(self, x: Operand) -> UOp:
        """An operand, but for a number or a 0-d tensor, which is not rounded to a half."""
        return self.operand(x) if isinstance(x, UOp) and x.shape else typed(x, self.wide)

    def checked(self, x: UOp, ok: UOp, error: str, message: str) -> UOp:
        """`x`, and an error on the model's line unless all of `ok` is true."""
        if ok.bounds.low:
            return x
        node = tensors.check(x, all_of(ok), Fault(error, f"{self.node.target}: {message}"))
        if frames := _FRAME.findall(self.node.meta.get("stack_trace") or ""):
            node.origin = Origin(frames[-1][0], int(frames[-1][1]))
        return node


def sizes(x: UOp) -> tuple[int, ...]:
    """Every size is a plain number, since a graph is lowered for one signature."""
    return cast(tuple[int, ...], x.shape)


def typed(x: Operand, dtype: DType) -> UOp:
    return x.cast(dtype) if isinstance(x, UOp) else UOp.const(x, dtype)


def wide(x: UOp) -> UOp:
    return x.cast(widened(x.dtype))


def together(dtype: DType, *operands: Operand) -> Sequence[UOp]:
    """Operands in one dtype, each in their common shape or 0-d."""
    return broadcast([typed(x, dtype) for x in operands], "an ATen op")


def axis_of(x: UOp, dim: int) -> int:
    return dim % max(len(x.shape), 1)


def axes_of(x: UOp, dims: Dims) -> tuple[int, ...]:
    """No axes stand for all of them, and a 0-d tensor takes the axis 0 without having it."""
    given = [dims] if isinstance(dims, int) else dims
    if not given or not x.shape:
        return tuple(range(len(x.shape)))
    return tuple(sorted(axis_of(x, dim) for dim in given))


def spread(reduced: UOp, axes: Sequence[int], like: UOp) -> UOp:
    """A value that lacks some axes of `like`, or has them with the size 1, repeated over them."""
    kept = [1 if axis in axes else size for axis, size in enumerate(like.shape)]
    return tensors.expand(tensors.reshape(reduced, kept), like.shape)


def total(x: UOp, axes: Sequence[int]) -> UOp:
    return tensors.reduce(x, Ops.ADD, axes)


def all_of(flags: UOp) -> UOp:
    return tensors.reduce(flags, Ops.AND, range(len(flags.shape)))


def permuted(x: UOp, order: Sequence[int]) -> UOp:
    """Permutations are merged, and one that moves only axes of size 1 is a reshape."""
    if x.op is Ops.PERMUTE:
        x, order = x.src[0], [x.arg[axis] for axis in order]
    long = [axis for axis in order if x.shape[axis] != 1]
    if long == sorted(long):
        return tensors.reshape(x, [x.shape[axis] for axis in order])
    return tensors.permute(x, order)


def swapped(x: UOp, first: int = -2, second: int = -1) -> UOp:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return permuted(x, order)


def at_least_1d(x: UOp) -> UOp:
    return x if x.shape else tensors.reshape(x, (1,))


def wanted(gradients: Sequence[UOp], mask: Sequence[bool]) -> list[UOp | None]:
    return [x if is_wanted else None for x, is_wanted in zip(gradients, mask, strict=True)]


def transposed(linear: Callable[[UOp], UOp], x: UOp, grad: UOp) -> UOp:
    """The gradient of a linear function, which needs only the shape of its argument."""
    grad = wide(grad)
    unknown = placeholder(grad.dtype, [tensors.product(x.shape)], "cpu")
    (found,) = vjp([linear(tensors.reshape(unknown, x.shape))], [grad], [unknown])
    assert found is not None
    return tensors.reshape(found, x.shape)
