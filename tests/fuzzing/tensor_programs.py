"""The conformance kit's random programs, widened to reach every schedule and every dtype."""

import math
import re

from fuzzing.references import WideReference
from uop_conformance.random_programs import ProgramWriter
from uop_conformance.random_reference import is_float

_IDENTITIES = (
    *("{x} * 0", "{x} + 0", "{x} - {x}", "0 - {x}", "-({x} - {y})", "{x} * 1", "-(-{x})"),
    *("({x} + {y}) - {y}", "{x} * {y} + {x}", "{x} * -{y}", "xp.abs(-{x})"),
    *("xp.where({x} == {x}, {y}, {x})", "xp.where(~({x} < {y}), {x}, {y})"),
    *("xp.where({x} + 1 > {x}, {x}, {y})", "xp.where(xp.abs({x}) >= 0, {x}, {y})"),
    *("xp.where({x} * 2 < 3, {x}, {y})", "xp.where(({x} > 1) & ({x} <= 2), {y}, {x})"),
)
_OF_FLOATS = ("{x} / 2 * 2", "xp.floor({x} / 2)", "xp.round({x} / 2)", "xp.ceil({x} / 4)")
_OF_FLOATS += ("{x} % 2", "xp.trunc({x} / -2)")
_OF_INTEGERS = (
    *("{x} * {c} // {c}", "({x} + {c}) % {c}", "{x} // {c} // {d}", "{x} % {c} % {d}"),
    *("{x} // {c} * {c} + {x} % {c}", "({x} * {c} + {y}) // {c}", "({x} << 2) >> 2", "{x} % {c}"),
    *("{x} // {c}", "xp.minimum({x} + {c}, {d})", "({x} & {c}) // {d}", "xp.clip({x}, 1, {c})"),
    *("xp.abs({x}) // {c}", "xp.abs({x}) % {c}", "xp.where({x} // {c} < {d}, {x}, {y})"),
)
_CONTRACTIONS = ("abk,kcd->acbd", "akl,lkb->ba", "kab,kc->cab", "abk,ack->bac", "ka,kb->ab")
_CONTRACTIONS += ("akbl,klc->abc", "ak,k->a", "ka,k->a", "k,k->", "abk,abk->ab")


