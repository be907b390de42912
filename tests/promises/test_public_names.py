"""The first promise: what `public.txt` lists stays as it is, and nothing joins it by accident."""

import importlib.util
import re

import pytest

import uop
from promises import snapshot
from support.manuals import CHECKOUT
from uop.ir import Stage
from uop.plugins import hookspecs, registry
from uop.runtime.device import Device, Queue


def differences():
    return snapshot.differences(snapshot.kept(), *snapshot.current())


def test_no_promise_is_broken():
    assert not differences()[0], "Restore these. Only what no release had may leave public.txt."


def test_all_that_is_public_is_listed():
    assert not differences()[1], (
        "Run `nox -s promises` to promise these for good. Or keep them private: leave a name out "
        "of `__all__`, and give a member an underscore or a line in private.txt."
    )


def test_a_package_exports_nothing_that_is_not_promised():
    promised = {name.rpartition(".")[2] for name in snapshot.kept()}
    for marker in CHECKOUT.glob("packages/*/src/*/py.typed"):
        if importlib.util.find_spec(marker.parent.name):  # `uop_torch` may not be installed.
            package = importlib.import_module(marker.parent.name)
            assert set(getattr(package, "__all__", ())) <= promised


def without_vectorize(stage, options, get_passes=registry.get_passes):
    return [step for step in get_passes(stage, options) if step.name != "vectorize"]


@pytest.mark.parametrize(
    ("owner", "name", "value", "complaint"),
    [
        (uop.optim, "__all__", ["Adam", "AdamW", "Optimizer", "lr_scheduler"], "optim.SGD is gone"),
        (uop.nn.Module, "eval", lambda self, mode: None, r"Module.eval\(\) is now .*\(mode\)"),
        (uop.nn.Module, "eval", property(lambda self: None), r"Module.eval\(\) is now .*eval$"),
        (Queue, "wait_for", lambda self, event, patience=1: None, "Queue.wait_for.*patience"),
        (Device, "__abstractmethods__", Device.__abstractmethods__ | {"adopt"}, "now .* adopt"),
        (hookspecs, "uop_after_pass", lambda name, graph: None, "hook.uop_after_pass"),
        (registry, "get_passes", without_vectorize, "pass.vectorize is gone"),
        (registry, "commands", dict, "command.run.--output is gone"),
    ],
)
def test_a_planted_break_is_found_and_cannot_be_accepted(
    monkeypatch, tmp_path, owner, name, value, complaint
):
    copy = tmp_path / "public.txt"
    copy.write_bytes(before := snapshot.FILE.read_bytes())
    monkeypatch.setattr(snapshot, "FILE", copy)
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(SystemExit, match=re.compile(complaint, re.MULTILINE)):
        snapshot.accept()
    assert copy.read_bytes() == before


def test_an_addition_is_found_and_can_be_accepted(monkeypatch, tmp_path):
    monkeypatch.setattr(snapshot, "FILE", tmp_path / "public.txt")
    snapshot.FILE.write_text("# Nothing yet.\n")
    snapshot.accept()
    monkeypatch.setattr(uop.Tensor, "frob", lambda self, x, *, y=Stage.LOOPS: None, raising=False)
    monkeypatch.setattr(uop.Tensor, "item", lambda self, at=0: None)
    assert differences() == ([], ["uop.Tensor.frob(x, *, y=Stage.LOOPS)", "uop.Tensor.item(at=0)"])
    snapshot.accept()
    assert differences() == ([], [])


@pytest.mark.parametrize(
    ("new", "is_broken"),
    [
        ("(renamed, /, b, c=1, *, d=2)", False),
        ("(a, /, b, c=1, e=3, *, f=4, d=2)", False),
        ("(a, /, renamed, c=1, *, d=2)", True),
        ("(a, b, /, c=1, *, d=2)", True),
        ("(a, /, b, e=3, c=1, *, d=2)", True),
        ("(a, /, b, c=5, *, d=2)", True),
        ("(a, /, b, c, *, d=2)", True),
        ("(a, /, b, *, c=1, d=2)", True),
        ("(a, /, b, c=1)", True),
        ("(a, /, b, c=1, *, d=2, e)", True),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(new, is_broken):
    broken, added = snapshot.differences({"f": "(a, /, b, c=1, *, d=2)"}, {"f": new}, {"f"})
    assert (len(broken), len(added)) == (is_broken, not is_broken)
