"""Programs that read the same in every array library."""


def scaled_add(x, y):
    return 2.5 * x + y


def total(x):
    return x.sum()


def negated(x):
    return -x


def row_sums(x):
    return x.sum(1)


def column_sums(x):
    return x.sum(0)


def row_argmax(x):
    return x.argmax(1)


def running_sum(x):
    return x.cumsum(-1)


def gather(table, rows):
    return table[rows]


def matmul(a, b):
    return a @ b


def transposed_matmul(a, b):
    return a.T @ b


def laplacian(u):
    around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
    return around + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:] - 6 * u[1:-1, 1:-1, 1:-1]


def nearest(x, centres):
    return ((centres * centres).sum(1) - 2 * (x @ centres.T)).argmin(1)


def nbody(positions, masses):
    d = positions[None] - positions[:, None]
    squared = (d * d).sum(2) + 0.01
    return ((masses / (squared * squared**0.5))[:, :, None] * d).sum(1)


def price_of_call(price, strike, years, log, exp, erf):
    """At a volatility of 0.3 and a rate of 0.02."""
    spread = 0.3 * years**0.5
    d = (log(price / strike) + 0.065 * years) / spread
    first, second = (0.5 + 0.5 * erf(z * 0.5**0.5) for z in (d, d - spread))
    return price * first - strike * exp(-0.02 * years) * second


def long_chain(x, *, steps):
    """One kernel, which grows with the steps."""
    for step in range(steps):
        x = abs(x - 1 / (step + 2)) * 0.99 + x * 0.01
    return x


def many_layers(x, weights, *, steps):
    """A kernel or more for each step. Its digits choose the ops, so that no two share one."""
    for step in range(steps):
        y = x @ weights[: x.shape[1], : 32 + step]
        for digit in f"{step:07b}":
            y = y + 0.01 if digit == "1" else y * 0.99
        x = y / (1 + abs(y).sum(1)[:, None] / y.shape[1])
    return x
