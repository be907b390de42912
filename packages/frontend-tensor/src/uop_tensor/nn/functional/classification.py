"""Losses on class labels.

A label's score is selected by comparing it with each class inside the sum over the classes. So the
gradient is one fused expression, with no scatter and no one-hot matrix in memory.
"""

from __future__ import annotations

from contextvars import copy_context

from uop import dtypes
from uop.errors import DTypeError, ShapeError
from uop.ir import Fault
from uop_tensor.creation import arange
from uop_tensor.elementwise import exp, log, where
from uop_tensor.graphs.arithmetic import checked
from uop_tensor.nn.functional.activations import below_peak
from uop_tensor.nn.functional.arguments import require_probability, require_shapes
from uop_tensor.nn.functional.losses import Reduction, reduced
from uop_tensor.nn.functional.precision import rounded, wide
from uop_tensor.nn.state import has_data
from uop_tensor.tensor import Tensor, as_tensor, compute

_BAD_LABEL = Fault("IndexError", "a label is out of range")


def _labels(name: str, given: Tensor, classes: int, ignored: int | None) -> Tensor:
    """As int64. One out of range raises now if the data is at hand, before any weight is hurt."""
    if not given.dtype.is_integer:
        raise DTypeError(f"{name} needs integer labels, not {given.dtype}. Cast them with astype.")
    if has_data(given):
        values = copy_context().run(given.numpy)  # Aside, so that it ages no lazy value.
        wrong = values[((values < 0) | (values >= classes)) & (values != ignored)]
        if wrong.size:
            raise IndexError(f"{name} got the label {wrong[0]}, but {_allowed(classes, ignored)}")
        return given.astype(dtypes.int64)
    labels = given.astype(dtypes.int64)
    ok = (labels >= 0) & (labels < classes)
    ok = ok if ignored is None else ok | (labels == ignored)
    detail = f" in {name}: {_allowed(classes, ignored)}" if type(classes) is int else ""
    return compute(lambda x, flags: checked(x, flags, _BAD_LABEL, detail), labels, ok)


def _allowed(classes: int, ignored: int | None) -> str:
    exception = "" if ignored is None else f", or {ignored} for a sample to ignore"
    return f"{classes} classes have the labels 0 to {classes - 1}{exception}"


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis that is 1 at each label. Under `jit`, give `num_classes`."""
    tensor = as_tensor(tensor)
    classes = int(tensor.max()) + 1 if num_classes == -1 else num_classes
    labels = _labels("one_hot", tensor, classes, None)
    return (labels[..., None] == arange(classes, device=tensor.device)).astype(dtypes.int64)


def _class_axis(name: str, x: Tensor, weight: Tensor | None) -> int:
    if x.ndim == 0:
        raise ShapeError(f"{name} needs scores (classes,) or (batch, classes, ...), not a scalar")
    line = min(x.ndim - 1, 1)
    require_shapes(name, (x.shape[line],), weight=weight)
    return line


def _along_classes(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(x.shape[min(x.ndim - 1, 1)], *(1,) * (x.ndim - 2))


class _Choice:
    """Which class each sample's label names, and how much the sample counts."""

    def __init__(
        self, name: str, x: Tensor, target: Tensor, weight: Tensor | None, ignored: int
    ) -> None:
        self._line = line = _class_axis(name, x, weight)
        shape = x.shape[:line] + x.shape[line + 1 :]
        if target.shape != shape:
            raise ShapeError(
                f"{name} needs labels of shape {shape} for scores of shape {x.shape}, whose axis "
                f"{line} holds the classes, not labels of shape {target.shape}"
            )
        labels = _labels(name, target, x.shape[line], ignored)
        classes = _along_classes(arange(x.shape[line], device=x.device), x)
        self._is_named = labels[*(slice(None),) * line, None] == classes
        self.counts = labels != ignored
        share = 1 if weight is None else self.pick(_along_classes(wide(weight), x))
        self.share = where(self.counts, share, 0).astype(x.dtype)

    def pick(self, values: Tensor) -> Tensor:
        return where(self._is_named, values, 0).sum(self._line)

    def reduced(self, losses: Tensor, reduction: Reduction) -> Tensor:
        losses = where(self.counts, losses, 0)
        if reduction == "mean":
            return losses.sum() / self.share.sum()
        return reduced(losses, reduction)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor:
    """Minus the log-probability of each label. `input` is `(C,)` or `(N, C, ...)`."""
    x = wide(input := as_tensor(input))
    choice = _Choice("nll_loss", x, as_tensor(target, x.device), weight, ignore_index)
    return rounded(choice.reduced(-choice.pick(x) * choice.share, reduction), input)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits `(C,)` or `(N, C, ...)`, against labels or probabilities of that shape."""
    x = wide(input := as_tensor(input))
    target = as_tensor(target, x.device)
    require_probability(label_smoothing, "label_smoothing")
    line = _class_axis("cross_entropy", x, weight)
    shifted = below_peak(x, line)
    log_total = log(exp(shifted).sum(line, keepdims=True))
    spread = label_smoothing / max(x.shape[line], 1)

    def surprise_of_each_class() -> Tensor:
        surprise = log_total - shifted
        return surprise if weight is None else surprise * _along_classes(weight, x)

    if target.dtype.is_float and target.shape == x.shape:
        wanted = wide(target) * (1 - label_smoothing) + spread
        return rounded(reduced((wanted * surprise_of_each_class()).sum(line), reduction), input)
    choice = _Choice("cross_entropy", x, target, weight, ignore_index)
    losses = (log_total.squeeze(line) - choice.pick(shifted)) * choice.share
    if label_smoothing > 0:
        losses = losses * (1 - label_smoothing) + surprise_of_each_class().sum(line) * spread
    return rounded(choice.reduced(losses, reduction), input)
