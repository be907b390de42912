"""`jit`, gradients, modules and optimisers on sharded tensors match one device."""

import numpy as np
import pytest

import uop
import uop.nn.functional as F
from support.sharding import numbers, split, traffic
from uop import nn, optim
from uop.errors import ShapeError
from uop_schedule.sharding import running

TOKENS, LABELS = np.arange(14).reshape(7, 2) * 5 % 11, np.arange(14) % 4
PLACEMENTS = {
    "data": (0, {}),
    "tensor": (None, {"2.weight": 0, "2.bias": 0, "5.weight": 1}),
    "both": (0, {"*.weight": 0}),
}


def new_model():
    uop.random.seed(0)
    layers = nn.Embedding(11, 6), nn.LayerNorm(6), nn.Linear(6, 8), nn.GELU(), nn.Dropout(0.25)
    return nn.Sequential(*layers, nn.Linear(8, 4))


def train(model, tokens, labels, wrap=lambda step: step):
    optimizer = optim.Adam(model.parameters(), lr=0.05)

    @wrap
    def step(tokens, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens).reshape(14, 4), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss

    return [step(tokens, labels).item() for _ in range(3)], optimizer


@pytest.fixture(scope="module")
def alone():
    with uop.options(device="interp"):
        model = new_model()
        losses, _ = train(model, uop.asarray(TOKENS), uop.asarray(LABELS), uop.jit)
        return losses, {name: x.numpy() for name, x in model.state_dict().items()}


@pytest.mark.parametrize(
    ("kind", "wrap"), [("data", lambda f: f), *((kind, uop.jit) for kind in PLACEMENTS)]
)
def test_training_matches_one_device_and_keeps_every_placement(two, alone, kind, wrap):
    batch_axis, axes = PLACEMENTS[kind]
    model = new_model().shard(two, axes)
    before = [x.placement for x in model.parameters()]
    losses, optimizer = train(
        model, split(TOKENS, two, batch_axis), split(LABELS, two, batch_axis), wrap
    )
    np.testing.assert_allclose(losses, alone[0], rtol=1e-4)
    for name, x in model.state_dict().items():
        np.testing.assert_allclose(x.numpy(), alone[1][name], atol=1e-4, err_msg=name)
    for x, placement in zip(model.parameters(), before, strict=True):
        assert x.placement == x.grad.placement == placement
        assert optimizer.state[x]["exp_avg"].placement == placement


def test_data_parallel_gradients_are_summed_once_and_nothing_is_gathered(two):
    model, tokens = new_model().shard(two), split(TOKENS, two, 0)
    uop.realize(*model.eval().parameters())
    _, moved = traffic(lambda: ((model(tokens) ** 2).sum().backward(), tokens)[1])
    weights = sum(x.size for x in model.parameters())
    assert moved == {"all-reduce": 4 * weights + 4 + 1}  # With the loss, and the index's flag.


def test_the_gradient_of_an_unsharded_tensor_comes_back_to_its_device(two):
    data, weight = numbers(5, 3), uop.asarray(numbers(3), requires_grad=True)
    (split(data, two, 0) @ weight).sum().backward()
    assert (weight.grad.device, weight.grad.tolist()) == ("interp", data.sum(axis=0).tolist())


def test_derivatives_and_batches_pass_through_shard(two, three):
    def cubes(x):
        return (x.shard(two, 0).shard(three, 0) ** 3).sum()

    array = numbers(4, 5)
    x = uop.asarray(array)
    np.testing.assert_array_equal(uop.vmap(uop.grad(cubes))(x).numpy(), 3 * array**2)
    second = uop.grad(lambda x: uop.grad(lambda y: (y**3).sum())(x).sum())
    np.testing.assert_array_equal(second(split(array, two, 1)).numpy(), 6 * array)


def test_a_checkpointed_function_takes_sharded_tensors(two):
    array = numbers(4, 3)
    gradient = uop.grad(lambda x: uop.checkpoint(lambda y: y * y * y)(x).sum())
    np.testing.assert_array_equal(gradient(split(array, two, 0)).numpy(), 3 * array**2)


def test_loading_a_state_keeps_each_split(two, alone):
    model = new_model().shard(two, {"2.weight": 1})
    model.load_state_dict(alone[1])
    assert (model[2].weight.placement.axis, model[2].bias.placement.axis) == (1, None)
    np.testing.assert_array_equal(model[2].weight.numpy(), alone[1]["2.weight"])


def test_a_module_refuses_a_wrong_pattern_or_axis_and_stays_as_it_was(two):
    model = new_model()
    with pytest.raises(ValueError, match=r"named like '\*\.wieght'"):
        model.shard(two, {"*.wieght": 0})
    with pytest.raises(ShapeError, match=r"'1.weight' has the shape \(6,\), and so no axis 1"):
        model.shard(two, {"*.weight": 1})
    assert {x.device for x in model.parameters()} == {"interp"}


@pytest.fixture
def compilations(monkeypatch):
    calls, compile_for = [], running.compile_for
    monkeypatch.setattr(running, "compile_for", lambda *a: calls.append(1) or compile_for(*a))
    return calls


def test_one_trace_serves_every_placement_and_each_is_divided_once(two, compilations):
    array, traces = numbers(4, 6), []
    given = [split(array, two, axis) for axis in (0, 1, None)]
    total = uop.jit(lambda x: traces.append(1) or (x * 7).sum(axis=0))
    compilations.clear()
    for x in given * 2:
        assert total(x).tolist() == (array * 7).sum(axis=0).tolist()
    assert (len(traces), len(compilations)) == (1, 3)


@pytest.mark.parametrize("wrap", [lambda f: f, uop.jit])
def test_a_cache_with_split_heads_is_written_in_place_and_stops_compiling(two, compilations, wrap):
    keys = numbers(12, 2, 4, 1, 3)
    cache = uop.zeros((2, 4, 16, 3)).shard(two, 1).realize()
    given = [split(key, two, 1) for key in keys]

    @wrap
    def step(key, at):
        cache[:, :, at : at + 1] = key
        return cache[:, :, : at + 1].sum(axis=2)

    for at, key in enumerate(given):
        if at == 8:
            compilations.clear()
        total, moved = traffic(lambda key=key, at=at: step(key, at))
        assert (total.tolist(), moved) == (keys[: at + 1].sum(axis=(0, 3)).tolist(), {})
    assert not compilations


def test_offsets_and_sizes_that_change_along_the_split_stay_right(three):
    array = numbers(20, 2)
    x, window = split(array, three, 0), uop.jit(lambda x, a, b: x[a:b] * 2)
    for a in range(9):
        assert (x[a : 2 * a + 2] * 3).tolist() == (array[a : 2 * a + 2] * 3).tolist()
        assert window(x, a, a + 4).tolist() == (array[a : a + 4] * 2).tolist()
        assert (
            split(array[: a + 2], three, 0).sum(axis=0).tolist() == array[: a + 2].sum(0).tolist()
        )


def test_batches_from_a_split_data_set_stop_compiling_and_stay_split(two, compilations):
    array = numbers(40, 3)
    data = split(array, two, 0)
    for start in range(0, 36, 4):
        if start == 20:
            compilations.clear()
        batch = data[start : start + 4] * 5
        assert batch.tolist() == (array[start : start + 4] * 5).tolist()
        assert batch.placement.axis == 0
    assert not compilations
