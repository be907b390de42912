"""Tables of ops against eager, in strict mode: values, dtypes, strides and gradients.

Each table is one compiled function. A failure gives the places of the rows that differ.
"""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F

aten = torch.ops.aten
INF, NAN = math.inf, math.nan


def floats(*shape):
    return torch.randn(shape)


def edges():
    return torch.tensor([0.0, -0.0, 0.5, -0.5, 1.5, -2.5, 1.0, -1.0, 30.0, INF, -INF, NAN])


def elementwise(x=edges, y=lambda: edges()[:, None]):
    unary = [x.abs(), x.acos(), x.acosh(), x.asin(), x.asinh(), x.atan(), x.atanh(), x.ceil()]
    unary += [x.cos(), x.cosh(), x.erf(), x.exp(), x.expm1(), x.floor(), x.log(), x.log10()]
    unary += [x.log1p(), x.log2(), -x, x.reciprocal(), x.round(), x.rsqrt(), x.sigmoid(), x.sign()]
    unary += [x.sin(), x.sinh(), x.sqrt(), x.tan(), x.tanh(), x.trunc(), x.isnan(), x.isinf()]
    unary += [x.relu(), F.elu(x), F.hardtanh(x), F.leaky_relu(x), x.round(decimals=1), x.bool()]
    binary = [x + y, torch.sub(x, y, alpha=2), x * y, x / y, x.atan2(y), x.maximum(y), x**y]
    binary += [x.minimum(y), x.fmod(y), x % y, x // y, x.div(y, rounding_mode="trunc"), x < y]
    binary += [x >= y, x == y, x != 1, x.logical_xor(y), x.clamp(-1, 1), x.clamp(min=y), 2**x]
    return [*unary, *binary, x**0.5, x**-2, x**0, 1 - x, torch.where(x > y, x, 2), x.copysign(y)]


def promotion(
    i=lambda: torch.tensor([-7, -1, 1, 2, 100], dtype=torch.int8),
    u=lambda: torch.tensor([3, 1, 200, 255, 9], dtype=torch.uint8),
    b=lambda: torch.tensor([True, False, True, True, False]),
    h=lambda: floats(5).half(),
    g=lambda: floats(5).bfloat16(),
    d=lambda: torch.tensor(0.1, dtype=torch.float64),
):
    rows = [i + u, i * 2, i / 2, i + 0.5, i * d, h * d, h + g, h * 1e5 * 0, b + b, b * 2, b & b, ~b]
    rows += [i // 2, i % -3, i.fmod(3), i.div(u, rounding_mode="trunc"), i**2, i**i, u - 4, ~u, -u]
    rows += [i < u, i > 0.5, h > d, b == 1, i << 1, u >> 2, i ^ 5, i.sqrt(), i.floor(), b.sign()]
    rows += [u.sum(), b.sum(), i.prod(), u.any(), b.all(), i.cumsum(0), g.sum(), g.softmax(0)]
    return [
        *rows,
        torch.cat([i, h]),
        torch.where(b, i, d),
        (h * 9).int(),
        i.float().byte(),
        b.max(),
    ]


def corners(
    h=lambda: torch.tensor([0.1, 0.3, 1000.5, 2049, -0.7]).half(),
    n=lambda: torch.tensor([[1, NAN, 3], [NAN, 2, -INF], [0, 5, 5]]),
    i=lambda: torch.tensor([2, 0, 1]),
    s=lambda: torch.tensor(2.5),
):
    g, starts = h.bfloat16(), torch.tensor([0, 2, 3])
    rows = [h % 0.1, g.fmod(0.1), h // 0.1, h.div(0.1, rounding_mode="trunc"), h - 65600.0]
    rows += [g**2.3, 1.1**g, h * 1e-6, h[:3] * (i * 40000), h[:3] / (i * 40000), *s.topk(0)]
    rows += [*n.max(1), n.argmin(0), *n.sort(stable=True), torch.addmm(s, n, n, alpha=0)]
    rows += [n.index_add(1, i, n, alpha=2), n.index_copy(0, i[1], n[:1]), s.index_add(0, i[1], s)]
    ones, attend = torch.ones(1, 1, 3, 3), F.scaled_dot_product_attention
    rows += [attend(ones, ones * -INF, ones), attend(ones, ones * -INF, ones, is_causal=True)]
    bag = partial(F.embedding_bag, i, n, starts, include_last_offset=True)
    return [*rows, s.index_copy(0, i[1], s * 2), bag(mode="max"), bag(mode="mean"), bag(mode="sum")]


def movement(x=lambda: floats(2, 3, 4), s=floats, e=lambda: floats(0)):
    views = [x.permute(2, 0, 1), x[:, 1:, ::2], x[-1], x.reshape(4, -1), x.mT.reshape(-1), s[None]]
    views += [x[:, :1].expand(2, 2, 5, 4), x[:1].squeeze(), x.diagonal(1, 2, 1), x.unfold(2, 2, 1)]
    views += [*x.split([1, 3], -1), *x.chunk(2, 1), *x.unbind(), x.as_strided((3, 3), (2, 1), 1)]
    made = [x.flip(0, 2), x.repeat(2, 1, 2, 1), torch.cat([x, e, x[:, :1]], 1), x.roll(1, 1)]
    made += [F.pad(x, (1, -2, 0, 2), value=3), x.tril(1), x.triu(-1), torch.stack([s, s]), e.sum()]
    made += [F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate", "circular")]
    made += [(x + 1).slice_scatter(x[:, :1], 1, 1, 2), x.slice_scatter(x[..., :2], 2, step=2)]
    made += [x.select_scatter(x[0], 0, -1), x.diagonal_scatter(x[..., 0], 0, 1, 2), x[:, 3:] * 2]
    made += [torch.arange(2, 11, 3), torch.arange(0, 1, 0.3), torch.full_like(x, 2), torch.eye(3)]
    return [*[view * 2 for view in views], *made, x.new_ones(2), torch.linspace(0, 1, 5)]


def reductions(x=lambda: floats(2, 3, 4), s=floats):
    rows = [
        x.sum((0, -1)),
        x.mean(),
        x.mean(1, True),
        x.amax((1, 2)),
        x.amin(),
        *x.max(1),
        s.sum(0),
    ]
    rows += [*x.min(-1, True), x.argmax(), x.argmin(1), x.var(1), x.std((0, 2), correction=0)]
    rows += [x.cumsum(1), *x.sort(1, True), *x.topk(2, largest=False), (x > 0).any((0, 1)), x.max()]
    return [*rows, x.norm(dim=1), x.logsumexp(0), *torch.var_mean(x, 2), *s.max(0), s.softmax(0)]


def without_gradients(x=lambda: floats(2, 5, 4), i=lambda: torch.tensor([4, 0, 0, 2, 1])):
    rows = [x.prod(1), x.cumprod(2), torch.cdist(x, x[:1], 1), F.pdist(x[0]), F.pdist(x[1], INF)]
    rows += [x.masked_scatter(x[0] > 0, x * 2), x.nonzero(), aten.resize(x, (3, 2))]
    index = i[None, :, None].expand(2, 5, 3)
    for combiner in ("sum", "prod", "mean", "amax", "amin"):
        rows += [x.scatter_reduce(1, index, x, combiner, include_self=own) for own in (True, False)]
    starts = torch.tensor([0, 2, 2])
    rows += [F.embedding_bag(i, x[0], starts, mode=mode) for mode in ("sum", "mean", "max")]
    rows += [
        F.embedding_bag(i, x[0], starts, mode="mean", padding_idx=0, include_last_offset=False)
    ]
    rows += [F.embedding_bag(i, x[0], starts, mode="sum", per_sample_weights=x[1, :, 0])]
    grid = x.reshape(1, 4, 5, 2) / 2
    return [*rows, F.grid_sample(x[None], grid, align_corners=False)]


def indexing(x=lambda: floats(3, 4, 5), i=lambda: torch.tensor([2, 0, 2])):
    lines, distinct = i.expand(2, 4, 3), i[:2].expand(2, 4, 2)
    rows = [x[i], x[:, i - 3], x[i, :, i], x[:, i[:, None], i], x.index_select(2, i)]
    rows += [x.gather(2, lines), x.scatter(2, distinct, x[:2, :, :2]), x.scatter(2, lines, 7)]
    rows += [
        x.scatter_add(2, lines, x[1:, :, 2:]),
        x.index_put((i,), x[0], True),
        x.index_add(0, i, x),
    ]
    rows += [x.index_put((x > 0,), torch.tensor(2.0)), x.masked_fill(x[0] < 0, 4), F.one_hot(i, 4)]
    rows += [F.embedding(lines, x[0], 0), F.embedding(i, x[1], scale_grad_by_freq=True)]
    return [*rows, F.cross_entropy(x[:, 0], i, ignore_index=0, label_smoothing=0.1)]


def convolutions(x=lambda: floats(2, 4, 7, 6), w=lambda: floats(4, 2, 3, 2), b=lambda: floats(4)):
    rows = [F.conv2d(x, w, b, (2, 1), (1, 2), (1, 2), 2), F.conv1d(x[:, :2, 0], w[..., 0], None, 2)]
    rows += [F.conv_transpose2d(x, w, b, 2, 1, (1, 0), 2), F.conv3d(x[:, None], w[:, None], b)]
    rows += [*F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), F.max_pool3d(x, 2)]
    rows += [F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool1d(x[0], 2), F.avg_pool3d(x, 2, 1, 1)]
    rows += [F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_avg_pool3d(x, (2, 7, 3))]
    rows += [F.adaptive_max_pool2d(x[0], 3), F.fold(F.unfold(x, 2), (7, 6), 2)]
    return [*rows, F.interpolate(x, (9, 4), mode="bilinear"), F.interpolate(x, scale_factor=1.5)]


def layers(x=lambda: floats(2, 4, 3, 5), w=lambda: floats(5, 5), b=lambda: floats(4)):
    mean, variance = b.detach(), b.detach().exp()
    rows = [F.linear(x, w, w[0]), x @ x.mT, torch.addmm(w, w, w, beta=0, alpha=2), w @ w[0]]
    rows += [F.layer_norm(x, (5,), w[0], w[1]), F.layer_norm(x, (3, 5)), F.group_norm(x, 2, b, b)]
    rows += [F.batch_norm(x, mean, variance, b, b), F.batch_norm(x, None, None, b, training=True)]
    rows += [F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), x.softmax(1), x.log_softmax(-1)]
    rows += [x.sigmoid(), x.tanh(), F.elu(x), F.softplus(x), F.hardswish(x), F.rms_norm(x, (5,))]
    attend, blind = F.scaled_dot_product_attention, torch.ones(3, 3, dtype=torch.bool).tril(-1)
    rows += [attend(x, x.sin(), x.cos(), is_causal=True), attend(x, x.sin(), x, blind, scale=2)]
    return [*rows, attend(x, x[:, :2], x[:, 2:], enable_gqa=True), attend(x[0], x[1], x[1], blind)]


def differences(got, expected):
    found = []
    for place, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        tolerance = {"rtol": 1e-4, "atol": 1e-5} if theirs.dtype is torch.float32 else {}
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
            strides = [
                [s for s, n in zip(x.stride(), x.shape, strict=True) if n > 1]
                for x in (ours, theirs)
            ]
            assert strides[0] == strides[1] or not ours.numel(), strides
        except AssertionError as error:
            found.append(f"row {place}: {error}")
    return found


DIFFERENTIABLE = (movement, reductions, indexing, convolutions, layers)


@pytest.mark.parametrize("device", ["interp", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "table", [elementwise, promotion, corners, without_gradients, *DIFFERENTIABLE]
)
def test_ops_match_eager(table, device):
    torch.manual_seed(0)
    inputs = [make() for make in table.__defaults__]
    leaves = [
        x.requires_grad_() for x in inputs if x.is_floating_point() and table in DIFFERENTIABLE
    ]
    options = {"strict": True, "device": device}
    got = torch.compile(table, backend="uop", options=options, fullgraph=True)(*inputs)
    expected = table(*inputs)
    assert not differences(got, expected)
    if leaves:
        places = [place for place, x in enumerate(expected) if x.requires_grad]
        seeds = [torch.randn_like(expected[place]) for place in places]
        ours, theirs = (
            torch.autograd.grad([rows[place] for place in places], leaves, seeds)
            for rows in (got, expected)
        )
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_every_core_op_on_real_numbers_is_compiled():
    from uop_torch.decompositions import decompositions
    from uop_torch.rules import RULES

    names = [
        name.removeprefix("aten::")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::")
    ]
    ops = [
        getattr(getattr(aten, packet), overload or "default")
        for packet, _, overload in (name.partition(".") for name in names)
    ]
    core = [op for op in ops if torch.Tag.core in op.tags and not op._can_decompose()]
    assert len(core) > 150
    left = {op.name() for op in core if op not in RULES and op not in decompositions()}
    complex_numbers = {"_fft_r2c", "_fft_c2r"}
    never_functional = {"resize_", "atan2.out", "_native_batch_norm_legit"}
    between_plans = {"as_strided", "nonzero", "_local_scalar_dense"}
    assert left == {f"aten::{name}" for name in complex_numbers | never_functional | between_plans}
