"""Modules and containers: their members, state, moves, initial values, and bad input."""

import copy
import inspect
import pickle
import re
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
import scipy.stats
import torch

import uop
import uop.nn.functional as F
from support.against_torch import assert_near, to_torch
from support.manuals import read_page, run_code
from uop import nn, optim


def assorted(library):
    nn = library.nn
    model = nn.Module()
    model.table = nn.Embedding(5, 4)
    model.register_buffer("mask", library.ones(3))
    model.register_buffer("cache", library.ones(2), persistent=False)
    model.scale = nn.Parameter(library.ones(1))
    model.plain = library.ones(1)
    model.blocks = nn.ModuleList([nn.BatchNorm1d(4), nn.ReLU()])
    model.blocks.insert(1, nn.Sequential(OrderedDict(a=nn.Linear(4, 4), b=nn.PReLU())))
    model.blocks += [model.blocks[0], model.blocks[1][1:]]
    del model.blocks[2]
    model.heads = nn.ModuleDict({"z": nn.Linear(4, 5, bias=False), "a": nn.LayerNorm(4)})
    model.heads["z"].weight = model.table.weight
    model.extra = nn.ParameterList([library.zeros(2)])
    model.named = nn.ParameterDict({"gain": nn.Parameter(library.ones(2))})
    return model


@pytest.mark.parametrize(
    "method", ["named_parameters", "named_buffers", "named_modules", "named_children", "state_dict"]
)
def test_members_have_pytorchs_names_in_its_order(method):
    found, expected = (list(dict(getattr(assorted(x), method)())) for x in (uop, torch))
    assert found == expected


def public_callables():
    pairs = [(nn, torch.nn), (F, torch.nn.functional), (nn.init, torch.nn.init)]
    pairs += [(nn.utils, torch.nn.utils), (optim, torch.optim)]
    for ours, theirs in [*pairs, (optim.lr_scheduler, torch.optim.lr_scheduler)]:
        for name in ours.__all__:
            if callable(getattr(ours, name)):
                yield name, getattr(ours, name), getattr(theirs, name)


def test_positional_arguments_and_defaults_are_pytorchs():
    differing = set()
    for name, *pair in public_callables():
        try:
            ours, theirs = (
                inspect.signature(f.__init__ if inspect.isclass(f) else f).parameters for f in pair
            )
        except ValueError:
            continue  # Written in C++.
        if any(p.kind is p.VAR_POSITIONAL for p in theirs.values()) or len(ours) == 1:
            continue
        positional = [key for key, p in ours.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        shared = ours.keys() & theirs.keys()
        if positional != list(theirs)[: len(positional)] or any(
            ours[key].default != theirs[key].default for key in shared
        ):
            differing.add(name)
    # PyTorch guesses a softmax's axis, and names a container's argument after its items.
    softmaxes = {"softmax", "log_softmax", "Softmax", "LogSoftmax"}
    containers = {"ModuleList", "ModuleDict", "ParameterList", "ParameterDict"}
    assert differing == softmaxes | containers


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_its_own_leaves_with_the_same_ties(duplicate):
    model = assorted(uop)
    model.scale.requires_grad_(False)
    other = duplicate(model)
    nn.init.zeros_(model.mask)
    assert other.heads["z"].weight is other.table.weight is not model.table.weight
    assert (other.mask.tolist(), other.scale.requires_grad) == ([1, 1, 1], False)
    other.extra[0].sum().backward()
    assert (other.extra[0].grad.tolist(), model.extra[0].grad) == ([1, 1], None)


def test_to_moves_floats_gradients_and_ties_and_a_trace_sees_it():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.BatchNorm1d(2)).eval()
    weight = model[1].weight = nn.init.eye_(model[0].weight)
    weight.grad = uop.ones((2, 2))
    read = uop.no_grad()(uop.jit(lambda: model[1].weight + model[2].running_var))
    assert read().dtype == uop.float32
    assert model.to("interp", uop.bfloat16) is model
    assert model[0].weight is model[1].weight is weight and weight.requires_grad
    for tensor in (weight.grad, read(), model[2].running_mean):
        assert (tensor.device, tensor.dtype) == ("interp", uop.bfloat16)
    assert (read().tolist(), model[2].num_batches_tracked.dtype) == ([[2, 1], [1, 2]], uop.int64)


def test_load_state_dict_writes_in_place_and_keeps_no_link_to_its_source():
    layer, source = nn.Linear(2, 1), {"weight": uop.ones((1, 2)), "bias": np.float64([5])}
    call = uop.no_grad()(uop.jit(layer))
    call(uop.ones(2))
    assert layer.load_state_dict(source) == ([], [])
    source["weight"] += 1
    assert call(uop.ones(2)).tolist() == [7]


