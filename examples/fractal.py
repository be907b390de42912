"""Draws a part of the Mandelbrot set, shaded by each point's distance from it.

The loop over pixels is threaded and vectorised, although each pixel leaves its own loop at a
different step. The colours are tensor ops on the kernel's result.

    pip install ".[examples]"
    python examples/fractal.py --output fractal.png
    python examples/fractal.py --centre -0.65 0 --span 3.6
"""

import argparse
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from command_line import add_device, add_output, running
from matplotlib.image import imsave

import uop
from uop import Tensor

Plane: TypeAlias = uop.Array[uop.float32, 2]

ESCAPE_RADIUS = 1000.0  # Any radius from 2 finds the set. A large one makes the estimates smooth.
SAMPLES = 2  # Along each side of a pixel.
PHASES = (3.4, 4.0, 4.6)  # Of red, green and blue, as they cycle with the escape time.


def escape(cx: float, cy: float, limit: int) -> tuple[float, float]:
    """The fractional step at which z -> z² + c escapes, and about how far c is from the set.

    Both are 0 for a point that stays. The distance is |z| log|z| / |dz/dc|.
    """
    x = y = dx = dy = 0.0
    for step in range(1, limit + 1):
        dx, dy = 2 * (x * dx - y * dy) + 1, 2 * (x * dy + y * dx)
        x, y = x * x - y * y + cx, 2 * x * y + cy
        if x * x + y * y > ESCAPE_RADIUS**2:
            radius = math.hypot(x, y)
            overshoot = math.log2(math.log(radius) / math.log(ESCAPE_RADIUS))
            return step + 1 - overshoot, radius * math.log(radius) / math.hypot(dx, dy)
    return 0.0, 0.0


@uop.kernel
def survey(times: Plane, distances: Plane, cx: float, cy: float, pitch: float, limit: int) -> None:
    """Samples a grid around (cx, cy). Distances are in units of the grid's pitch."""
    height, width = times.shape
    for row, column in uop.parallel(height, width):
        x = cx + pitch * (column - (width - 1) / 2)
        y = cy - pitch * (row - (height - 1) / 2)
        time, distance = escape(x, y, limit)
        times[row, column] = time
        distances[row, column] = distance / pitch


def render(centre: Sequence[float], span: float, width: int, height: int, limit: int) -> Tensor:
    """Red, green and blue from 0 to 1, for each pixel. The set is black."""
    shape = (height * SAMPLES, width * SAMPLES)
    times, distances = uop.zeros(shape), uop.zeros(shape)
    survey(times, distances, centre[0], centre[1], span / shape[1], limit)
    hue = 0.5 + 0.5 * uop.cos(2.5 * uop.log(1 + times)[..., None] + uop.asarray(PHASES))
    light = uop.tanh(distances)[..., None] ** 0.3
    return (hue * light).reshape(height, SAMPLES, width, SAMPLES, 3).mean(axis=(1, 3))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--centre", type=float, nargs=2, default=(-0.7453, 0.1127), metavar=("X", "Y")
    )
    parser.add_argument("--span", type=float, default=0.012, help="of the picture's width")
    parser.add_argument("--width", type=int, default=1200, help="in pixels")
    parser.add_argument("--height", type=int, default=800, help="in pixels")
    parser.add_argument("--limit", type=int, default=1500, help="steps for each point, at most")
    add_output(parser, "fractal.png")
    add_device(parser)
    arguments = parser.parse_args(argv)
    if min(arguments.span, arguments.width, arguments.height, arguments.limit) <= 0:
        parser.error("--span, --width, --height and --limit must be positive")
    with running(arguments.device):
        picture = render(
            arguments.centre, arguments.span, arguments.width, arguments.height, arguments.limit
        )
        imsave(arguments.output, np.clip(picture.numpy(), 0, 1))
    print(f"saved {arguments.output}")


if __name__ == "__main__":
    main()
