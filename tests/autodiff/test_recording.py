"""`grad`, `backward` and `no_grad`: what is recorded, what it survives, and what is refused."""

import threading
import weakref

import numpy as np
import pytest

import uop
from uop.ir.tensors import unshaped


def leaf(*values):
    return uop.asarray(values, uop.float64, requires_grad=True)


def test_backward_adds_to_grad_until_it_is_cleared():
    w = leaf(1, 2)
    assert w.grad is None
    for _ in range(2):
        (w * w).sum().backward()
    kept = w.grad
    w.grad = None
    w.sum().backward()
    assert (kept.tolist(), w.grad.tolist()) == ([4, 8], [1, 1])


def test_leaves_and_constants_of_equal_value_stay_apart():
    a, b = (uop.ones(2).requires_grad_() for _ in range(2))
    (2 * a + 3 * b + 5 * uop.ones(2) + 7 * a.detach()).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([2, 2], [3, 3])


def test_an_equal_value_from_no_grad_passes_no_gradient():
    w = leaf(3)
    with uop.no_grad():
        constant = w * w
    assert not constant.requires_grad
    (constant * (w * w)).backward()
    assert w.grad.tolist() == [9 * 6]


def test_no_grad_decorates_and_holds_in_its_own_thread_only():
    w, seen = leaf(1), []

    @uop.no_grad()
    def inside():
        thread = threading.Thread(target=lambda: seen.append((w * 2).requires_grad))
        thread.start()
        thread.join()
        return (w * 2).requires_grad

    assert (inside(), seen, (w * 2).requires_grad) == (False, [True], True)


def test_only_floats_that_vary_require_a_gradient():
    w = leaf(1, 2)
    assert [x.requires_grad for x in (w > 1, w.argmax(), w.detach(), w[0], w.T)] == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    "expression",
    [
        *(f"uop.{name}(w)" for name in ("round", "floor", "ceil", "trunc", "sign")),
        "uop.round(w * 3, 1) * other",
        "uop.checkpoint(lambda a, b: uop.floor(a) * b)(w, other)",
        "uop.checkpoint(uop.multiply)(uop.floor(w), other)",
        "uop.vmap(uop.floor)(w)",
        "uop.jit(uop.floor)(w)",
        "w // 2",
        "w**0",
        "uop.copysign(other, w)",
        "uop.linalg.vector_norm(w, ord=0)",
        "uop.linalg.matrix_power(w[:1, None], 0)",
        "w.std()",
    ],
)
def test_a_function_that_is_level_at_a_leaf_gives_it_zeros(expression):
    with uop.options(device="interp"):
        w, other = leaf(1.5, 1.5), leaf(3, 4)
        eval(expression, {"uop": uop, "w": w, "other": other}).sum().backward()
        assert w.grad.tolist() == [0, 0]


def test_backward_takes_a_weight_for_each_element():
    w = leaf(1, 2, 3)
    (w * w)[1:].backward(uop.asarray([10, 100], uop.float64))
    assert w.grad.tolist() == [0, 40, 600]


def test_grad_can_be_written_and_follows_a_view():
    w = leaf(1, 2, 3)
    (w * w).sum().backward()
    w.grad *= 0.5
    w.grad[0] = 7
    assert (w.grad.tolist(), w[::-1].grad.tolist()) == ([7, 2, 3], [3, 2, 7])
    w.grad = uop.ones(3, uop.float64)
    w.sum().backward()
    assert w.grad.tolist() == [2, 2, 2]


def test_a_gradient_survives_reads_in_the_forward_pass():
    def function(x):
        y = (x * x).realize()
        y[0] *= y[1]
        assert y.sum().item() == 45
        return (y * x).realize().sum()

    assert uop.grad(function)(np.array([2.0, 3.0])).tolist() == [108, 48 + 27]


def test_a_gradient_uses_the_values_from_before_a_write():
    w, scale = leaf(2), uop.asarray([3.0], uop.float64)
    loss = (w * w * scale).sum()
    with uop.no_grad():
        w += 10
    scale += 10
    uop.realize(w, scale, loss)
    loss.backward()
    assert w.grad.tolist() == [12]


def test_a_gradient_uses_shared_memory_as_it_was():
    weights, data = np.array([2.0]), np.array([3.0])
    w = uop.asarray(weights, copy=False, requires_grad=True)
    loss = (w * w * uop.asarray(data, copy=False)).sum()
    weights[0] = data[0] = 100
    loss.backward()
    assert w.grad.tolist() == [12]


def test_a_gradient_survives_a_chain_that_is_realized_by_itself(monkeypatch):
    for module in ("uop_tensor.cells", "uop_tensor.gradients.sweep"):
        monkeypatch.setattr(f"{module}.MAX_DEPTH", 20)
    rate, steps = 0.01, 100

    def simulate(x, k):
        v = uop.zeros(1, uop.float64)
        for _ in range(steps):
            v -= rate * k * x
            x = x + rate * v
        return x.sum()

    def final(k):
        step = np.array([[1 - rate * rate * k, rate], [-rate * k, 1]])
        return np.linalg.matrix_power(step, steps)[0, 0]

    by_x, by_k = uop.grad(simulate, (0, 1))(np.ones(1), np.float64(2))
    np.testing.assert_allclose(by_x.item(), final(2), rtol=1e-12)
    np.testing.assert_allclose(by_k.item(), final(2 + 1e-20j).imag / 1e-20, rtol=1e-12)


