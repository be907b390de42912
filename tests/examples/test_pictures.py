"""The fractal and the material-point examples obey mathematics and physics, and save pictures."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image


def load(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / name)))


@pytest.fixture(scope="module")
def fractal():
    return load("fractal.py")


@pytest.fixture(scope="module")
def mpm():
    return load("material_point.py")


def test_the_mandelbrot_set_has_its_known_area_and_symmetry(fractal):
    times, distances = np.empty((2, 241, 301), np.float32)
    fractal.survey(times, distances, -0.75, 0.0, 0.01, 2000)
    assert (times == 0).sum() * 0.01**2 == pytest.approx(1.5066, rel=0.02)
    np.testing.assert_array_equal(times, times[::-1])
    # The set ends at -2, which is 25 samples from the left edge. The estimate is within 2 times.
    assert 25 / 2 < distances[120, 0] < 25 * 2.2


def test_the_fractal_is_black_inside_and_coloured_outside(fractal, tmp_path):
    path = tmp_path / "fractal.png"
    fractal.main(
        ["--centre", "0", "0", "--span=5", "--width=45", "--height=31", f"--output={path}"]
    )
    pixels = np.asarray(Image.open(path).convert("RGB"))
    assert pixels.shape == (31, 45, 3)
    assert pixels[15, 22].max() == 0
    assert pixels[0, 0].max() > 50


def test_a_spinning_body_falls_freely_and_keeps_its_mass(mpm):
    matter = mpm.scene(32)
    jelly = matter.kinds == mpm.JELLY
    x = matter.x[jelly]
    arms = x - x.mean(axis=0)
    spin = 5 * np.stack([-arms[:, 1], arms[:, 0]], axis=1)
    body = mpm.Matter(matter.kinds[jelly], x.copy(), spin, 32)
    body.advance(0.2)
    assert body.grid[..., 2].sum() == pytest.approx(len(x), rel=1e-5)
    np.testing.assert_allclose(body.v.mean(axis=0), [0, -9.81 * 0.2], atol=1e-3)
    np.testing.assert_allclose((body.x - x).mean(axis=0), [0, -9.81 * 0.2**2 / 2], atol=2e-3)
    assert np.sqrt((arms**2).sum()) == pytest.approx(np.sqrt(len(x) * body.x.var(0).sum()), 0.03)


def test_water_spreads_snow_packs_and_jelly_keeps_its_shape(mpm, tmp_path):
    path = tmp_path / "matter.gif"
    start, end = mpm.scene(24), mpm.main(["--cells=24", "--frames=30", f"--output={path}"])
    water, jelly, snow = (start.kinds == kind for kind in (mpm.WATER, mpm.JELLY, mpm.SNOW))

    def energy(matter):
        return (0.5 * (matter.v**2).sum(axis=1) + 9.81 * matter.x[:, 1]).sum()

    assert energy(end) < energy(start)
    assert end.x[water, 0].std() > 2 * start.x[water, 0].std()
    assert end.x[jelly].var(0).sum() == pytest.approx(start.x[jelly].var(0).sum(), rel=0.2)
    assert np.abs(end.packing[snow]).max() > 0.02
    with Image.open(path) as animation:
        assert animation.n_frames == 31