def test_every_bad_key_is_listed_and_nothing_is_loaded():
    model = assorted(uop)
    state = model.state_dict() | {"mask": uop.zeros(3), "scale": uop.ones(2), "stray": uop.ones(1)}
    state |= {"heads.z.weight": uop.zeros((5, 4)), "named.gain": 3}
    del state["heads.a.bias"], state["extra.0"]
    with pytest.raises(uop.StateError) as error:
        model.load_state_dict(state)
    assert str(error.value).splitlines()[1:] == [
        "  missing: 'heads.a.bias', 'extra.0'",
        "  unexpected: 'stray'",
        "  'scale' has shape (2,), not (1,)",
        "  'table.weight' and 'heads.z.weight' differ, but are one tied weight",
        "  'named.gain' is of type int, not a tensor",
    ]
    assert model.mask.tolist() == [1, 1, 1]
    keys = nn.Linear(1, 1).load_state_dict({"bias": uop.ones(1), "x": 1}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["weight"], ["x"])


INITIAL = {
    "Linear": lambda nn: nn.Linear(30, 2000),
    "Conv2d": lambda nn: nn.Conv2d(4, 2000, 3, groups=2),
    "ConvTranspose1d": lambda nn: nn.ConvTranspose1d(6, 2000, 3),
    "Embedding": lambda nn: nn.Embedding(3, 2000, padding_idx=1),
    "MultiheadAttention": lambda nn: nn.MultiheadAttention(64, 2, add_bias_kv=True),
    "BatchNorm2d": lambda nn: nn.BatchNorm2d(3),
}
FILLS = {
    "xavier_normal_": (2.0,),
    "kaiming_uniform_": (0.5,),
    "kaiming_normal_": (0, "fan_out", "relu"),
    "trunc_normal_": (1.0, 2.0, 0.0, 5.0),
}


def assert_alike(ours, theirs):
    a, b = ours.numpy().ravel(), theirs.detach().numpy().ravel()
    assert (a == b).all() or scipy.stats.ks_2samp(a, b, method="asymp").pvalue > 1e-4


@pytest.mark.parametrize("name", [*INITIAL, *FILLS])
def test_initial_values_have_pytorchs_distribution(name):
    uop.random.seed(0)
    torch.manual_seed(0)
    if name in FILLS:
        filled = (
            getattr(x.nn.init, name)(x.zeros((200, 30, 4)), *FILLS[name]) for x in (uop, torch)
        )
        assert_alike(*filled)
        return
    expected = INITIAL[name](torch.nn).state_dict()
    for key, tensor in INITIAL[name](nn).state_dict().items():
        assert_alike(tensor, expected[key])


def test_dropout_keeps_the_mean_draws_afresh_and_stops_at_eval():
    uop.random.seed(0)
    layer, x = nn.Dropout(0.75), uop.ones(4000)

    @uop.jit
    def dropped():
        leaf = uop.asarray(x, requires_grad=True)
        y = layer(leaf)
        y.sum().backward()
        return y, leaf.grad

    first, gradient = (t.numpy() for t in dropped())
    assert set(first) == {0, 4} and abs(first.mean() - 1) < 0.1
    assert (gradient == first).all() and (dropped()[0].numpy() != first).any()
    layer.eval()
    assert (dropped()[0].numpy() == 1).all()
    assert not F.dropout(x, 1).any()
    channels = nn.Dropout2d()(uop.ones((8, 8, 2, 3))).numpy()
    assert set(channels.sum((2, 3)).ravel()) == {0, 12}


@pytest.mark.parametrize("name", ["layer_norm", "batch_norm"])
def test_a_norm_has_pytorchs_second_derivative(name):
    x, w = np.random.default_rng(0).standard_normal((2, 4, 5), np.float32)
    arguments = ((5,),) if name == "layer_norm" else (None, None, None, None, True)

    def loss(functional, x, w):
        return (getattr(functional, name)(x, *arguments) ** 3 * w).sum()

    found = uop.grad(lambda x: (uop.grad(lambda x: loss(F, x, w))(x) ** 2).sum())(uop.asarray(x))
    leaf = to_torch(x).requires_grad_()
    [first] = torch.autograd.grad(
        loss(torch.nn.functional, leaf, to_torch(w)), leaf, create_graph=True
    )
    assert_near(found, torch.autograd.grad((first**2).sum(), leaf)[0], tolerance=1e-4)


