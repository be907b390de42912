"""The last rewrites, which choose cheaper instructions. Only `Math.FAST` lets one change a value.

They hide the algebra that other passes read, so they come after all of those. Rules see a node
before its sources are rewritten, while the bounds of those are still known.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING

from uop import dtypes
from uop.ir import AxisKind, Math, Ops, PatternMatcher, UOp, UPat, graph_rewrite, transform
from uop.ir.node import users_of
from uop_codegen.decompose import division, floats, integers
from uop_codegen.decompose.sweep import lacks
from uop_codegen.permissions import order_broken_reductions

if TYPE_CHECKING:
    from uop.plugins import PassContext

INTEGERS = (*dtypes.INTEGERS, dtypes.index)


class _Context:
    def __init__(self, graph: UOp, context: PassContext) -> None:
        self.graph, self.context = graph, context

    def has(self, op: Ops, like: UOp) -> bool:
        return self.context.device.supports(op, like.dtype)

    def lacks(self, op: Ops, like: UOp) -> bool:
        return lacks(self.context, op, like.dtype)

    @cached_property
    def used_once(self) -> set[UOp]:
        return {node for node, users in users_of(self.graph.toposort()).items() if len(users) == 1}


def late_rewrites(graph: UOp, context: PassContext) -> UOp:
    rewritten = graph_rewrite(graph, rules, _Context(graph, context), top_down=True)
    if context.device.grid is not None:
        rewritten = _limit_threads(graph, rewritten)
    return order_broken_reductions(rewritten)


def _limit_threads(before: UOp, after: UOp) -> UOp:
    """The bound of a `THREAD` loop's size is the size of a work-group, so none may be lost."""
    limits = {
        node.arg: node.src[0].bounds.high
        for node in before.toposort()
        if node.op is Ops.RANGE and node.arg.kind is AxisKind.THREAD
    }

    def limit(node: UOp, src: tuple[UOp, ...]) -> UOp | None:
        if node.op is not Ops.RANGE or src[0].bounds.high <= limits.get(node.arg, math.inf):
            return None
        return node.replace(src=(src[0].minimum(limits[node.arg]),))

    return transform(after, limit)


rules = PatternMatcher()
x, y, z, c = UPat.var("x"), UPat.var("y"), UPat.var("z"), UPat.const("c")
n, k = UPat.var("n", INTEGERS), UPat.var("k", INTEGERS)


def _log2(constant: UOp) -> int | None:
    """The exponent of an integer that is a power of two."""
    value: int = constant.value
    return value.bit_length() - 1 if value > 0 and value.bit_count() == 1 else None


@rules.add(UPat(Ops.BROADCAST, src=(c,), name="node"))
def broadcast_constant(node: UOp, c: UOp) -> UOp:
    """A constant is the same in every lane already, and the rules below look for one."""
    return c.replace(dtype=node.dtype)


# Powers of two.


@rules.add(n * c)
def multiply_by_shifting(n: UOp, c: UOp) -> UOp | None:
    """n * 2^k = n << k. A scalar index stays a product, which the backend turns into a stride."""
    shift = _log2(c)
    return None if shift is None or n.dtype is dtypes.index else n << shift


