"""A `jit` function that has been called many times still notices every change."""

import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import uop
from uop import nn, optim
from uop.runtime.planning.collector import collector_paused
from uop.runtime.running import buffers
from uop_tensor.tracing import jit as jit_module

pytestmark = pytest.mark.usefixtures("device")
Pair = namedtuple("Pair", "first second")


def vector(*values, dtype=np.float32):
    return uop.asarray(np.array(values, dtype))


def warmed(function, *args, **kwargs):
    staged = uop.jit(function)
    for _ in range(5):
        staged(*args, **kwargs)
    return staged


@pytest.fixture
def general_calls(monkeypatch):
    """Gains an item at each call that no shortcut takes."""
    calls, arguments = [], jit_module.Arguments
    monkeypatch.setattr(jit_module, "Arguments", lambda *a: calls.append(1) or arguments(*a))
    return calls


def test_other_tensors_views_and_numbers_are_noticed(general_calls):
    x, y = vector(1, 2, 3, 4), vector(5, 6)
    f = warmed(lambda a, b, k: a * k + b, x[0:2], y, k=2)
    general_calls.clear()
    assert f(x[2:4], y, k=3).tolist() == [14, 18]
    assert not general_calls
    assert f(x[0:4:2], y, k=1).tolist() == [6, 9]
    assert f(x[0:2], y, k=-1).tolist() == [4, 4]
    assert f(x[0:2], y, k=0.5).tolist() == [5.5, 7]
    assert f(x[0:2], y, 2).tolist() == [7, 10]
    assert f(x[0:2], vector(7), k=1).tolist() == [8, 9]
    assert f(x[0:2], y + 1, k=1).tolist() == [7, 9]
    assert f(x[0:2], np.float32([1, 1]), k=1).tolist() == [2, 3]
    assert f(x[0:2], vector(5, 6, dtype=np.float64), k=1).dtype is uop.float64
    with pytest.raises(TypeError, match="other"):
        f(x[0:2], y, other=2)


def test_other_nests_and_static_values_are_noticed():
    def f(parts, mode):
        values = list(parts.values()) if isinstance(parts, dict) else parts
        return {"sum": values[0] - values[1] * (2 if mode is True else 3), "kind": type(parts)}

    a, b = vector(9), vector(1)
    staged = warmed(f, {"a": a, "b": b}, True)
    for parts in ({"a": a, "b": b}, {"b": b, "a": a}, [a, b], (a, b), Pair(b, a), [a, a], [a, b]):
        for mode in (True,) * 4 + (np.True_, None, False):
            found, wanted = staged(parts, mode), f(parts, mode)
            assert (found["sum"].item(), found["kind"]) == (wanted["sum"].item(), wanted["kind"])


def test_a_branch_on_a_number_is_taken_again():
    x = vector(1)
    f = warmed(lambda x, n: x + n if n > 3 else x - n, x, 5)
    assert [f(x, n).item() for n in (6, 2, 2, 2, 7)] == [7, -1, -1, -1, 8]


def test_arguments_that_become_one_tensor_or_a_captured_one_are_noticed():
    state = vector(0)

    def f(a, b):
        a += 1
        state[...] = state + 1
        return a + b

    a, b = vector(0), vector(0)
    staged = warmed(f, a, b)
    assert staged(a, a).item() == 12
    assert staged(state, b).item() == 8
    assert (a.item(), b.item(), state.item()) == (6, 0, 8)


@pytest.mark.parametrize("shape", [(2,), (1, 2), ()])
@pytest.mark.parametrize(
    "keep",
    [lambda y: y, lambda y: y.reshape(-1), lambda y: y + 0, lambda y: y.copy(), np.from_dlpack],
    ids=["itself", "view", "lazy", "copy", "shared"],
)
def test_a_result_that_is_kept_in_any_way_is_never_overwritten(shape, keep):
    f = warmed(lambda x: (x + 1, x * 2), uop.asarray(np.zeros(shape, np.float32)))
    kept = []
    for n in range(12):
        first, _ = f(uop.asarray(np.full(shape, n, np.float32)))
        if n % 4 == 0:
            kept.append(keep(first))
    assert [np.asarray(y).max() for y in kept] == [1, 5, 9]


