"""The benchmark suite checks every answer, survives a peer, and gives no verdict without data."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

MODULES = ("checking", "limits", "results", "rows", "steady", "targets")


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return SimpleNamespace(**{x: importlib.import_module(f"suite.{x}") for x in MODULES})


def record(kind, read=4e6, **seconds):
    libraries = {name: {"seconds": x} for name, x in seconds.items()}
    return {"kind": kind, "flops": 0, "read": read, "written": 0, "libraries": libraries}


def test_a_wrong_answer_is_found(suite):
    row, right = suite.rows.all_rows()[0], np.arange(4.0)
    assert suite.checking.fault(row, [right + 1e-6], [right]) is None
    for wrong in (right[:3], right + 0.01, np.where(right == 2, np.nan, right)):
        assert suite.checking.fault(row, [wrong], [right]).startswith("wrong")


def test_a_peer_that_dies_costs_only_its_own_figure(suite):
    row = next(row for row in suite.rows.all_rows(64) if row.name == "row sums")
    with suite.steady.Workers({}) as workers:
        workers["numpy"].process.kill()
        first, second = (suite.steady.measure(row, workers, ("uop", "numpy"), 1) for _ in range(2))
    assert "ended" in first["libraries"]["numpy"]["error"]
    assert list(suite.results.seconds_of(first)) == ["uop"]
    assert list(suite.results.seconds_of(second)) == ["uop", "numpy"]


def test_verdicts_follow_the_figures_and_the_limit(suite, tmp_path):
    results = suite.results.Results(tmp_path / "results.json")
    results.put("limits", "peak", {"flops": 1e11, "bandwidth": 1e9})
    results.put_row("rows", "sum", record("reductions", uop=4.42e-3, torch=4e-3))
    results.put_row("rows", "softmax", record("reductions", uop=0.01, jax=0.5))
    results.put_row("rows", "softmax", record("reductions", uop=0.01, torch=0.04))
    results = suite.results.Results(results.path)
    mean, worst, *others = suite.targets.targets(results, suite.limits.Limits(results))
    assert (mean.figure, mean.verdict) == (pytest.approx((1.105 * 0.25) ** 0.5), "met so far")
    assert mean.note.endswith("some lack compiled, jax, numpy, tinygrad")
    assert worst.figure == pytest.approx(0.25)  # The sum is at the limit on both sides.
    assert {target.verdict for target in others} == {"not measured"}
    assert next(suite.targets._all_rows({"sum": results["rows"]["sum"]}, None)).verdict == "MISSED"
