"""The tuner keeps the schedule that its measurements favour. A made-up clock does the measuring."""

import itertools

import numpy as np
import pytest

import uop
from uop_codegen import tuning

pytestmark = pytest.mark.usefixtures("exact_sizes")


def matmul(size, **options):
    a = np.random.default_rng(size).integers(-4, 5, (size, size)).astype(np.float32)
    with uop.options(**options), uop.profile() as profile:
        np.testing.assert_array_equal((uop.asarray(a) @ uop.asarray(a.T)).numpy(), a @ a.T)
    return profile


@pytest.fixture
def races(monkeypatch):
    """Each race is run, and then its last entrant is given `races.last` seconds and any other 1."""
    real = tuning._Bench.race

    def race(bench, batches):
        assert all(0 < seconds < np.inf for seconds in real(bench, batches))
        race.count += 1
        return [*[1.0] * (len(batches) - 1), race.last]

    race.count = 0
    monkeypatch.setattr(tuning._Bench, "race", race)
    return race


@pytest.mark.parametrize(("size", "seconds", "changes"), [(150, 0.5, True), (151, 0.99, False)])
def test_only_a_clear_gain_changes_the_code(size, seconds, changes, races, capsys):
    races.last = seconds
    plain, tuned = matmul(size), matmul(size, tune=600)
    assert races.count > 1
    assert (tuned.launches[0].source != plain.launches[0].source) is changes
    assert f"[{'#' * 20}]" in capsys.readouterr().err


def test_an_alternative_that_does_not_compile_is_passed_over(races, monkeypatch):
    real, refused = tuning._Bench.build, []

    def build(bench, decisions):
        if decisions.places:
            refused.append(decisions)
            raise uop.CompileError("too many registers")
        return real(bench, decisions)

    races.last = 0.5
    monkeypatch.setattr(tuning._Bench, "build", build)
    assert matmul(153, tune=600).launches[0].source == matmul(153).launches[0].source
    assert refused


def test_the_winner_is_remembered(races):
    races.last = 0.5
    first = matmul(90, tune=600)
    count = races.count
    assert matmul(90, tune=600).launches[0].source == first.launches[0].source
    assert races.count == count


def test_no_trial_starts_once_the_budget_is_spent(races, monkeypatch):
    races.last = 0.5
    monkeypatch.setattr(tuning.time, "monotonic", itertools.count(0, 10).__next__)
    matmul(152, tune=5)
    assert races.count == 1


def test_trials_leave_the_tensors_of_an_update_alone(races):
    races.last = 0.5
    x = uop.asarray(np.ones((300, 300), np.float32))
    with uop.options(tune=600):
        x += 1
        np.testing.assert_array_equal(x.numpy(), np.full((300, 300), 2))
    assert races.count > 1


def test_no_trial_gathers_at_positions_that_zeros_would_give(races, capsys):
    races.last = 0.5
    values = np.random.default_rng(0).permutation(5001).astype(np.int32)
    x, order = uop.asarray(values), uop.asarray(values + 1)
    with uop.options(tune=600), uop.profile() as profile:
        np.testing.assert_array_equal(x[order - 1].numpy(), values[values])
    (gather,) = (launch for launch in profile.launches if not launch.name.startswith("reduce"))
    assert gather.name not in capsys.readouterr().err


@pytest.mark.parametrize("budget", [-1, "long", True, float("nan")])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(uop.OptionError, match="seconds"), uop.options(tune=budget):
        pass
