"""With Tensors, a call joins the lazy graph."""

import numpy as np
import pytest

import uop

pytestmark = pytest.mark.usefixtures("device")


@uop.kernel
def add_to(to, source, factor):
    total = 0.0
    for i in range(len(to)):
        to[i] += source[i] * factor
        total += to[i]
    return total


def arange(n):
    return uop.asarray(np.arange(n, dtype=np.float32))


def test_a_call_runs_nothing_until_it_is_read():
    x, y = arange(5), arange(5) + 1
    with uop.profile() as profile:
        total = add_to(x, y, 2)
        doubled = x * 2
        assert not profile.launches
        assert (total.dtype, total.item()) == (uop.float32, 40)
        assert doubled.tolist() == [4, 10, 16, 22, 28]
    assert "add_to" in [record.name for record in profile.launches]


@pytest.mark.parametrize("part", [slice(None), slice(1, 4)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_call_runs_once_however_its_results_are_read(part, order):
    x = arange(5)
    with uop.profile() as profile:
        for tensor in [add_to(x[part], arange(5), 2), x][::order]:
            tensor.numpy()
    assert [record.name for record in profile.launches].count("add_to") == 1


def test_a_value_from_before_a_write_keeps_the_old_contents():
    x = arange(3)
    before, copy = x + 10, x.copy()
    add_to(x, copy, 1)
    assert (x.tolist(), before.tolist(), copy.tolist()) == ([0, 2, 4], [10, 11, 12], [0, 1, 2])


def test_equal_tensors_are_not_one_array():
    x, y = uop.ones(3), uop.ones(3)
    add_to(x, y, 5)
    assert (x.tolist(), y.tolist()) == ([6] * 3, [1] * 3)


def test_a_view_writes_through():
    x = arange(6).reshape(3, 2)
    add_to(x[::-1, 1], np.array([10, 20, 30], np.float32), 1)
    assert x.tolist() == [[0, 31], [2, 23], [4, 15]]


def test_one_tensor_can_be_two_arguments():
    x = arange(3)
    assert (add_to(x, x, 2).item(), x.tolist()) == (9, [0, 3, 6])


@pytest.mark.parametrize("views", [lambda a: (a[1:], a[:-1]), lambda a: (a[::-1], a)])
def test_views_of_one_tensor_behave_as_numpys_do(views):
    ours, theirs = arange(6), np.arange(6, dtype=np.float32)
    assert add_to(*views(ours), 2).item() == add_to.python(*views(theirs), 2)
    assert ours.tolist() == theirs.tolist()


def test_a_numpy_array_beside_tensors_is_copied_if_read_and_refused_if_written():
    x, source = arange(3), np.ones(3, np.float32)
    add_to(x, source, 1)
    source[:] = 100
    assert x.tolist() == [1, 2, 3]
    with pytest.raises(TypeError, match=r"`to` is written by the kernel.*uop\.asarray"):
        add_to(source, x, 1)


def test_results_of_every_form_are_tensors():
    @uop.kernel
    def f(x, step: float):
        out = np.zeros((2, len(x) + 1), np.int16)
        for i in uop.parallel(len(x)):
            out[1, i + 1] = x[i] * step
        return out, (x[:2] * 2, len(x))

    out, (pair, count) = f(arange(3), uop.asarray(4.0))
    assert (out.dtype, out.tolist()) == (uop.int16, [[0, 0, 0, 0], [0, 0, 4, 8]])
    assert (pair.tolist(), count.item()) == ([0, 2], 3)


def test_a_fault_is_raised_by_every_read_of_what_depends_on_it():
    x = arange(5)
    total = add_to(x, arange(3), 1)
    line = add_to.python.__code__.co_firstlineno + 4
    for tensor in (total, x + 1, x):
        with pytest.raises(IndexError, match=rf'test_tensors.py", line {line}'):
            tensor.numpy()


def test_a_kernel_that_only_checks_or_prints_runs_at_once(capsys):
    @uop.kernel
    def inspect(x):
        print("first", x[0])
        assert x[0] > 0

    with pytest.raises(AssertionError):
        inspect(arange(3))
    assert capsys.readouterr().out == "first 0.0\n"


def test_under_jit_a_scalar_argument_does_not_trace_again():
    traces = []

    @uop.jit
    def step(x, factor):
        traces.append(None)
        return add_to(x, x * 0 + 1, factor) * 2

    x = arange(2)
    assert [step(x, factor).item() for factor in (0.5, 1.5, 2.0)] == [4, 10, 18]
    assert (x.tolist(), len(traces)) == ([4, 5], 1)


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(uop.DeviceError, match="`source` is on interp"):
        add_to(uop.ones(2, device="cpu"), uop.ones(2, device="interp"), 1)


def test_a_gradient_passes_through_overlapping_views():
    def loss(a):
        a = a * 1
        return add_to(a[1:], a[:-1], 2) + a.sum()

    # Each element adds twice the new one before it, so a[k] reaches a[n] times 2**(n - k).
    assert uop.grad(loss)(arange(4)).tolist() == [29, 14, 6, 2]


def test_a_call_has_one_check_however_many_lines_can_fail():
    @uop.kernel
    def f(a, n):
        a[n] = 1
        a[n + 1] = 2
        assert n > 0

    for n, error, text in [
        (3, IndexError, "n] = 1"),
        (2, IndexError, "1] = 2"),
        (0, AssertionError, "n > 0"),
    ]:
        x = arange(3)
        f(x, n)
        assert [node.op for node in x.uop.toposort()].count(uop.ir.Ops.CHECK) == 1
        with pytest.raises(error, match=text):
            x.numpy()
