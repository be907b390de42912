"""The loop benchmarks in Taichi, on the CPU, with its default fast math and no bounds checks."""

import taichi as ti

ti.init(arch=ti.cpu, default_fp=ti.f32, offline_cache=False, log_level=ti.ERROR)

Floats1, Floats2, Floats3 = (ti.types.ndarray(ti.f32, ndim) for ndim in (1, 2, 3))
Ints1, Ints2 = (ti.types.ndarray(ti.i32, ndim) for ndim in (1, 2))


@ti.kernel
def mandelbrot(counts: Ints2, limit: ti.i32):
    for i, j in counts:
        cx = 3.0 * j / counts.shape[1] - 2.0
        cy = 2.4 * i / counts.shape[0] - 1.2
        x = 0.0
        y = 0.0
        count = 0
        while count < limit and x * x + y * y <= 4.0:
            x, y = x * x - y * y + cx, 2.0 * x * y + cy
            count += 1
        counts[i, j] = count


@ti.kernel
def nbody(accelerations: Floats2, positions: Floats2, masses: Floats1):
    n = positions.shape[0]
    for i in range(n):
        ax = 0.0
        ay = 0.0
        az = 0.0
        for j in range(n):
            dx = positions[j, 0] - positions[i, 0]
            dy = positions[j, 1] - positions[i, 1]
            dz = positions[j, 2] - positions[i, 2]
            squared = dx * dx + dy * dy + dz * dz + 0.01
            pull = masses[j] / (squared * ti.sqrt(squared))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        accelerations[i, 0] = ax
        accelerations[i, 1] = ay
        accelerations[i, 2] = az


@ti.kernel
def heat(out: Floats2, grid: Floats2):
    for i in range(1, grid.shape[0] - 1):
        for j in range(1, grid.shape[1] - 1):
            around = grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]
            out[i, j] = 0.6 * grid[i, j] + 0.1 * around


@ti.kernel
def histogram(counts: Ints1, values: Floats1):
    for k in counts:
        counts[k] = 0
    for i in values:
        counts[int(values[i] * counts.shape[0])] += 1


@ti.kernel
def sparse_times_vector(y: Floats1, starts: Ints1, columns: Ints1, values: Floats1, x: Floats1):
    for row in y:
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@ti.kernel
def segment_sums(totals: Floats2, segments: Ints1, values: Floats2):
    for k, j in totals:
        totals[k, j] = 0.0
    for i, j in values:
        totals[segments[i], j] += values[i, j]


@ti.kernel
def distance(x: Floats1, y: Floats1) -> ti.f32:
    total = 0.0
    for i in x:
        total += (x[i] - y[i]) * (x[i] - y[i])
    return ti.sqrt(total)


@ti.kernel
def particles_to_grid(grid: Floats3, positions: Floats2, velocities: Floats2):
    for i, j, k in grid:
        grid[i, j, k] = 0.0
    for p in range(positions.shape[0]):
        x = ti.Vector([positions[p, 0], positions[p, 1]]) * grid.shape[0]
        base = int(x - 0.5)
        f = x - base
        w = [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1.0) ** 2, 0.5 * (f - 0.5) ** 2]
        for i, j in ti.static(ti.ndrange(3, 3)):
            weight = w[i].x * w[j].y
            grid[base.x + i, base.y + j, 0] += weight * velocities[p, 0]
            grid[base.x + i, base.y + j, 1] += weight * velocities[p, 1]
            grid[base.x + i, base.y + j, 2] += weight


@ti.func
def _scene(x, y, z):
    ball = ti.sqrt(x * x + y * y + z * z) - 0.6
    ring = ti.sqrt(x * x + z * z) - 1.2
    return min(ball, ti.sqrt(ring * ring + y * y) - 0.2, y + 0.8)


@ti.kernel
def ray_march(depths: Floats2):
    for i, j in depths:
        u = 2.0 * j / depths.shape[1] - 1.0
        v = 0.7 - 2.0 * i / depths.shape[0]
        scale = 1.0 / ti.sqrt(u * u + v * v + 2.25)
        depth = 0.0
        for _ in range(96):
            step = _scene(depth * u * scale, 0.8 + depth * v * scale, depth * 1.5 * scale - 3.0)
            if step < 0.001 or depth > 20.0:
                break
            depth += step
        depths[i, j] = min(depth, 20.0)


@ti.kernel
def double(out: Floats1, x: Floats1):
    for i in x:
        out[i] = 2.0 * x[i]