def test_masked_logits_and_certain_probabilities_are_as_in_pytorch():
    logits, labels = np.float32([[0, -np.inf, 2]]), np.int64([2])
    losses = F.cross_entropy(uop.asarray(logits), labels)
    assert_near(losses, torch.nn.functional.cross_entropy(to_torch(logits), to_torch(labels)))
    p, target = np.float32([0, 0, 1, 1]), np.float32([0, 1, 0, 1])
    ours, theirs = uop.asarray(p, requires_grad=True), to_torch(p).requires_grad_()
    found = F.binary_cross_entropy(ours, target)
    expected = torch.nn.functional.binary_cross_entropy(theirs, to_torch(target))
    found.backward()
    expected.backward()
    assert_near(found, expected)
    assert_near(ours.grad, theirs.grad)
    assert F.one_hot(uop.asarray([2, 0], uop.uint8)).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_named_at_once_or_else_when_the_loss_is_read(label):
    logits, labels = uop.zeros((2, 3)), uop.asarray([0, label])
    with pytest.raises(IndexError, match=f"the label {label}, but 3 classes"):
        F.cross_entropy(logits, labels)
    with pytest.raises(IndexError, match=r"(?s)3 classes have the labels 0 to 2.*test_modules\.py"):
        uop.jit(F.nll_loss)(logits, labels).item()


MISTAKES = {
    "F.cross_entropy(x, uop.zeros(2))": (uop.DTypeError, "integer labels, not float32"),
    "F.cross_entropy(x, uop.zeros(3, int))": (uop.ShapeError, "labels of shape (2,)"),
    "F.cross_entropy(x, x, reduction='avg')": (ValueError, "'sum', not 'avg'"),
    "F.binary_cross_entropy(x + 2, x).item()": (ValueError, "with_logits"),
    "F.dropout(x, 1.5)": (ValueError, "not 1.5"),
    "F.pad(x, (3, 0), 'reflect')": (uop.ShapeError, "needs 4 elements"),
    "F.interpolate(x[None], 4, 2.0)": (ValueError, "one of size and scale_factor"),
    "nn.BatchNorm1d(3)(x[:1])": (uop.ShapeError, "one value"),
    "nn.BatchNorm1d(4)(x)": (uop.ShapeError, "of shape (3,), not (4,)"),
    "nn.BatchNorm2d(3)(x)": (uop.ShapeError, "4 axes, not (2, 3)"),
    "nn.Conv2d(3, 4, 1, groups=2)": (uop.ShapeError, "3 and 4 channels into 2 groups"),
    "nn.MultiheadAttention(4, 2)(x, x, x)": (uop.ShapeError, "(L, N, 4)"),
    "nn.Sequential([layer])": (TypeError, "holds only nn.Modules"),
    "nn.Module()(x)": (NotImplementedError, "no forward"),
    "nn.Parameter([1])": (uop.DTypeError, "not int64"),
    "layer.weight = x": (TypeError, "takes an nn.Parameter"),
    "layer.weight.data": (AttributeError, "no_grad"),
    "layer.to(uop.int8)": (uop.DTypeError, "not to int8"),
    "layer.load_state_dict('model.safetensors')": (TypeError, "uop.load(path)"),
    "optim.SGD([])": (ValueError, "no parameters"),
    "optim.SGD([layer.weight * 2])": (uop.GradientError, "Optimise a leaf"),
    "optim.SGD([layer.bias, layer.bias])": (ValueError, "given twice"),
    "optim.Adam([{'params': [x], 'lr': -1}])": (ValueError, "lr is at least 0, not -1"),
    "uop.jit(optim.lr_scheduler.StepLR(optim.SGD([x]), 1).step)()": (uop.TraceError, "outside"),
    "uop.random.set_state({'seed': 1})": (uop.StateError, "what get_state gave"),
}


@pytest.mark.parametrize("statement", MISTAKES)
def test_a_mistake_is_named(statement):
    error, message = MISTAKES[statement]
    with pytest.raises(error, match=re.escape(message)):
        exec(statement, globals(), {"x": uop.zeros((2, 3)), "layer": nn.Linear(3, 2)})


def test_a_loss_warns_of_a_target_that_broadcasts():
    with pytest.warns(UserWarning, match=r"to \(3, 3\)"):
        F.mse_loss(uop.zeros((3, 1)), uop.zeros(3))


def test_functional_loads_without_the_classes():
    code = "import sys, uop.nn.functional; sys.exit('uop_tensor.nn.module' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_guide_runs_and_names_everything(tmp_path):
    guide = read_page("training.md")
    run_code(guide, tmp_path)
    named = set(re.findall(r"(?:`|\.)(\w+)", guide))
    assert {name for name, _, _ in public_callables()} <= named


@pytest.mark.parametrize("is_learnt", [True, False])
def test_a_trace_that_closes_over_a_parameter_follows_it_when_it_is_cast(is_learnt):
    layer = nn.Linear(2, 1, device="interp").requires_grad_(is_learnt)
    weight = layer.weight
    total = uop.jit(lambda: weight.detach().sum())
    for _ in range(3):
        total()
    nn.init.constant_(layer.double().weight, 4)
    assert (total().item(), total().dtype) == (8, uop.float64)
