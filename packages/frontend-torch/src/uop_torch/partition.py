"""Divides a joint graph into the forward graph and the backward one.

PyTorch's min-cut partitioner saves the fewest bytes, and computes pointwise values again. By itself
it would merge some random draws, and read arguments again after the forward graph has written them.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._functorch import config
from torch._functorch.compile_utils import rand_ops
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from uop_torch.layouts import free_layouts
from uop_torch.rules.table import arguments_of, written_by
from uop_torch.support import is_lowered, is_view


def partition(
    joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **rest: Any
) -> tuple[GraphModule, GraphModule]:
    with config.patch(cse=not any(map(_is_mergeable_draw, joint.graph.nodes))):
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **rest
        )
    # What the backward graph writes too must stay the caller's own tensor.
    written_later = {node.name for node in written_by(backward.graph)}
    written = {node for node in written_by(forward.graph) if node.name not in written_later}
    _save_old_contents(forward.graph, num_fwd_outputs, written)
    if all(is_lowered(node) for node in backward.graph.nodes if node.op == "call_function"):
        free_layouts(forward.graph, num_fwd_outputs)
    return forward, backward


def _is_mergeable_draw(node: Node) -> bool:
    """The partitioner knows only some random ops, and takes two of any other for one value."""
    op: Any = node.target
    if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
        return False
    named = zip(op._schema.arguments, arguments_of(node), strict=True)
    drops_nothing = any(argument.name == "dropout_p" and given == 0 for argument, given in named)
    return not drops_nothing and op.overloadpacket not in rand_ops


def _save_old_contents(graph: Graph, visible: int, written: set[Node]) -> None:
    """Save a copy of each output, after the first `visible`, that lies in a written argument."""
    output = graph.output_node()
    returned: Any = output.args[0]
    results = list(returned)
    for place, saved in enumerate(results[visible:], visible):
        base = saved
        while is_view(base):
            base = base.all_input_nodes[0]
        if base in written:
            with graph.inserting_before(output):
                results[place] = graph.call_function(torch.ops.aten.clone.default, (saved,))
            results[place].meta = saved.meta | {"val": saved.meta["val"].clone()}
    output.args = (tuple(results),)
