"""The API reference is what the docstrings say today, and the guide for newcomers is true."""

import re
import runpy

import pytest

import uop
from support.manuals import CHECKOUT, read_page, run_code


@pytest.fixture(scope="module")
def render():
    return runpy.run_path(str(CHECKOUT / "scripts" / "write_reference.py"))["render"]


def test_every_public_name_has_a_docstring(render):
    assert render()[1] == []


def test_a_function_or_a_method_with_no_docstring_is_found(render, monkeypatch):
    monkeypatch.setattr(uop.einsum, "__doc__", None)
    monkeypatch.setattr(uop.nn.Module.eval, "__doc__", None)
    assert sorted(render()[1]) == ["Module.eval", "einsum"]


def test_the_pages_are_not_stale(render):
    folder = CHECKOUT / "docs" / "reference"
    kept = {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}
    assert kept == render()[0], "Run `nox -s reference`."


def test_the_code_for_newcomers_runs(tmp_path):
    """Each row's spelling for uop runs, after the page's block has made the names it uses."""
    page = read_page("migrating.md")
    rows = [line.split(" | ") for line in page.splitlines() if line.startswith("| `")]
    spellings = [code for row in rows for code in re.findall(r"`([^`]+)`", row[1])]
    assert len(spellings) > 20
    run_code(page + "```python\n" + "\n".join(spellings) + "\n```", tmp_path)
