"""Options: their scope, their defaults from the environment, and the values that are refused."""

import asyncio
import dataclasses
import os
import pickle
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import uop
from uop.settings import Changes, Options, current_options, options

NAMES = [field.name for field in dataclasses.fields(Options)]


def test_blocks_nest_and_restore_after_an_error():
    before = current_options()
    with options(threads=3, math="strict"):
        with pytest.raises(KeyError), options(threads=5) as inner:  # noqa: PT012
            assert (inner.threads, inner.math) == (5, "strict")
            assert current_options() is inner
            raise KeyError
        assert current_options().threads == 3
    assert current_options() is before


def test_another_thread_keeps_the_defaults():
    seen = []
    with options(threads=7):
        thread = threading.Thread(target=lambda: seen.append(current_options().threads))
        thread.start()
        thread.join()
    assert seen == [None]


def test_interleaved_tasks_keep_their_own_options():
    async def task(threads):
        with options(threads=threads):
            await asyncio.sleep(0)
            return current_options().threads

    async def together():
        return await asyncio.gather(task(1), task(2), task(3))

    assert asyncio.run(together()) == [1, 2, 3]


def test_equal_choices_give_one_object():
    with options(threads=2, debug=1) as first:
        pass
    with options(debug=1), options(threads=2) as second:
        assert second is first


def test_options_from_another_process_are_the_same_key():
    program = (
        "import pickle, sys, uop; o = uop.Options(math='fast'); hash(o);"
        "sys.stdout.buffer.write(pickle.dumps(o))"
    )
    stored = subprocess.check_output([sys.executable, "-c", program])
    assert {Options(math="fast"): "found"}[pickle.loads(stored)] == "found"


def test_a_path_and_a_list_are_accepted(tmp_path):
    with options(cache_dir=tmp_path, disabled_passes=[]) as chosen:
        assert (chosen.cache_dir, chosen.disabled_passes) == (str(tmp_path), ())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("threads", 0),
        ("threads", True),
        ("threads", 1.0),
        ("math", "quick"),
        ("math", ["fast"]),
        ("debug", 5),
        ("verify", 1),
        ("multi_output", "no"),
        ("cache_dir", 3),
        ("device", 0),
        ("device", "abacus"),
        ("device", "cpu:first"),
        ("scheduler", None),
        ("scheduler", "greedy"),
        ("disabled_passes", "unroll"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    before = current_options()
    with pytest.raises(uop.OptionError) as caught, options(**{name: value}):
        pass
    assert name in str(caught.value) and repr(value) in str(caught.value)
    assert current_options() is before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"thread": 2}, "no option 'thread'. Did you mean 'threads'"),
        ({"zzz": 2}, "no option 'zzz'. Use: device, math"),
        ({"disabled_passes": ("polish",)}, "no pass 'polish'"),
        ({"target": "z80"}, "z80"),
    ],
)
def test_an_unknown_name_is_refused(changes, message):
    with pytest.raises(uop.OptionError, match=message), options(**changes):
        pass


def test_every_option_has_a_variable():
    expected = {
        "device": ("interp", "interp"),
        "math": ("fast", "fast"),
        "threads": ("3", 3),
        "scheduler": ("per_op", "per_op"),
        "multi_output": ("0", False),
        "optimize": ("False", False),
        "disabled_passes": ("unroll, vectorize", ("unroll", "vectorize")),
        "decompose": ("yes", True),
        "fast_division": ("off", False),
        "target": ("avx2", "avx2"),
        "tune": ("2.5", 2.5),
        "verify": ("1", True),
        "debug": ("2", 2),
        "cache_dir": ("some folder", "some folder"),
    }
    environment = {f"UOP_{name.upper()}": text for name, (text, _) in expected.items()}
    read = dataclasses.asdict(Options.from_environment(environment))
    assert read == {name: value for name, (_, value) in expected.items()}


def test_an_empty_variable_is_unset_but_turns_the_cache_off():
    environment = {f"UOP_{name.upper()}": "" for name in NAMES}
    assert Options.from_environment(environment) == Options(cache_dir="")


@pytest.mark.parametrize(
    ("variable", "text"),
    [("UOP_THREADS", "many"), ("UOP_THREADS", "-1"), ("UOP_VERIFY", "2"), ("UOP_MATH", "x")],
)
def test_a_bad_variable_is_named(variable, text):
    with pytest.raises(uop.OptionError, match=f"{variable} must be .*'{text}'"):
        Options.from_environment({variable: text})


def test_the_defaults_come_from_the_environment():
    assert current_options().verify
    assert current_options().cache_dir == os.environ["UOP_CACHE_DIR"]


def test_the_keywords_and_the_manual_list_every_option():
    manual = (Path(__file__).parents[2] / "docs" / "options.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| `(UOP_\w+)`", manual, re.MULTILINE)
    assert rows == [(name, f"UOP_{name.upper()}") for name in NAMES]
    assert list(Changes.__annotations__) == NAMES
