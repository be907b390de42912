"""Optimisers, schedules and clipping against PyTorch's, and a whole step under `jit`."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import uop
import uop.nn.functional as F
from support.against_torch import (
    assert_near,
    assert_same_state,
    examples,
    for_draws,
    to_torch,
    to_uop,
    twins,
)
from uop import nn, optim

SHAPES = [(3, 5), (7,), ()]


def options_of(name, draw):
    def one(*choices):
        return draw(st.sampled_from(choices))

    options = {"lr": one(0.1, 0.003), "weight_decay": one(0.1, 0), "maximize": one(False, True)}
    if name != "SGD":
        betas = one((0.9, 0.999), (0.0, 0.5), (0.99, 0.9999))
        return options | {"betas": betas, "eps": one(1e-8, 0.1), "amsgrad": one(False, True)}
    momentum, dampening = one(0.9, 0), one(0.3, 0)
    nesterov = bool(momentum and not dampening) and one(True, False)
    return options | {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}


def check_optimizer(name, count, staged):
    def check(draw, rng):
        start = [np.array(rng.standard_normal(shape), np.float32) for shape in SHAPES]
        ours = [nn.Parameter(x) for x in start]
        theirs = [to_torch(x).requires_grad_() for x in start]
        first, second = options_of(name, draw), options_of(name, draw)
        optimizers = [
            getattr(library, name)([{"params": p[:2]}, {"params": p[2], **second}], **first)
            for library, p in ((optim, ours), (torch.optim, theirs))
        ]
        steps = [staged(optimizers[0].step), optimizers[1].step]
        idle_at = draw(st.integers(0, 4))
        for number in range(4):
            for position, shape in enumerate(SHAPES):
                drawn = np.array(rng.standard_normal(shape), np.float32)
                gradient = None if (number, position) == (idle_at, 1) else drawn
                ours[position].grad, theirs[position].grad = to_uop(gradient), to_torch(gradient)
            for optimizer, step in zip(optimizers, steps, strict=True):
                step()
                optimizer.param_groups[0]["lr"] *= 0.7
        for found, expected in zip(ours, theirs, strict=True):
            assert_near(found, expected, tolerance=2e-6)
        found, expected = (optimizer.state_dict() for optimizer in optimizers)
        for number, state in expected["state"].items():
            for key, value in state.items():
                assert_near(found["state"][number][key], value, key, 2e-6)
        for group, theirs in zip(found["param_groups"], expected["param_groups"], strict=True):
            assert group.items() <= theirs.items()

    for_draws(count, check)


@examples(1)
@pytest.mark.parametrize("staged", [uop.jit, lambda step: step], ids=["jit", "eager"])
@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_an_optimizer_agrees_with_pytorch(name, staged, count):
    check_optimizer(name, count, staged)


def test_an_optimizer_agrees_with_pytorch_on_opencl():
    if not any(device.startswith("opencl") for device in uop.devices()):
        pytest.skip("there is no OpenCL device")
    with uop.options(device="opencl"):
        check_optimizer("AdamW", 1, uop.jit)


def test_an_optimizer_goes_on_from_pytorchs_state():
    ours, theirs = nn.Parameter([1.0, 2.0]), torch.tensor([1.0, 2.0], requires_grad=True)
    other = torch.optim.Adam([theirs], 0.1, (0.5, 0.6))
    theirs.grad = torch.tensor([3.0, -1.0])
    other.step()
    optimizer = optim.Adam([nn.init.constant_(ours, theirs.detach().numpy())])
    optimizer.load_state_dict(other.state_dict())
    ours.grad, theirs.grad = uop.ones(2), torch.ones(2)
    optimizer.step()
    other.step()
    assert_near(ours, theirs)


def chained(s, o):
    return s.ChainedScheduler([s.ConstantLR(o, 0.5, 3), s.ExponentialLR(o, 0.9)])


def sequential(s, o):
    parts = [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 9), s.StepLR(o, 2)]
    return s.SequentialLR(o, parts, [4, 15])


SCHEDULES = {
    "lambda": lambda s, o: s.LambdaLR(o, [lambda n: 1 / (n + 2), lambda n: n]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda n: 0.9 + n / 100),
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "milestones": lambda s, o: s.MultiStepLR(o, [0, 4, 4, 12]),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.8),
    "constant": lambda s, o: s.ConstantLR(o),
    "linear": lambda s, o: s.LinearLR(o, 1.0, 0.0, 12),
    "polynomial": lambda s, o: s.PolynomialLR(o, 12, 2.0),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 7, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "equal restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 4),
    "one cycle": lambda s, o: s.OneCycleLR(o, [1.0, 2.0], epochs=4, steps_per_epoch=5),
    "three phases": lambda s, o: s.OneCycleLR(o, 1, 20, anneal_strategy="linear", three_phase=True),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=[1e-3, 0]),
    "rising plateau": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 2, 0.3, "abs"),
    "chained": chained,
    "sequential": sequential,
}


def course(library, name, kind, resume_from=None):
    def start():
        leaves = [uop.zeros(1) if library is optim else torch.zeros(1) for _ in range(2)]
        groups = [{"params": [leaves[0]]}, {"params": [leaves[1]], "lr": 0.5}]
        optimizer = getattr(library, kind)(groups, lr=0.1)
        return optimizer, SCHEDULES[name](library.lr_scheduler, optimizer)

    optimizer, schedule = start()
    seen = []
    for number in range(20):
        if number == 10 and resume_from:
            uop.save({"o": optimizer.state_dict(), "s": schedule.state_dict()}, resume_from)
            (optimizer, schedule), saved = start(), uop.load(resume_from)
            optimizer.load_state_dict(saved["o"])
            schedule.load_state_dict(saved["s"])
        for group in optimizer.param_groups:
            seen += [group["lr"], group["betas"][0] if "betas" in group else group["momentum"]]
        optimizer.step()
        schedule.step(*([math.sin(number)] if "plateau" in name else []))
        seen += schedule.get_last_lr()
    return seen


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_agrees_with_pytorch_and_resumes(name, kind, tmp_path):
    found = course(optim, name, kind)
    assert found == pytest.approx(course(torch.optim, name, kind), rel=1e-9, abs=1e-15)
    assert found == course(optim, name, kind, tmp_path / "schedule")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("clip_grad_norm_", (1.0,)),
        ("clip_grad_norm_", (100.0, 3)),
        ("clip_grad_norm_", (0.5, "inf")),
        ("clip_grad_value_", (0.5,)),
    ],
)
def test_clipping_agrees_with_pytorch(name, arguments):
    rng = np.random.default_rng(0)
    ours, theirs = twins(lambda nn, _: nn.Linear(5, 3), rng)
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        gradient = rng.standard_normal(a.shape, np.float32)
        a.grad, b.grad = to_uop(gradient), to_torch(gradient)
    found = getattr(nn.utils, name)(ours.parameters(), *arguments)
    assert_near(found, getattr(torch.nn.utils, name)(theirs.parameters(), *arguments))
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_near(a.grad, b.grad)


def small_cnn(nn, _=None):
    layers = [nn.Conv2d(1, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 4))


def test_a_jit_step_follows_a_schedule_eval_and_a_shorter_batch():
    rng = np.random.default_rng(0)
    models = twins(small_cnn, rng)
    batches = [
        (rng.standard_normal((size, 1, 6, 6), np.float32), rng.integers(0, 4, size))
        for size in (8, 8, 8, 8, 5, 8)
    ]

    def train(library, model, staged, convert):
        optimizer = library.optim.AdamW(model.parameters())
        schedule = library.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, len(batches))
        traces = []

        @staged
        def step(x, y):
            traces.append(None)
            optimizer.zero_grad()
            loss = library.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            library.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            return loss

        losses = []
        for number, batch in enumerate(batches):
            model.train(number != 3)
            losses.append(step(*map(convert, batch)).item())
            schedule.step()
        return losses, len(traces)

    found, traces = train(uop, models[0], uop.jit, to_uop)
    assert found == pytest.approx(train(torch, models[1], lambda f: f, to_torch)[0], rel=1e-4)
    assert traces == 3
    assert_same_state(*models, 1e-4)


def test_a_users_optimizer_reads_its_rate_at_each_jit_call():
    class Descent(optim.Optimizer):
        @uop.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    p[...] -= group["lr"] * p.grad

    p = nn.Parameter([0.0])
    p.grad, optimizer = uop.ones(1), Descent([p], {"lr": 1.0})
    step = uop.jit(optimizer.step)
    for rate in (1.0, 10.0, 100.0):
        optimizer.param_groups[0]["lr"] = rate
        step()
    assert p.tolist() == [-111]


def test_a_model_trains_in_bfloat16_with_the_optimizer_that_it_had():
    rng = np.random.default_rng(0)
    ours, theirs = twins(lambda nn, _: nn.Sequential(nn.Linear(8, 6), nn.LayerNorm(6)), rng)
    x, y = rng.standard_normal((16, 8), np.float32), rng.integers(0, 6, 16)
    optimizer, other = (
        optim.AdamW(ours.parameters(), 0.05),
        torch.optim.AdamW(theirs.parameters(), 0.05),
    )
    ours.to(uop.bfloat16)

    @uop.jit
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(ours(x), y)
        loss.backward()
        optimizer.step()
        return loss

    for _ in range(10):
        loss = step(uop.asarray(x, uop.bfloat16), y)
        other.zero_grad()
        expected = torch.nn.functional.cross_entropy(theirs(to_torch(x)), to_torch(y))
        expected.backward()
        other.step()
        assert_near(loss, expected, tolerance=0.02)
    assert {t.dtype for p in ours.parameters() for t in (p, p.grad, loss)} == {uop.bfloat16}


def test_step_calls_a_closure_that_may_take_gradients():
    p = nn.Parameter([3.0])

    def closure():
        loss = (p * p).sum()
        loss.backward()
        return loss

    optimizer = optim.SGD([p], 0.25)
    with uop.no_grad():
        assert optimizer.step(closure).item() == 9
    optimizer.zero_grad(set_to_none=False)
    assert (p.tolist(), p.grad.tolist()) == ([1.5], [0])


def test_state_that_does_not_fit_an_optimizer_is_listed_and_not_loaded():
    model = nn.Linear(2, 3)
    optimizer = optim.Adam(model.parameters(), 0.5)
    model(uop.ones(2)).sum().backward()
    optimizer.step()
    state = copy.deepcopy(optimizer.state_dict())
    state["param_groups"][0]["lr"] = 9
    state["state"][0]["exp_avg"] = uop.zeros(7)
    state["state"][5] = {}
    del state["state"][1]["exp_avg_sq"]
    with pytest.raises(uop.StateError) as error:
        optimizer.load_state_dict(state)
    for part in ("has shape (7,), not (3, 2)", "parameter 5", "parameter 1 lacks 'exp_avg_sq'"):
        assert part in str(error.value)
    assert optimizer.param_groups[0]["lr"] == 0.5
    with pytest.raises(uop.StateError, match="lacks 'momentum'"):
        optim.SGD(model.parameters()).load_state_dict(optimizer.state_dict())


def test_a_count_that_an_optimiser_keeps_as_a_python_number_advances_under_jit():
    class Harmonic(optim.Optimizer):
        @uop.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                state = self.state[parameter]
                state["step"] = state.get("step", 0) + 1
                parameter += 12 / state["step"]  # noqa: PLW2901

    weight = nn.Parameter(uop.zeros(1, device="interp"))
    optimizer = Harmonic([weight], {})
    step = uop.jit(optimizer.step)
    for _ in range(4):
        step()
    assert (weight.item(), optimizer.state[weight]) == (12 + 6 + 4 + 3, {"step": 4})


def test_an_option_that_a_group_gains_after_the_trace_takes_effect():
    (group,) = optim.SGD([nn.Parameter(uop.zeros(1))]).param_groups
    scaled, x = uop.jit(lambda x: x * group.get("scale", 1)), uop.ones(1, device="interp")
    assert scaled(x).item() == 1
    group["scale"] = 3
    assert scaled(x).item() == 3
