"""Gradients inside `jit`, and through it."""

import numpy as np
import pytest

import uop


def leaf(*values):
    return uop.asarray(values, uop.float32, requires_grad=True)


def counted(function):
    """The function under jit, and a list that grows whenever its Python runs."""
    runs = []
    return uop.jit(lambda *args: runs.append(None) or function(*args)), runs


def test_a_gradient_is_traced_once_and_replayed():
    step, runs = counted(uop.value_and_grad(lambda x, k, n: (x[n:] ** 2).sum() * k))
    for k in (1, 2):
        value, gradient = step(uop.asarray([1.0, 2.0, 3.0]), float(k), k)
        assert (value.item(), gradient.tolist()) == ((13, [0, 4, 6]), (18, [0, 0, 12]))[k - 1]
    assert len(runs) == 1


def test_a_whole_training_step_is_replayed():
    w = leaf(0, 0)

    def train(target, rate):
        w.grad = None
        loss = ((w - target) ** 2).sum()
        loss.backward()
        with uop.no_grad():
            w[...] -= rate * w.grad
        return loss

    step, runs = counted(train)
    assert [step(uop.ones(2), 0.25).item() for _ in range(3)] == [2, 0.5, 0.125]
    assert (w.tolist(), w.grad.tolist(), len(runs)) == ([0.875] * 2, [-0.5] * 2, 1)


def test_a_replay_adds_to_the_grad_of_whichever_leaf_it_is_given():
    step, runs = counted(lambda w: (w * w).sum().backward())
    a, b = leaf(1), leaf(10)
    for w in (a, b, a, b, a):
        step(w)
    assert (a.grad.tolist(), b.grad.tolist(), len(runs)) == ([6], [40], 2)


def test_a_replay_reads_and_clears_a_grad_from_outside():
    w = leaf(1)

    @uop.no_grad()
    def update():
        w[...] += w.grad
        w.grad = None

    step, runs = counted(update)
    for _ in range(3):
        (w * w).backward()
        step()
    assert (w.tolist(), w.grad, len(runs)) == ([27], None, 1)


def test_a_grad_that_is_also_an_argument_is_one_memory():
    w = leaf(1)

    @uop.jit
    def double_and_read(gradient):
        gradient *= 2
        return w.grad + 0

    w.backward()
    assert double_and_read(uop.ones(1)).tolist() == [1]
    assert double_and_read(w.grad).tolist() == [2]


def test_a_gradient_passes_through_a_jit_function():
    w = uop.asarray([2.0])
    scaled = uop.jit(lambda x: x * w * x)
    assert not scaled(uop.ones(1)).requires_grad
    assert uop.grad(lambda x: scaled(x).sum())(np.array([3.0])).tolist() == [12]
    w.requires_grad = True
    scaled(uop.asarray([3.0])).backward()
    assert w.grad.tolist() == [9]


def test_a_gradient_passes_through_a_tensor_that_a_jit_function_captures_or_writes():
    w, out = leaf(3), uop.zeros(1)
    square = w * w
    uop.jit(lambda: out.__iadd__(square))()
    uop.jit(lambda: out.__imul__(w))()
    out.backward()
    assert w.grad.tolist() == [27]


def test_inference_under_no_grad_is_replayed():
    w = leaf(2)
    model, runs = counted(lambda x: x * w)
    with uop.no_grad():
        assert [model(uop.full(1, x)).item() for x in (1.0, 2.0)] == [2, 4]
    assert len(runs) == 1


def test_a_result_of_a_step_cannot_be_differentiated_again():
    w = leaf(2)

    def descend(x):
        value, gradient = uop.value_and_grad(lambda x: (x * x).sum())(x)
        with uop.no_grad():
            x -= gradient
        return value

    with pytest.raises(uop.GradientError, match="jit"):
        (uop.jit(descend)(w) + w).backward()


def test_a_step_that_writes_its_gradient_into_a_plain_tensor_keeps_no_history():
    scale, x = leaf(0.25), uop.ones(1)
    step = uop.jit(lambda: x.__isub__(uop.grad(lambda x: (x * x * scale).sum())(x)))
    assert [step().item() for _ in range(3)] == [0.5, 0.25, 0.125]
    with pytest.raises(uop.GradientError, match="jit"):
        x.backward()


def test_backward_passes_through_a_gradient_that_jit_returns():
    w, scale = leaf(2), leaf(5)
    slope, runs = counted(uop.grad(lambda x: (x**3 * scale).sum()))
    slope(w).backward()
    traces = len(runs)
    slope(w).backward()
    assert (w.grad.tolist(), scale.grad.tolist(), len(runs)) == ([120], [24], traces)


def test_a_trace_cannot_make_a_leaf_of_an_outer_tensor():
    with pytest.raises(uop.TraceError, match="requires_grad"):
        uop.jit(lambda x: x.requires_grad_())(np.ones(1))


@pytest.mark.parametrize("inner", [lambda f: f, uop.checkpoint])
def test_a_function_that_a_gradient_passes_through_is_replayed_for_new_numbers(inner):
    w = leaf(1, 2, 3, 4)
    function, runs = counted(inner(lambda x, n, k: (x[:n] ** 2 * w[:n]).sum() * k))
    x = np.arange(4, dtype=np.float32)
    traces = []
    for n in (2, 3, 4):
        inside = np.arange(4) < n
        gradient = uop.grad(function)(x, n, n / 2)
        np.testing.assert_allclose(gradient.numpy(), inside * x * (x + 1) * n)
        w.grad = None
        function(x, n, 1.0).backward()
        np.testing.assert_allclose(w.grad.numpy(), inside * x * x)
        traces.append(len(runs))
    assert traces[0] == traces[-1]


def test_a_lazy_replay_updates_state_once_for_each_call():
    w, calls = leaf(2), uop.zeros(())
    function, runs = counted(lambda: w * calls.__iadd__(1))
    for _ in range(4):
        function().backward()
    assert (calls.item(), w.grad.item(), len(runs)) == (4, 1 + 2 + 3 + 4, 2)


def test_a_step_that_is_given_a_history_adds_to_the_grad_behind_it():
    w = leaf(2)
    step = uop.jit(lambda y: (y * y).sum().backward())
    for _ in range(2):
        step(w * 3)
    assert w.grad.tolist() == [72]
