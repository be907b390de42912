"""The base of every layer and model.

Parameters and submodules are plain attributes, which are found by their type, in the order of their
first assignment. Under `jit`, whatever a trace reads of a module is part of its signature.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from uop import dtypes
from uop_tensor.nn import loading, moving
from uop_tensor.nn.parameter import Parameter
from uop_tensor.nn.state import zero_gradients
from uop_tensor.tensor import Tensor
from uop_tensor.tracing.watching import Watched

T = TypeVar("T")


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(named: Iterable[tuple[str, T]], removes: bool = True) -> Iterator[tuple[str, T]]:
    seen: set[int] = set()
    for name, value in named:
        if not (removes and id(value) in seen):
            seen.add(id(value))
            yield name, value


class Module(Watched):
    """Subclass it, assign parameters and modules to attributes, and define `forward`."""

    training: bool
    _persistence: dict[str, bool]
    """For each buffer, whether `state_dict` holds it."""
    _optional_state: ClassVar[tuple[str, ...]] = ()
    """The tensors that `load_state_dict` does not miss."""
    forward: Callable[..., Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._persistence, self.training = {}, True
        return self

    def __init__(self) -> None:
        super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    if TYPE_CHECKING:  # Buffers and the like are registered by their names.

        def __getattr__(self, name: str) -> Any: ...

    else:

        def forward(self, *args, **kwargs):
            """What a call of the module computes."""
            raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __setattr__(self, name: str, value: Any) -> None:
        former = object.__getattribute__(self, "__dict__").get(name)
        for kind in (Parameter, Module):
            if isinstance(former, kind) and not isinstance(value, kind | None):
                raise TypeError(
                    f"{type(self).__name__}.{name} is a {kind.__name__}, so it takes an "
                    f"nn.{kind.__name__} or None, not {type(value).__name__}"
                )
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._persistence.pop(name, None)

    # Members.

    def _register(self, name: str, value: object, kind: type) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"a member's name is a string with no dot, not {name!r}")
        if not isinstance(value, kind | None):
            raise TypeError(f"{name!r} needs a {kind.__name__} or None, not {type(value).__name__}")
        if not isinstance(getattr(self, name, None), kind | None):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")
        setattr(self, name, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Assign a parameter to the attribute `name`."""
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """State that is not learnt, but is moved by `to` and, if persistent, saved."""
        self._register(name, tensor, Tensor)
        self._persistence[name] = persistent

    def add_module(self, name: str, module: Module | None) -> None:
        """Assign a module to the attribute `name`."""
        self._register(name, module, Module)

    register_module = add_module

    def _members(self, kind: type[T]) -> dict[str, T]:
        return {name: value for name, value in vars(self).items() if isinstance(value, kind)}

    @property
    def _modules(self) -> dict[str, Module]:
        return self._members(Module)

    @property
    def _parameters(self) -> dict[str, Parameter]:
        return self._members(Parameter)

    @property
    def _buffers(self) -> dict[str, Tensor]:
        return {
            name: value
            for name, value in self._members(Tensor).items()
            if name in self._persistence and not isinstance(value, Parameter)
        }

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """`children`, each with its name."""
        return _distinct(self._modules.items())

    def children(self) -> Iterator[Module]:
        """The modules that are its attributes, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, each before its children."""
        seen: set[int] = set()
        pending: list[tuple[str, Module, tuple[int, ...]]] = [(prefix, self, ())]
        while pending:
            path, module, above = pending.pop()
            if id(module) in (seen if remove_duplicate else above):
                continue
            seen.add(id(module))
            yield path, module
            for name, child in reversed(module._modules.items()):
                pending.append((_joined(path, name), child, (*above, id(module))))

    def modules(self) -> Iterator[Module]:
        """`named_modules`, without the names."""
        return (module for _, module in self.named_modules())

    def _named(
        self, own: Callable[[Module], Mapping[str, T]], prefix: str, recurse: bool = True
    ) -> Iterator[tuple[str, T]]:
        below = self.named_modules(prefix=prefix, remove_duplicate=False)
        for path, module in below if recurse else [(prefix, self)]:
            for name, value in own(module).items():
                yield _joined(path, name), value

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """`parameters`, each with its dotted path."""
        return _distinct(self._named(lambda m: m._parameters, prefix, recurse), remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters of this module and of all below it, each once."""
        return (value for _, value in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """`buffers`, each with its dotted path."""
        return _distinct(self._named(lambda m: m._buffers, prefix, recurse), remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The tensors that `register_buffer` took, each once."""
        return (value for _, value in self.named_buffers(recurse=recurse))

    def _at(self, path: str, kind: type[T]) -> T:
        found: Any = self
        for name in path.split(".") if path else ():
            found = getattr(found, name)
        if not isinstance(found, kind):
            raise AttributeError(f"{path!r} is a {type(found).__name__}, not a {kind.__name__}")
        return found

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        return self._at(target, Module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return self._at(target, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return self._at(target, Tensor)

    # Changes to the whole tree.

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on each module, after its children."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Turn dropout and the batch's statistics on, or off."""
        if not isinstance(mode, bool):
            raise ValueError(f"train takes True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Let every parameter be learnt, or freeze them all."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, before the next `backward` adds to them."""
        zero_gradients(self.parameters(), set_to_none)

    def to(self, device: object = None, dtype: object = None) -> Self:
        """Move to a device, or cast the floats: `to("opencl")`, `to(uop.bfloat16)`, or both.

        Each parameter stays the same object, so ties and optimisers keep hold of it.
        """
        moving.move(self, device, dtype)
        return self

    def shard(
        self, devices: Sequence[str] | None = None, axes: Mapping[str, int | None] | None = None
    ) -> Self:
        """Replicate the weights over devices, but split those that `axes` names: `{"*.weight": 0}`.

        As with `to`, each parameter stays the same object.
        """
        moving.shard(self, devices, axes or {})
        return self

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: int | None = None) -> Self:
        """`to("cuda")`, or to the GPU of that number."""
        return self.to("cuda" if device is None else f"cuda:{device}")

    def float(self) -> Self:
        """`to(uop.float32)`."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """`to(uop.float64)`."""
        return self.to(dtypes.float64)

    def half(self) -> Self:
        """`to(uop.float16)`."""
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        """`to(uop.bfloat16)`."""
        return self.to(dtypes.bfloat16)

    # State.

    def _own_state(self) -> dict[str, Tensor]:
        kept = {name: x for name, x in self._buffers.items() if self._persistence[name]}
        return {**self._parameters, **kept}

    def state_dict(self, *, prefix: str = "") -> dict[str, Tensor]:
        """The parameters and buffers themselves. For a snapshot, `copy.deepcopy` it."""
        return {prefix + name: x for name, x in self._named(Module._own_state, "")}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> loading.IncompatibleKeys:
        """Write every tensor in place, or raise `uop.StateError` and change nothing.

        A tied weight needs only one of its names. Without `strict`, names may be missing or extra.
        """
        optional = dict(self._named(lambda m: dict.fromkeys(m._optional_state), ""))
        return loading.load(type(self).__name__, self.state_dict(), state_dict, optional, strict)

    def extra_repr(self) -> str:
        """What `repr` shows beside the children."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        children = [f"({name}): {child!r}" for name, child in self._modules.items()]
        inside = "\n".join(lines + children)
        if children or len(lines) > 1:
            inside = "\n" + textwrap.indent(inside, "  ") + "\n"
        return f"{type(self).__name__}({inside})"
