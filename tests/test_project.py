"""The project's lists of packages, passes and options are complete, and its links work."""

import dataclasses
import re
import tomllib

import pytest

import uop
from support.manuals import CHECKOUT, read_page, run_code
from uop.ir import Ops, Stage
from uop.plugins import registry


def project_in(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


def names_in(*pages):
    """The words that some pages of the manual set as code."""
    text = "\n".join(map(read_page, pages))
    return {word for code in re.findall(r"`([^`\n]+)`", text) for word in code.split()}


@pytest.mark.parametrize(
    "source", sorted(CHECKOUT.glob("packages/*/src/*/py.typed")), ids=lambda path: path.parent.name
)
def test_each_package_is_installed_checked_and_described(source):
    module, folder = source.parent.name, source.parents[2]
    name, root = project_in(folder)["project"]["name"], project_in(CHECKOUT)
    groups = [root["project"]["dependencies"], *root["project"]["optional-dependencies"].values()]
    assert any(f"{name} @ {{root:uri}}/packages/{folder.name}" in group for group in groups)
    assert name in root["tool"]["uv"]["sources"]
    assert module in root["tool"]["mypy"]["packages"]
    assert module in root["tool"]["importlinter"]["root_packages"]
    assert {name, module} <= names_in("architecture.md")


def test_the_manual_names_every_pass():
    passes = {step.name for stage in Stage for step in registry.get_passes(stage, uop.Options())}
    assert passes <= names_in("architecture.md", "loops.md")


def test_the_manual_names_every_option_and_its_variable():
    options = {field.name for field in dataclasses.fields(uop.Options)}
    assert options | {f"UOP_{name.upper()}" for name in options} <= names_in("options.md")


def test_the_manual_names_every_op():
    assert {op.name for op in Ops} <= names_in("ir.md")


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    places = "*.md", "docs/**/*.md", "examples/*.md", "packages/*/*.md"
    broken = []
    for page in (page for place in places for page in CHECKOUT.glob(place)):
        text = re.sub(r"`[^`\n]*`", "", prose_of(page))
        for file, anchor in re.findall(r"\]\(([^():#]*)#?([^():]*)\)", text):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, file, anchor))
    assert not broken


def test_the_readmes_examples_print_what_their_comments_say(tmp_path, capsys):
    code = "".join(run_code((CHECKOUT / "README.md").read_text(encoding="utf-8"), tmp_path))
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code) != []


def test_the_readme_links_every_page_and_gives_the_command_of_ci():
    readme = (CHECKOUT / "README.md").read_text(encoding="utf-8")
    pages = {f"docs/{page.name}" for page in (CHECKOUT / "docs").glob("*.md")}
    assert pages == set(re.findall(r"\((docs/\w+\.md)", readme))
    assert (CHECKOUT / ".ci" / "run").read_text(encoding="utf-8").splitlines()[-1] in readme
