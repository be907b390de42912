"""RNN, GRU and LSTM. The inputs of all steps are one product, and the steps are unrolled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import uop
from uop import Tensor
from uop.errors import ShapeError
from uop_onnx.registry import operator
from uop_tensor.nn.functional import activations as standard
from uop_tensor.nn.functional.precision import rounded, wide

Direction = Literal["forward", "reverse", "bidirectional"]
Name = Literal[
    "Relu", "Tanh", "Sigmoid", "Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh",
    "HardSigmoid", "Elu", "Softsign", "Softplus",
]  # fmt: skip
Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]
Step = Callable[[int, Tensor, State], State]
"""From the direction's number, the inputs times their weights, and the state, which `h` leads."""

# Each function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "Relu": (standard.relu, ()),
    "Tanh": (uop.tanh, ()),
    "Sigmoid": (standard.sigmoid, ()),
    "Affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "LeakyRelu": (standard.leaky_relu, (0.01,)),
    "ThresholdedRelu": (lambda x, alpha: uop.where(x > alpha, x, 0), (1.0,)),
    "ScaledTanh": (lambda x, alpha, beta: alpha * uop.tanh(beta * x), (1.0, 1.0)),
    "HardSigmoid": (lambda x, alpha, beta: uop.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "Elu": (standard.elu, (1.0,)),
    "Softsign": (standard.softsign, ()),
    "Softplus": (standard.softplus, ()),
}


class _Settings(NamedTuple):
    """The attributes that the three operators share."""

    activation_alpha: list[float] | None = None
    activation_beta: list[float] | None = None
    activations: list[Name] | None = None
    clip: float | None = None
    direction: Direction = "forward"
    hidden_size: int | None = None
    layout: int = 0

    def functions(self, defaults: Sequence[str], directions: int) -> list[list[Activation]]:
        """Those of each direction. Alphas and betas go, in order, to those that take one."""
        names: Sequence[str] = self.activations or [*defaults] * directions
        if len(names) < (count := len(defaults)) * directions:
            raise ShapeError(f"it needs {count * directions} activations, not {names}")
        given = iter(self.activation_alpha or ()), iter(self.activation_beta or ())

        def bound(name: str) -> Activation:
            function, fallbacks = _ACTIVATIONS[name]
            numbers = list(map(next, given, fallbacks))
            return lambda x: function(x, *numbers)

        return [[bound(name) for name in names[n * count :][:count]] for n in range(directions)]

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else uop.clip(x, -self.clip, self.clip)


class _Layer(NamedTuple):
    """The inputs that they share."""

    x: Tensor
    w: Tensor
    r: Tensor
    b: Tensor | None
    lengths: Tensor | None
    settings: _Settings

    def require_shapes(self, gates: int) -> None:
        x, w, r, b = self[:4]
        hidden = self.settings.hidden_size or (r.shape[-1] if r.ndim else 0)
        rows = (1 + (self.settings.direction == "bidirectional"), gates * hidden)
        expected = [(*rows, *x.shape[2:]), (*rows, hidden), (rows[0], 2 * rows[1])]
        found = [given.shape for given in (w, r, b) if given is not None]
        if x.ndim != 3 or found != expected[: len(found)]:
            raise ShapeError(
                f"for an input of {x.shape}, W, R and B need the shapes {expected}, not {found}"
            )

    def fed_back(self, number: int, h: Tensor, rows: slice = slice(None)) -> Tensor:
        product = h @ wide(self.r)[number, rows].mT
        return product if self.b is None else product + self.b[number, self.r.shape[1] :][rows]

    def run(self, step: Step, *initial: Tensor | None) -> State:
        """Every step's `h`, and the last state."""
        layout = self.settings.layout
        x = wide(uop.moveaxis(self.x, layout, 0))
        blank = uop.zeros((x.shape[1], self.r.shape[2]), x.dtype, device=x.device)
        results = []
        for number in range(self.w.shape[0]):
            state = tuple(
                blank if given is None else wide(uop.moveaxis(given, layout, 0)[number])
                for given in initial
            )
            results.append(self._one_way(x, step, number, state))
        y, *last = zip(*results, strict=True)
        outputs = uop.moveaxis(uop.stack(y, 1), 2, 0 if layout else 2)
        return tuple(
            rounded(result, self.x) for result in (outputs, *(uop.stack(s, layout) for s in last))
        )

    def _one_way(self, x: Tensor, step: Step, number: int, state: State) -> State:
        inputs = x @ wide(self.w)[number].mT
        if self.b is not None:
            inputs = inputs + self.b[number, : self.r.shape[1]]
        inputs = inputs.contiguous()
        order = -1 if number or self.settings.direction == "reverse" else 1
        outputs = []
        for time in range(x.shape[0])[::order]:
            new = step(number, inputs[time], state)
            h = new[0]
            if self.lengths is not None:
                is_live = (time < self.lengths)[:, None]
                new = tuple(map(partial(uop.where, is_live), new, state))
                h = uop.where(is_live, h, 0)
            state = tuple(part.contiguous() for part in new)
            outputs.append(state[0] if self.lengths is None else h)
        if self.lengths is not None:
            state = tuple(uop.where(self.lengths[:, None] > 0, part, 0) for part in state)
        return uop.stack(outputs[::order]) if outputs else state[0][None][:0], *state


