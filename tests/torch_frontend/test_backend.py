"""What callers of `torch.compile` rely on: shapes, writes, aliases, seeds, fallbacks and errors."""

import gc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import uop
from support.manuals import read_page, run_code
from uop_torch import graphs, sharing


def compiled(function, **settings):
    return torch.compile(function, backend="uop", options={"strict": True}, **settings)


def test_the_manual_runs(tmp_path):
    run_code(read_page("torch.md"), tmp_path)


def test_changing_sizes_stop_compiling_and_give_eagers_gradients():
    def pooled(x, w):
        return (x[:, 1:] @ w).flatten(0, 1).sum(0) / x.shape[1], x.shape[0] * 2

    function, w = compiled(pooled, dynamic=True), torch.randn(4, 5, requires_grad=True)
    for size in range(6, 13):
        x = torch.randn(size, size + 2, 4)
        with uop.profile() as profile:
            got = function(x, w)
            gradient = torch.autograd.grad(got[0].sum(), w)
        assert_close(got, pooled(x, w))
        assert_close(gradient, torch.autograd.grad(pooled(x, w)[0].sum(), w), rtol=1e-4, atol=1e-4)
    assert profile.launches and not profile.compiles


def test_numbers_that_change_are_never_stale():
    function = compiled(lambda x, scale, n: x[:n] * scale + x.max().item(), fullgraph=True)
    for scale, n in [(0.5, 2), (1.5, 3), (2.5, 4)]:
        x = torch.randn(6)
        assert_close(function(x, scale, n), x[:n] * scale + x.max())


def test_arguments_of_any_strides_are_read_where_they_lie():
    base = torch.randn(4, 6, 5)
    views = [base.permute(2, 0, 1), base[1:, ::2, 3], base[:1].expand(3, 6, 5), base[2], base[:0]]
    unaligned = torch.frombuffer(bytearray(161), dtype=torch.float32, offset=1).normal_()
    views += [base.as_strided((3, 4), (2, 3), 5), base[1, 2, 3], unaligned]
    for got, x in zip(compiled(lambda *xs: [y + 1 for y in xs])(*views), views, strict=True):
        assert_close(got, x + 1, check_stride=x.numel() > 0)


def test_writes_reach_the_arguments_and_readers_see_the_old_values():
    def step(cache, at, total, columns, flipped, untouched):
        before = total.clone()
        cache[at] = total[:2]
        total /= total.max()
        columns.mul_(2)
        flipped.copy_(flipped.flip(0))
        return before, cache.sum(0), untouched.index_put((at,), total[0]), total

    def arguments():
        torch.manual_seed(0)
        whole, at = torch.randn(3, 4), torch.tensor([1])
        return whole, [
            torch.zeros(4, 2),
            at,
            torch.rand(5),
            whole[:, ::2],
            torch.randn(70),
            torch.ones(3),
        ]

    (whole, ours), (eager_whole, theirs) = arguments(), arguments()
    function = compiled(step)
    for _ in range(2):
        got = function(*ours)
        assert_close([got, ours, whole], [step(*theirs), theirs, eager_whole])
    assert got[-1] is ours[2]


def test_an_optimisers_step_is_eagers():
    weights = [torch.ones(3, requires_grad=True) for _ in range(2)]
    for weight, wrap in zip(weights, (compiled, lambda step: step), strict=True):
        weight.grad = torch.tensor([1.0, -2.0, 3.0])
        step = wrap(torch.optim.AdamW([weight], lr=0.1).step)
        step(), step()
    assert_close(*weights)


def test_a_write_to_overlapping_arguments_is_eagers():
    def shift(a, b):
        a.copy_(b * 2)
        return b + 1

    ours, theirs = torch.arange(80.0), torch.arange(80.0)
    assert_close(
        [compiled(shift)(ours[1:], ours[:-1]), ours], [shift(theirs[1:], theirs[:-1]), theirs]
    )


def test_outputs_alias_just_what_they_alias_in_eager():
    def outputs(x):
        y = x + 1
        return x.t()[1:], y, y[1], x + 1, x.clone(), x.clone(), torch.zeros(2), torch.zeros(2)

    x = torch.randn(3, 4)
    sides = [(y := x.clone(), *function(y)) for function in (compiled(outputs), outputs)]
    for side in sides:
        for step, tensor in enumerate(side):
            tensor.add_(2**step)
    assert_close(*sides, check_stride=True)


def test_a_result_that_needs_a_gradient_can_be_written_in_place():
    w = torch.ones(3, 3, requires_grad=True)
    compiled(lambda x: x @ w)(torch.ones(2, 2, 3)).mul_(2).sum().backward()
    assert w.grad.tolist() == [[8] * 3] * 3


