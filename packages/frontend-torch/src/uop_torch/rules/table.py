"""The table of rules.

A rule takes a `Call` and then every argument of the op's schema, in order, with graphs for tensors
and Python's numbers for sizes. PyTorch has checked them. Its results are cast to the traced dtypes,
so a rule may compute halves in float32 and leave the rounding to its caller.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch.fx import Graph, Node

from uop.dtypes import DType, widened
from uop.ir import Fault, UOp, tensors
from uop.ir.args import Origin
from uop_torch.rules.operands import Operand, all_of, typed, wide
from uop_torch.sharing import DTYPES

Build = TypeVar("Build", bound=Callable[..., Any])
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
