"""The code in docs/gradients.md runs, and so does the example that it names."""

import re
import runpy
from pathlib import Path

import matplotlib.image

CHECKOUT = Path(__file__).parents[2]


def test_the_code_of_the_manual_runs(tmp_path):
    manual = (CHECKOUT / "docs/gradients.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert len(blocks) >= 4
    script = tmp_path / "manual.py"  # A kernel needs its source in a file.
    script.write_text("\n".join(blocks))
    runpy.run_path(str(script))


def test_the_crane_learns_and_draws_its_path(tmp_path):
    picture = tmp_path / "crane.png"
    main = runpy.run_path(str(CHECKOUT / "examples/learn_control.py"))["main"]
    losses = main(["--steps=30", "--iterations=5", f"--output={picture}"])
    assert losses[-1] < losses[0]
    assert matplotlib.image.imread(picture).std() > 0.05