def test_parameters_are_borrowed_once_and_read_afresh(monkeypatch):
    model, inputs = torch.nn.Linear(4, 3).requires_grad_(False), torch.randn(2, 2, 4)
    function = compiled(model)
    first = function(inputs[0])
    kept = first.clone()
    borrowed, borrow = [], sharing.borrow
    monkeypatch.setattr(sharing, "borrow", lambda *a: borrowed.append(a[0]) or borrow(*a))
    model.weight.numpy()[:] = 2
    with uop.profile() as profile:
        assert_close(function(inputs[1]), model(inputs[1]))
    assert borrowed == [inputs[1].data_ptr()]
    assert len(profile.launches) == 1
    model.bias.data = torch.ones(3)
    assert_close([function(inputs[1]), first], [model(inputs[1]), kept])


def test_no_argument_is_kept_alive():
    function, x = compiled(lambda x: x + 1), torch.ones(3)
    function(torch.ones(3))
    result, watch = function(x), weakref.ref(x.untyped_storage())
    del x
    gc.collect(0)
    assert watch() is None and result.tolist() == [2] * 3


def test_random_ops_follow_the_seed_and_their_distributions():
    def draw(x):
        coins = torch.bernoulli(torch.full_like(x, 0.2))
        whole = torch.randint(3, 6, x.shape), torch.randperm(9)
        return (
            F.dropout(x, 0.25),
            torch.rand_like(x),
            torch.rand_like(x),
            torch.randn(4096),
            coins,
            *whole,
        )

    function, x = compiled(draw), torch.ones(4096, requires_grad=True)
    torch.manual_seed(1)
    first, second = function(x), function(x)
    torch.manual_seed(1)
    assert_close(function(x), first, rtol=0, atol=0)
    assert not any(map(torch.equal, first, second))
    dropped, uniform, other, normal, coins, integers, order = first
    moments = [
        (dropped == 0).float().mean(),
        dropped.mean(),
        (uniform * other).mean(),
        coins.mean(),
    ]
    moments += [normal.mean(), normal.std()]
    assert_close(torch.stack(moments), torch.tensor([0.25, 1, 0.25, 0.2, 0, 1]), rtol=0, atol=0.05)
    assert set(integers.tolist()) == {3, 4, 5} and sorted(order.tolist()) == list(range(9))
    assert_close(torch.autograd.grad(dropped.sum(), x)[0], dropped)


def spectral(x):
    x.add_(1)
    return (
        torch.linalg.eigvalsh(x @ x.T).lgamma().sum() + x.lgamma() + torch.fft.rfft(x).abs().sum()
    )


def test_a_missing_op_runs_in_pytorch_with_one_warning(monkeypatch):
    monkeypatch.setattr(graphs, "_reported", set())
    ours = torch.rand(3, 3) + torch.eye(3)
    theirs = ours.clone()
    with warnings.catch_warnings(record=True) as caught, uop.profile() as profile:
        warnings.simplefilter("always")
        got = torch.compile(spectral, backend="uop")(ours)
    assert_close([got, ours], [spectral(theirs), theirs], rtol=1e-4, atol=1e-4)
    messages = [str(each.message) for each in caught]
    for name in (
        "aten.lgamma",
        "aten._linalg_eigh",
        "aten._fft_r2c",
        "abs.default on torch.complex",
    ):
        assert sum(name in message for message in messages) == 1, name
    assert profile.launches


def test_strict_mode_names_every_missing_op():
    with pytest.raises(Exception, match=r"UnsupportedError: .*_linalg_eigh.*lgamma"):
        compiled(spectral)(torch.ones(3, 3))


