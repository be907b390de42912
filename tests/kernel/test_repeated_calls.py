"""After many equal calls, the next is checked more briefly. Each change must still be seen."""

from collections import OrderedDict, UserDict

import numpy as np
import pytest

import uop

SCALE = 2


def shifted_sum(out, x, step):
    for i in range(len(out)):
        out[i] = x[i] * SCALE + step


def double(x):
    for i in range(len(x)):
        x[i] *= 2


def pick(x, i):
    return x[i]


def warmed(function, *args):
    kernel = uop.kernel(function)
    for _ in range(40):
        kernel(*args)
    return kernel


def overlapping():
    whole = np.arange(9.0)
    return whole[1:], whole[:-1], 1


@pytest.mark.parametrize(
    "arguments",
    [
        lambda: (np.zeros(8), np.arange(8.0), 7),
        lambda: (np.zeros(8), np.arange(8.0), -(2**40)),
        lambda: (np.zeros(8), np.arange(8.0), 0.5),
        lambda: (np.zeros(5), np.arange(8.0), 1),
        lambda: (np.zeros(8), np.arange(8), 1),
        lambda: (np.zeros(8), np.arange(16.0)[::2], 1),
        lambda: (np.zeros(8), np.arange(8.0)[::-1], 1),
        overlapping,
    ],
    ids=["number", "wide number", "float", "size", "dtype", "stride", "reversed", "overlap"],
)
def test_other_arguments(arguments):
    kernel = warmed(shifted_sum, np.zeros(8), np.ones(8), 1)
    found, expected = arguments(), arguments()
    kernel(*found)
    shifted_sum(*expected)
    np.testing.assert_array_equal(found[0], expected[0])


def test_a_global_that_has_changed(monkeypatch):
    out = np.zeros(8)
    kernel = warmed(shifted_sum, out, np.ones(8), 1)
    monkeypatch.setitem(globals(), "SCALE", 10)
    kernel(out, np.ones(8), 1)
    assert out.tolist() == [11] * 8


def test_an_array_that_is_read_only():
    x = np.zeros(8)
    kernel = warmed(double, x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kernel(x)


def test_a_profile_and_other_options():
    x = np.zeros(8)
    kernel = warmed(double, x)
    with uop.profile() as profile:
        kernel(x)
        with uop.options(device="interp"):
            kernel(x)
    assert [launch.device for launch in profile.launches] == ["cpu", "interp"]


def test_results_and_faults():
    x = np.arange(8.0)
    kernel = warmed(pick, x, 1)
    assert (kernel(x, 5), kernel(x, i=6)) == (5, 6)
    with pytest.raises(IndexError):
        kernel(x, 8)
    assert kernel(x, 2) == 2


@pytest.mark.parametrize("make", [OrderedDict, UserDict, lambda items: bytearray(items.values())])
def test_an_item_of_any_container_that_has_changed(make):
    table = make({0: 3})
    kernel = warmed(lambda x: x * table[0], 2)
    table[0] = 5
    assert kernel(2) == 10