@operator("RNN", since=7, groups={"settings": _Settings})
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    settings: _Settings,
) -> State:
    layer = _Layer(x, w, r, b, lengths, settings)
    layer.require_shapes(1)
    functions = settings.functions(["Tanh"], len(w))

    def step(number: int, inputs: Tensor, state: State) -> State:
        return (functions[number][0](settings.clipped(inputs + layer.fed_back(number, state[0]))),)

    return layer.run(step, initial_h)


@operator("GRU", since=7, groups={"settings": _Settings})
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    settings: _Settings,
    linear_before_reset: int = 0,
) -> State:
    layer = _Layer(x, w, r, b, lengths, settings)
    layer.require_shapes(3)
    defaults, size = ["Sigmoid", "Tanh"], r.shape[2]
    functions = settings.functions(defaults, len(w))
    gating, proposing = slice(2 * size), slice(2 * size, None)

    def step(number: int, inputs: Tensor, state: State) -> State:
        (f, g), (h,) = functions[number], state
        fed = layer.fed_back(number, h, slice(None) if linear_before_reset else gating)
        gates = f(settings.clipped(inputs[:, gating] + fed[:, gating]))
        update, reset = gates[:, :size], gates[:, size:]
        if linear_before_reset:
            recalled = reset * fed[:, proposing]
        else:
            recalled = layer.fed_back(number, reset * h, proposing)
        return ((1 - update) * g(settings.clipped(inputs[:, proposing] + recalled)) + update * h,)

    return layer.run(step, initial_h)


@operator("LSTM", since=7, groups={"settings": _Settings})
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    settings: _Settings,
    input_forget: int = 0,
) -> State:
    layer = _Layer(x, w, r, b, lengths, settings)
    layer.require_shapes(4)
    defaults, size = ["Sigmoid", "Tanh", "Tanh"], r.shape[2]
    functions = settings.functions(defaults, len(w))

    def step(number: int, inputs: Tensor, state: State) -> State:
        (f, g, squash), (h, c) = functions[number], state
        sums = inputs + layer.fed_back(number, h)

        def gate(place: int, cell: Tensor) -> Tensor:
            rows = slice(place * size, (place + 1) * size)
            total = sums[:, rows]
            if peepholes is not None:
                total = total + peepholes[number, rows] * cell
            return f(settings.clipped(total))

        admit = gate(0, c)
        keep = 1 - admit if input_forget else gate(2, c)
        c = keep * c + admit * g(settings.clipped(sums[:, 3 * size :]))
        return gate(1, c) * squash(c), c

    return layer.run(step, initial_h, initial_c)
