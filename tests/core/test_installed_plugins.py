"""Plugins that arrive through entry points, each case in a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HEADER = "from uop.plugins import hookimpl, lazy\nHOOKS_VERSION = 1\n"
COMMAND = "@hookimpl\ndef uop_commands(): return {{{name!r}: len}}\n"


class Site:
    """A folder of installed distributions."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, name: str, source: str) -> None:
        (self.folder / f"{name}.py").write_text(source)
        metadata = self.folder / f"{name}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[uop]\n{name} = {name}\n")

    def run(self, program: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [sys.executable, "-c", f"import sys, uop\nfrom uop.plugins import registry\n{program}"],
            env=os.environ | {"PYTHONPATH": str(self.folder)},
            capture_output=True,
            text=True,
            check=False,
        )


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_broken_plugins_are_reported_and_the_rest_work(site):
    broken = {
        "a_crashes": ("raise OSError('no driver')", "no driver"),
        "a_future": (HEADER + "HOOKS_VERSION = 2", "HOOKS_VERSION is 2"),
        "a_misspelt": (HEADER + "@hookimpl\ndef uop_pases(): return []", "uop_pases"),
        "a_raises": (HEADER + "@hookimpl\ndef uop_devices(): return 1 / 0", "ZeroDivisionError"),
        "a_recursive": ("import uop; uop.devices()", "while it is being loaded"),
        "a_signature": (HEADER + "@hookimpl\ndef uop_after_pass(node): pass", "uop_after_pass"),
        "a_unversioned": ("", "HOOKS_VERSION is None"),
    }
    for name, (source, _) in broken.items():
        site.add(name, f"from uop.plugins import hookimpl\n{source}\n" + COMMAND.format(name=name))
    site.add("sound", HEADER + COMMAND.format(name="a_sound"))
    done = site.run(
        "print(*(name for name in registry.commands() if name.startswith('a_')))\n"
        "print(*(failure.plugin.split()[0] for failure in registry.failures()))\n"
        "print(registry.get_device().name)"
    )
    assert done.stdout.splitlines() == ["a_sound", " ".join(broken), "cpu"], done.stderr
    for name, (_, cause) in broken.items():
        assert re.search(f"PluginWarning: .*{name}.*{cause}", done.stderr), name


def test_two_installed_plugins_cannot_claim_one_name(site):
    site.add("castor", HEADER + COMMAND.format(name="twin"))
    site.add("pollux", HEADER + COMMAND.format(name="twin"))
    assert re.search(r"PluginError: .*'twin'.*castor.*pollux", site.run("uop.devices()").stderr)


def test_the_fingerprint_follows_code_that_is_never_imported(site):
    site.add(
        "entry", HEADER + "@hookimpl\ndef uop_schedulers(): return {'mine': lazy('body.deep:f')}"
    )
    deep = site.folder / "body" / "deep.py"
    deep.parent.mkdir()
    deep.write_text("f = 1")
    program = "print(registry.fingerprint(), 'body' in sys.modules)"
    first, again = site.run(program).stdout, site.run(program).stdout
    deep.write_text("f = 2")
    assert first.endswith(" False\n")
    assert first == again != site.run(program).stdout


def test_loading_the_built_in_plugins_loads_no_backend(site):
    done = site.run("print(registry.failures(), 'llvmlite' in sys.modules)")
    assert (done.stdout, done.stderr) == ("() False\n", "")


def test_the_plugin_in_the_manual_works(site):
    manual = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
    site.add("node_count", re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    done = site.run("print((uop.asarray([1, 2]) + 1).tolist())")
    assert re.fullmatch(r"\d+ nodes\n\[2, 3\]\n", done.stdout), done.stderr
