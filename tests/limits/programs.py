"""Programs of many shapes, whose work grows in proportion to one number.

Each runs to its result. `PROGRAMS` gives it with a size at which ten times the work takes a second
or so. Tensor programs are traced with `jit`, so that no chain is cut by being realized on the way.
"""

import functools
import itertools
import linecache
import operator
import tempfile
from pathlib import Path

import numpy as np

import uop
from uop.ir import UOp, load_pyrender, pyrender, simplify

PROGRAMS = {}
_sources = itertools.count()


def program(size):
    def register(function):
        PROGRAMS[function.__name__] = function, size
        return function

    return register


def data(*shape):
    return uop.asarray(np.linspace(0.5, 1, np.prod(shape), dtype=np.float32).reshape(shape))


def tensor_program(size, shape=lambda n: (16,)):
    """Registers `function(x, n)`, and its gradient."""

    def register(function):
        def forward(n):
            uop.jit(lambda x: function(x, n))(data(*shape(n))).numpy()

        def backward(n):
            gradient = uop.grad(lambda x: uop.sum(function(x, n) ** 2))
            uop.jit(gradient)(data(*shape(n))).numpy()

        PROGRAMS[function.__name__] = forward, size
        PROGRAMS[f"{function.__name__}_gradient"] = backward, size // 2
        return function

    return register


def rows(n):
    return n, 4


@tensor_program(100)
def chain(x, n):
    for step in range(n):
        x = x * x + step
    return x


@tensor_program(30, lambda n: (4, 16))
def chain_of_reductions(x, n):
    for _ in range(n):
        x = x / x.sum(axis=1, keepdims=True)
    return x


@tensor_program(20, lambda n: (8, 8))
def chain_of_products(x, n):
    y = x
    for _ in range(n):
        y = y @ x
    return y


@tensor_program(60)
def fan_out_and_in(x, n):
    return functools.reduce(operator.add, (x * (k + 2) for k in range(n)))


@tensor_program(30, rows)
def sum_of_rows(x, n):
    return functools.reduce(operator.add, (x[k] for k in range(n)))


@tensor_program(30)
def concatenation(x, n):
    return uop.concat([x + k for k in range(n)])


@tensor_program(30, rows)
def stack_of_rows(x, n):
    return uop.stack([row * 2 for row in uop.unstack(x)])


@tensor_program(16, lambda n: (4,))
def growing_concatenation(x, n):
    y = x
    for k in range(n):
        y = uop.concat([y, x + k])
    return y


@tensor_program(30, lambda n: (6, 10))
def deep_views(x, n):
    for _ in range(n):
        x = x.T.reshape(6, 10)[::-1]
    return x + 1


@tensor_program(30, lambda n: (n + 8,))
def shrinking_slices(x, n):
    for _ in range(n):
        x = x[1:] + 1
    return x


@tensor_program(20, lambda n: (n + 8,))
def stencils(x, n):
    for _ in range(n):
        x = x[1:] + x[:-1]
    return x


@tensor_program(20, lambda n: (4, 4))
def diamonds(x, n):
    for _ in range(n):
        x = x + x.T * x[::-1]
    return x


@tensor_program(10)
def rolls(x, n):
    for _ in range(n):
        x = uop.roll(x, 1) + x
    return x


@tensor_program(20, rows)
def writes_to_slices(x, n):
    y = uop.zeros_like(x)
    for k in range(n):
        y[k] = x[k] * 2
    return y


@tensor_program(16, rows)
def recurrence_in_place(x, n):
    y = x + 1
    for k in range(1, n):
        y[k] += y[k - 1]
    return y


@tensor_program(16)
def gathers(x, n):
    order = uop.asarray(np.arange(16)[::-1].copy())
    for _ in range(n):
        x = x[order] + 1
    return x


@tensor_program(20)
def selections(x, n):
    y = x
    for k in range(n):
        y = uop.where(x > k / n, x * k, y)
    return y


@program(50)
def many_inputs(n):
    uop.jit(sum)([data(16) for _ in range(n)]).numpy()


@program(50)
def many_outputs(n):
    x = data(16)
    uop.realize(*[x + k for k in range(n)])


@program(20)
def many_shapes(n):
    uop.realize(*[data(k + 1) + 1 for k in range(n)])


@program(1000)
def lazy_chain(n):
    x = data(16)
    for _ in range(n):
        x = x + 1
    x.numpy()


@program(300)
def lazy_writes(n):
    x = data(n)
    for k in range(n):
        x[k] = k
    x.numpy()


@program(400)
def recorded_chain(n):
    y = x = uop.asarray(np.ones(4, np.float32), requires_grad=True)
    for _ in range(n):
        y = y * x
    y.sum().backward()
    x.grad.numpy()


