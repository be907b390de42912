"""Short rows take a lane each, and are transposed in registers instead of gathered."""

import numpy as np
import pytest

import uop

pytestmark = pytest.mark.usefixtures("exact_sizes")

PROGRAMS = {
    "centred": lambda xp, x: x - x.max(axis=1, keepdims=True),
    "scaled by a sum": lambda xp, x: x * (x * x).sum(axis=1, keepdims=True),
    "argmax": lambda xp, x: x.argmax(axis=1),
    "stacked": lambda xp, x: xp.stack([x[:, 2], x[:, 0] + 1, x[:, 1]], axis=1),
    "times a small matrix": lambda xp, x: x @ x[: x.shape[1], :3],
}


@pytest.mark.parametrize("width", [3, 10])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_on_short_rows_scatters_nothing(name, width):
    x = np.random.default_rng(0).integers(-9, 10, (1003, width)).astype(np.float32)
    with uop.profile() as profile:
        found = PROGRAMS[name](uop, uop.asarray(x)).numpy()
    np.testing.assert_array_equal(found, PROGRAMS[name](np, x))
    assert not any("masked.scatter" in launch.source for launch in profile.launches)
