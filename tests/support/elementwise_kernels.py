"""Maps an elementwise expression over arrays on `cpu`, after `decompose` and `late_rewrites`.

No other pass runs, so the number of lanes is the one that a test asks for.
"""

import numpy as np

from support.cpu_kernels import cpu, kernel, params, run
from uop.ir import UOp, loops, verify
from uop.plugins import PassContext
from uop.settings import Options
from uop_codegen.decompose import decompose
from uop_codegen.late import late_rewrites


def context_for(options=None):
    options = options or Options()
    return PassContext(cpu().describe(options), options)


def lowered(graph, options=None):
    context = context_for(options)
    return late_rewrites(decompose(graph, context), context)


def ops_in(*roots):
    return {node.op for node in UOp.sink(*roots).toposort()}


def mapping(build, inputs, lanes, options=None):
    """The kernel of `apply`, for inputs of whole vectors, and arrays for its outputs."""
    size = inputs[0].size
    i = loops.new_range(size // lanes)
    values = build(*[loops.load(x, i * lanes, lanes=lanes) for x in params(*inputs)])
    outputs = [np.zeros(size, value.dtype.numpy) for value in values]
    stored = loops.loop(
        i,
        params(*inputs, *outputs)[len(inputs) :],
        lambda *outs: [loops.store(out, i * lanes, x) for out, x in zip(outs, values, strict=True)],
    )
    graph = lowered(kernel(len(inputs) + len(outputs), *stored), options)
    verify(graph)
    return graph, outputs


def apply(build, *inputs, lanes=1, options=None):
    """`build` takes a node for each input and gives a list of nodes. An array for each of those."""
    count = inputs[0].size
    inputs = [np.resize(x, -(-count // lanes) * lanes) for x in inputs]
    graph, outputs = mapping(build, inputs, lanes, options)
    run(graph, [*inputs, *outputs], options=options)
    return [output[:count] for output in outputs]
