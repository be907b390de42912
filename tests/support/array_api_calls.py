"""Random calls of every function of the Array API, with NumPy arrays for the array arguments."""

from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

BOOL = [np.dtype(bool)]
SIGNED, UNSIGNED = ([np.dtype(f"{kind}{size}") for size in (4, 8, 1, 2)] for kind in "iu")
INTEGERS = SIGNED + UNSIGNED
FLOATS = [np.dtype("f4"), np.dtype("f8")]
NUMBERS = FLOATS + INTEGERS
ALL = NUMBERS + BOOL


class Call(NamedTuple):
    args: tuple[Any, ...]
    keywords: dict[str, Any]


def call(*args, **keywords):
    return Call(args, keywords)


class Draw:
    """Shorthands over Hypothesis's `draw`."""

    def __init__(self, draw):
        self.draw = draw

    def one(self, *choices):
        return self.draw(st.sampled_from(choices))

    def int(self, low, high):
        return self.draw(st.integers(low, high))

    def flag(self):
        return self.draw(st.booleans())

    def shape(self, dims=0, side=0):
        sides = st.sampled_from([size for size in (3, 2, 5, 1, 4, 0) if size >= side])
        return tuple(self.draw(st.lists(sides, min_size=dims, max_size=3)))

    def array(self, dtypes=ALL, shape=None, *, dims=0, side=0, tame=False):
        """Tame floats are small multiples of 1/4, whose sums and products barely round."""
        dtype = self.one(*dtypes)
        shape = self.shape(dims, side) if shape is None else shape
        quarters = st.integers(-12, 12).map(lambda n: n / 4)
        elements = quarters if tame and dtype.kind == "f" else None
        return self.draw(hnp.arrays(dtype, shape, elements=elements, fill=st.nothing()))

    def tied(self, dtypes=NUMBERS, shape=None, dims=0):
        """An array in which few values occur many times."""
        pool = self.array(dtypes, (self.int(1, 6),))
        shape = self.shape(dims) if shape is None else shape
        return np.asarray(np.random.default_rng(self.int(0, 99)).choice(pool, shape))

    def family(self):
        """Dtypes that the standard promotes with each other."""
        return self.one(FLOATS, SIGNED + UNSIGNED[:1] + UNSIGNED[2:], UNSIGNED)

    def axis(self, x, extra=0):
        return self.int(-x.ndim - extra, x.ndim + extra - 1)

    def axes(self, x):
        if not x.ndim or self.flag():
            return self.one(None, ())
        return self.axis(x) if self.flag() else self.draw(hnp.valid_tuple_axes(x.ndim, min_size=1))

    def shapes(self, count):
        return self.draw(hnp.mutually_broadcastable_shapes(num_shapes=count, max_side=3))[0]

    def indices(self, size, shape):
        return self.draw(hnp.arrays(np.int64, shape, elements=st.integers(-size, size - 1)))


CALLS = {}
"""For each function's name, what draws a call of it."""


def calls(names):
    def register(function):
        CALLS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _with(x, axis, size):
    return tuple(size if i == axis % x.ndim else n for i, n in enumerate(x.shape))


calls("zeros ones empty")(lambda d: call(d.shape(), dtype=d.one(*ALL)))
calls("zeros_like ones_like empty_like")(lambda d: call(d.array(), dtype=d.one(None, *ALL)))
calls("full")(lambda d: call(d.shape(), d.int(0, 99), dtype=d.one(None, *NUMBERS)))
calls("full_like")(lambda d: call(d.array(NUMBERS), d.int(0, 99), dtype=d.one(None, *NUMBERS)))
calls("asarray")(lambda d: call(d.array(), copy=d.one(None, True, False)))
calls("from_dlpack")(lambda d: call(d.array()))
calls("eye")(lambda d: call(d.int(0, 4), d.one(None, 0, 3), k=d.int(-5, 5), dtype=d.one(*ALL)))
calls("tril triu")(lambda d: call(d.array(dims=2), k=d.int(-4, 4)))
calls("astype")(lambda d: call(d.array(d.one(INTEGERS, BOOL)), d.one(*ALL)))
calls("broadcast_arrays")(lambda d: call(*(d.array(shape=shape) for shape in d.shapes(3))))
calls("broadcast_shapes")(lambda d: call(*d.shapes(d.int(1, 3))))
calls("finfo")(lambda d: call(d.one(*FLOATS) if d.flag() else d.array(FLOATS)))
calls("iinfo")(lambda d: call(d.one(*INTEGERS) if d.flag() else d.array(INTEGERS)))
calls("matrix_transpose")(lambda d: call(d.array(dims=2)))
calls("nonzero")(lambda d: call(d.tied(ALL, dims=1)))
calls("unique_all unique_counts unique_inverse unique_values")(lambda d: call(d.tied(ALL)))
calls("tile")(lambda d: call(d.array(), d.shape()))
calls("linalg.diagonal")(lambda d: call(d.array(dims=2), offset=d.int(-6, 6)))
calls("linalg.trace")(lambda d: call(d.array(NUMBERS, dims=2, tame=True), offset=d.int(-3, 3)))


