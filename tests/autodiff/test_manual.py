"""The code in docs/gradients.md runs, and so does the example that it names."""

import runpy

import matplotlib.image

from support.manuals import CHECKOUT, read_page, run_code


def test_the_code_of_the_manual_runs(tmp_path):
    assert len(run_code(read_page("gradients.md"), tmp_path)) >= 4


def test_the_crane_learns_and_draws_its_path(tmp_path):
    picture = tmp_path / "crane.png"
    main = runpy.run_path(str(CHECKOUT / "examples/learn_control.py"))["main"]
    losses = main(["--steps=30", "--iterations=5", f"--output={picture}"])
    assert losses[-1] < losses[0]
    assert matplotlib.image.imread(picture).std() > 0.05