@program(10)
def many_parameters(n):
    weights = [uop.asarray(np.ones(4, np.float32), requires_grad=True) for _ in range(n)]
    optimizer = uop.optim.Adam(weights)
    sum(w.sum() for w in weights).backward()
    optimizer.step()
    uop.realize(*weights)


@program(500)
def many_tensors_in_a_file(n):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "many.safetensors")
        uop.save({"layers": [{"weight": data(4)} for _ in range(n)]}, path)
        assert len(uop.load(path)["layers"]) == n


@program(300)
def long_index_as_text(n):
    total = UOp.variable("i", 0, 99)
    for k in range(n):
        total = (total + UOp.variable(f"v{k}", 0, 9)) * 3 % 1000
    assert load_pyrender(pyrender(simplify(total))) is simplify(total)


def kernel_from(lines, parameters="x, out"):
    """The kernel with this body. Lines before a `None` define other functions."""
    before = lines[: lines.index(None)] if None in lines else []
    body = [f" {line}" for line in lines[len(before) :] if line is not None]
    text = "\n".join([*before, "@uop.kernel", f"def grown({parameters}):", *body, ""])
    name = f"<grown kernel {next(_sources)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    namespace = {"uop": uop, "np": np, "__name__": __name__}
    exec(compile(text, name, "exec"), namespace)
    return namespace["grown"]


def kernel_program(size):
    """Registers the kernel whose body is `lines(n)`, and its gradient."""

    def register(lines):
        def forward(n):
            kernel_from(lines(n))(np.ones(100, np.float32), np.zeros(100, np.float32))

        def backward(n):
            kernel = kernel_from(lines(n))

            def loss(x):
                out = uop.zeros_like(x)
                kernel(x, out)
                return out.sum()

            uop.grad(loss)(data(100)).numpy()

        PROGRAMS[lines.__name__] = forward, size
        PROGRAMS[f"{lines.__name__}_gradient"] = backward, size // 2
        return lines

    return register


def in_parallel(lines):
    return [
        "for i in uop.parallel(len(x)):",
        *(f" {x}" for x in ["v = x[i]", *lines, "out[i] = v"]),
    ]


@kernel_program(60)
def kernel_arithmetic(n):
    return in_parallel([f"v = v * v + {k}" for k in range(n)])


@kernel_program(20)
def kernel_accesses(n):
    return [f"out[{k % 97}] += x[{k * 7 % 89}] * out[{k * 3 % 83}]" for k in range(n)]


@kernel_program(16)
def kernel_computed_indices(n):
    steps = [f"j = (j * 5 + {k}) % 97; out[j] += x[j]" for k in range(n)]
    return ["j = int(x[0])", *steps]


@kernel_program(20)
def kernel_branches(n):
    return in_parallel([f"if v > {k}: v = v * x[i] - {k}" for k in range(n)])


@kernel_program(10)
def kernel_guarded_stores(n):
    return [f"if x[{k % 97}] > {k}: out[{k % 89}] = x[{k % 83}]" for k in range(n)]


@kernel_program(10)
def kernel_early_returns(n):
    return [f"if x[{k % 97}] > {k}: out[0] = x[{k % 83}]; return" for k in range(n)]


@kernel_program(8)
def kernel_deep_branches(n):
    return in_parallel([f"{' ' * k}{x}" for k in range(n) for x in (f"if v > {k}:", " v *= x[i]")])


@kernel_program(8)
def kernel_else_if(n):
    return in_parallel([f"{'el' * (k > 0)}if v < {k}: v *= {k + 2}" for k in range(n)])


@kernel_program(4)
def kernel_loops(n):
    return [f"for i in range(len(x)): out[i] += x[i] * out[i - {k % 7}]" for k in range(n)]


@kernel_program(4)
def kernel_parallel_loops(n):
    return [f"for i in uop.parallel(len(x)): out[i] += x[i - {k % 7}] * {k}" for k in range(n)]


@kernel_program(20)
def kernel_carried_variables(n):
    names = [f"v{k}" for k in range(n + 1)]
    steps = [f" {a} = {b} + x[i]" for a, b in itertools.pairwise(names)]
    return [*(f"{x} = 0" for x in names), "for i in range(len(x)):", *steps, "out[0] = v0"]


@kernel_program(20)
def kernel_calls(n):
    helper = ["def step(v, k):", " return v * v if v < k else v - k", None]
    return helper + in_parallel([f"v = step(v, {k})" for k in range(n)])


@program(20)
def kernel_arguments(n):
    names = [f"x{k}" for k in range(n)]
    lines = ["for i in uop.parallel(len(x0)):", *(f" x0[i] += {x}[i]" for x in names)]
    kernel_from(lines, ", ".join(names))(*[np.ones(100, np.float32) for _ in names])


@program(30)
def chain_of_kernel_calls(n):
    kernel, x = kernel_from(["out[0] += x[1] * x[0]"]), data(4)
    for _ in range(n):
        kernel(x, x := x + 1)
    x.numpy()
