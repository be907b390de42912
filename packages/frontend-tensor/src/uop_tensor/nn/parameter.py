"""The tensors that a module learns."""

from __future__ import annotations

from typing import Any, NoReturn, Self

from uop_tensor.creation import empty
from uop_tensor.gradients.transforms import no_grad
from uop_tensor.tensor import Tensor, TensorLike, as_tensor


class Parameter(Tensor):
    """A leaf that a module finds among its attributes. It starts as a copy of `data`."""

    __slots__ = ()

    def __init__(self, data: TensorLike | None = None, requires_grad: bool = True) -> None:
        with no_grad():
            start = empty(0) if data is None else as_tensor(data).copy()
        self._cell, self._view = start._cell, ()
        self.requires_grad_(requires_grad)

    @property
    def data(self) -> NoReturn:
        raise AttributeError(
            "a parameter has no .data. Read it with .detach(), and write it with nn.init or with "
            "`with uop.no_grad(): p[...] = value`."
        )

    def __deepcopy__(self, memo: object) -> Self:
        return type(self)(self, self.requires_grad)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.detach(), self.requires_grad)