class WideWriter(ProgramWriter):
    dtypes = (*ProgramWriter.dtypes, "float32", "int32", "int8", "uint32", "uint64", "bfloat16")
    reference = WideReference()
    chance_of_edges = 0.25

    def __init__(self, seed):
        super().__init__(seed)
        self.has_edges = self.random.random() < self.chance_of_edges

    def kinds(self):
        mine = [self.identity, self.identity, self.by_number, self.positions, self.reshuffle]
        others = [self.signed_zeros, self.hint, self.call_kernel, self.read_padding]
        return [*super().kinds(), *mine, *others, *self.heavy_kinds()]

    def heavy_kinds(self):
        return [self.convolve, self.contract, self.all_pairs, self.order, self.transpose]

    def first_shape(self):
        return self.shape(self.choice([1, 2, 2, 2, 3, 3, 4]))

    def input(self, shape, dtype, *more):
        if self.has_edges and not more and self.random.random() < 0.6:
            more = (-3, 4, self.choice([0.002, 0.02, 0.3]))
        return super().input(shape, dtype, *more)

    def matrix(self, batch, rows, columns, dtype):
        if self.random.random() < 0.7:
            return super().matrix(batch, rows, columns, dtype)
        width, view = self.choice(
            [
                (columns + 3, ":, 3:"),
                (columns, "::-1"),
                (columns, ":, ::-1"),
                (2 * columns, ":, ::2"),
            ]
        )
        return f"{self.input((rows, width), dtype, -2, 3)}[{view}]"

    def identity(self, x):
        """What a careless rule of algebra would get wrong at the edges."""
        array = self.values[x]
        if not self.is_exact(x):
            return
        y, (c, d) = self.partner(array.shape, array.dtype, True), self.divisors()
        form = self.choice(_IDENTITIES + 2 * (_OF_FLOATS if is_float(array) else _OF_INTEGERS))
        self.define(form.format(x=x, y=y, c=c, d=d))

    def signed_zeros(self, x):
        """On new inputs, since a sum or a maximum of zeros may have either sign."""
        array = self.values[x]
        if is_float(array):
            x, y = (self.input(array.shape, array.dtype, -1, 2, 0.3) for _ in range(2))
            form = self.choice(_IDENTITIES + _OF_FLOATS).format(x=x, y=y)
            self.define(f"xp.floor(1 / ({form}))")

    def divisors(self):
        return self.random.choices([2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 31, 100], k=2)

    def positions(self, x):
        """Arithmetic on a range is what the rules for indices see."""
        array, (c, d) = self.values[x], self.divisors()
        if array.ndim and array.size:
            size = array.shape[axis := self.axis(x)]
            line = (
                f"(xp.arange({size}) * {self.choice([1, 1, -1, 2, 3, c])} - {self.choice([0, d])})"
            )
            form = self.choice(
                [f"{line} // {c}", f"{line} % {c * d} // {c}", f"{line} % {c}", line]
            )
            self.define(f"xp.take({x}, {form} % {size}, axis={axis})")

    def reshuffle(self, x):
        array = self.values[x]
        if array.ndim and array.size:
            axis, count = self.axis(x), self.random.randint(2, 4)
            choices = [
                f"xp.roll({x}, {count}, axis={axis})",
                f"xp.repeat({x}, {count}, axis={axis})",
            ]
            choices += [f"xp.tile({x}, ({count},))", f"xp.stack([{x}, -{x}, {x}], axis=-1)"]
            if array.ndim > 1:
                choices += [f"xp.tril({x}, k={count - 3})", f"xp.reshape(-{x}.mT, (-1,))"]
            if (stop := array.shape[-1] - 1) > count:
                choices += [f"{x}[..., :{stop}:{count}] - {x}[..., 1::{count}]"] * 2
            self.define(self.choice(choices))

    def read_padding(self, x):
        """Alone, under a stencil, and read twice on the way to a scalar."""
        array = self.values[x]
        if array.ndim and array.size and self.is_exact(x):
            widths = [tuple(self.random.choices([0, 0, 1, 2, 5], k=2)) for _ in array.shape]
            padded = f"xp.pad({x}, {widths}, constant_values={self.choice([0, 0, 1])})"
            forms = ["{0}", "{0}[..., 1:] - {0}[..., :-1]", "{0}[1:] + {0}[:-1]"]
            forms += ["xp.max({0} - xp.max({0}, axis=-1, keepdims=True)[::-1], axis=None)"]
            self.define(self.choice(forms).format(padded))

    def by_number(self, x):
        """Under `jit`, the number is a symbol."""
        array = self.values[x]
        if array.ndim and len(array) > 2 and self.is_exact(x):
            k = self.given(f"number(0, {len(array)})")
            if self.random.random() < 0.3:
                target, source = self.choice([(f":{k}",) * 2, (k, "0"), (f"{k}:", "-1")])
                self.execute(f"{x}[{target}] = -{x}[{source}]")
                return
            choices = [f"xp.sum({x}[:{k}], axis=0)", f"xp.sum({x}[{k}::2], axis=0)", f"-{x}[{k}]"]
            choices += [f"xp.max({x}[{k}:], axis=0)", f"xp.concat([{x}[{k}:], {x}[:{k}]])"]
            choices += [f"xp.cumsum({x}[:{k} + 1], axis=0)[-1]"]
            if array.ndim == 2:
                y = self.matrix((), len(array), self.size_beside(*array.shape), array.dtype)
                choices += [f"xp.matmul({x}[:{k}].mT, {y}[:{k}])"] * 3
            self.define(self.choice(choices))

    def hint(self, x):
        self.define(f"{self.choice(['stored', 'stored', 'fused'])}(-{x})")

    def call_kernel(self, x):
        array = self.values[x]
        if array.ndim == 1 and self.is_exact(x) and array.itemsize > 2 and len(array) < 2000:
            self.execute(f"smear({x}, {self.input(array.shape, array.dtype, -1, 2)})")

    def transpose(self, x):
        order = tuple(self.random.sample(range(ndim := self.values[x].ndim), ndim))
        self.define(f"stored(-xp.permute_dims({x}, {order}))")

    def order(self, x):
        array = self.values[x]
        if array.ndim and array.size and self.is_exact(x):
            size = array.shape[axis := self.axis(x)]
            choices = [f"xp.sort({x}, axis={axis})", f"xp.argsort({x}, axis={axis})"]
            picks = self.indices(size, array.shape)
            self.define(self.choice([*choices, f"xp.take_along_axis({x}, {picks}, axis={axis})"]))

    def contract(self, x):
        array = self.values[x]
        forms = [form for form in _CONTRACTIONS if form.index(",") == array.ndim]
        if forms and array.size:
            first, second, result = re.split(",|->", form := self.choice(forms))
            sizes = dict(zip(first, array.shape, strict=True))
            for letter in second:
                known = (math.prod(sizes.get(c, 1) for c in part) for part in (second, result))
                sizes.setdefault(letter, self.size_beside(*known))
            y = self.input(tuple(sizes[letter] for letter in second), array.dtype, -2, 3)
            self.define(f"xp.einsum({form!r}, {x}, {y})")

    def all_pairs(self, x):
        """Contractions that are no sums of products."""
        array = self.values[x]
        if array.ndim == 2 and array.size and self.is_exact(x):
            y = self.matrix((), self.size_beside(array.size // 8 + 1), array.shape[1], array.dtype)
            forms = ["min({} + {}", "max({} * {}", "sum(xp.less({}, {})", "argmax({} + {}"]
            form = self.choice([*forms, "sum(xp.abs({} - {})"]).format(f"{x}[:, None]", y)
            self.define(f"xp.{form}, axis=-1)")

    def convolve(self, x):
        array = self.values[x]
        if array.ndim not in (3, 4) or not array.size or not is_float(array):
            return
        x, (channels, *image) = x + "[None]" * (array.ndim == 3), array.shape[-3:]
        taps, stride, dilation = map(self.choice, [(1, 2, 3, 3, 5), (1, 1, 2, 3), (1, 1, 1, 2)])
        padding = self.choice([0, taps // 2, taps // 2])
        if min(image) + 2 * padding <= (taps - 1) * dilation:
            return
        if self.random.random() < 0.15:
            self.define(f"F.max_pool2d({x}, {taps}, {stride}, {padding})")
            return
        groups = self.choice([1, 1, 1, channels, math.gcd(channels, 6)])
        each = self.size_beside(array.size // channels * groups, channels * taps * taps)
        weight = self.input((each * groups, channels // groups, taps, taps), array.dtype, -2, 3)
        self.define(f"F.conv2d({x}, {weight}, {stride=}, {padding=}, {dilation=}, {groups=})")

    def attention(self, x):
        array = self.values[x]
        if self.random.random() < 0.4:
            super().attention(x)
        elif array.ndim >= 2 and array.size and self.is_wide_float(x) and self.is_exact(x):
            *batch, rows, depth = array.shape
            keys = self.size_beside(array.size // rows, array.size // depth)
            k, v = (self.matrix(batch, keys, n, array.dtype) for n in (depth, self.choice([3, 20])))
            how = f"is_causal={self.choice([True, False])}, scale=0.125"
            self.define(f"F.scaled_dot_product_attention({x}, {k}, {v}, {how})", rounds=True)

    def masked(self, scores):
        return self.choice([scores, f"xp.tril({scores}, k={self.choice([-20, 0, 3])})"])


class LargeWriter(WideWriter):
    """Few statements, on sizes that are cut into tiles, blocks and tasks, and that leave tails."""

    sizes = (2, 3, 5, 7, 13, 17, 31, 33, 50, 64, 67, 97, 131, 259, 300, 521, 1103, 4201)
    max_elements = 150_000
    chance_of_edges = 0.1

    def kinds(self):
        heavy = [self.matmul] * 3 + [self.attention, self.reduce, self.reduce, self.convolve]
        return [*super().kinds(), *3 * (heavy + self.heavy_kinds()), self.scan, self.scatter]

    def first_shape(self):
        while math.prod(shape := super().first_shape()) < 1000:
            pass
        return shape


class Differentiable:
    """Leaves out what has no derivative, or has a kink that a rounding could cross."""

    chance_of_edges = 0

    def __init__(self, seed):
        super().__init__(seed)
        self.dtypes = (self.choice(["float32", "float64"]),)

    def kinds(self):
        return [kind for kind in super().kinds() if kind not in (self.identity, self.signed_zeros)]

    def define(self, expression, **how):
        has_kink = re.search("abs|xp.max|min", expression) and not self.is_exact(expression)
        if not has_kink and "pool" not in expression:
            super().define(expression, **how)


class GradientWriter(Differentiable, WideWriter):
    pass


class LargeGradientWriter(Differentiable, LargeWriter):
    max_elements = 50_000