@rules.add(n // c, n.apply(Ops.TRUNCDIV, n, c).named("truncating"))
def divide_by_shifting(n: UOp, c: UOp, truncating: UOp | None = None) -> UOp | None:
    """n // 2^k = n >> k. Truncation is the same where n is not negative."""
    shift = _log2(c)
    return None if shift is None or (truncating is not None and n.bounds.low < 0) else n >> shift


@rules.add(n % c, n.apply(Ops.REM, n, c).named("truncating"))
def modulo_by_masking(n: UOp, c: UOp, truncating: UOp | None = None) -> UOp | None:
    """n % 2^k = n & (2^k - 1), on the same terms."""
    if _log2(c) is None or (truncating is not None and n.bounds.low < 0):
        return None
    return n & int(c.value) - 1


@rules.add((x / c).named("node"))
def divide_by_reciprocal(node: UOp, x: UOp, c: UOp) -> UOp | None:
    """x / 2^k = x * 2^-k, where that is a normal number in every float type."""
    fraction, exponent = math.frexp(abs(c.value))
    if fraction != 0.5 or abs(exponent - 1) > (14 if x.dtype.is_half else 126):
        return None
    return node.replace(op=Ops.MUL, src=(x, UOp.const(1 / c.value, c.dtype)))


# Division.


@rules.add(UPat((Ops.FLOORDIV, Ops.TRUNCDIV, Ops.MOD, Ops.REM), src=(n, c), name="node"))
def divide_by_multiplying(ctx: _Context, node: UOp, n: UOp, c: UOp) -> UOp | None:
    """n // c = n * ceil(2^s / c) >> s, for a large enough s, and n % c = n - n // c * c."""
    if c.value == 0:
        return c
    if not ctx.context.options.fast_division:
        return None
    flooring = node.op in (Ops.FLOORDIV, Ops.MOD)
    quotient = (division.floor_quotient if flooring else division.truncated_quotient)(n, c.value)
    return division.left_over(n, quotient, c.value) if node.op in (Ops.MOD, Ops.REM) else quotient


@rules.add(UPat((Ops.FLOORDIV, Ops.MOD), src=(n, k), name="node"))
def floor_by_truncating(ctx: _Context, node: UOp, n: UOp, k: UOp) -> UOp | None:
    """The two differ by one step of k, where a remainder is left and its sign is not k's."""
    natural = n.bounds.low >= 0 and k.bounds.low >= 0
    truncating = Ops.TRUNCDIV if node.op is Ops.FLOORDIV else Ops.REM
    if natural and ctx.has(truncating, n):
        return node.replace(op=truncating)
    if not ctx.lacks(node.op, n):
        return None
    rest = n.apply(Ops.REM, n, k)
    stepped = rest.ne(0) & ((rest ^ k) < 0)
    if node.op is Ops.MOD:
        return stepped.where(rest + k, rest)
    return node.replace(op=Ops.TRUNCDIV) - stepped.cast(n.dtype)


@rules.add(UPat(Ops.MULHI, src=(n, k)))
def multiply_high_in_parts(ctx: _Context, n: UOp, k: UOp) -> UOp | None:
    """Vector units multiply words of 32 bits, so whole lanes of 64 would go one at a time."""
    wide_lanes = n.dtype.bits == 64 and n.dtype.lanes > 2
    return integers.multiply_high(n, k) if wide_lanes or ctx.lacks(Ops.MULHI, n) else None


# Negation and subtraction.


@rules.add((x + y * -1).named("node"), (x + -y).named("node"))
def subtract(ctx: _Context, node: UOp, x: UOp, y: UOp) -> UOp | None:
    """x + y * -1 = x + -y = x - y."""
    return node.replace(op=Ops.SUB, src=(x, y)) if ctx.has(Ops.SUB, x) else None


@rules.add((x - -y).named("node"))
def subtract_negation(node: UOp, x: UOp, y: UOp) -> UOp:
    """x - -y = x + y."""
    return node.replace(op=Ops.ADD, src=(x, y))


@rules.add((x * -1).named("node"))
def negate(ctx: _Context, node: UOp, x: UOp) -> UOp | None:
    """x * -1 = -x."""
    return node.replace(op=Ops.NEG, src=(x,)) if ctx.has(Ops.NEG, x) else None


# Multiply-add.

product = UPat(Ops.MUL, dtypes.FLOATS, (x, y), Math.FAST, "product")


@rules.add(UPat((Ops.ADD, Ops.SUB), src=(product, z), arg=Math.FAST, name="node"))
def product_plus(ctx: _Context, node: UOp, product: UOp, z: UOp) -> UOp | None:
    """x * y + z = muladd(x, y, z), and x * y - z = muladd(x, y, -z)."""
    return _fuse(ctx, product, product.src[0], z if node.op is Ops.ADD else -z)


@rules.add(UPat((Ops.ADD, Ops.SUB), src=(z, product), arg=Math.FAST, name="node"))
def plus_product(ctx: _Context, node: UOp, product: UOp, z: UOp) -> UOp | None:
    """z + x * y = muladd(x, y, z), and z - x * y = muladd(-x, y, z)."""
    return _fuse(ctx, product, product.src[0] if node.op is Ops.ADD else -product.src[0], z)


def _fuse(ctx: _Context, product: UOp, x: UOp, z: UOp) -> UOp | None:
    """A product with another use stays, so that one value never has two roundings."""
    if ctx.lacks(Ops.MULADD, product) or product not in ctx.used_once:
        return None
    return UOp(Ops.MULADD, product.dtype, (x, product.src[1], z), Math.FAST)


# Negated comparisons.

_OPPOSITES = {Ops.LT: Ops.LE, Ops.LE: Ops.LT, Ops.EQ: Ops.NE, Ops.NE: Ops.EQ}


@rules.add(~UPat((Ops.LT, Ops.LE), src=(n, k), name="test"))
def negate_order(test: UOp, n: UOp, k: UOp) -> UOp:
    """not (n < k) = k <= n. Not so for floats, where NaN makes both false."""
    return test.replace(op=_OPPOSITES[test.op], src=(k, n))


@rules.add(~UPat((Ops.EQ, Ops.NE), name="test"))
def negate_equality(test: UOp) -> UOp:
    """not (x == y) = x != y, even with NaN."""
    return test.replace(op=_OPPOSITES[test.op])


@rules.add((~z).where(x, y).named("node"))
def swap_choices(node: UOp, z: UOp, x: UOp, y: UOp) -> UOp:
    """where(not z, x, y) = where(z, y, x)."""
    return node.replace(src=(z, y, x))


# Maximum and minimum.


@rules.add(UPat((Ops.MAX, Ops.MIN), dtypes.FLOATS, (x, c), name="node"))
def compare_with_constant(node: UOp, x: UOp, c: UOp) -> UOp:
    """max(x, c) = where(x < c, c, x), which keeps a NaN in x at no cost."""
    if math.isnan(c.value):
        return c
    return (floats.at_least if node.op is Ops.MAX else floats.at_most)(x, c)


@rules.add(UPat((Ops.MAX, Ops.MIN), src=(x, y), name="node"))
def compare_and_select(ctx: _Context, node: UOp, x: UOp, y: UOp) -> UOp | None:
    """max(x, y) = where(x < y or y is NaN, y, x)."""
    if not ctx.lacks(node.op, x):
        return None
    chosen = (floats.at_least if node.op is Ops.MAX else floats.at_most)(x, y)
    return y.ne(y).where(y, chosen) if x.dtype.is_float else chosen
