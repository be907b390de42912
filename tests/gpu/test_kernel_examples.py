"""The examples that are made of kernels give on OpenCL what they give on the CPU."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import uop

pytestmark = pytest.mark.slow


@pytest.fixture
def on_both(tmp_path):
    if "opencl" not in uop.devices():
        pytest.skip("there is no OpenCL device")

    def run(example, suffix, *arguments):
        main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / example))["main"]
        for device in ("cpu", "opencl"):
            path = tmp_path / (device + suffix)
            with uop.profile() as profile:
                result = main([*arguments, f"--device={device}", f"--output={path}"])
            assert {record.device for record in profile.launches} == {device}
            yield result, path

    return run


def test_the_fractal_is_the_same_picture(on_both):
    runs = on_both("fractal.py", ".png", "--width=48", "--height=32", "--limit=200")
    expected, found = (np.asarray(Image.open(path), int) for _, path in runs)
    assert expected[..., :3].std() > 20
    np.testing.assert_allclose(found, expected, atol=1)


def test_matter_moves_the_same_way(on_both):
    (expected, _), (found, _) = on_both("material_point.py", ".gif", "--cells=24", "--frames=3")
    np.testing.assert_allclose(found.x, expected.x, atol=1e-4)


def test_the_crane_learns_at_the_same_rate(on_both):
    (expected, _), (found, _) = on_both("learn_control.py", ".png", "--steps=30", "--iterations=5")
    np.testing.assert_allclose(np.diff(found), np.diff(expected), rtol=0.02)
    assert found[-1] < found[0]
