"""The methods of a tensor that ask for gradients, in PyTorch's spelling.

A tensor shares its cell with its views, and so whether it requires a gradient.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from uop.errors import DeviceError, DTypeError, GradientError, ShapeError, TraceError
from uop.ir import UOp, tensors
from uop.runtime.device import may_meet
from uop_autodiff.checkpoints import Stored
from uop_autodiff.marks import mark, with_rule
from uop_tensor.cells import Cell, new_cell
from uop_tensor.gradients import history, sweep
from uop_tensor.gradients.history import BACKWARD, History, Leaf, Step
from uop_tensor.graphs import updates
from uop_tensor.reading import Reading
from uop_tensor.shapes import shown
from uop_tensor.tracing.trace import ACTIVE
from uop_tensor.views import apply

if TYPE_CHECKING:
    from uop_tensor.tensor import Tensor


class Gradients(Reading):
    __slots__ = ()

    @property
    def requires_grad(self) -> bool:
        """Whether it is a leaf, or was computed from one while gradients were recorded."""
        return history.state_of(self._cell.current()) is not None

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Make it a leaf, whose `.grad` each `backward` adds to, or no longer one."""
        cell, trace = self._cell.current(), ACTIVE.get()
        state, dtype = history.state_of(cell), cell.version.dtype
        if requires_grad == (state is not None):
            return self
        if requires_grad and not dtype.is_float:
            raise DTypeError(f"only floats have gradients, not {dtype}. Cast it with astype.")
        if not requires_grad and not isinstance(state, Leaf):
            raise GradientError("this tensor was computed from a leaf. Use its .detach().")
        if trace is not None and cell in trace.parameters.values():
            raise TraceError(
                f"{trace.transform} cannot change requires_grad of a tensor from outside it"
            )
        cell.gradient = Leaf(cell.device) if requires_grad else None
        return self

    @property
    def grad(self) -> Self | None:
        """For a leaf, the sum of the gradients that have reached it. `None` starts it again."""
        state = self._cell.current().gradient
        if not isinstance(state, Leaf) or state.grad is None:
            return None
        return self._over(state.grad, self._view)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        cell = self._cell.current()
        leaf, base = cell.gradient, cell.version
        if gradient is None:
            if isinstance(leaf, Leaf):
                leaf.grad = None
            return
        if not isinstance(leaf, Leaf):
            raise GradientError("only a leaf has a .grad. Make it with requires_grad=True.")
        value = self._like_this(gradient, ".grad")
        if (gradient._cell, gradient._view) != (leaf.grad, self._view):
            old = base if not self._view else _zeros_or(leaf.grad, base)
            whole = updates.assign(old, self._view, value, cell.device) if self._view else value
            leaf.grad = new_cell(whole, cell.device, [gradient._cell.current()])

    def contiguous_backward(self) -> Self:
        """A copy whose gradient the scheduler stores, instead of fusing it into its readers."""
        cell = self._cell.current()
        copy = new_cell(apply(cell.operand, self._view), cell.device, (cell,))
        if isinstance(state := copy.gradient, History):
            (graph,) = with_rule(Stored(), [state.graph], [state.graph])
            copy.gradient = state._replace(graph=mark(graph, Step(cell.device, state.depth)))
        return self._over(copy, ())

    def _like_this(self, other: Any, name: str) -> UOp:
        """The value of a tensor that must have this one's shape, dtype and device."""
        if not isinstance(other, Gradients):
            raise TypeError(f"{name} takes a tensor, not {type(other).__name__}")
        cell, given = self._cell.current(), other._cell.current()
        if shown(other._dims) != shown(self._dims):
            raise ShapeError(
                f"{name} needs the shape {shown(self._dims)}, not {shown(other._dims)}"
            )
        if given.version.dtype is not cell.version.dtype:
            raise DTypeError(f"{name} needs {cell.version.dtype}, not {given.version.dtype}")
        if not may_meet(given.device, cell.device):
            raise DeviceError(f"{name} needs a tensor on {cell.device}, not on {given.device}")
        return apply(given.version, other._view)

    def backward(self, gradient: Tensor | None = None) -> None:
        """Add this tensor's gradient to the `.grad` of each leaf that it was computed from.

        A tensor of several elements needs `gradient`, the weight of each.
        """
        cell, dims = self._cell.current(), self._dims
        with history.recording(True):
            whole = new_cell(apply(cell.operand, self._view), cell.device)
        recorded = whole.gradient
        if not isinstance(recorded, History) or BACKWARD not in recorded.purposes:
            raise GradientError(
                "backward needs a tensor that was computed, outside no_grad, from one with "
                "requires_grad=True"
            )
        if gradient is not None:
            seed = self._like_this(gradient, "the argument of backward")
        elif all(size == 1 for size in shown(dims)):
            seed = UOp.const(1, cell.version.dtype)
        else:
            raise ShapeError(
                f"backward needs a tensor of one element, not of shape {shown(dims)}. Sum it, or "
                "pass a gradient of that shape."
            )
        sweep.backward(recorded, tensors.expand(seed, dims), cell)


def _zeros_or(cell: Cell | None, like: UOp) -> UOp:
    if cell is None:
        return tensors.zeros_like(like)
    return cell.current().version