@calls("arange")
def _(d):
    dtype = d.one(*FLOATS, *SIGNED)
    step = d.one(1, 3, -2, *((0.25, -1.5) if dtype.kind == "f" else ()))
    return call(d.int(-9, 9), d.int(-9, 9), step, dtype=dtype)


@calls("linspace")
def _(d):
    return call(d.int(-9, 9), d.int(-9, 9), d.int(0, 9), dtype=d.one(*FLOATS), endpoint=d.flag())


@calls("meshgrid")
def _(d):
    dtypes = [d.one(*NUMBERS)]
    lines = [d.array(dtypes, (d.int(0, 3),)) for _ in range(d.int(1, 3))]
    return call(*lines, indexing=d.one("xy", "ij"))


@calls("result_type can_cast")
def _(d):
    family = d.family()
    return call(d.one(*family) if d.flag() else d.array(family), d.one(*family))


@calls("isdtype")
def _(d):
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "numeric", *ALL]
    kinds += ["real floating", "complex floating"]
    return call(d.one(*ALL), d.one(*kinds) if d.flag() else (d.one(*kinds), d.one(*kinds)))


@calls("clip")
def _(d):
    x = d.array(NUMBERS)
    ends = np.sort(np.nan_to_num(d.array([x.dtype], (2, *x.shape[1:]))), axis=0)
    low, high = (d.one(None, end[...] if end.ndim else end.item()) for end in ends)
    return call(x, low, high)


@calls("where")
def _(d):
    (first, *others), family = d.shapes(3), d.family()
    a, b = (d.array(family, shape) for shape in others)
    return call(d.array(BOOL, first), a, b if d.flag() else d.int(0, 9))


@calls("take")
def _(d):
    x = d.array(dims=1, side=1)
    axis = d.axis(x)
    return call(x, d.indices(x.shape[axis], (d.int(0, 4),)), axis=axis)


@calls("take_along_axis")
def _(d):
    x = d.array(dims=1, side=1)
    axis = d.axis(x)
    return call(x, d.indices(x.shape[axis], _with(x, axis, d.int(0, 4))), axis=axis)


@calls("concat")
def _(d):
    family = d.family()
    x = d.array(family, dims=1)
    axis = d.axis(x)
    others = [d.array(family, _with(x, axis, d.int(0, 3))) for _ in range(d.int(0, 2))]
    return call([x, *others], axis=d.one(axis, None))


@calls("stack")
def _(d):
    family = d.family()
    x = d.array(family)
    return call([x, *(d.array(family, x.shape) for _ in range(d.int(0, 2)))], axis=d.axis(x, 1))


@calls("broadcast_to")
def _(d):
    shapes = d.shapes(2)
    return call(d.array(shape=shapes[0]), np.broadcast_shapes(*shapes))


calls("expand_dims")(lambda d: call(x := d.array(), d.one(d.axis(x, 1), (0, -1))))
calls("flip")(lambda d: call(x := d.array(), axis=d.axes(x)))
calls("moveaxis")(lambda d: call(x := d.array(dims=1), d.axis(x), d.axis(x)))
calls("unstack")(lambda d: call(x := d.array(dims=1), axis=d.axis(x)))
calls("reshape")(lambda d: call(x := d.array(), d.one(x.shape[::-1], (-1,), (1, x.size))))


@calls("permute_dims")
def _(d):
    x = d.array()
    return call(x, tuple(d.draw(st.permutations(range(x.ndim)))))


@calls("squeeze")
def _(d):
    x = d.array()
    axis = d.axis(x, 1)
    return call(np.expand_dims(x, axis), axis)


@calls("repeat")
def _(d):
    x = d.array(dims=1)
    axis = d.one(None, d.axis(x))
    size = d.one(x.size if axis is None else x.shape[axis], 1)
    return call(x, d.int(0, 3) if d.flag() else abs(d.indices(3, (size,))), axis=axis)


@calls("roll")
def _(d):
    x = d.array()
    axis = d.axes(x) or None
    several = isinstance(axis, tuple) and d.flag()
    return call(x, tuple(d.int(-7, 7) for _ in axis) if several else d.int(-7, 7), axis=axis)


@calls("argmax argmin")
def _(d):
    x = d.tied(shape=d.shape(dims=1, side=1))
    return call(x, axis=d.one(None, d.axis(x)), keepdims=d.flag())


