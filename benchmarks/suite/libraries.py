"""How each library runs a program: a call that returns once its result is ready.

A library is imported only when asked for, so that a process holds no more than one.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from suite.programs import common
from suite.row import Form, Row

Function = Callable[..., Any]


class Job(NamedTuple):
    """What a library needs of a row."""

    program: str
    form: Form
    settings: Mapping[str, Any]
    out: tuple[tuple[int, ...], str] | None
    inputs: Sequence[Any]

    @classmethod
    def of(cls, row: Row, inputs: Sequence[Any]) -> Job:
        return cls(row.program, row.form, dict(row.settings), row.out, inputs)


def as_arrays(result: Any) -> list[Any]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [np.asarray(x.numpy() if hasattr(x, "numpy") else x) for x in parts]


class Contender(NamedTuple):
    call: Callable[[], Any]
    read: Callable[[Any], list[Any]] = as_arrays
    """From what the call returns to NumPy's arrays."""


def _programs(name: str) -> Any:
    return importlib.import_module(f"suite.programs.{name}")


def array_program(library: str, job: Job) -> Function:
    """One that has the keyword `shape` is told the shape of its result."""
    function = getattr(_programs(f"{library}_arrays"), job.program, None)
    function, settings = function or getattr(common, job.program), dict(job.settings)
    if job.out and "shape" in inspect.signature(function).parameters:
        settings["shape"] = job.out[0]
    return partial(function, **settings) if settings else function


def _kernel(library: str, job: Job) -> Contender:
    kernel = getattr(_programs(f"{library}_kernels"), job.program)
    arguments = (*map(np.copy, job.inputs), *job.settings.values())
    if job.out is None:
        return Contender(partial(kernel, *arguments))
    out = np.zeros(*job.out)
    return Contender(partial(kernel, out, *arguments), lambda _: [out])


def _numpy(job: Job) -> Contender:
    return Contender(partial(array_program("numpy", job), *map(np.copy, job.inputs)))


def in_uop(job: Job) -> Contender:
    import uop

    if job.form == "kernel":
        return _kernel("uop", job)
    if job.form == "model":
        return Contender(getattr(_programs("uop_models"), job.program)(*job.inputs, **job.settings))
    function = program = array_program("uop", job)
    inputs = [uop.asarray(x) for x in job.inputs]
    if job.form == "gradient":
        differentiated = tuple(range(len(inputs) - 1))
        function = uop.grad(lambda *xs: (program(*xs[:-1]) * xs[-1]).sum(), differentiated)
    if job.form != "eager":
        function = uop.jit(function)

    def call() -> Any:
        result = function(*inputs)
        if type(result) is not tuple:
            return result.realize()
        uop.realize(*result)
        return result

    return Contender(call)


def _torch(job: Job, *, is_compiled: bool) -> Contender:
    import torch

    def wrap(function: Function, *, freezing: bool = False) -> Function:
        if not is_compiled:
            return function
        torch.compiler.reset()  # Or a function that meets a second shape is compiled for any.
        importlib.import_module("torch._inductor.config").freezing = freezing
        return torch.compile(function)

    if job.form == "model":
        build = getattr(_programs("torch_models"), job.program)
        return Contender(build(wrap, *job.inputs, **job.settings))
    function, inputs = wrap(array_program("torch", job)), [torch.tensor(x) for x in job.inputs]
    if job.form != "gradient":
        return Contender(partial(function, *inputs))
    leaves = [x.requires_grad_() for x in inputs[:-1]]
    return Contender(lambda: torch.autograd.grad(function(*leaves), leaves, inputs[-1]))


def _jax(job: Job) -> Contender:
    import jax

    program = array_program("jax", job)
    function, arrays, read = program, job.inputs, as_arrays
    if job.form == "gradient":

        def function(*xs: Any) -> Any:
            return jax.vjp(program, *xs[:-1])[1](xs[-1])

    if layouts := _programs("jax_arrays").LAYOUTS.get(job.program):
        arrays = [x.transpose(axes) for x, axes in zip(arrays, layouts, strict=False)]
        returned = layouts[:-1] if job.form == "gradient" else layouts[-1:]

        def read(result: Any) -> list[Any]:
            parts = zip(as_arrays(result), returned, strict=True)
            return [x.transpose(np.argsort(axes)) for x, axes in parts]

    inputs = jax.block_until_ready([jax.device_put(x.copy()) for x in arrays])
    compiled = jax.jit(function)

    def call() -> Any:
        result = compiled(*inputs)
        if type(result) is tuple:
            return jax.block_until_ready(result)
        return result.block_until_ready()

    return Contender(call, read)


def in_tinygrad(job: Job, device: str = "CPU") -> Contender:
    import tinygrad

    program = array_program("tinygrad", job)
    inputs = [tinygrad.Tensor(x.copy(), device=device).realize() for x in job.inputs]

    def realized(*xs: Any) -> Any:
        if job.form != "gradient":
            return program(*xs).realize()
        gradients = program(*xs[:-1]).gradient(*xs[:-1], gradient=xs[-1])
        tinygrad.Tensor.realize(*gradients)
        return gradients

    function = realized if job.form == "eager" else tinygrad.TinyJit(realized)
    synchronize = tinygrad.Device[device].synchronize

    def call() -> Any:
        result = function(*inputs)
        synchronize()
        return result

    return Contender(call)


CONTENDERS: dict[str, Callable[[Job], Contender]] = {
    "uop": in_uop,
    "numpy": _numpy,
    "torch": partial(_torch, is_compiled=False),
    "compiled": partial(_torch, is_compiled=True),
    "jax": _jax,
    "tinygrad": in_tinygrad,
    "numba": partial(_kernel, "numba"),
    "taichi": partial(_kernel, "taichi"),
}
