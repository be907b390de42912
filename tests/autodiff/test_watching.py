"""Objects with mutable state under `jit`: guards, run-time numbers, and state made in a trace."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import uop
from uop.ir.tensors import unshaped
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


def training_step():
    weights = [uop.asarray(np.ones(shape), requires_grad=True) for shape in (3, (1, 3))]

    @uop.jit
    def step(rows):
        loss = (weights[0][rows] * weights[1][0, rows]).sum()
        loss.backward()
        with uop.no_grad():
            for w in weights:
                w[...] -= 0.5 * w.grad
                w.grad = None
        return loss

    return weights, step


def test_a_repeated_step_keeps_its_weights_in_place_with_no_new_node():
    weights, step = training_step()
    places = set()
    for n in range(4):
        assert step(uop.asarray([0])).item() == 0.25**n
        places.add(tuple(unshaped(w._cell.version).arg for w in weights))
    assert len(places) == 1


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(
    "hold", [lambda w: w.detach(), lambda w: w.copy(), lambda w: w.flatten(), lambda w: w + 0]
)
def test_a_value_from_before_a_repeated_step_keeps_the_old_contents(hold, which):
    weights, step = training_step()
    for _ in range(3):
        step(uop.asarray([0]))
    with uop.no_grad():
        before = hold(weights[which])
    step(uop.asarray([0]))
    assert (before.min().item(), weights[which].min().item()) == (1 / 8, 1 / 16)


def test_a_fault_in_a_repeated_step_marks_what_it_wrote():
    weights, step = training_step()
    for _ in range(3):
        step(uop.asarray([0]))
    for spoilt in (step(uop.asarray([3])), *weights):
        with pytest.raises(IndexError, match=r"test_watching\.py"):
            spoilt.numpy()


def test_another_thread_never_sees_half_of_a_repeated_step():
    state = uop.asarray(np.zeros(1 << 16, np.float32))
    step = uop.jit(lambda: state.__iadd__(1))
    step()
    with ThreadPoolExecutor(1) as pool:
        spreads = pool.submit(lambda: {np.ptp(state.numpy()) for _ in range(300)})
        for _ in range(300):
            step()
    assert (spreads.result(), state[0].item()) == ({0}, 301)


def test_the_items_of_nested_dicts_and_lists_are_guarded():
    owner = Scale()
    owner.layers = [{"rate": 2, "weights": [uop.ones(1, device="interp")]}]
    scaled = uop.jit(lambda: owner.layers[0]["weights"][0] * owner.layers[0]["rate"])
    assert scaled().item() == 2
    owner.layers[0]["rate"] = 3
    assert scaled().item() == 3
    owner.layers[0]["weights"][0] = uop.full(1, 5.0, device="interp")
    assert scaled().item() == 15
