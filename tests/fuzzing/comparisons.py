"""Each function runs a text in uop and in its oracle, and asserts that they agree.

The oracle runs first. Whatever it raises becomes `UnsuitableError`, so any text may be tried.
"""

import contextlib
import re

import numpy as np

import uop
from fuzzing.references import STEP, ComplexStep, WideReference, smear
from fuzzing.smooth_kernels import SIZE
from support.differences import differences, weights_like
from support.fast_loops import random_loop_arguments
from uop_conformance.random_kernels import define, random_arguments
from uop_conformance.random_reference import (
    Program,
    UnsuitableError,
    is_float,
    largest,
    uop_names,
)


@contextlib.contextmanager
def _as_oracle():
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        raise UnsuitableError(repr(error)) from error


def _names():
    hints = {"stored": lambda x: x.contiguous(), "fused": lambda x: x.fuse()}
    return uop_names() | hints | {"smear": uop.kernel(smear)}


def _tensors(values):
    return [uop.asarray(x) if isinstance(x, np.ndarray) else x for x in values]


def _resized(text):
    """Texts in which one size has grown, wherever it is written. Some are no valid programs."""
    shapes = " ".join(re.findall(r"data\(\((.*?)\)", text))
    for size in dict.fromkeys(map(int, re.findall(r"\d+", shapes))):
        if size > 6:
            yield [re.sub(rf"(?<![\w.]){size}\b", str(size + more), text) for more in (3, 10)]


def _suitable(text, draw):
    with _as_oracle():
        program = Program(text, draw, WideReference())
        assert program.expected
    return program


def _calls(text, setup):
    """The program, and then as many as suit of the same with other data, and with other sizes."""
    programs = [_suitable(text, 0)]
    if setup.calls != "once":
        for draw in (1, 2, 3):  # From its third call, `jit` takes a shorter path.
            with contextlib.suppress(UnsuitableError):
                programs.append(_suitable(text, draw))
        for texts in _resized(text):
            with contextlib.suppress(UnsuitableError):
                return programs + [_suitable(other, 4) for other in texts]
    return programs


def _run_all(text, setup, function, check):
    programs, current = _calls(text, setup), None

    def call(*inputs):
        return function(current, inputs)

    with setup.applied():
        caller = uop.jit(call) if setup.calls == "jit" else call
        results = []
        for current in programs:
            results.append(caller(*_tensors(current.inputs.values())))
            uop.realize(*results[-1])
        # Only now, since a later call must not overwrite a result.
        for program, outputs in zip(programs, results, strict=True):
            check(program, [output.numpy() for output in outputs])


def compare_program(text, setup):
    _run_all(text, setup, lambda program, inputs: program.run(_names(), inputs), Program.check)


def _floats_in(program):
    arrays = enumerate(program.inputs.values())
    return [place for place, x in arrays if isinstance(x, np.ndarray) and is_float(x)]


def _weights(output):
    return np.random.default_rng(0).choice([-2, -1, 1, 3], output.shape).astype(output.dtype)


def _gradients(program, inputs):
    weights = [_weights(x) if is_float(x) else None for x, _ in program.expected]

    def loss(*inputs):
        pairs = zip(program.run(_names(), inputs), weights, strict=True)
        return sum(((x * uop.asarray(w)).sum() for x, w in pairs if w is not None), uop.zeros(()))

    return uop.grad(loss, argnums=_floats_in(program))(*inputs)


def _check_gradients(program, gradients):
    """Along a direction with no zeros, so that an error in any one element shows."""
    places = _floats_in(program)
    for place, gradient in zip(places, gradients, strict=True):
        inputs = [np.array(x) if isinstance(x, np.ndarray) else x for x in program.inputs.values()]
        assert (gradient.shape, gradient.dtype) == (inputs[place].shape, inputs[place].dtype)
        direction = np.random.default_rng(1).choice([-13, -11, -9, 8, 10, 15], gradient.shape)
        for other in places:
            step = 1j * STEP * direction if other == place else 0
            inputs[other] = np.array(inputs[other].astype(complex) + step)
        with _as_oracle():
            outputs = zip(program.run(ComplexStep().names(), inputs), program.expected, strict=True)
            wanted = (
                sum((x.imag * _weights(y)).sum() for x, (y, _) in outputs if is_float(y)) / STEP
            )
            assert np.isfinite(wanted)
        rounding = 256 * np.finfo(gradient.dtype).eps * max(largest(gradient), 1)
        is_exact = "near(" not in program.text and not (gradient % 1).any() and rounding < 32
        error = 1e-6 if is_exact else rounding * np.linalg.norm(direction)
        found = (gradient.astype(float) * direction).sum()
        name = list(program.inputs)[place]
        assert abs(found - wanted) <= error, f"by {name}: {found} is not within {error} of {wanted}"


def compare_gradient(text, setup):
    if not _floats_in(_suitable(text, 0)):
        raise UnsuitableError("no input is a float")
    _run_all(text, setup, _gradients, _check_gradients)


def _outcome(function, arguments):
    try:
        results = function(*arguments)
        return [np.asarray(x) for x in (*results, *arguments)]
    except IndexError:
        return None


def _compare_calls(text, setup, arguments_of):
    """Up to five calls that end well, and one that raises."""
    with _as_oracle():
        function, ends_well, raises = define(text), {}, {}
        # Seeds that are 3 apart give one layout, and so cost one compile.
        for seed in range(setup.arguments, setup.arguments + 60, 3):
            wanted = _outcome(function, arguments_of(seed))
            if wanted is None:
                raises = {seed: None}
            elif len(ends_well := ends_well | {seed: wanted}) == 5:
                break
    with setup.applied():
        kernel = uop.kernel(function)
        caller = uop.jit(kernel) if setup.calls == "jit" else kernel
        for seed, wanted in (raises | ends_well).items():
            arguments = arguments_of(seed)
            found = _outcome(caller, arguments if setup.calls == "once" else _tensors(arguments))
            if found is None or wanted is None:
                assert found is wanted, f"only {'Python' if found else 'uop'} raises IndexError"
                continue
            for number, (got, value) in enumerate(zip(found, wanted, strict=True)):
                np.testing.assert_array_equal(got, value, err_msg=f"value {number}, data {seed}")


def compare_kernel(text, setup):
    """It rounds, so its setup must have strict math."""
    _compare_calls(text, setup, random_arguments)


def compare_loop(text, setup):
    _compare_calls(text, setup, random_loop_arguments)


def compare_kernel_gradient(text, setup):
    weights, arrays = weights_like((2, SIZE)), np.random.default_rng(0).uniform(-1, 1, (2, SIZE))

    def loss_of(call):
        return lambda x, y: call(x, y) + (x * weights[0]).sum() + (y * weights[1]).sum()

    with _as_oracle():
        function = define(text)
        expected = differences(loss_of(function), arrays)
        nearby = differences(loss_of(function), arrays + 3e-6)
        assert np.allclose(expected, nearby, 1e-3, 1e-3), "a branch is within a step"
    with setup.applied():
        gradient = uop.grad(loss_of(uop.kernel(function)), argnums=(0, 1))
        found = (uop.jit(gradient) if setup.calls == "jit" else gradient)(*_tensors(arrays))
        np.testing.assert_allclose([x.numpy() for x in found], expected, 1e-6, 1e-6)
