"""The `uop` command itself, `uop info` and `uop cache`."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

import uop
from uop.ir import Stage
from uop.plugins import hookimpl, registry
from uop.runtime.caches.disk_cache import open_cache


class Extra:
    @hookimpl
    def uop_commands(self):
        return {"count": len}

    @hookimpl
    def uop_devices(self):
        def open_abacus(number):
            raise uop.DeviceError("it has no beads")

        return {"abacus": open_abacus}


def test_the_installed_program_lists_its_commands():
    program = Path(sysconfig.get_path("scripts"), "uop")
    listing = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    assert {"bench", "cache", "info", "run", "viz"} <= set(re.findall(r"(?m)^  (\w+)", listing))


def test_a_plugin_adds_a_command_whose_status_is_passed_on(command):
    assert command("count").status == 2
    with registry.plugged(Extra()):
        assert command("count", "a", "b", "c").status == 3
        assert "  count" in command("--help").out


@pytest.mark.parametrize(
    "words", ["fly", "run", "viz", "cache burn", "bench m --runs 0", "bench m --size 3"]
)
def test_a_wrong_command_line_gives_the_usage(command, words):
    status, _, err = command(*words.split())
    assert status == 2 and "usage: uop" in err


def test_info_gives_devices_with_reasons_plugins_and_the_pipeline_in_order(command):
    with registry.plugged(Extra()), uop.options(disabled_passes=["unroll"]):
        status, out, _ = command("info")
    assert status == 0
    assert re.search(r"(?m)^  cpu +\S+.*vector registers", out)
    assert re.search(r"abacus +unusable: it has no beads", out)
    assert re.search(r"\(uop-schedule\) +schedulers: fuse, per_op", out)
    listed = [line.split()[-1] for line in out.replace(" (off)", "").splitlines() if line]
    passes = [step.name for stage in Stage for step in registry.get_passes(stage, uop.Options())]
    assert [name for name in listed[listed.index("Passes") :] if name in passes] == passes
    assert re.findall(r"(\w+) \(off\)", out) == ["unroll"]


def test_info_says_why_a_plugin_was_left_out(process, tmp_path):
    metadata = tmp_path / "faulty-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[uop]\nfaulty = no_such_module\n")
    status, out, _ = process("info", PYTHONPATH=str(tmp_path))
    assert status == 0 and re.search(r"\(faulty\) +left out: ModuleNotFoundError", out)


def test_a_bad_variable_is_one_message(process):
    status, _, err = process("cache", UOP_THREADS="many")
    assert status == 1 and err.startswith("uop cache: UOP_THREADS must be") and err.count("\n") == 1


def test_the_cache_is_measured_and_cleared_and_its_neighbours_are_kept(command, folder):
    (folder / "notes.txt").write_text("mine")
    for key in ("first", "second"):
        open_cache(str(folder)).store(key, None, [bytes(2**20)])
    with uop.options(cache_dir=folder):
        assert "2 entries, 2.0 MiB of" in command("cache").out
        assert "removed 2 entries, 2.0 MiB" in command("cache", "clear").out
        assert "0 entries, 0 B" in command("cache").out
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["notes.txt"]


def test_a_cache_that_is_off_or_cannot_be_made_is_reported(command, folder):
    with uop.options(cache_dir=""):
        assert command("cache", "clear")[:2] == (
            0,
            "The disk cache is off: UOP_CACHE_DIR is empty.\n",
        )
    (folder / "file").touch()
    with uop.options(cache_dir=folder / "file"):
        status, _, err = command("cache")
    assert status == 1 and "is not in use" in err