def _reduction(d, x, **keywords):
    return call(x, axis=d.axes(x), keepdims=d.flag(), **keywords)


calls("all any count_nonzero")(lambda d: _reduction(d, d.tied(ALL)))
calls("max min")(lambda d: _reduction(d, d.array(NUMBERS, side=1)))
calls("sum prod")(lambda d: _reduction(d, d.array(NUMBERS, tame=True)))
calls("mean")(lambda d: _reduction(d, d.array(FLOATS, tame=True)))
calls("var std")(lambda d: _reduction(d, d.array(FLOATS, tame=True), correction=d.one(0, 1, 0.5)))


@calls("cumulative_sum cumulative_prod")
def _(d):
    x = d.array(NUMBERS, dims=1, tame=True)
    dtype = d.one(None, x.dtype, FLOATS[1] if x.dtype.kind == "f" else SIGNED[0])
    return call(x, axis=d.axis(x), dtype=dtype, include_initial=d.flag())


@calls("diff")
def _(d):
    x = d.array(NUMBERS, dims=1)
    axis = d.axis(x)
    before, after = (d.one(None, d.array([x.dtype], _with(x, axis, size))) for size in (1, 2))
    return call(x, axis=axis, n=d.int(0, 3), prepend=before, append=after)


@calls("sort argsort")
def _(d):
    x = d.tied(shape=d.one(d.shape(dims=1), (2, 150)))
    return call(x, axis=d.axis(x), descending=d.flag())


@calls("searchsorted")
def _(d):
    pool = d.tied(shape=(30,))
    line, values = pool[: d.int(0, 20)], pool[18:].reshape(d.one((12,), (3, 4)))
    sorter = d.one(None, np.argsort(line))
    line = np.sort(line) if sorter is None else line
    return call(line, values, side=d.one("left", "right"), sorter=sorter)


@calls("isin")
def _(d):
    pool = d.tied(INTEGERS, (6,))
    candidates = np.resize(pool[: d.int(1, 3)], d.one((2,), (0,), (5, 9)))
    return call(pool.reshape(2, 3), candidates)  # The strict library ignores `invert`.


def _factors(d, *shapes):
    family = d.family()
    return [d.array(family, shape, tame=True) for shape in shapes]


@calls("matmul")
def _(d):
    shapes = hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, max_side=3)
    return call(*_factors(d, *d.draw(shapes)[0]))


@calls("tensordot")
def _(d):
    shared, first, second = (d.shape()[:2] for _ in range(3))
    if d.flag():
        return call(*_factors(d, first + shared, shared + second), axes=len(shared))
    axes = list(range(len(shared))), [-1 - i for i in range(len(shared))]
    return call(*_factors(d, shared + first, second + shared[::-1]), axes=axes)


def _vectors(d, size):
    tail = d.one((size,), (size, 2))
    return call(*_factors(d, *(shape + tail for shape in d.shapes(2))), axis=-len(tail))


calls("vecdot")(lambda d: _vectors(d, d.int(1, 4)))
calls("linalg.cross")(lambda d: _vectors(d, 3))
calls("linalg.outer")(lambda d: call(*_factors(d, (d.int(0, 4),), (d.int(0, 4),))))


@calls("linalg.matrix_power")
def _(d):
    return call(d.array(FLOATS, d.shape()[:1] + (d.int(1, 3),) * 2, tame=True), d.int(0, 5))


@calls("linalg.vector_norm")
def _(d):
    x, order = d.array(FLOATS, dims=1, side=1, tame=True), d.one(2, 1, 0, 3, 0.5, -1, -2)
    axis = d.axes(x) or None
    return call(x, axis=axis, keepdims=d.flag(), ord=d.one(order, np.inf, -np.inf))


@calls("linalg.matrix_norm")
def _(d):
    x = d.array(FLOATS, dims=2, side=1, tame=True)
    return call(x, keepdims=d.flag(), ord=d.one("fro", 1, -1, np.inf, -np.inf))


_FOR_DTYPES = {
    """acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 reciprocal signbit
    sin sinh sqrt tan tanh atan2 copysign divide hypot logaddexp nextafter""": FLOATS,
    """abs ceil conj floor isfinite isinf isnan negative positive real round sign square trunc add
    floor_divide greater greater_equal less less_equal maximum minimum multiply pow remainder
    subtract""": NUMBERS,
    "bitwise_invert bitwise_and bitwise_or bitwise_xor": INTEGERS + BOOL,
    "bitwise_left_shift bitwise_right_shift": INTEGERS,
    "logical_not logical_and logical_or logical_xor": BOOL,
    "equal not_equal": ALL,
}
ELEMENTWISE = {name: dtypes for names, dtypes in _FOR_DTYPES.items() for name in names.split()}
"""The dtypes that the standard defines each elementwise function for."""