@pytest.mark.parametrize(
    ("options", "message"), [({"strct": True}, "'strct'.*'strict'"), ({"strict": "no"}, "not 'no'")]
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(Exception, match=f"OptionError: .*{message}"):
        torch.compile(lambda x: x + 1, backend="uop", options=options)(torch.ones(2))


def test_bad_data_raises_on_the_models_line_and_later_calls_work():
    function, table = compiled(lambda i, n: F.embedding(i, table) + i // n), torch.ones(3, 1)
    one = torch.tensor([1])
    for index in (3, -1, 2**40):
        with pytest.raises(IndexError, match=r"embedding.*out of range\n.*test_backend\.py"):
            function(one * index, one)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        function(one * 2, one * 0)
    assert function(one * 2, one).tolist() == [[3]]


def test_a_write_at_a_bad_index_changes_no_argument():
    def store(cache, counts, at):
        cache.index_copy_(0, at, torch.ones(2, 3))
        counts.index_put_((at,), torch.tensor(1), accumulate=True)

    function, cache, counts = compiled(store), torch.zeros(4, 3), torch.zeros(4, dtype=torch.int64)
    with pytest.raises(IndexError):
        function(cache, counts, torch.tensor([0, 4]))
    assert not cache.any() and not counts.any()
    function(cache, counts, torch.tensor([0, 2]))
    assert cache[:, 0].tolist() == counts.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, i: x.index_add(0, i - 2, x), IndexError),
        (lambda x, i: x.index_copy(0, i - 2, x), IndexError),
        (lambda x, i: F.embedding_bag(i - 1, x, i), RuntimeError),
        (lambda x, i: F.embedding_bag(i - 1, x, (i - 1) * 3), RuntimeError),
    ],
)
def test_indices_that_eager_refuses_are_refused(function, error):
    for each, raised in ((function, (IndexError, RuntimeError)), (compiled(function), error)):
        with pytest.raises(raised, match=r"index|offsets"):
            each(torch.ones(2, 2), torch.tensor([1, 2]))


@pytest.mark.parametrize("written", ["argument", "result"])
def test_backward_notices_a_write_to_what_it_saved_a_view_of(written):
    def products(x, w):
        first = F.linear(x, w)
        return first, first.t() @ x

    x, w = (torch.randn(3, 3, requires_grad=True) for _ in range(2))
    first, second = compiled(products)(x, w)
    (w if written == "argument" else first).detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.sum().backward()


def test_gradients_use_a_written_buffers_old_contents():
    def step(x, scale, shift):
        y = x * (scale + 1) + (x * shift.t().clone()).sin()
        scale.mul_(3), shift.add_(1)
        return y * scale

    found = []
    for function in (compiled(step), step):
        torch.manual_seed(0)
        x, buffers = torch.randn(3, 3, requires_grad=True), [torch.randn(3, 3) for _ in range(2)]
        found.append([torch.autograd.grad(function(x, *buffers).sum(), x), buffers])
    assert_close(*found)


def test_equal_random_ops_draw_apart_in_training():
    def differences(x):
        draws = [
            torch.randn_like,
            lambda x: torch.empty_like(x).uniform_(),
            lambda x: torch.empty_like(x).normal_(),
            lambda x: torch.randint_like(x, 100),
            lambda x: torch.randint_like(x, 3, 100),
        ]
        return [x + draw(x) - draw(x) for draw in draws]

    assert all(y.any() for y in compiled(differences)(torch.zeros(64, requires_grad=True)))


@pytest.mark.filterwarnings("ignore:uop cannot compile")
def test_a_checkpoint_draws_the_same_numbers_again():
    def noisy(x):
        return checkpoint(lambda y: F.dropout(y, 0.5) * torch.rand_like(y), x, use_reentrant=False)

    x = torch.ones(50, requires_grad=True)
    y = torch.compile(noisy, backend="uop")(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_lazily_negated_gradient_keeps_its_sign():
    x, seed = torch.zeros(2, requires_grad=True), torch._neg_view(torch.ones(2))
    assert torch.autograd.grad(compiled(lambda x: x.sin())(x), x, seed)[0].tolist() == [-1, -1]


def test_an_argument_whose_storage_was_released_is_refused():
    function, x = compiled(lambda x: x + 1), torch.ones(8)[4:]
    function(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"shape \(4,\) has no memory"):
        function(x)


@pytest.mark.filterwarnings("ignore:uop cannot compile")
def test_as_strided_sees_the_gaps_that_eager_leaves():
    def peek(x):
        gapped = x[:, ::2].select_scatter(x[0, ::2], 0, 1).select_scatter(x[1, ::2], 0, 2)
        shifted = x[1].slice_scatter(x[0, :1], 0, 0, 1)
        return gapped.as_strided((3,), (4,)) + shifted.as_strided((3,), (1,), 4)

    x = torch.randn(3, 4)
    assert_close(torch.compile(peek, backend="uop")(x), peek(x))


def test_threads_share_a_compiled_function():
    function = compiled(lambda x, total: total.add_(x) * 2)
    function(torch.ones(99), torch.ones(99))

    def work(number):
        x, total = torch.full((99,), float(number)), torch.zeros(99)
        return [function(x, total) for _ in range(50)]

    with ThreadPoolExecutor(3) as pool:
        for number, results in enumerate(pool.map(work, range(3))):
            assert [y.unique().item() for y in results] == [2 * number * n for n in range(1, 51)]
