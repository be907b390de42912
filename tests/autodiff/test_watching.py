"""Objects with mutable state under `jit`: guards, run-time numbers, and state made in a trace."""

import numpy as np
import pytest

import uop
from uop_tensor.tracing.watching import Watched, live, lookup, outside_trace


class Scale(Watched):
    def __init__(self):
        self.training, self.rate, self.weights = True, 0.5, [uop.ones(2)]
        self.bias = uop.zeros(2)

    def __call__(self, x):
        return x * sum(self.weights) * (self.rate if self.training else 1) + self.bias


def counted(function):
    runs = []
    return uop.jit(lambda *args: runs.append(None) or function(*args)), runs


def test_each_attribute_that_a_trace_read_takes_effect():
    model, x = Scale(), uop.ones(2)
    step, runs = counted(model)

    def first():
        return {step(x).tolist()[0] for _ in range(3)}, len(runs)

    assert first() == ({0.5}, 1)
    model.training = False
    assert first() == ({1}, 2)
    model.training, model.rate, model.unread = True, float("0.5"), 1
    assert first() == ({0.5}, 2)
    model.bias = uop.ones(2)
    assert first() == ({1.5}, 3)
    model.weights.append(uop.ones(2))
    assert first() == ({2}, 4)


def test_a_replay_repeats_the_assignment_of_a_python_value():
    model = Scale()

    @uop.jit
    def evaluate(x):
        model.training = False
        return model(x) + Scale()(x)

    for _ in range(3):
        model.training = True
        assert (evaluate(uop.ones(2)).tolist(), model.training) == ([1.5, 1.5], False)


def test_rebinding_a_tensor_in_a_trace_is_refused():
    model, other = Scale(), uop.ones(2)
    bias = model.bias
    with pytest.raises(uop.TraceError, match=r"Scale\.bias"):
        uop.jit(lambda: setattr(model, "bias", other))()
    assert model.bias is bias
    with pytest.raises(uop.TraceError, match="item 0"):
        uop.jit(lambda: model.weights.__setitem__(0, other))()


@pytest.mark.parametrize("clears", ["before", "after", "in place"])
def test_an_optimiser_makes_its_state_in_the_trace_and_reads_its_rate_at_each_call(clears):
    w = uop.asarray([1.0, 2.0], requires_grad=True)
    group, state = {"lr": 0.0, "betas": (0.0, 1.0)}, {}

    def train():
        if clears == "before":
            w.grad = None
        (w * w).sum().backward()
        if lookup(state, w) is None:
            with outside_trace():
                state[w] = uop.zeros_like(w)
        keep, take = live(group, "betas")
        with uop.no_grad():
            state[w][...] = keep * state[w] + take * w.grad
            w[...] -= live(group, "lr") * state[w]
        if clears == "after":
            w.grad = None
        elif clears == "in place":
            w.grad[...] = 0

    step, runs = counted(train)
    expected, velocity = np.array([1.0, 2.0]), 0
    for n in range(1, 6):
        group.update(lr=np.float64(0.1) / n, betas=(0.1 * n, 0.5))
        step()
        velocity = 0.1 * n * velocity + expected
        expected = expected - 0.1 / n * velocity
    np.testing.assert_allclose(w.numpy(), expected, rtol=1e-5)
    assert len(runs) == (2 if clears == "in place" else 1)


def test_changing_a_run_time_number_in_a_trace_is_refused():
    group = {"lr": 1.0}
    with pytest.raises(uop.TraceError, match="outside the jit"):
        uop.jit(lambda: group.update(lr=live(group, "lr") / 2))()
