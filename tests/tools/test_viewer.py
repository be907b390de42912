"""The page of `uop viz`, used in headless Chromium with no network."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on the PATH")

MARKUP = "</script><img src=x onerror=document.body.remove()><!-- $data"
SCRIPT = f"""
import numpy as np
import uop

@uop.kernel
def low_bytes(a):
    for i in range(len(a)):
        a[i] = a[i] % 256  # {MARKUP}

low_bytes(np.zeros(99, np.int64))
x = uop.asarray(np.ones((6, 5), np.float32))
total = uop.sqrt(x).sum(axis=1)
total.realize()
deep = uop.asarray(np.ones(3, np.float32), device="interp")
for _ in range(200):
    deep = -abs(deep)
deep.realize()
raise SystemExit(3)
"""
NAME = "<b>café & thé.py"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def file(process, tmp_path_factory):
    folder = tmp_path_factory.mktemp("à voir")
    (folder / NAME).write_text(SCRIPT, encoding="utf-8")
    outcome = process("viz", "-o", "page.html", NAME, cwd=folder)
    assert outcome.status == 3, outcome.err
    return folder / "page.html"


@pytest.fixture
def page(browser, file):
    """Fails the test if the page raises, logs an error, or asks for anything but itself."""
    page = browser.new_page(viewport={"width": 1400, "height": 820}, offline=True)
    faults, requests = [], []
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    page.wait_for_selector("body[data-ready]")
    yield page
    page.close()
    assert not faults and len(requests) == 1


def choose(page, unit, step=None, tab=None):
    page.locator("#units .row", has_text=unit).first.click()
    if step:
        page.locator("#steps button", has=page.get_by_text(step, exact=True)).click()
    if tab:
        page.get_by_role("tab", name=tab).click()


def test_a_kernel_shows_its_source_its_lines_and_its_graph_at_each_level(page):
    expect(page.locator("#status")).to_have_text("ended with status 3")
    choose(page, "reduce_6_5")
    expect(page.locator("#lines .used")).to_have_text(["12total = uop.sqrt(x).sum(axis=1)"])
    expect(page.locator("#generated")).to_contain_text("@llvm.sqrt")
    for step, op, absent in (("input", "REDUCE ADD", "STORE"), ("late_rewrites", "STORE", "STAGE")):
        choose(page, "reduce_6_5", step)
        expect(page.locator(".node .op", has_text=op).first).to_be_attached()
        expect(page.locator(".node .op", has_text=absent)).to_have_count(0)
    choose(page, "program 1", "input")
    page.locator(".node", has_text="SQRT").click()
    expect(page.locator(".details")).to_contain_text(f"float32[6, 5] {NAME}:12")
    page.get_by_role("tab", name="Listing").click()
    expect(page.locator(".line", has_text="REDUCE ADD over [1](")).to_have_count(1)
    page.fill("#filter", "sqrt(x)")
    expect(page.locator("#units .name")).to_have_text(["program 1", "reduce_6_5"])


def test_rewrites_are_stepped_through_with_their_rule_and_both_sides(page):
    choose(page, "program 1", "schedule", "Rewrites")
    expect(page.locator("#previous")).to_be_disabled()
    page.click("#next")
    expect(page.locator("#position")).to_contain_text("2 of")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#position")).to_contain_text("1 of")
    choose(page, "low_bytes", "late_rewrites")
    option = page.locator("option", has_text="modulo_by_masking")
    page.get_by_label("Rule").select_option(option.get_attribute("value"))
    expect(page.locator("#rule")).to_have_text("modulo_by_masking")
    expect(page.locator(".before .formula")).to_contain_text("% 256")
    expect(page.locator(".after .formula")).to_contain_text("& 255")
    expect(page.locator(".before .op").first).to_contain_text("MOD")
    expect(page.locator(".after .op").first).to_contain_text("AND")


def test_a_large_graph_is_drawn_in_bounded_parts_and_a_bar_selects_its_kernel(page):
    choose(page, "program 2", "input")
    expect(page.locator(".node")).to_have_count(150)
    page.locator(".node.cut").dispatch_event("dblclick")
    expect(page.locator(".node .op").first).not_to_have_text("SINK")
    page.fill("#panel input", "buffer")
    page.keyboard.press("Enter")
    expect(page.locator(".node .op")).to_have_text(["BUFFER 0 on interp"])
    page.locator("#timeline").click(position={"x": 132, "y": 26})  # The first compile.
    expect(page.locator("#heading")).to_contain_text("low_bytes")


def test_names_and_lines_of_the_script_stay_text(page, file):
    choose(page, "low_bytes")
    expect(page.locator("#title")).to_have_text(NAME)
    expect(page.locator("#lines")).to_contain_text(MARKUP)
    page.get_by_role("tab", name="Listing").click()
    expect(page.locator("#panel")).to_contain_text(MARKUP)
    expect(page.locator("img, #title *")).to_have_count(0)
    assert "onerror" not in file.read_text(encoding="utf-8")