def test_an_old_value_of_updated_state_is_kept():
    state = uop.zeros((2, 2)).realize()
    step = warmed(lambda: state.__iadd__(1).sum())
    old = state * 1
    assert [step().item() for _ in range(3)] == [24, 28, 32]
    assert old.tolist() == [[5, 5], [5, 5]]


def test_captured_state_is_released_with_the_function():
    def stepping(state):
        return warmed(lambda: (state.__iadd__(1), None)), weakref.ref(state._cell.storage)

    @collector_paused
    def check():
        step, storage = stepping(vector(0, 0))
        assert storage() is not None
        del step
        assert storage() is None

    check()


def test_a_fault_marks_only_its_own_result():
    x, good = vector(3, 4), vector(1, dtype=np.int64)
    f = warmed(lambda i: x[i], good)
    with pytest.raises(IndexError):
        f(vector(2, dtype=np.int64)).item()
    assert [f(good).item() for _ in range(4)] == [4] * 4
    bad = x[vector(2, dtype=np.int64)].realize()
    with pytest.raises(IndexError):
        warmed(lambda y: y + 1, vector(1))(bad).item()


def test_shared_memory_is_read_at_each_call_and_written_in_place():
    array = np.zeros(2, np.float32)
    x = uop.asarray(array, copy=False)
    read, write = warmed(lambda x: x + 1, x), warmed(lambda x: x.__iadd__(1) * 1, vector(0, 0))
    array[:] = 4
    assert read(x).tolist() == [5, 5]
    for _ in range(4):
        write(x)
    assert array.tolist() == [8, 8]


def test_a_gradient_passes_once_an_argument_requires_one():
    x = vector(3)
    f = warmed(lambda x: (x * x).sum(), x)
    f(x.requires_grad_()).backward()
    assert x.grad.item() == 6


def test_training_steps_take_the_shortcut_and_follow_the_rate(general_calls):
    def losses(staged):
        uop.random.seed(0)
        net = nn.Linear(2, 1)
        optimizer = optim.SGD(net.parameters(), lr=0.1)

        @staged
        def step(x):
            optimizer.zero_grad()
            loss = (net(x) ** 2).sum()
            loss.backward()
            optimizer.step()
            return loss

        for n in range(10):
            optimizer.param_groups[0]["lr"] = 0.01 * (n + 1)
            yield step(vector(1, n / 8)).item()

    assert list(losses(uop.jit)) == pytest.approx(list(losses(lambda f: f)), rel=1e-4)
    assert len(general_calls) <= 4


def test_threads_never_get_each_others_results(device):
    f = warmed(lambda x: x + 1, vector(0))

    def work(n):
        x = uop.asarray(np.float32([n]), device=device)
        with uop.options(device=device):
            return {f(x).item() for _ in range(300)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{1}, {2}, {3}, {4}]


def test_an_interrupt_while_state_is_claimed_leaves_it_readable(monkeypatch):
    class Interrupted:
        def __enter__(self):
            pass

        def __exit__(self, *_):
            raise KeyboardInterrupt

    state = vector(0)
    step = warmed(lambda: (state.__iadd__(1), None))
    with monkeypatch.context() as patch:
        patch.setattr(buffers.OWNERSHIP, "held", Interrupted())
        with pytest.raises(KeyboardInterrupt):
            step()
    assert state.uop.payload.filling is None  # A read would wait for it for ever.
    assert state.item() == 5


def test_a_reader_waits_through_one_update_after_another():
    state = vector(3)
    contents, claims = state.uop.payload, []

    class Claim:
        def wait(self):  # The updating thread begins its next call before the reader wakes.
            contents.filling = claims.pop()

    claims += [None, Claim()]
    contents.filling = Claim()
    assert state.item() == 3
    assert not claims