def test_a_chain_of_thousands_of_ops_has_a_gradient():
    w = x = leaf(1)
    for _ in range(3000):
        x = x + w
    x.backward()
    assert w.grad.tolist() == [3001]


def test_recording_leaves_the_graph_as_it_would_be():
    w = uop.asarray(np.ones((2, 3)))
    plain = (w.reshape(6).reshape(3, 2).T @ w.T).sum().uop
    recorded = (w.requires_grad_().reshape(6).reshape(3, 2).T @ w.T).sum()
    with uop.no_grad():
        assert recorded.uop is plain


def test_a_history_keeps_no_intermediate_memory():
    y = (leaf(1, 2) * 2).realize()
    with uop.no_grad():
        memory = weakref.ref(unshaped(y.uop))
    loss = y.sum().realize()
    del y
    assert loss.requires_grad and memory() is None


def test_a_training_loop_stops_compiling():
    w = leaf(0, 0)
    for step in range(8):
        with uop.profile() as profile:
            loss = ((w - 1) ** 2).sum()
            loss.backward()
            with uop.no_grad():
                w -= 0.25 * w.grad
            w.grad = None
            assert loss.item() == 2 * 0.25**step
    assert not profile.compiles and len(profile.launches) <= 3


def test_gradients_nest_as_their_arguments_do():
    def function(scale, tree, *, offset):
        return (tree["a"] * tree["b"][0] * scale).sum() + offset

    tree = {"a": uop.asarray([1.0, 2.0]), "b": (3.0, uop.ones(2))}
    value, (by_tree, by_scale) = uop.value_and_grad(function, (-1, 0))(2.0, tree, offset=1)
    assert (value.item(), by_scale.item(), value.requires_grad) == (19, 9, False)
    assert [x.tolist() for x in (by_tree["a"], *by_tree["b"])] == [[6, 6], 6, [0, 0]]


def test_the_function_writes_to_a_copy_and_its_closure_is_a_constant():
    x = uop.asarray([3.0])

    def function(y):
        y *= x
        return y.sum()

    assert (uop.grad(function)(x).tolist(), x.tolist()) == ([3], [3])


def test_a_gradient_has_a_gradient():
    third = uop.grad(uop.grad(uop.grad(lambda x: x * uop.sin(x))))(np.float64(1))
    np.testing.assert_allclose(third.item(), -3 * np.sin(1) - np.cos(1))
    assert uop.grad(lambda x: x * uop.grad(lambda y: x + y)(x))(5.0).item() == 1
    w = leaf(3)
    uop.grad(lambda x: (w * w * x).sum())(np.float64(1)).backward()
    assert w.grad.tolist() == [6]


def test_grad_works_under_no_grad_and_leaves_no_history():
    w = leaf(3)
    with uop.no_grad():
        found = uop.grad(lambda x: (x * w * w).sum())(w)
    assert (found.tolist(), found.requires_grad, w.grad) == ([9], False, None)


def _through_a_write_under_no_grad(x):
    y = x * 2
    with uop.no_grad():
        y[0] = 1
    return y.sum()


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: (leaf(1, 2) * 2).backward(None), uop.ShapeError, r"one element.*\(2,\)"),
        (lambda: leaf(1, 2).backward(uop.ones(3)), uop.ShapeError, r"\(2,\), not \(3,\)"),
        (lambda: leaf(1).backward(uop.ones(1)), uop.DTypeError, "float64, not float32"),
        (lambda: uop.ones(1).backward(None), uop.GradientError, "requires_grad=True"),
        (lambda: uop.asarray([1], requires_grad=True), uop.DTypeError, "int64"),
        (lambda: leaf(1).__iadd__(1), uop.GradientError, "no_grad"),
        (lambda: leaf(1, 2)[:1].__setitem__(0, 1), uop.GradientError, "no_grad"),
        (lambda: (leaf(1) * 2).requires_grad_(False), uop.GradientError, "detach"),
        (lambda: setattr(uop.ones(1), "grad", uop.ones(1)), uop.GradientError, "leaf"),
        (lambda: uop.grad(uop.sum)([1, 2]), uop.DTypeError, "int64"),
        (lambda: uop.grad(uop.exp)(np.ones(2)), uop.ShapeError, r"0-d.*\(2,\)"),
        (lambda: uop.grad(uop.argmax)([1.0]), uop.DTypeError, "float"),
        (lambda: uop.grad(float)(1.0), TypeError, "not float"),
        (lambda: uop.grad(uop.sum, 1)([1.0]), TypeError, "argnums=1"),
        (lambda: uop.grad(uop.add, (0, -2))(1.0, 2.0), TypeError, "distinct"),
        (
            lambda: uop.grad(_through_a_write_under_no_grad)(np.ones(1)),
            uop.GradientError,
            "no_grad",
        ),
        (lambda: _through_a_write_under_no_grad(leaf(1)).backward(), uop.GradientError, "no_grad"),
    ],
)
def test_a_gradient_that_cannot_be_taken_says_why(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_no_grad_holds_inside_a_decorated_generator_and_not_between_its_items():
    w = uop.ones(1).requires_grad_()

    @uop.no_grad()
    def products():
        factor = yield w * 2
        yield w * factor

    items = products()
    seen = [next(items), w * 2, items.send(3), w * 3]
    items.close()
    assert [x.requires_grad for x in (*seen, w * 4)] == [False, True, False, True, True]
