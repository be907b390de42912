"""Runs one model in uop and, in float64, in PyTorch, and compares values, gradients and state."""

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import uop


def examples(quick, slow=30):
    """Runs a test on a few drawn cases, and on many under the mark `slow`."""
    return pytest.mark.parametrize("count", [quick, pytest.param(slow, marks=pytest.mark.slow)])


def for_draws(count, check):
    """Calls `check(draw, rng)` on `count` cases, the same ones at each run."""
    seen = []

    @hypothesis.settings(
        max_examples=count + 1,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.data(), st.integers(0, 2**32))
    def run(data, seed):
        seen.append(seed)
        if seed or count > 5:  # The first case is always the smallest, and a short run skips it.
            check(data.draw, np.random.default_rng(seed))

    run()
    assert any(seen)


def to_torch(value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.tensor(value.astype(np.float64) if value.dtype.kind == "f" else value)


def to_uop(value):
    return uop.asarray(value) if isinstance(value, np.ndarray) else value


def assert_near(ours, theirs, what="", tolerance=2e-5):
    """Within a tolerance of each element, or of the largest, since sums cancel."""
    assert (ours is None) == (theirs is None), what
    if ours is not None:
        expected = theirs.detach().double().numpy()
        assert ours.shape == expected.shape, what
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        found = ours.numpy().astype(np.float64)
        np.testing.assert_allclose(found, expected, tolerance, tolerance * scale, err_msg=what)


def assert_same_state(ours, theirs, tolerance=2e-5):
    state, expected = ours.state_dict(), theirs.state_dict()
    assert list(state) == list(expected)
    for name in expected:
        assert_near(state[name], expected[name], name, tolerance)


def twins(make, rng):
    """`make(nn, convert)` in both libraries, with the same random weights."""
    ours, theirs = make(uop.nn, to_uop), make(torch.nn, to_torch).double()
    with torch.no_grad():
        for name, tensor in theirs.state_dict().items():
            if "running" in name or name in dict(theirs.named_parameters()):
                drawn = rng.uniform(0.5 if "var" in name else -1, 1, tensor.shape)
                tensor[...] = torch.tensor(drawn, dtype=torch.float32)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def compare(ours, theirs, inputs, rng, keywords=None, tolerance=2e-5):
    """The results, and the gradients of a random sum of them by each float input and parameter."""
    sides, weights = [], None
    for call, convert in ((theirs, to_torch), (ours, to_uop)):
        converted = {id(x): convert(x) for x in inputs}  # An input that is given twice is one.
        given = [converted[id(x)] for x in inputs]
        floats = [
            x.requires_grad_()
            for x, array in zip(given, inputs, strict=True)
            if isinstance(array, np.ndarray) and array.dtype.kind == "f"
        ]
        results = call(*given, **{key: convert(x) for key, x in (keywords or {}).items()})
        results = results if isinstance(results, tuple) else (results,)
        varying = [y for y in results if y is not None and y.requires_grad]
        weights = weights or [rng.standard_normal(tuple(y.shape), np.float32) for y in varying]
        sum((y * convert(w)).sum() for y, w in zip(varying, weights, strict=True)).backward()
        learnt = list(call.parameters()) if hasattr(call, "parameters") else []
        sides.append([*results, *(x.grad for x in floats + learnt)])
    for position, (expected, found) in enumerate(zip(*sides, strict=True)):
        assert_near(found, expected, f"result or gradient {position}", tolerance)
        assert found is None or not found.dtype.is_float or found.dtype == uop.float32
    if hasattr(ours, "state_dict"):
        assert_same_state(ours, theirs, tolerance)
